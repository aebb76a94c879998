"""What one sighting of a pod shows."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from caulk.domain import markers
from caulk_events import argo
from caulk_events.keeplist import Condition, Container, ContainerStatus, Pod, PodContainer, Stage
from caulk_events.models import AnyObject

#: The kubelet's stand-in for a container of which the runtime has no record.
PLACEHOLDER = "ContainerStatusUnknown"
START_ERRORS = ("StartError", "ContainerCannotRun")
#: The runtime had told the process to run when it gave up waiting, so it may have run.
_START_TIMED_OUT = re.compile(r"^(?>.*?failed to start containerd task).*(deadline|cancel|ttrpc)", re.DOTALL)
_REFUSED = re.compile(
    r"OutOf.+|UnexpectedAdmissionError|NodeAffinity|NodePorts|NodeShutdown|\w+A(ffinity|lignment)Error"
)
_GPU = re.compile(
    r"gpu|^nvidia\.com/(?!hostdev|mlnx|rdma|sriov|roce)|^amd\.com/|^habana\.ai/|^hygon\.com/[dh]cu"
    r"|^google\.com/tpu|^aws\.amazon\.com/neuron|^huawei\.com/ascend|^cambricon\.com/v?mlu"
    r"|/(v?cuda|v?[nxi]pu|ppu|[vs]?gcu|gaudi)\b|^(iluvatar|furiosa|rebellions)\.ai/|^tenstorrent\.com/"
    r"|^npu\.intel\.com/|^qualcomm\.com/qaic|^ibm\.com/(spyre|aiu)|^(enflame|vastaitech)\.com/",
    re.IGNORECASE,
)
#: KAI's and Run:ai's annotations, with which a pod gets part of a GPU and names no resource.
_FRACTION, _MEMORY, _DEVICES = "gpu-fraction", "gpu-memory", "gpu-fraction-num-devices"
_AMOUNT = re.compile(r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)([kKMGT]i?)?\s*")
_NONE = re.compile(r"\s*(0*\.?0*|false|no|none|off)\s*", re.IGNORECASE)
#: Kubernetes takes 1e999 as a quantity, and SQL takes no infinite product.
_MOST_GPUS = 1e9
#: How `main` ends in Argo's init-less layout when the supervisor could not prepare it.
SUPERVISOR_FAILED = 65


@dataclass(frozen=True)
class Failure:
    """A reported failure that a host may have caused. Whether `main` ran is judged apart from it."""

    #: The pod's own reason and message where it has them, else the container's.
    reason: str
    message: str
    container: str | None = None
    exit_code: int | None = None
    #: The reason of the pod's DisruptionTarget condition.
    condition: str | None = None
    #: The kubelet turned the pod away.
    refused: bool = False
    #: Nothing has failed by itself: the host keeps failing to create a container.
    stuck: bool = False

    def __str__(self) -> str:
        if self.container:
            what = f"container {self.container} ended with exit code {self.exit_code} ({self.reason})"
        else:
            what = self.reason
        condition = f" after {self.condition}" if self.condition else ""
        return what + condition + (f": {self.message.strip()}" if self.message.strip() else "")


def owner_uid(obj: AnyObject, kind: str) -> str | None:
    for owner in obj["metadata"].get("ownerReferences", ()):
        if owner.get("kind") == kind:
            uid: str | None = owner.get("uid")
            return uid
    return None


def version(obj: AnyObject) -> int | None:
    text = obj["metadata"].get("resourceVersion", "")
    return int(text) if text.isdecimal() and len(text) <= 18 else None


def phase(pod: Pod) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def host(pod: Pod) -> str | None:
    return pod.get("spec", {}).get("nodeName") or None


def condition(obj: AnyObject, name: str) -> Condition | None:
    conditions = obj.get("status", {}).get("conditions", ())
    return next((c for c in conditions if c.get("type") == name and c.get("status") == "True"), None)


def gpus(pod: Pod) -> float:
    """How many accelerators the pod asks for. A DRA claim counts as one, whatever its device."""
    spec = pod.get("spec", {})
    regular = sum(map(_gpus, spec.get("containers", ())))
    return max(regular, *map(_gpus, spec.get("initContainers", ())), len(spec.get("resourceClaims", ())), _shares(pod))


def _shares(pod: Pod) -> float:
    notes = pod["metadata"].get("annotations", {})
    if _FRACTION not in notes and _MEMORY not in notes:
        return 0
    found = (_AMOUNT.fullmatch(notes.get(name, "")) for name in (_FRACTION, _MEMORY, _DEVICES))
    fraction, memory, devices = (float(amount[1]) if amount else 0 for amount in found)
    return min(fraction or memory, 1) * (devices or 1)


def asks_for(pod: Pod, patterns: Sequence[str]) -> bool:
    """Whether the pod has a resource or an annotation of such a name, with a value that does not mean none."""
    asked = [*pod["metadata"].get("annotations", {}).items()]
    for resources in (each.get("resources", {}) for each in _containers(pod)):
        asked += ((name, str(n)) for name, n in (resources.get("requests", {}) | resources.get("limits", {})).items())
    names = [name for name, value in asked if not _NONE.fullmatch(value[:99])]
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _gpus(container: Container) -> float:
    resources = container.get("resources", {})
    count = 0.0
    for name, quantity in (resources.get("requests", {}) | resources.get("limits", {})).items():
        if "/" in name and _GPU.search(name):
            amount = 1.0
            with suppress(ValueError):
                amount = min(_MOST_GPUS, float(quantity))
            # A share of a GPU's memory or cores is part of one GPU.
            count = max(count, min(amount, 1) if re.search("mem|core", name) else amount)
    return count


def _containers(pod: Pod) -> list[PodContainer]:
    spec = pod.get("spec", {})
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def container(pod: Pod, name: str | None) -> PodContainer:
    """Empty if the pod has none of that name."""
    return next((each for each in _containers(pod) if name and each.get("name") == name), PodContainer())


def _not_the_task(pod: Pod) -> set[str]:
    return {argo.WAIT, *(c.get("name", "") for c in pod.get("spec", {}).get("containers", ()) if c.get("helper"))}


def statuses(pod: Pod) -> Iterator[ContainerStatus]:
    status = pod.get("status", {})
    yield from status.get("initContainerStatuses", ())
    yield from status.get("containerStatuses", ())


def status_of(pod: Pod, name: str) -> ContainerStatus:
    """A bare name if the pod has none."""
    return next((status for status in statuses(pod) if status["name"] == name), ContainerStatus(name=name))


def mains(pod: Pod) -> list[ContainerStatus]:
    """The status of every regular container but `wait` and helpers: sidecars and set members are user code."""
    found = {status["name"]: status for status in pod.get("status", {}).get("containerStatuses", ())}
    for container in pod.get("spec", {}).get("containers", ()):
        found.setdefault(name := container.get("name", ""), {"name": name})
    others = _not_the_task(pod)
    return [status for name, status in found.items() if name not in others]


def ending(status: ContainerStatus | None) -> Stage:
    return status.get("state", {}).get("terminated", {}) if status else {}


def mains_succeeded(pod: Pod) -> bool:
    found = mains(pod)
    return bool(found) and all(ending(status).get("exitCode") == 0 for status in found)


def is_running(status: ContainerStatus) -> bool:
    return "running" in status.get("state", {})


def has_record(status: ContainerStatus) -> bool:
    """Whether the status comes from a container that the runtime knew."""
    return is_running(status) or (bool(ended := ending(status)) and ended.get("reason") != PLACEHOLDER)


def could_not_start(status: ContainerStatus) -> bool:
    ended = ending(status)
    return ended.get("reason") in START_ERRORS and not _START_TIMED_OUT.search(ended.get("message", ""))


def started(status: ContainerStatus) -> bool:
    if is_running(status) or status.get("started") or status.get("restartCount") or status.get("lastState"):
        return True
    ended = ending(status)
    if could_not_start(status):
        return False
    if status.get("containerID") or ended.get("containerID") or ended.get("startedAt"):
        return True
    return "terminated" in status.get("state", {}) and ended.get("reason") != PLACEHOLDER


def main_started(pod: Pod) -> bool:
    regular, others = pod.get("status", {}).get("containerStatuses", ()), _not_the_task(pod)
    return phase(pod) == "Succeeded" or any(started(status) for status in regular if status["name"] not in others)


def _sidecars(pod: Pod) -> set[str]:
    containers = pod.get("spec", {}).get("initContainers", ())
    return {container.get("name", "") for container in containers if container.get("restartPolicy") == "Always"}


def init_shown_finished(pod: Pod) -> bool:
    """Whether the container statuses, as they are now, show every init container done."""
    status = pod.get("status", {})
    inits = status.get("initContainerStatuses", ())
    if not inits:
        return bool(status.get("containerStatuses")) and not pod.get("spec", {}).get("initContainers")
    sidecars = _sidecars(pod)
    return all(started(s) if s["name"] in sidecars else ending(s).get("exitCode") == 0 for s in inits)


def init_finished(pod: Pod) -> bool:
    if phase(pod) == "Running" or condition(pod, "Initialized") or init_shown_finished(pod):
        return True
    return any(map(has_record, pod.get("status", {}).get("containerStatuses", ())))


def failed_init(pod: Pod) -> ContainerStatus | None:
    for status in pod.get("status", {}).get("initContainerStatuses", ()):
        if ending(status).get("exitCode") and status["name"] not in _sidecars(pod):
            return status
    return None


def init_ran_again(pod: Pod) -> bool:
    """A kubelet runs init again when it has lost the pod's sandbox, and then reports only on the new one."""
    inits = pod.get("status", {}).get("initContainerStatuses", ())
    return any(s.get("restartCount") and not _restarts(pod, s["name"]) for s in inits)


