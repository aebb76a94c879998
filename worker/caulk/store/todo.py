"""Work that a run is owed. It is noted in the transaction that calls for it, so it survives anything but a purge.

Whoever does it claims the row first. A later claim voids an earlier one, and a change meanwhile earns another turn.
"""

import math
import uuid
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import msgspec
from sqlalchemy import Connection, Insert, Select, bindparam, case, func, select

from caulk.domain.derive.rows import Workflow
from caulk.store.database import now_of
from caulk.store.schema import in_namespaces
from caulk.store.schema import todo as table
from caulk.store.statements import fetch

#: The jobs: make the run's summary again, read its values in ML Metadata, read its nodes through Argo Server.
SUMMARY, KFP_METADATA, NODES = "summary", "kfp-metadata", "nodes"
#: Keep the logs of its failed pods, see whether it calls for a notice.
LOGS, NOTICE = "logs", "notice"
#: After which a claim is taken to be a dead worker's.
CLAIM_SECONDS = 120
_c = table.c


class Todo(msgspec.Struct, frozen=True):
    workflow_uid: str
    job: str
    namespace: str
    due: float
    #: Whether it was asked for since it was claimed.
    again: bool
    claim: str | None
    #: Why the last try failed.
    cause: str | None


def add(connection: Connection, job: str, runs: Iterable[Workflow], due: float, *, hurry: bool = False) -> None:
    """Work that already waits keeps its time, unless this is in a `hurry`."""
    rows = [
        {"workflow_uid": run.uid, "job": job, "namespace": run.namespace, "due": due, "again": True} for run in runs
    ]
    if rows:
        connection.execute(_adding(connection.dialect.name, hurry), rows)


@cache
def _adding(dialect: str, hurry: bool) -> Insert:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    changes = {"again": True, "namespace": insert.excluded.namespace}
    statement: Insert = insert.on_conflict_do_update(
        index_elements=list(table.primary_key), set_=changes | ({"due": _sooner(insert.excluded.due)} if hurry else {})
    )
    return statement


def _sooner(due: Any) -> Any:
    return case((_c.due < due, _c.due), else_=due)


def _waiting(job: str, before: Any, namespaces: Sequence[str]) -> list[Any]:
    return [_c.job == job, _c.due <= before, *in_namespaces(_c.namespace, namespaces)]


def latest(connection: Connection, job: str, before: float, namespaces: Sequence[str], limit: int) -> list[str]:
    """The runs that fell due last, so that a long backlog holds up nothing new."""
    return list(connection.scalars(_latest(job, tuple(namespaces), limit), {"before": before}))


@lru_cache(8)
def _latest(job: str, namespaces: tuple[str, ...], limit: int) -> Select[str]:
    query = select(_c.workflow_uid).where(*_waiting(job, bindparam("before"), namespaces))
    return query.order_by(_c.due.desc()).limit(limit)


def in_turn(connection: Connection, job: str, before: float) -> list[str]:
    """Of each namespace, the run that has waited longest."""
    place = func.row_number().over(partition_by=_c.namespace, order_by=_c.due).label("place")
    waiting = select(_c.workflow_uid, _c.due, place).where(*_waiting(job, before, ())).subquery()
    return list(connection.scalars(select(waiting.c.workflow_uid).where(waiting.c.place == 1).order_by(waiting.c.due)))


def count_late(connection: Connection, job: str, before: float, namespaces: Sequence[str]) -> int:
    """Those that were due by then, and those whose last try failed."""
    late = (_c.due <= before) | _c.cause.is_not(None)
    return connection.scalar(select(func.count()).where(*_waiting(job, math.inf, namespaces), late)) or 0


def next_due(connection: Connection, job: str) -> float | None:
    found: float | None = connection.scalar(select(func.min(_c.due)).where(_c.job == job))
    return found


def turn(connection: Connection, job: str, now: float) -> tuple[list[str], float | None]:
    """The runs whose turn it is, and the seconds until the next is due. Those are None if no run waits."""
    if uids := in_turn(connection, job, now):
        return uids, 0
    due = next_due(connection, job)
    return [], None if due is None else max(due - now, 0)


def find(connection: Connection, job: str, uid: str) -> Todo | None:
    return next(iter(fetch(connection, Todo, table, _c.workflow_uid == uid, _c.job == job)), None)


_CLAIM = (
    table.update()
    .where(_c.workflow_uid.in_(bindparam("uids", expanding=True)), _c.job == bindparam("of"))
    .values(claim=bindparam("token"), again=False, due=bindparam("until"))
)
_CLAIMED = (_c.workflow_uid == bindparam("uid"), _c.job == bindparam("of"), _c.claim == bindparam("token"))
_HELD = select(_c.job).where(*_CLAIMED).with_for_update()
_DONE = table.delete().where(*_CLAIMED, ~_c.again)
_OWED_AGAIN = table.update().where(*_CLAIMED).values(claim=None, cause=None, due=_sooner(bindparam("rested")))


def claim(connection: Connection, job: str, uids: Collection[str]) -> str:
    token, until = uuid.uuid4().hex, now_of(connection) + CLAIM_SECONDS
    connection.execute(_CLAIM, {"uids": list(uids), "of": job, "token": token, "until": until})
    return token


def is_held(connection: Connection, job: str, uid: str, token: str) -> bool:
    """On PostgreSQL the row stays locked, so no other claim comes before this transaction ends."""
    return connection.scalar(_HELD, {"uid": uid, "of": job, "token": token}) is not None


def finish(connection: Connection, job: str, uid: str, token: str, rest: float) -> None:
    """If it was asked for meanwhile, it is due again after `rest` seconds."""
    own = {"uid": uid, "of": job, "token": token}
    if not connection.execute(_DONE, own).rowcount:
        connection.execute(_OWED_AGAIN, own | {"rested": now_of(connection) + rest})


def postpone(connection: Connection, job: str, uid: str, token: str, seconds: float, cause: str) -> None:
    later = table.update().where(*_CLAIMED).values(claim=None, cause=cause, due=now_of(connection) + seconds)
    connection.execute(later, {"uid": uid, "of": job, "token": token})
