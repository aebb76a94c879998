"""Stored rows on which a rule may still have work to do."""

from sqlalchemy import Connection, select, text

from caulk.core.cache.marks import POISONED
from caulk.core.derive.rows import Attempt, Workflow
from caulk.core.rules.retry import FAILED
from caulk.store.database import fetch
from caulk.store.schema import attempts, workflows


def pending(connection: Connection) -> list[Attempt]:
    """Pods on a host that have not got past init."""
    present = text("phase = 'Pending' AND NOT deleted")
    return fetch(connection, Attempt, attempts, present, attempts.c.host.is_not(None), ~attempts.c.init_finished)


def ended_by_failed_starts(connection: Connection, since: str) -> list[Workflow]:
    failed_start = select(attempts.c.uid).where(
        attempts.c.workflow_uid == workflows.c.uid, attempts.c.failure.is_not(None) | (attempts.c.cache_hit == POISONED)
    )
    ended = (workflows.c.finished_at >= since, workflows.c.phase.in_(FAILED), ~workflows.c.deleted)
    return fetch(connection, Workflow, workflows, *ended, failed_start.exists())
