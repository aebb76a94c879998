"""Whether to delete a failed pod so that Argo makes it again."""

from dataclasses import replace

from caulk.domain import names, workflows
from caulk.domain.pods import Failure
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Counts, Snapshot
from caulk.domain.starts import hung
from caulk.domain.starts.judge import Check, Config, Objection, judge, limit_reached, out_of_scope
from caulk.domain.verdicts import Verdict
from caulk_events import argo, kueue
from caulk_events.models import Obj

#: Argo's and Kueue's. They would keep a deleted pod until Argo has seen it fail, so they are removed first.
FINALIZERS = (argo.STATUS_FINALIZER, kueue.MANAGED)
_FORGOTTEN_SECONDS = 2


def decide(snapshot: Snapshot, config: Config) -> Verdict:
    verdict = judge(snapshot, config, _OBSTACLES)
    return replace(verdict, wait=verdict.wait and not _too_late(snapshot, verdict, config))


def unstored_seconds(failure: Failure | None) -> float:
    """How long a failure that the stored pod does not show permits a deletion. None stands for a stuck pod.

    A restarted kubelet admits any pod that is not stored as ended. It has forgotten that it turned one away, while
    a container's ending stays in the runtime's records.
    """
    return 15 if failure is None or (failure.container and not failure.refused) else _FORGOTTEN_SECONDS


def _pod_is_going(snapshot: Snapshot, verdict: Verdict, config: Config) -> Objection | None:
    meta = snapshot.pod["metadata"]
    if snapshot.pod_gone:
        return Objection(Reason.POD_GONE, "The pod has been deleted, so nothing is left to do.")
    if meta.get("deletionTimestamp") and not (verdict.failure and verdict.failure.condition):
        return Objection(Reason.STOPPED, "Someone is already deleting the pod.")
    if others := [name for name in meta.get("finalizers", ()) if name not in FINALIZERS]:
        return Objection(Reason.FINALIZER, f"The finalizer {others[0]} would keep the pod in Argo's sight.")
    return None


def _workflow_is_over(snapshot: Snapshot, verdict: Verdict, config: Config) -> Objection | None:
    workflow = snapshot.workflow
    if snapshot.workflow_gone or (workflow and workflow["metadata"].get("deletionTimestamp")):
        return Objection(Reason.WORKFLOW_GONE, "The pod's Workflow has been deleted.")
    if workflow is None:
        return None
    status = workflow.get("status", {})
    if workflows.was_stopped(workflow):
        return Objection(Reason.STOPPED, "The workflow was told to stop.")
    if status.get("phase") in argo.FINISHED_PHASES:
        return Objection(Reason.ARGO_FIRST, f"The workflow has already ended as {status['phase']}.")
    if (deadline := workflows.deadline(workflow)) is not None and snapshot.now >= deadline:
        return Objection(Reason.STOPPED, "The workflow is past its deadline.")
    return None


def _node_is_not_pending(snapshot: Snapshot, verdict: Verdict, config: Config) -> Objection | None:
    """Argo makes a new pod only for a Pending node. A kubelet can refuse before the node is in the status."""
    workflow = snapshot.workflow or {}
    if workflows.nodes_are_hidden(workflow):
        return _node_may_have_moved(snapshot, workflow)
    phase = workflows.node(workflow, names.node_of(snapshot.pod)[0]).get("phase") or "Pending"
    if phase == "Running":
        return Objection(Reason.NODE_RUNNING, "Argo holds the task to be Running, and would not replace the pod.")
    if phase != "Pending":
        return Objection(Reason.ARGO_FIRST, f"Argo has already marked the task {phase}.")
    return None


def _node_may_have_moved(snapshot: Snapshot, workflow: Obj) -> Objection | None:
    """A node leaves Pending only for a pod that Argo saw run or fail, or for a timeout."""
    seen, why = snapshot.seen, "The Workflow's nodes are offloaded or unreadable; argo_server_url gives the offloaded."
    untouched = snapshot.first_of_its_node and snapshot.counts == Counts() and not (seen.gap or seen.erased)
    # A pod that must be stopped first would then be stored as failed, unless the webhook holds that report.
    if not untouched or hung.fault(snapshot.pod) or workflows.may_time_out(workflow, snapshot.pod):
        return Objection(Reason.NODE_UNKNOWN, why)
    if not snapshot.watched:
        return Objection(Reason.NOT_WATCHED_YET, "The watcher has not caught up with this pod.", wait=True)
    return None


def _too_late(snapshot: Snapshot, verdict: Verdict, config: Config) -> bool:
    checks = (_workflow_is_over, _node_is_not_pending)
    return snapshot.pod_gone or any((found := check(snapshot, verdict, config)) and not found.wait for check in checks)


_OBSTACLES: tuple[Check, ...] = (
    out_of_scope,
    _pod_is_going,
    _workflow_is_over,
    _node_is_not_pending,
    limit_reached,
)
