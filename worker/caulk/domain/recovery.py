"""Whether a repeatable task was ended by its host after `main` may have started. `recover` and `retry` both ask."""

from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from caulk.domain import markers, pods, repeatable, times, workflows
from caulk.domain.diagnosis import attempt
from caulk.domain.diagnosis.catalogue import Catalogue
from caulk.domain.diagnosis.terms import Diagnosis, State
from caulk.domain.objects import labels
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import judge
from caulk.domain.verdicts import Verdict
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import Obj
from caulk_events.trim import is_task_pod

RULE = "recover"
#: The control plane notices a silent host within 50 s, and a kubelet that is back needs a moment to find its orphans.
_HEARD_SECONDS = 120
_USUAL_GRACE_SECONDS = 30
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


class Reason(StrEnum):
    """Beside these, a verdict has the name of its cause."""

    STOPPED = "StoppedOnPurpose"
    DEADLINE = "DeadlineExceeded"
    OUT_OF_MEMORY = "OutOfMemory"
    POD_GONE = "PodGone"
    NOT_MARKED = "NotMarked"
    PAUSED = "Paused"
    RESULT_INCOMPLETE = "ResultIncomplete"


class Judged(NamedTuple):
    verdict: Verdict
    diagnosis: Diagnosis


def decide(snapshot: Snapshot, catalogue: Catalogue, node: NodeStatus | None = None) -> Judged | None:
    """None unless the task is repeatable and has failed since its start. `node` is only for its node's last pod."""
    if repeatable.of_pod(snapshot.pod, snapshot.workflow) != repeatable.YES:
        return None
    return if_repeatable(snapshot, catalogue, node)


def if_repeatable(snapshot: Snapshot, catalogue: Catalogue, node: NodeStatus | None = None) -> Judged | None:
    pod = snapshot.pod
    if not (is_task_pod(pod) and has_ended_badly(pod, gone=snapshot.pod_gone) and judge.may_have_run(snapshot)):
        return None
    observed = attempt.Observed(pod, node or {}, snapshot.workflow, snapshot.seen, snapshot.pod_gone)
    found = attempt.diagnose(observed, catalogue)
    if not found or found.state != State.FAILED:
        return None
    if not found.is_recoverable:
        if pods.mains_succeeded(pod):
            return None
        why = f"The task is repeatable, but no host ended it (blame: {found.blame}). {found.message}"
        return Judged(Verdict(False, found.cause, why), found)
    verdict = Verdict(True, found.cause, found.message, pods.failure(pod), host_fault=not found.self_reported)
    if objection := _objection(snapshot):
        verdict = replace(verdict, act=False, reason=objection[0], message=f"{objection[1]} {found.message}")
    return Judged(verdict, found)


def has_ended_badly(pod: Pod, *, gone: bool) -> bool:
    if pods.phase(pod) == "Succeeded":
        return False
    return gone or pods.phase(pod) == "Failed" or any(pods.ending(each).get("exitCode") for each in pods.mains(pod))


def _objection(snapshot: Snapshot) -> tuple[Reason, str] | None:
    """What rules a rerun out even if a host failed at the same time."""
    pod, workflow = snapshot.pod, snapshot.workflow or {}
    if pods.ran_out_of_memory(pod):
        return Reason.OUT_OF_MEMORY, "A container of the task was also killed for its memory."
    if argo.ON_EXIT_LABEL in labels(pod) and workflows.spec(workflow).get("shutdown") != "Terminate":
        return None
    if workflows.was_stopped(workflow):
        return Reason.STOPPED, "The workflow was stopped."
    ends = (times.to_seconds(pods.ending(each).get("finishedAt")) for each in pods.mains(pod))
    deadline = workflows.deadline(workflow)
    if deadline is not None and max(filter(None, ends), default=snapshot.now) >= deadline:
        return Reason.DEADLINE, "The workflow is past its deadline."
    return None


def mark_of(pod: Pod, found: Diagnosis) -> markers.Mark:
    original = markers.unmarked(pod).get("status", {}).get("message", "")
    return markers.Mark(found.cause, found.self_reported, original, "" if original else found.message)


def kubelet_saw_it_end(pod: Pod) -> bool:
    """The control plane fails and deletes the pods of a silent host too, which stops none of them."""
    mains = pods.mains(pod)
    if mains and all(map(pods.ending, mains)):
        return True
    reason = pod.get("status", {}).get("reason")
    return pods.phase(pod) == "Failed" and reason not in (None, "", "NodeLost") and not _was_collected(pod)


def _was_collected(pod: Pod) -> bool:
    """Kubernetes does so only once the host is deleted, or someone has declared it out of service."""
    return (pods.condition(pod, "DisruptionTarget") or {}).get("reason") == "DeletionByPodGC"


class Host(NamedTuple):
    """What a look at a pod's host found."""

    #: None if it does not exist, or may not be read.
    node: Obj | None
    readable: bool = True


def may_be_running(pod: Pod, host: Host, gone_since: float | None, now: float) -> str | None:
    """Why a pod whose end no kubelet reported may still run. `gone_since` is a time by which it no longer existed."""
    name, is_over = pods.host(pod), gone_since is not None or pods.phase(pod) == "Failed"
    if not is_over:
        return f"Its pod still exists, and host {name} has not reported its end."
    if not host.readable:
        why = f"Host {name} never reported the pod's end, and caulk may not get nodes to see whether it is gone."
        return None if _was_collected(pod) else why
    if host.node is None or any(t.get("key") == _OUT_OF_SERVICE for t in host.node.get("spec", {}).get("taints") or ()):
        return None
    ready = pods.condition(host.node, "Ready")
    if ready and gone_since is not None:
        since = max(gone_since, times.to_seconds(ready.get("lastTransitionTime")) or 0)
        grace = max(pod["metadata"].get("deletionGracePeriodSeconds", 0), _USUAL_GRACE_SECONDS)
        if now >= since + grace + _HEARD_SECONDS:
            return None
    if ready:
        return f"Host {name} is ready, but may not have stopped the pod yet."
    return f"Host {name} is silent, and may still run the pod. Delete the node, or taint it {_OUT_OF_SERVICE}."
