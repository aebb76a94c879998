"""A question that users can ask. One declaration yields its API route, its `--server` client and its command."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import Any, NamedTuple

from caulk.errors import BadCursorError


class Listing(NamedTuple):
    rows: list[dict[str, Any]]
    #: What the reader should know about the rows, such as what they lack.
    notes: list[str]
    #: Where to go on, if there are more rows.
    next: str | None = None


class Log(NamedTuple):
    #: `live`, `archive`, `evidence` or `several`.
    source: str
    about: str
    chunks: Iterable[bytes]
    close: Callable[[], None]


def cursor_number(cursor: str | None) -> int:
    if cursor and not (cursor.isdecimal() and len(cursor) < 18):
        raise BadCursorError
    return int(cursor or 0)


MAX_PAGE = 1000
#: The headers that carry the cursor and the notes of a page of CSV.
NEXT, NOTES = "X-Caulk-Next", "X-Caulk-Notes"
#: The headers that carry a log's `source` and `about`.
SOURCE, ABOUT = "X-Caulk-Log-Source", "X-Caulk-Log-About"

Row = Mapping[str, Any]
#: For each heading, the field to show or a function of the row.
Columns = Mapping[str, str | Callable[[Row], object]]


class Shape(Enum):
    """What a query's function returns."""

    #: A whole `Listing`, which the route cuts into pages.
    LIST = auto()
    #: One page of a `Listing`. The function also takes `limit` and `cursor`.
    PAGES = auto()
    OBJECT = auto()
    LOG = auto()


@dataclass(frozen=True)
class Param:
    """An argument of the query's function. One that the route names is part of the path."""

    name: str
    #: `str`, `int`, `bool`, or `datetime` for a Unix time.
    kind: type = str
    help: str | None = None
    metavar: str | None = None
    required: bool = False
    #: On the command line it is an argument, not a flag.
    positional: bool = False
    choices: tuple[str, ...] = ()
    least: int | None = None
    most: int | None = None
    #: How often it may be repeated, if at all.
    repeats: int = 0
    #: The letter of its short flag.
    short: str = ""


WORKFLOW = Param("workflow", help="A name (the newest with it), a UID or a KFP run ID.", required=True, positional=True)
TASK = Param("task", positional=True)
SINCE = Param("since", datetime, "A duration such as 2h, or a time.", "WHEN")


@dataclass(frozen=True)
class Command:
    """A command that prints the answer as a table, JSON, YAML or CSV."""

    name: str
    help: str
    examples: Sequence[str]
    columns: Columns
    #: More columns for `-o wide`.
    wide: Columns = field(default_factory=dict)
    #: What to say if there are no rows, and if there are none of those that flags have chosen.
    empty: str = ""
    unmatched: str = ""
    #: Flags of the command alone, and what changes a table by them. It gets the listing and every argument.
    flags: Sequence[Param] = ()
    tidy: Callable[[Listing, Mapping[str, Any]], Listing] | None = None


@dataclass(frozen=True)
class Query:
    #: Under `/api/v1`. Other features ask by it too.
    route: str
    #: `MODULE:NAME` of a function that takes a `Reader` and the params.
    answer: str
    params: Sequence[Param] = ()
    shape: Shape = Shape.LIST
    #: For the API's description: a sentence, and a TypedDict of the fields that every row has.
    about: str | None = None
    row: type | None = None
    #: It belongs to no one namespace, and so needs the right to see them all.
    everywhere: bool = False
    command: Command | None = None
