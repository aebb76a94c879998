"""What became of a deletion."""

from collections.abc import Sequence
from typing import NamedTuple

from caulk.domain import names, pods, workflows
from caulk.domain.derive.rows import Attempt
from caulk_events import argo
from caulk_events.keeplist import Pod, TaskResult
from caulk_events.models import Obj


class Outcome(NamedTuple):
    #: The new pod. None with no `lost` if it came and went unseen.
    new_uid: str | None = None
    #: Why there will be no new pod.
    lost: str | None = None


def outcome(deleted: Pod, live: Pod | None, attempts: Sequence[Attempt], workflow: Obj | None) -> Outcome | None:
    """None while Argo may still make the pod again. `attempts` are those stored for the node."""
    meta = deleted["metadata"]
    born = (meta.get("creationTimestamp") or "", pods.version(deleted) or 0)
    later = [attempt for attempt in attempts if attempt.uid != meta["uid"] and attempt.age_order[:2] > born]
    if later:
        return Outcome(min(later, key=lambda attempt: attempt.age_order).uid)
    same_run = live and pods.owner_uid(live, argo.WORKFLOW) == pods.owner_uid(deleted, argo.WORKFLOW)
    if live and same_run and live["metadata"]["uid"] != meta["uid"]:
        return Outcome(live["metadata"]["uid"])
    if workflow is None:
        return Outcome(lost="The Workflow was deleted before Argo made a new pod.")
    status = workflow.get("status", {})
    phase = workflows.node(workflow, names.node_of(deleted)[0]).get("phase")
    if phase == "Succeeded":
        return Outcome()
    if phase in argo.FINISHED_PHASES:
        return Outcome(lost=f"Argo marked the task {phase} instead of making a new pod.")
    if status.get("phase") in argo.FINISHED_PHASES:
        return Outcome(lost=f"The workflow ended as {status['phase']} before Argo made a new pod.")
    return None


def may_have_stuck_result(last: Attempt) -> bool:
    """Whether the node's last pod is over without its `wait` having finished the result."""
    wait = pods.status_of(last.pod, argo.WAIT)
    return (last.phase == "Failed" or last.deleted) and pods.ending(wait).get("exitCode") != 0


def has_failed(node_id: str, workflow: Obj) -> bool:
    return workflows.node(workflow, node_id).get("phase") in argo.FAILED_PHASES


def result_is_stuck(node_id: str, workflow: Obj, pod: Pod | None, result: TaskResult | None) -> bool:
    """For a node that has failed: whether Argo waits for a result that no `wait` is left to finish."""
    status = workflow["status"]
    if status.get("phase") in argo.FINISHED_PHASES:
        return False
    if pod and (pods.phase(pod) != "Failed" or pods.is_running(pods.status_of(pod, argo.WAIT))):
        return False
    if result:
        return bool(result["metadata"].get("labels", {}).get(argo.RESULT_COMPLETE_LABEL) == "false")
    synced = status["nodes"][node_id].get("taskResultSynced")
    return False in (synced, status.get("taskResultsCompletionStatus", {}).get(node_id))