def was_reset(pod: Pod) -> bool:
    """Only a kubelet sets the start time, and otherwise sends the container statuses with it."""
    return phase(pod) == "Pending" and bool(pod.get("status", {}).get("startTime")) and not any(statuses(pod))


def logged_init(pod: Pod) -> str | None:
    """The container whose log is kept as evidence: the init container that failed, or else the last that ran."""
    ran = [status for status in pod.get("status", {}).get("initContainerStatuses", ()) if has_record(status)]
    return str((failed_init(pod) or ran[-1])["name"]) if ran else None


def is_initless(pod: Pod) -> bool:
    names = [container.get("name") for container in pod.get("spec", {}).get("containers", ())]
    return argo.SUPERVISOR in names and argo.WAIT not in names


def executor(pod: Pod) -> str:
    """The name of Argo's container that reports the task's outputs."""
    return argo.SUPERVISOR if is_initless(pod) else argo.WAIT


def failure(pod: Pod) -> Failure | None:
    """None for a healthy or waiting pod, and for one whose `main` ended by itself."""
    pod = markers.unmarked(pod)
    status = pod.get("status", {})
    if phase(pod) == "Succeeded":
        return None
    culprit = _culprit(pod)
    if phase(pod) != "Failed":
        # The kubelet may yet run again a container that it restarts, or of which it has no record.
        if not culprit or not has_record(culprit) or _restarts(pod, culprit["name"]):
            return None
    elif not culprit and not status.get("reason") and main_started(pod):
        return None
    ended = ending(culprit)
    source = status if status.get("reason") else ended
    reason, message = source.get("reason", "Unexplained"), source.get("message", "")
    return Failure(
        reason=reason,
        message=message,
        container=culprit["name"] if culprit else None,
        exit_code=ended.get("exitCode"),
        condition=(condition(pod, "DisruptionTarget") or {}).get("reason"),
        refused=source is status and is_refusal(reason, message),
    )


