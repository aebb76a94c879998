"""Stored workflows that a retry may revive."""

from sqlalchemy import Connection, select

from caulk.domain.cache_labels import POISONED
from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import load
from caulk.domain.objects import labels
from caulk.store import repeatable
from caulk.store.schema import attempts, history, workflows
from caulk.store.statements import fetch
from caulk_events import argo
from caulk_events.models import EventType


def ended_by_failed_starts(connection: Connection, since: str) -> list[Workflow]:
    """Or by the failure of a repeatable task."""
    suspect = attempts.c.failure.is_not(None) | (attempts.c.cache_hit == POISONED) | repeatable.MAY_BE_CLAIMED
    failed_start = select(attempts.c.uid).where(attempts.c.workflow_uid == workflows.c.uid, suspect)
    ended = (workflows.c.finished_at >= since, workflows.c.phase.in_(argo.FAILED_PHASES), ~workflows.c.deleted)
    return fetch(connection, Workflow, workflows, *ended, failed_start.exists())


def owns_run(connection: Connection, namespace: str, run_id: str) -> bool:
    """Anyone can copy a run's label, onto a new Workflow or an old one. KFP's own is the first that is made with it."""
    rows = fetch(connection, Workflow, workflows, workflows.c.run_id == run_id, workflows.c.header.is_not(None))
    if all(row.namespace == namespace for row in rows):
        return True
    claims = [(row, made) for row in rows if (made := _was_made_with_label(connection, row)) is not False]
    own = min((row.created_at for row, made in claims if row.namespace == namespace and made), default=None)
    rivals = [row.created_at for row, _ in claims if row.namespace != namespace]
    return all(own and own < rival for rival in rivals) and len(claims) > len(rivals)


def _was_made_with_label(connection: Connection, row: Workflow) -> bool | None:
    """None if its creation was not seen."""
    c = history.c
    query = select(c.type, c.body).where(c.workflow_uid == row.uid, c.kind == argo.WORKFLOW, c.base.is_(None))
    if not (first := connection.execute(query.order_by(c.id).limit(1)).first()):
        return None
    if labels(load(first.body)).get(argo.KFP_RUN_LABEL) != row.run_id:
        return False
    return True if first.type == EventType.ADDED else None
