"""Stored rows on which a rule may still have work to do."""

from collections.abc import Collection, Iterator
from typing import Any

from sqlalchemy import Connection, or_, select, text

from caulk.core import plan
from caulk.core.derive.rows import Attempt, Workflow
from caulk.core.rules.cache.marks import POISONED
from caulk.store.schema import attempts, ledger, specs, workflows
from caulk.store.statements import chunks, fetch
from caulk_events import argo


def pending(connection: Connection) -> list[Attempt]:
    """Pods on a host that have not got past init."""
    present = text("phase = 'Pending' AND NOT deleted")
    return fetch(connection, Attempt, attempts, present, attempts.c.host.is_not(None), ~attempts.c.init_finished)


def ended_by_failed_starts(connection: Connection, since: str) -> list[Workflow]:
    failed_start = select(attempts.c.uid).where(
        attempts.c.workflow_uid == workflows.c.uid, attempts.c.failure.is_not(None) | (attempts.c.cache_hit == POISONED)
    )
    ended = (workflows.c.finished_at >= since, workflows.c.phase.in_(argo.FAILED_PHASES), ~workflows.c.deleted)
    return fetch(connection, Workflow, workflows, *ended, failed_start.exists())


def specs_with_pod_metadata(connection: Connection, uids: Collection[str]) -> Iterator[tuple[str, str]]:
    """JSON of the header and spec of each of these workflows in which a KFP component may ask for pod metadata."""
    # KFP's JSON is a string within ours, so its quotes are escaped.
    asks = (body.contains('podMetadata\\"', autoescape=True) for body in (workflows.c.header, specs.c.body))
    query = select(workflows.c.header, specs.c.body).where(specs.c.workflow_uid == workflows.c.uid, or_(*asks))
    for chunk in chunks(uids, 50):
        yield from connection.execute(query.where(workflows.c.uid.in_(chunk))).all()


def _unjudged_executors(*, acting: bool) -> tuple[Any, ...]:
    judged = select(ledger.c.id).where(ledger.c.target_uid == attempts.c.uid, ledger.c.rule == plan.METADATA)
    if acting:
        judged = judged.where(ledger.c.state != plan.State.WOULD)
    return text("NOT attempts.deleted"), attempts.c.node_name.contains(".executor"), ~judged.exists()


def executors_to_judge(connection: Connection, namespace: str, workflow_uid: str, *, acting: bool) -> list[str]:
    """JSON of a workflow's KFP task pods that still exist, and on which the metadata rule has no verdict."""
    own = (attempts.c.workflow_uid == workflow_uid, attempts.c.namespace == namespace)
    query = select(attempts.c.body).where(*own, *_unjudged_executors(acting=acting))
    return list(connection.scalars(query.order_by(attempts.c.created_at.desc())))


def workflows_to_judge(connection: Connection, since: str, *, acting: bool) -> list[str]:
    """The UIDs of the workflows that have such pods, and had not ended by `since`."""
    recent = select(workflows.c.uid).where(
        workflows.c.uid == attempts.c.workflow_uid,
        workflows.c.finished_at.is_(None) | (workflows.c.finished_at >= since),
    )
    query = select(attempts.c.workflow_uid).where(*_unjudged_executors(acting=acting), recent.exists())
    return list(set(connection.scalars(query)))  # for DISTINCT, SQLite would walk every attempt in order
