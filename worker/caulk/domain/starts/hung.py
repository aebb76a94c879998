"""Pods that finished init, and whose host lacks a device that `main` needs. Such a `main` can still start."""

import re

from caulk.domain import pods, times
from caulk.domain.objects import annotations
from caulk.domain.pods import Failure
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import stuck
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

#: On a pod that caulk has stopped: its UID, which no template can know, and the runtime's message.
STOPPED = "caulk/stopped-stuck"
#: The least that Kubernetes takes.
_DEADLINE = 1
#: Trimming keeps an annotation that is short, and does not look like JSON.
_KEPT = 900
_NO_DEVICE = re.compile(
    r"unresolvable CDI device|CDI (device injection|registry refresh) failed|failed to inject (CDI )?devices"
    r"|(/dev/(?!shm|termination-log)|nvidia)[^\s:]{0,200}: (no such (file|device)|not a device)|not a device node"
    r"|error gathering device information"
)


def fault(pod: Pod) -> str | None:
    """The runtime's message, if it says now that a container of the task lacks its device."""
    if pods.phase(pod) != "Pending" or pod["metadata"].get("deletionTimestamp") or not pods.init_shown_finished(pod):
        return None
    for status in pods.mains(pod):
        waiting = status.get("state", {}).get("waiting", {})
        if waiting.get("reason") == stuck.CREATE_ERROR and _lacks_device(message := waiting.get("message", "")):
            return message
    return None


def _lacks_device(message: str) -> bool:
    text = message[-4096:].replace('\\"', "").replace('"', "")
    return bool(_NO_DEVICE.search(text)) and not stuck.TIMEOUT.search(text)


def overdue(pod: Pod, now: float, seconds: int) -> bool:
    """Whether it has had that long since init, and is not being stopped already."""
    if not seconds or fault(pod) is None or pods.main_started(pod) or _is_past_deadline(pod, now):
        return False
    ends = [pods.ending(status).get("finishedAt") for status in pod["status"].get("initContainerStatuses", ())]
    since = times.to_seconds(max(filter(None, (*ends, pod["status"].get("startTime"))), default=None))
    return since is not None and now - since >= seconds


def _is_past_deadline(pod: Pod, now: float) -> bool:
    """Then the kubelet is about to end it, and the deadline is someone else's to keep."""
    seconds, start = pod.get("spec", {}).get("activeDeadlineSeconds"), times.to_seconds(pod["status"].get("startTime"))
    return seconds is not None and not (isinstance(seconds, int) and start is not None and now - start < seconds)


def failure(snapshot: Snapshot, seconds: int) -> Failure | None:
    """The status says what is wrong now. Events can show that it began later, as after a long pull."""
    if not overdue(snapshot.pod, snapshot.now, seconds):
        return None
    failed = [e for e in snapshot.events if e.get("reason") == "Failed" and _lacks_device(e.get("message", ""))]
    if failed and snapshot.now - min(map(stuck.first_seen, failed)) < seconds:
        return None
    return Failure(stuck.CREATE_ERROR, fault(snapshot.pod) or "", stuck=True)


def stop(pod: Pod, why: Failure) -> Obj:
    """The merge patch that makes the kubelet end the pod."""
    message = " ".join(why.message.replace("{", "(").replace("}", ")").split())[-_KEPT:]
    noted = {STOPPED: f"{pod['metadata']['uid']} {message}"}
    return {"metadata": {"annotations": noted}, "spec": {"activeDeadlineSeconds": _DEADLINE}}


def was_stopped(pod: Pod) -> bool:
    ours = annotations(pod).get(STOPPED, "").startswith(f"{pod['metadata'].get('uid')} ")
    return ours and pod.get("spec", {}).get("activeDeadlineSeconds") == _DEADLINE


def after_stop(pod: Pod) -> Failure | None:
    """The fault for which caulk stopped the pod, once the kubelet has reported the pod ended for that."""
    if not was_stopped(pod) or pods.phase(pod) != "Failed" or pod["status"].get("reason") != "DeadlineExceeded":
        return None
    return Failure(stuck.CREATE_ERROR, annotations(pod)[STOPPED].partition(" ")[2], stuck=True)


def has_witness(pod: Pod) -> bool:
    """`wait` is created just before `main`. A runtime that still knows its first run would know of a `main` too."""
    wait = pods.status_of(pod, argo.WAIT)
    return pods.has_record(wait) and not wait.get("restartCount") and not wait.get("lastState")
