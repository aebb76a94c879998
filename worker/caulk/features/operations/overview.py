"""Counts for the console."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, func, select

from caulk.domain import starts
from caulk.domain.diagnosis.terms import Blame
from caulk.domain.verdicts import State
from caulk.store import tallies
from caulk.store.schema import failures, floor, in_namespaces, ledger, unindexed, workflows

_c = ledger.c


def _within(namespaces: Sequence[str], since: float) -> list[Any]:
    return [_c.at >= since, ~_c.unaided, *in_namespaces(_c.namespace, namespaces)]


def runs_rescued(connection: Connection, namespaces: Sequence[str], since: float) -> dict[str, int]:
    """How many runs went on after a resubmission or retry that is `done`, and how many others have one that `would`."""
    # KFP's retry can make the Workflow anew, for the same run.
    run = func.coalesce(workflows.c.run_id, _c.workflow_uid)
    query = select(_c.namespace, run).select_from(tallies.WITH_RUNS).where(*_within(namespaces, since))
    done = set(connection.execute(query.where(tallies.IS_RESCUE)))
    would = set(connection.execute(query.where(_c.budget != "", unindexed(_c.state) == State.WOULD))) - done
    return {str(state): len(runs) for state, runs in ((State.DONE, done), (State.WOULD, would)) if runs}


def failures_by_blame(connection: Connection, since: float) -> dict[str, int]:
    c = failures.c
    query = select(c.blame, func.count()).where(c.at >= since, c.with_logs).group_by(c.blame)
    return dict.fromkeys(map(str, Blame), 0) | dict(connection.execute(query).all())


def failed_starts(
    connection: Connection, namespaces: Sequence[str], since: float, step: float
) -> list[tuple[int, str, int]]:
    """The count for each step of time and state."""
    bucket = floor(connection, (_c.at - since) / step).label("bucket")
    query = select(bucket, _c.state, func.count()).where(
        *_within(namespaces, since), _c.action == starts.DELETE, _c.host_fault
    )
    return [(index, state, count) for index, state, count in connection.execute(query.group_by("bucket", _c.state))]
