"""Read the history, with each Workflow rebuilt whole from its differences."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from caulk.domain.derive.parts import Parts
from caulk.domain.derive.rows import Record
from caulk.domain.encoding import load
from caulk.errors import CaulkError
from caulk.store.database import Database
from caulk.store.schema import history as table
from caulk_events.models import Event, EventType

PAGE = 200
_REMEMBERED_NODES = 100_000
_c = table.c


class Selection(msgspec.Struct, frozen=True):
    """Every part that is given must match. Times are those of receipt."""

    since: float | None = None
    until: float | None = None
    namespaces: tuple[str, ...] = ()
    workflow_uid: str | None = None
    kinds: tuple[str, ...] = ()
    first_id: int | None = None
    last_id: int | None = None

    def conditions(self) -> list[Any]:
        parts = (
            self.since is not None and _c.at >= self.since,
            self.until is not None and _c.at <= self.until,
            bool(self.namespaces) and _c.namespace.in_(self.namespaces),
            self.workflow_uid is not None and _c.workflow_uid == self.workflow_uid,
            bool(self.kinds) and _c.kind.in_(self.kinds),
            self.first_id is not None and _c.id >= self.first_id,
            self.last_id is not None and _c.id <= self.last_id,
        )
        return [part for part in parts if part is not False]


Stored = tuple[int, Record]
_COLUMNS = (_c.id, *(_c[name] for name in Record.__struct_fields__))


def _read(connection: Connection, query: Any) -> list[Stored]:
    return [(identifier, Record(*values)) for identifier, *values in connection.execute(query)]


def page(connection: Connection, selection: Selection, after: int = 0) -> list[Stored]:
    return _read(
        connection, select(*_COLUMNS).where(*selection.conditions(), _c.id > after).order_by(_c.id).limit(PAGE)
    )


def records(database: Database, selection: Selection, after: int = 0) -> Iterator[Stored]:
    """In order of arrival, with no transaction open between pages."""
    while True:
        with database.read() as connection:
            found = page(connection, selection, after)
        yield from found
        if len(found) < PAGE:
            return
        after = found[-1][0]


def start_of_last(connection: Connection, selection: Selection, count: int) -> int:
    """The ID after which the selection has its last `count` events."""
    query = select(_c.id).where(*selection.conditions()).order_by(_c.id.desc()).offset(count).limit(1)
    return connection.scalar(query) or 0


def last_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(_c.id))) or 0


def last_at(connection: Connection) -> float | None:
    found: float | None = connection.scalar(select(func.max(_c.at)))
    return found


def count(connection: Connection, selection: Selection) -> int:
    return connection.scalar(select(func.count()).select_from(table).where(*selection.conditions())) or 0


def count_workflows(connection: Connection, selection: Selection) -> int:
    return connection.scalar(select(func.count(_c.workflow_uid.distinct())).where(*selection.conditions())) or 0


def workflows(database: Database, selection: Selection, after: str | None = None) -> Iterator[str]:
    """The UIDs of those with an event in the selection, sorted. The empty one holds events of no known workflow."""
    while True:
        later = [] if after is None else [_c.workflow_uid > after]
        query = select(_c.workflow_uid).where(*selection.conditions(), *later).distinct()
        with database.read() as connection:
            found = list(connection.scalars(query.order_by(_c.workflow_uid).limit(PAGE)))
        yield from found
        if len(found) < PAGE:
            return
        after = found[-1]


def workflow_named(connection: Connection, wanted: str, namespaces: tuple[str, ...]) -> str | None:
    """By name or UID, for a workflow whose derived rows are gone."""
    named = ((_c.kind == "Workflow") & (_c.name == wanted)) | (_c.workflow_uid == wanted)
    query = select(_c.workflow_uid).where(named, *Selection(namespaces=namespaces).conditions())
    found: str | None = connection.scalar(query.order_by(_c.id.desc()).limit(1))
    return found


class Events:
    """Turns records into events. It remembers recent Workflows, since the next difference builds on them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._recent: OrderedDict[str, tuple[str, Parts]] = OrderedDict()
        self._nodes = 0

    def of(self, record: Record) -> Event:
        try:
            obj = load(record.body) if record.base is None else self._parts(record).whole()
            return Event(kind=record.kind, type=EventType(record.type), at=record.at, object=obj)
        except (ValueError, LookupError, TypeError) as error:
            raise BrokenHistoryError(f"an event of {record.namespace}/{record.name} is damaged") from error

    def _parts(self, record: Record) -> Parts:
        digest, parts = self._recent.pop(record.uid, (None, None))
        self._nodes -= len(parts.nodes) + 50 if parts else 0
        chain = [record]
        needed = set()
        while (base := chain[-1].base) not in (None, digest):
            earlier = None if base in needed else self._first_with(base)
            if earlier is None:
                whose = f"{record.namespace}/{record.name}"
                raise BrokenHistoryError(f"the history of {whose} lacks an event that others build on")
            needed.add(base)
            chain.append(earlier)
        if chain[-1].base is None or parts is None:
            parts = Parts.of(load(chain.pop().body))
        for link in reversed(chain):
            parts = parts.patched(link.body)
        self._recent[record.uid] = record.digest, parts
        self._nodes += len(parts.nodes) + 50
        while self._nodes > _REMEMBERED_NODES and len(self._recent) > 1:
            self._nodes -= len(self._recent.popitem(last=False)[1][1].nodes) + 50
        return parts

    def _first_with(self, digest: str | None) -> Record | None:
        with self._database.read() as connection:
            found = _read(connection, select(*_COLUMNS).where(_c.digest == digest).order_by(_c.id).limit(1))
        return found[0][1] if found else None


class BrokenHistoryError(CaulkError):
    """Rows were removed while they were being read, or were changed by hand."""
