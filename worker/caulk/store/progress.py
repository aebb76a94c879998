"""How far the stream and the watches have been stored, and where they were broken."""

from collections.abc import Mapping

from sqlalchemy import Connection, func, select

from caulk.domain import times
from caulk.domain.derive.rows import Workflow
from caulk.store import schema
from caulk.store.database import now_of
from caulk.store.statements import upsert
from caulk_events.scopes import Stamp
from caulk_events.stream import Position

_INTAKE = "intake"
_cursors = schema.cursors
_VALUES = select(_cursors.c.name, _cursors.c.value)
_POSITION = select(_cursors.c.value).where(_cursors.c.name == _INTAKE)


def cursors(connection: Connection) -> dict[str, str]:
    stored = _values(connection).items()
    return {name: value for name, value in stored if name != _INTAKE and not name.endswith(Stamp.SUFFIX)}


def _values(connection: Connection) -> dict[str, str]:
    return dict(connection.execute(_VALUES).all())


def position(connection: Connection) -> Position:
    value = connection.scalar(_POSITION)
    return Position(*value.split()) if value else Position()


def advance(connection: Connection, to: Position, watched: Mapping[str, str]) -> None:
    """A cursor keeps the time at which it last moved, since a gap in its scope begins no later."""
    now, stored = now_of(connection), _values(connection)
    values = {scope: cursor for scope, cursor in watched.items() if stored.get(scope) != cursor}
    values[_INTAKE] = " ".join(to)
    upsert(connection, _cursors, [{"name": name, "value": value, "at": now} for name, value in values.items()])


def record_gap(connection: Connection, scope: str, cause: str, until: float) -> None:
    since = connection.scalar(select(_cursors.c.at).where(_cursors.c.name == scope))
    stamp = connection.scalar(select(_cursors.c.value).where(_cursors.c.name == scope + Stamp.SUFFIX))
    since = since and min(since, float(stamp or since), until)
    connection.execute(schema.gaps.insert().values(scope=scope, cause=cause, since=since, until=until))


def gaps(connection: Connection, ended_since: float) -> list[tuple[str, str, float, float]]:
    """Scope, cause, start and end, latest first. The time before a scope was first watched is no gap."""
    c = schema.gaps.c
    query = select(c.scope, c.cause, c.since, c.until).where(c.until >= ended_since, c.since.is_not(None))
    return [
        (scope, cause, since, until) for scope, cause, since, until in connection.execute(query.order_by(c.id.desc()))
    ]


def gaps_in_life(connection: Connection, workflow: Workflow) -> list[tuple[float, float]]:
    """The start and end of each gap in the workflow's namespace while it ran."""
    found = [
        (since, until)
        for scope, _, since, until in gaps(connection, times.to_seconds(workflow.created_at) or 0)
        if scope.split("/")[1] in ("*", workflow.namespace)
    ]
    end = times.to_seconds(workflow.finished_at)
    if found and end is None and workflow.deleted:
        history = schema.history.c
        end = connection.scalar(select(func.max(history.at)).where(history.workflow_uid == workflow.uid))
    # Argo's times are rounded down to seconds.
    return [(since, until) for since, until in found if end is None or since < end + 1]