def ran_out_of_memory(pod: Pod) -> bool:
    return any(ending(status).get("reason") == "OOMKilled" for status in mains(pod))


def was_struck(pod: Pod) -> bool:
    """Whether something from outside failed the pod, so that its task had no chance to finish."""
    if phase(pod) == "Succeeded":
        return False
    lost = any(ending(status).get("reason") in ("Unknown", PLACEHOLDER) for status in mains(pod))
    reason = pod.get("status", {}).get("reason") not in (None, "", "DeadlineExceeded")
    return lost or reason or bool(condition(pod, "DisruptionTarget") or markers.of_pod(pod))


def is_refusal(reason: str, message: str = "") -> bool:
    return message.startswith(("Pod was rejected", "Pod The node had")) or bool(_REFUSED.fullmatch(reason))


def _culprit(pod: Pod) -> ContainerStatus | None:
    if init := failed_init(pod):
        return init
    regular = list(filter(ending, pod.get("status", {}).get("containerStatuses", ())))
    if not regular:
        return None
    for reasons in (START_ERRORS, ("Unknown",), (PLACEHOLDER,)):
        ended = [status for status in regular if ending(status).get("reason") in reasons]
        if ended:
            return min(ended, key=lambda status: status["name"] in _not_the_task(pod))
    main = status_of(pod, argo.MAIN)
    return main if ending(main).get("exitCode") == SUPERVISOR_FAILED and is_initless(pod) else None


def _restarts(pod: Pod, name: str) -> bool:
    return (
        bool(container(pod, name).get("restartPolicy")) or pod.get("spec", {}).get("restartPolicy", "Never") != "Never"
    )
