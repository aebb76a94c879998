"""Signs of how a pod ended: what struck it from outside, and which of its containers failed first."""

from caulk.domain import names, pods, times
from caulk.domain.diagnosis import messages
from caulk.domain.diagnosis.signs import Role, Sign, bounded
from caulk.domain.diagnosis.terms import Source
from caulk.domain.starts import hung
from caulk_events import argo
from caulk_events.keeplist import ContainerStatus, Pod, Stage

#: SIGKILL and SIGTERM, as a shell reports them.
KILLED = (137, 143)
#: The clocks of a host and of the control plane may differ by this much.
_SKEW_SECONDS = 5
#: A kubelet adds its condition only once it has stopped every container. A cloud gives it two minutes at most.
_STOPPING_SECONDS = 120 + _SKEW_SECONDS
_EXECUTORS = (argo.INIT, argo.WAIT)


def role_of(pod: Pod, name: str) -> Role:
    if name in _EXECUTORS or (name == argo.SUPERVISOR and pods.is_initless(pod)):
        return Role.EXECUTOR
    if name == argo.MAIN:
        return Role.DRIVER if names.is_driver(names.node_of(pod)[1], kfp_v2=names.is_kfp_v2(pod)) else Role.MAIN
    if any(status["name"] == name for status in pod.get("status", {}).get("initContainerStatuses", ())):
        return Role.INIT
    return Role.HELPER if pods.container(pod, name).get("helper") else Role.SIDECAR


def _ending(status: ContainerStatus) -> Stage:
    """A kubelet that has lost a container may still know how it ended."""
    now, before = pods.ending(status), status.get("lastState", {}).get("terminated", {})
    is_known = before.get("exitCode") and before.get("reason") != pods.PLACEHOLDER
    return before if now.get("reason") == pods.PLACEHOLDER and is_known else now


def culprit(pod: Pod) -> ContainerStatus | None:
    """The container whose ending explains the others'. Its log is the one worth keeping."""
    is_over = pods.phase(pod) == "Failed"
    if init := pods.failed_init(pod):
        return init if is_over or pods.failure(pod) else None
    regular = pod.get("status", {}).get("containerStatuses", ())
    main = next((status for status in regular if status["name"] == argo.MAIN), None)
    ranked = []
    for status in regular:
        ended = _ending(status)
        if not ended.get("exitCode") and ended.get("reason") != "OOMKilled":
            continue
        role = role_of(pod, status["name"])
        if main and status is not main and not pods.could_not_start(status):
            # Argo kills what is left once main has ended, and until then the task has not failed.
            is_cleanup = role != Role.EXECUTOR and ended.get("reason") == "Error" and ended.get("exitCode") in KILLED
            if is_cleanup or not (is_over or pods.ending(main)):
                continue
        if ended.get("exitCode") or is_over:
            ranked.append((_rank(pod, role, ended), status is not main, ended.get("finishedAt") or "", status))
    return min(ranked, key=lambda each: each[:3])[3] if ranked else None


def _rank(pod: Pod, role: Role, ended: Stage) -> int:
    reason, code, is_task = ended.get("reason"), ended.get("exitCode"), role not in (Role.EXECUTOR, Role.HELPER)
    only_followed = (code == pods.SUPERVISOR_FAILED and pods.is_initless(pod)) or (
        "exited with non-zero code" in ended.get("message", "")[:200]
    )
    order = (
        reason in pods.START_ERRORS,
        reason == "OOMKilled" and is_task,
        reason == "Error" and role in (Role.MAIN, Role.DRIVER) and code not in KILLED and not only_followed,
        reason == "Unknown",
        reason == "OOMKilled",
        reason == pods.PLACEHOLDER,
        role in (Role.MAIN, Role.DRIVER) and not only_followed,
        is_task and code not in KILLED and not only_followed,
        is_task and not only_followed,
        not only_followed,
        True,
    )
    return order.index(True)


