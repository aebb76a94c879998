"""What is asked of a reader and what it answers, whether it reads the store or a server."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from caulk.errors import BadCursorError
from caulk_events.models import Obj


class Listing(NamedTuple):
    rows: list[Obj]
    #: What the reader should know about the rows, such as what they lack.
    notes: list[str]
    #: Where to go on, if there are more rows.
    next: str | None = None


@dataclass(frozen=True)
class LogRequest:
    attempt: int | None = None
    all_attempts: bool = False
    container: str | None = None
    tail: int | None = None
    follow: bool = False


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
