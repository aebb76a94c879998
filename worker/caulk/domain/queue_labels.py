"""The labels, annotations and gate by which queueing is asked for, and in which it keeps its state."""

from enum import StrEnum

from caulk.domain.objects import annotations
from caulk_events import argo
from caulk_events.models import Obj

#: Labels of a Workflow, a pod or a namespace.
QUEUE, BY = "caulk/queue", "caulk/queue-by"
TASK, STAGE, WORKFLOW = "task", "stage", "workflow"
GRANULARITIES = (TASK, STAGE, WORKFLOW)
#: A label of a namespace: its own two labels then outrank all others.
ENFORCE = "caulk/queue-enforce"
#: An annotation of a Workflow or a namespace.
PEAK = "caulk/peak"
#: An annotation of a pod.
MIN_SIZE = "caulk/min-size"

GATE = "caulk/queue"
#: Written on a pod: its granularity, the Workload that it runs under, and why caulk stopped it.
QUEUED, WORKLOAD, EVICTED = "caulk/queued", "caulk/workload", "caulk/evicted"
#: Written on a Workflow: that the suspension is caulk's, why it waits, and who freed it.
SUSPENDED, WAITING, RELEASED = "caulk/suspended", "caulk/waiting", "caulk/released"
#: Written on a Workload.
MEMBERS, ITS_STAGE, SHAPE = "caulk/members", "caulk/stage", "caulk/shape"


class Reason(StrEnum):
    """Why the queueing rule acted, or why a workflow waits."""

    STOPPED = "StoppedOnPurpose"
    WORKFLOW_GONE = "WorkflowGone"
    PAUSED = "Paused"
    QUEUED = "Queued"
    ADMITTED = "Admitted"
    EXEMPT = "NeverQueued"
    NO_SUCH_QUEUE = "NoSuchQueue"
    NO_SUCH_PRIORITY = "NoSuchPriorityClass"
    NEVER_FITS = "NeverFits"
    GANG_INCOMPLETE = "GangIncomplete"
    SPLIT = "StageSplit"
    HOLD_AND_WAIT = "HoldAndWait"
    CANNOT_PLACE = "CannotPlace"
    BY_TASK = "QueuedByTask"
    UNQUEUED = "Unqueued"
    EVICTED = "EvictedByKueue"
    DEACTIVATED = "Deactivated"
    ENDED = "Ended"
    RELEASED = "Released"
    KUEUE_DOWN = "KueueUnavailable"
    WRITE_REFUSED = "WriteRefused"


def why_waiting(workflow: Obj | None) -> tuple[Reason, str] | None:
    """As the last reconcile left it on the Workflow."""
    if not workflow or workflow.get("status", {}).get("phase") in argo.FINISHED_PHASES:
        return None
    reason, _, message = annotations(workflow).get(WAITING, "").partition(": ")
    return (Reason(reason), message) if reason in {*Reason} else None
