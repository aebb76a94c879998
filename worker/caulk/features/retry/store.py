"""Stored workflows that a retry may revive."""

from sqlalchemy import Connection, select

from caulk.domain.cache_labels import POISONED
from caulk.domain.derive.rows import Workflow
from caulk.store.schema import attempts, workflows
from caulk.store.statements import fetch
from caulk_events import argo


def ended_by_failed_starts(connection: Connection, since: str) -> list[Workflow]:
    failed_start = select(attempts.c.uid).where(
        attempts.c.workflow_uid == workflows.c.uid, attempts.c.failure.is_not(None) | (attempts.c.cache_hit == POISONED)
    )
    ended = (workflows.c.finished_at >= since, workflows.c.phase.in_(argo.FAILED_PHASES), ~workflows.c.deleted)
    return fetch(connection, Workflow, workflows, *ended, failed_start.exists())
