"""Signs of what a pod that has not ended is waiting for."""

from collections.abc import Sequence

from caulk.domain import pods, times
from caulk.domain.diagnosis import endings, messages
from caulk.domain.diagnosis.signs import Role, Sign, bounded
from caulk.domain.diagnosis.terms import Source
from caulk.domain.starts import stuck
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import Obj

#: After this long, a pod that gives no reason counts as stuck.
PATIENCE_SECONDS = 600
_ORDINARY = ("PodInitializing", "ContainerCreating")
PULLING = ("ImagePullBackOff", "ErrImagePull")
_PREPARING = (*stuck.SANDBOX_FAULTS, *stuck.VOLUME_FAULTS, "NetworkNotReady")
_MOST_EVENTS = 20


def of_status(pod: Pod) -> list[Sign]:
    status, created = pod.get("status", {}), pod["metadata"].get("creationTimestamp") or ""
    found = []
    for container in pods.statuses(pod):
        state = container.get("state", {}).get("waiting", {})
        if (reason := state.get("reason")) and reason not in _ORDINARY:
            found.append(messages.waiting(reason, state.get("message", ""), container["name"], created))
    if not pods.host(pod):
        for condition in status.get("conditions", ()):
            if condition.get("type") == "PodScheduled" and condition.get("status") == "False":
                reason = condition.get("reason", "Unschedulable")
                found.append(messages.waiting(reason, condition.get("message", ""), at=created))
    return found[:_MOST_EVENTS]


def of_events(pod: Pod, events: Sequence[Obj]) -> list[Sign]:
    """Newest first, and only those about the step at which the pod still is."""
    if not events or pods.main_started(pod):
        return []
    reasons: tuple[str, ...] = ()
    if any(sign.reason in PULLING for sign in of_status(pod)):
        reasons = ("Failed",)
    elif not pods.host(pod):
        reasons = ("FailedScheduling",)
    elif not (any(map(pods.has_record, pods.statuses(pod))) or pods.condition(pod, "PodReadyToStartContainers")):
        progress = max((stuck.last_seen(e) for e in events if e.get("reason") in ("Pulling", "Pulled")), default=0)
        reasons, events = _PREPARING, [event for event in events if stuck.last_seen(event) >= progress]
    found = sorted((event for event in events if event.get("reason") in reasons), key=stuck.last_seen, reverse=True)
    oldest = stuck.last_seen(found[0]) - stuck.STILL_FAILING_SECONDS if found else 0
    at = pod["metadata"].get("creationTimestamp") or ""
    return [_sign(event, at) for event in found[:_MOST_EVENTS] if stuck.last_seen(event) >= oldest]


def _sign(event: Obj, at: str) -> Sign:
    reason, message = event["reason"], bounded(event.get("message", ""))
    is_hosts = reason in stuck.SANDBOX_FAULTS and stuck.is_the_hosts({"reason": reason, "message": message})
    return Sign(reason, message, stuck=is_hosts, source=Source.EVENT, at=at)


def of_host_events(events: Sequence[Obj]) -> list[Sign]:
    """What the control plane did to a pod. Before Kubernetes 1.26, and once the pod is gone, nothing else says."""
    reasons = ("Preempted", "TaintManagerEviction", "Evicted", "ScaleDown")
    found = [e for e in events if e.get("reason") in reasons and not e.get("message", "").startswith("Cancelling")]
    return [_sign(event, "") for event in found[:_MOST_EVENTS]]


def of_delay(pod: Pod, now: float) -> list[Sign]:
    """A wait that only its length gives away."""
    since = pod["metadata"].get("creationTimestamp") or ""
    if stuck.overdue(pod, now, PATIENCE_SECONDS):
        return [messages.waiting("ContainerCreating", f"no container has been created since {since}", at=since)]
    if pods.phase(pod) == "Pending" and not pods.host(pod) and is_long_ago(since, now):
        return [messages.waiting("NotScheduled", f"no scheduler has judged the pod since {since}", at=since)]
    ends = [pods.ending(pods.status_of(pod, name)) for name in (argo.MAIN, pods.executor(pod))]
    if all(ends) and is_long_ago(since := max(end.get("finishedAt") or "" for end in ends), now):
        for status in filter(pods.is_running, pod.get("status", {}).get("containerStatuses", ())):
            if endings.role_of(pod, status["name"]) == Role.HELPER:
                return [messages.waiting("StillRunning", f"the task ended at {since}", status["name"], since)]
    return []


def of_nodes_delay(node: NodeStatus, now: float) -> list[Sign]:
    """`PodInitializing` is left alone: it may be a long download."""
    since = node.get("startedAt") or ""
    if (node.get("phase"), node.get("message")) == ("Pending", "ContainerCreating") and is_long_ago(since, now):
        return [messages.waiting("ContainerCreating", f"the node has been pending since {since}", at=since)]
    return []


def is_long_ago(moment: str | None, now: float) -> bool:
    seconds = times.to_seconds(moment)
    return seconds is not None and now - seconds >= PATIENCE_SECONDS