def of_container(pod: Pod, status: ContainerStatus) -> list[Sign]:
    name, ended = status["name"], _ending(status)
    how = ended.get("reason", ""), ended.get("exitCode", 0), ended.get("message", ""), ended.get("finishedAt") or ""
    return messages.ended(name, role_of(pod, name), *how, pods.container(pod, name).get("helper") is False)


def came_first(pod: Pod, ending: Sign | None, since: str, *, by_kubelet: bool = False) -> bool:
    """Whether the task had failed by itself before a disruption that is dated `since`."""
    if not ending or (gap := _gap(ending.at, since)) is None:
        return False
    if ending.reason == "OOMKilled":
        return gap >= 0
    if was_killed(ending) or not pods.has_record(pods.status_of(pod, ending.container or "")):
        return False
    return gap > (_STOPPING_SECONDS if by_kubelet else _SKEW_SECONDS)


def of_pod(pod: Pod, ending: Sign | None) -> list[Sign]:
    """`ending` is the culprit's. A disruption that came after the task had failed by itself explains nothing."""
    status, at = pod.get("status", {}), ending.at if ending else ""
    if lacking := hung.after_stop(pod):
        return [messages.waiting(lacking.reason, lacking.message, at=at)]
    disruption = pods.condition(pod, "DisruptionTarget") or {}
    since = disruption.get("lastTransitionTime") or ""
    by_kubelet = disruption.get("reason") == "TerminationByKubelet"
    if came_first(pod, ending, since, by_kubelet=by_kubelet):
        if by_kubelet:
            return []  # the pod's reason tells of the same disruption
        disruption = {}
    reason, message = status.get("reason", ""), status.get("message") or disruption.get("message", "")
    refused = pods.is_refusal(reason, message)
    if not (reason or disruption or refused):
        return []
    condition = disruption.get("reason", "Disrupted") if disruption else None
    return [Sign(reason, bounded(message), condition=condition, refused=refused, source=Source.POD, at=at or since)]


def of_deletion(pod: Pod, ending: Sign | None) -> list[Sign]:
    """Only a deletion that came first. Argo and caulk delete pods that have failed."""
    meta = pod["metadata"]
    due = meta.get("deletionTimestamp")
    if not due or (ending and ending.reason not in ("Error", pods.PLACEHOLDER)):
        return []
    if ending and (gap := _gap(due, ending.at)) is not None:
        outlived = gap + meta.get("deletionGracePeriodSeconds", 0)
        if outlived < (0 if was_killed(ending) else 1):
            return []
    elif ending and not was_killed(ending):
        return []
    return [Sign("Deleted", "the pod has no DisruptionTarget condition", source=Source.POD, at=due)]


def of_silence(pod: Pod) -> list[Sign]:
    """The control plane marks the pods of a silent host as not ready, and leaves their containers' statuses."""
    status = pod.get("status", {})
    ready = next((each for each in status.get("conditions", ()) if each.get("type") == "Ready"), None) or {}
    regular = status.get("containerStatuses", ())
    overruled = bool(regular) and all(each.get("ready") and pods.is_running(each) for each in regular)
    is_marked = ready.get("status") == "False" and ready.get("reason") in (None, "NodeNotReady")
    if pods.phase(pod) == "Unknown" or (is_marked and (overruled or ready.get("reason"))):
        words = "the control plane has marked the pod as not ready"
        return [Sign("NodeNotReady", words, source=Source.POD, at=ready.get("lastTransitionTime") or "")]
    return []


def was_killed_alone(pod: Pod, ending: Sign) -> bool:
    """Whatever stops a pod stops its executor too, so a SIGKILL that spared that came from within the container."""
    executor = pods.status_of(pod, pods.executor(pod))
    spared = pods.is_running(executor) or pods.ending(executor).get("exitCode") in (0, 1, 64)
    return spared and ending.exit_code == 137 and ending.role in (Role.MAIN, Role.SIDECAR)


def was_killed(ending: Sign) -> bool:
    return ending.reason != "OOMKilled" and (ending.exit_code in KILLED or ending.reason == "Unknown")


def _gap(first: str, second: str) -> float | None:
    start, end = times.to_seconds(first), times.to_seconds(second)
    return None if start is None or end is None else end - start
