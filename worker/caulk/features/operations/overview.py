"""Counts for the console."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, Connection, cast, func, select

from caulk.domain import starts
from caulk.domain.verdicts import State
from caulk.store.schema import ledger, unindexed

_c = ledger.c


def _within(namespaces: Sequence[str], since: float) -> list[Any]:
    return [_c.at >= since, ~_c.unaided, *([_c.namespace.in_(namespaces)] if namespaces else [])]


def runs_rescued(connection: Connection, namespaces: Sequence[str], since: float) -> dict[str, int]:
    """How many workflows have a resubmission or retry that is `done`, and how many one that `would` be."""
    state = unindexed(_c.state)
    rescues = (_c.budget != "", state.in_((State.DONE, State.WOULD)))
    query = select(state, func.count(_c.workflow_uid.distinct())).where(*_within(namespaces, since), *rescues)
    return dict(connection.execute(query.group_by(state)).all())


def failed_starts(
    connection: Connection, namespaces: Sequence[str], since: float, step: float
) -> list[tuple[int, str, int]]:
    """The count for each step of time and state."""
    # A cast rounds on PostgreSQL and truncates on SQLite.
    steps = (_c.at - since) / step
    bucket = cast(func.floor(steps) if connection.dialect.name == "postgresql" else steps, BigInteger).label("bucket")
    query = select(bucket, _c.state, func.count()).where(
        *_within(namespaces, since), _c.action == starts.DELETE, _c.host_fault
    )
    return [(index, state, count) for index, state, count in connection.execute(query.group_by("bucket", _c.state))]
