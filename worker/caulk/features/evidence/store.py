"""Which pods lack their evidence."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, select, text

from caulk.domain import times
from caulk.domain.encoding import dump, load
from caulk.store import evidence, schema
from caulk_events import argo

_a, _e = schema.attempts.c, schema.evidence.c


class Brief(NamedTuple):
    """An attempt without its pod."""

    uid: str
    namespace: str
    workflow_uid: str
    node_name: str
    host: str | None
    created_at: str


_BRIEF = select(*(_a[name] for name in Brief._fields))


def _briefs(connection: Connection, *conditions: Any) -> list[Brief]:
    return [Brief(*values) for values in connection.execute(_BRIEF.where(*conditions).order_by(_a.created_at, _a.uid))]


def failed(connection: Connection, workflow_uid: str) -> list[Brief]:
    """Those that still exist, oldest first."""
    has_failed = (_a.phase == "Failed") | (_a.exit_code != 0) | _a.failure.is_not(None)
    return _briefs(connection, _a.workflow_uid == workflow_uid, ~_a.deleted, has_failed)


def pending(connection: Connection, before: float) -> list[Brief]:
    waiting = text("phase = 'Pending' AND NOT deleted"), _a.created_at <= times.to_text(before), ~_a.main_started
    return _briefs(connection, *waiting)


def having(connection: Connection, workflow_uid: str, kind: str) -> dict[Brief, float]:
    """With when each was read. The Events of a pod that has since started do not count."""
    query = _BRIEF.add_columns(_e.at).where(_e.workflow_uid == workflow_uid, _e.kind == kind, _a.uid == _e.pod_uid)
    query = query.where(~_a.main_started) if kind == evidence.EVENTS else query
    return {Brief(*values[:-1]): values[-1] for values in connection.execute(query)}


def tries(connection: Connection, workflow_uid: str) -> dict[str, int]:
    """By pod UID, how often its log was asked for in vain."""
    query = select(_e.pod_uid, _e.body).where(_e.workflow_uid == workflow_uid, _e.kind == evidence.NO_LOG)
    return {uid: load(body)["tries"] for uid, body in connection.execute(query)}


def forget_events_of_started(connection: Connection, workflow_uid: str) -> None:
    started = select(_a.uid).where(_a.uid == _e.pod_uid, _a.main_started).exists()
    own = (_e.workflow_uid == workflow_uid, _e.kind == evidence.EVENTS, started)
    connection.execute(schema.evidence.delete().where(*own))


def forget_logs_of_main(connection: Connection, limit: int) -> set[str]:
    """Returns the UIDs of their runs."""
    of_main = (_e.kind == evidence.LOG, _e.body.startswith(dump({"container": argo.MAIN})[:-1]))
    found = dict(connection.execute(select(_e.pod_uid, _e.workflow_uid).where(*of_main).limit(limit)).all())
    connection.execute(schema.evidence.delete().where(_e.pod_uid.in_(found), _e.kind == evidence.LOG))
    return set(found.values())
