"""Pods that never fail, because their host cannot even prepare their devices or create their first container."""

import re

from caulk.domain import pods, times
from caulk.domain.pods import Failure
from caulk.domain.snapshot import Snapshot
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

CREATE_ERROR = "CreateContainerError"
_CREATING = ("PodInitializing", "ContainerCreating", CREATE_ERROR)
_CLAIM_FAULT = "FailedPrepareDynamicResources"
#: The reasons of the Events by which a host fails to prepare a pod, and to give it a volume.
SANDBOX_FAULTS = ("FailedCreatePodSandBox", "FailedCreatePodContainer", _CLAIM_FAULT)
VOLUME_FAULTS = ("FailedMount", "FailedAttachVolume", "FailedMapVolume")
#: Events that show the pod waiting for something else, or getting further.
_OTHER_CAUSES = (*VOLUME_FAULTS, _CLAIM_FAULT, "Created")
_FETCHING = ("Pulling", "Pulled", "BackOff", "Failed")
_NOT_THE_RUNTIME = re.compile(
    r"pull(ing)? (and unpack )?image|sandbox image|ErrImage|ImagePull|(secret|configmap).* not found", re.IGNORECASE
)
#: The call may have done its work all the same.
TIMEOUT = re.compile(r"deadline ?exceeded|context cancel|timed out|timeout|is reserved for", re.IGNORECASE)
#: The claim waits for the control plane or for other pods, as it would on any host.
_NOT_THE_DRIVER = re.compile(
    r"not created yet|not allowed to use|not (yet )?allocated|fetch ResourceClaim|resourceclaim.{0,300} not found"
    r"|was not created for|ComputeDomain.{0,300} not (ready|found)",
    re.IGNORECASE,
)
#: After a burst a kubelet sends one Event per pod every 5 minutes.
STILL_FAILING_SECONDS = 360
_LEASE_SECONDS = 40


def overdue(pod: Pod, now: float, seconds: int) -> bool:
    """Whether the pod has been on a host for that long, with no container and nothing that it waits for."""
    if not seconds or pods.phase(pod) != "Pending" or not pods.host(pod) or pod["metadata"].get("deletionTimestamp"):
        return False
    states = [status.get("state", {}) for status in pods.statuses(pod)]
    since = times.to_seconds(pod.get("status", {}).get("startTime") or pod["metadata"].get("creationTimestamp"))
    creating = bool(states) and all(state.get("waiting", {}).get("reason") in _CREATING for state in states)
    return creating and since is not None and now - since >= seconds


def failure(snapshot: Snapshot, seconds: int) -> Failure | None:
    """The runtime's fault, if the pod's Events show it lasting for `seconds` and up to now."""
    if not overdue(snapshot.pod, snapshot.now, seconds):
        return None
    waiting = (status["state"]["waiting"]["reason"] for status in pods.statuses(snapshot.pod))
    # Each try to create a container pulls its image again, so there a pull is no sign of waiting for one.
    in_container = CREATE_ERROR in waiting
    if not in_container and pods.condition(snapshot.pod, "PodReadyToStartContainers"):
        return None  # the sandbox is up, although the kubelet may have dropped the Events that would say so
    kinds = ("Failed",) if in_container else SANDBOX_FAULTS
    faults = [event for event in snapshot.events if event.get("reason") in kinds and is_the_hosts(event)]
    if not faults:
        return None
    latest = max(faults, key=last_seen)
    faults = [event for event in faults if (event["reason"] == _CLAIM_FAULT) == (latest["reason"] == _CLAIM_FAULT)]
    others = _OTHER_CAUSES if in_container else (*_OTHER_CAUSES, *_FETCHING)
    last = last_seen(latest)
    if any(e.get("reason") in others and last_seen(e) >= last and e not in faults for e in snapshot.events):
        return None
    if snapshot.now - min(map(first_seen, faults)) < seconds or snapshot.now - last > STILL_FAILING_SECONDS:
        return None
    return Failure(CREATE_ERROR if in_container else latest["reason"], latest.get("message", ""), stuck=True)


def is_the_hosts(event: Obj) -> bool:
    message = event.get("message", "")
    if event["reason"] == _CLAIM_FAULT:
        return not (_NOT_THE_DRIVER.search(message) or TIMEOUT.search(message))
    return not _NOT_THE_RUNTIME.search(message)


def host_is_heard(snapshot: Snapshot) -> bool:
    spec = (snapshot.lease or {}).get("spec", {})
    renewed = times.to_seconds(spec.get("renewTime"))
    return renewed is not None and snapshot.now - renewed < min(spec.get("leaseDurationSeconds") or _LEASE_SECONDS, 120)


def first_seen(event: Obj) -> float:
    return times.to_seconds(event.get("firstTimestamp") or event.get("eventTime")) or float("inf")


def last_seen(event: Obj) -> float:
    text = (event.get("series") or {}).get("lastObservedTime") or event.get("lastTimestamp") or event.get("eventTime")
    return times.to_seconds(text) or 0
