"""Signs from Argo's nodes and the Workflow. A node's message is often all that is left of its pod."""

import re

from caulk.domain import pods
from caulk.domain.diagnosis.signs import Role, Sign, bounded, output
from caulk.domain.diagnosis.terms import Source
from caulk.domain.starts.stuck import CREATE_ERROR
from caulk_events import argo
from caulk_events.keeplist import NodeStatus

_ENDING = re.compile(r"(?:([a-z0-9-]{1,63}): )?(\w{0,40}) ?\(exit code (-?\d{1,10})\)(?:: ?(.*))?", re.DOTALL)
_OLD_ENDING = re.compile(r"(?:sidecar '([^']{1,63})' )?failed with exit code (\d{1,10})")
_WAITING = re.compile(
    r"(?:Pod failed before \S{1,63} container starts due to )?(Unschedulable|ImagePullBackOff|InvalidImageName"
    r"|ErrImage\w{1,20}|\w{1,20}Container\w{0,10}Error|ImageInspectError|RegistryUnavailable|CrashLoopBackOff)"
    r"(?:: ?(.*))?",
    re.DOTALL,
)
#: Argo copies a pod's message without its reason.
_POD_REASONS = {
    "Evicted": re.compile(
        r"The node was low on resource|The node had condition|ephemeral local storage usage exceeds"
        r"|exceeded its local ephemeral storage limit|Usage of EmptyDir volume"
    ),
    "Terminated": re.compile(r"imminent node shutdown|[Nn]ode is shutting"),
    "DeadlineExceeded": re.compile(r"Pod was active on the node longer than"),
    "Preempting": re.compile(r"Preempted in order to admit critical pod"),
    "NodeLost": re.compile(r"which was running pod \S{1,253} is unresponsive"),
    "SysctlForbidden": re.compile(r"forbidden sysctl"),
    "AppArmor": re.compile(r"Cannot enforce AppArmor"),
}
_OLD_REFUSAL = re.compile(r"Pod (Node didn't have enough resource|Predicate \w{1,40} failed|Allocate failed)")
_EXECUTORS_WORDS = re.compile(r"failed to (put|get) (file|dir)|artifact \S{1,253} failed to load|open /var/run/argo/")
#: With these reasons the message is the container's termination message, and with any other the runtime's.
_RAN = ("Error", "OOMKilled", "Completed", "")


def ended(name: str | None, role: Role, reason: str, code: int, message: str, at: str, declared: bool) -> list[Sign]:
    """How a container ended, and apart from that what the task wrote."""
    is_own = reason in _RAN and role != Role.EXECUTOR
    said = "" if is_own else bounded(message)
    sign = Sign(reason or "Error", said, name, code, source=Source.CONTAINER, role=role, declared=declared, at=at)
    return [sign, *output(message if is_own else None, sign)]


def waiting(reason: str, message: str, name: str | None = None, at: str = "") -> Sign:
    return Sign(reason, bounded(message), name, stuck=reason == CREATE_ERROR, source=Source.WAITING, at=at)


def said(message: str, reason: str = "", at: str = "", role: Role | None = None) -> Sign:
    return Sign(reason, bounded(message), source=Source.ARGO, role=role, at=at)


def of_failed(node: NodeStatus, *, driver: bool = False) -> list[Sign]:
    """A message is taken apart from its start, so that nothing a task appends passes for the cluster's words."""
    message, at = bounded(node.get("message", "")).strip(), node.get("finishedAt") or node.get("startedAt") or ""
    reported = node.get("outputs", {}).get("exitCode", "")
    code = int(reported) if re.fullmatch(r"[1-9]\d{0,2}", reported) else None
    main = Role.DRIVER if driver else Role.MAIN
    if found := _ENDING.fullmatch(message):
        # An older Argo does not name the container, but only its own put the node in Error.
        seems_argos = node.get("phase") == "Error" or reported == "0" or _EXECUTORS_WORDS.match(found[4] or "")
        is_argos = found[1] in (argo.INIT, argo.WAIT, argo.SUPERVISOR) or (seems_argos and not (found[1] or code))
        role = Role.EXECUTOR if is_argos else main if found[1] in (None, argo.MAIN) else Role.SIDECAR
        return ended(found[1], role, found[2], int(found[3]), found[4] or "", at, False)
    if found := _OLD_ENDING.match(message):
        return ended(found[1], Role.SIDECAR if found[1] else main, "Error", int(found[2]), "", at, False)
    if message == "OOMKilled":
        return ended(None, main, message, 137, "", at, False)
    if found := _WAITING.fullmatch(message):
        return [waiting(found[1], found[2] or "", at=at)]
    reason = next((reason for reason, words in _POD_REASONS.items() if words.search(message)), "")
    refused = pods.is_refusal("", message) or bool(_OLD_REFUSAL.match(message))
    if (reason or refused) and node.get("type", argo.POD) == argo.POD:
        return [Sign(reason, message, refused=refused, source=Source.POD, at=at)]
    signs = [said(message, at=at, role=Role.HTTP if node.get("type") == "HTTP" else None)]
    return signs + (ended(argo.MAIN, main, "Error", code, "", at, False) if code else [])


def of_cut_off(node: NodeStatus) -> list[Sign]:
    """What a failed node still shows of its wait."""
    phase = "Running" if node.get("type") == "Suspend" else "Pending"
    return of_unfinished(node | {"phase": phase, "message": ""})


def of_unfinished(node: NodeStatus) -> list[Sign]:
    message, at = bounded(node.get("message", "")).strip(), node.get("startedAt") or ""
    if node.get("type") == "Suspend" and node.get("phase") == "Running":
        return [said("the step is a suspend template", "SuspendStep", at)]
    if node.get("phase") != "Pending":
        return []
    if lock := node.get("synchronizationStatus", {}).get("waiting"):
        return [said(message or f"Waiting for {lock} lock", "Lock", at)]
    if found := _WAITING.fullmatch(message):
        return [waiting(found[1], found[2] or "", at=at)]
    return [said(message, at=at)] if message else []
