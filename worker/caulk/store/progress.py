"""How far the stream and the watches have been stored, and where they were broken."""

import time
from collections.abc import Mapping

from sqlalchemy import Connection, select

from caulk.store import schema
from caulk.store.database import upsert
from caulk_events.stream import Position

_INTAKE = "intake"
_cursors = schema.cursors


def cursors(connection: Connection) -> dict[str, str]:
    query = select(_cursors.c.name, _cursors.c.value).where(_cursors.c.name != _INTAKE)
    return dict(connection.execute(query).all())


def position(connection: Connection) -> Position:
    value = connection.scalar(select(_cursors.c.value).where(_cursors.c.name == _INTAKE))
    return Position(*value.split()) if value else Position()


def advance(connection: Connection, to: Position, watched: Mapping[str, str]) -> None:
    """A cursor keeps the time at which it last moved, since that is where a gap in its scope begins."""
    now, stored = time.time(), cursors(connection)
    values = {scope: cursor for scope, cursor in watched.items() if stored.get(scope) != cursor}
    values[_INTAKE] = " ".join(to)
    upsert(connection, _cursors, [{"name": name, "value": value, "at": now} for name, value in values.items()])


def record_gap(connection: Connection, scope: str, cause: str, until: float) -> None:
    since = connection.scalar(select(_cursors.c.at).where(_cursors.c.name == scope))
    since = since and min(since, until)
    connection.execute(schema.gaps.insert().values(scope=scope, cause=cause, since=since, until=until))


def gaps(connection: Connection, ended_since: float) -> list[tuple[str, str, float, float]]:
    """Scope, cause, start and end, latest first. The time before a scope was first watched is no gap."""
    c = schema.gaps.c
    query = select(c.scope, c.cause, c.since, c.until).where(c.until >= ended_since, c.since.is_not(None))
    return [
        (scope, cause, since, until) for scope, cause, since, until in connection.execute(query.order_by(c.id.desc()))
    ]
