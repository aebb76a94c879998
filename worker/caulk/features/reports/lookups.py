"""What a run's summary needs from outside its own rows."""

from collections.abc import Iterator, Sequence
from functools import cache

from sqlalchemy import Connection, select

from caulk.domain import cache_labels
from caulk.domain.derive.rows import Attempt, Workflow
from caulk.domain.tasks import Run
from caulk.features.reports.logic.holding import moments
from caulk.store import schema
from caulk.store.schema import unindexed
from caulk_events.keeplist import Execution
from caulk_events.models import GONE

_pods = schema.attempts.c


def noticed(connection: Connection, attempt: Attempt) -> float | None:
    """When caulk found the pod gone. The history has an import's time for what came without one, so that is no use."""
    if not attempt.deleted:
        return None
    c = schema.history.c
    own = select(c.type, c.at).where(c.workflow_uid == attempt.workflow_uid, c.uid == attempt.uid)
    seen = connection.execute(own).all()
    gone = min((at for how, at in seen if how in GONE), default=None)
    return gone if any(gone and at < gone for _, at in seen) else None


def cache_hits(
    connection: Connection, workflow: Workflow, run: Run, executions: Sequence[Execution]
) -> Iterator[tuple[str, float, float]]:
    """An ID, the time, and the GPU seconds of the task that each hit stands for. Only its own namespace is asked."""
    made = select(_pods.gpu_seconds).where(unindexed(_pods.namespace) == workflow.namespace)

    @cache
    def of_pod(uid: str | None) -> float | None:
        return connection.scalar(made.where(_pods.uid == uid)) if uid else None

    for hit in (each for each in run.attempts if each.cache_hit == cache_labels.HIT and each.phase != "Failed"):
        if (seconds := of_pod(hit.cached_from)) is None and hit.cache_key:
            ran = _pods.cache_key == hit.cache_key, _pods.cache_hit.is_(None), _pods.phase == "Succeeded"
            last = made.where(*ran, _pods.created_at <= hit.created_at).order_by(_pods.created_at.desc())
            seconds = connection.scalar(last.limit(1))
        if seconds:
            yield f"hit:{hit.uid}", max(moments([hit.created_at]), default=0), seconds
    # A driver that runs again makes another execution of the same task.
    reused = {
        (each.get("parentId"), each.get("taskName"), each.get("origin", {}).get("podUid")): each for each in executions
    }
    for (*_, maker), execution in reused.items():
        if execution["state"] == "CACHED" and (seconds := of_pod(maker)):
            at = moments([execution["metadata"].get("creationTimestamp"), workflow.created_at])
            yield f"execution:{execution['id']}", next(iter(at), 0), seconds
