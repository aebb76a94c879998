"""Make a Workload, read its state, and write the owner's part of its status."""

import json
import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import cast

from caulk.domain import pods, queue_labels, times
from caulk.domain.encoding import digest
from caulk.domain.objects import annotations, labels
from caulk_events import argo, kueue
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject, Obj

#: The name of the one pod set that holds a workflow's peak.
PEAK_SET = "peak"
#: Kueue's ProvisioningRequest check makes a PodTemplate of each pod set, whose containers need one. Nothing pulls it.
_IMAGE = "caulk.invalid/never-pulled"
_COPIED = ("nodeSelector", "tolerations", "overhead", "resources", "resourceClaims", "runtimeClassName")
_CONTAINERS = ("initContainers", "containers")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
#: After any other eviction Kueue itself requeues: when a backoff ends, or the Workload or its queue is active again.
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")


class State(Enum):
    FINISHED = auto()
    #: The pods must stop. Only then is the reservation given up.
    EVICTED = auto()
    ADMITTED = auto()
    WAITING = auto()


def is_active(workload: Obj) -> bool:
    return bool(workload["spec"].get("active", True))


def has_quota(workload: Obj) -> bool:
    return pods.condition(workload, "QuotaReserved") is not None


def state(workload: Obj) -> State:
    """The order matters: `Admitted` stays true on a Workload that is finished, evicted or deactivated."""
    if pods.condition(workload, "Finished"):
        return State.FINISHED
    leaving = workload["metadata"].get("deletionTimestamp") or not is_active(workload)
    if has_quota(workload) and (leaving or pods.condition(workload, "Evicted")):
        return State.EVICTED
    return State.ADMITTED if has_quota(workload) and pods.condition(workload, "Admitted") else State.WAITING


def _conditions(workload: Obj) -> dict[str, Obj]:
    return {condition["type"]: condition for condition in workload.get("status", {}).get("conditions", ())}


def words(workload: Obj | None) -> tuple[str, str] | None:
    """Kueue's reason and message for a Workload that is not running. None if it has said nothing."""
    if workload is None:
        return None
    found = _conditions(workload)
    if state(workload) == State.EVICTED:
        said: AnyObject = pods.condition(workload, "Evicted") or {
            "reason": "Deactivated",
            "message": "The workload is deactivated",
        }
    else:
        said = found.get("Admitted" if has_quota(workload) else "QuotaReserved") or {}
    checks = workload.get("status", {}).get("admissionChecks", ()) if has_quota(workload) else ()
    details = [f"{c['name']}: {c.get('message') or c['state']}" for c in checks if c["state"] != "Ready"]
    return (said.get("reason", ""), "; ".join([said.get("message", ""), *details])) if said else None


def waiting_since(workload: Obj) -> float:
    since = (_conditions(workload).get("Requeued") or {}).get("lastTransitionTime")
    return times.to_seconds(since or workload["metadata"].get("creationTimestamp")) or 0


def evicted_at(workload: Obj) -> str:
    return str(_conditions(workload).get("Evicted", {}).get("lastTransitionTime", ""))


def name(workload: AnyObject) -> str:
    return str(workload["metadata"]["name"])


def number(workload: Obj) -> int:
    last = name(workload).rpartition("-")[2]
    return int(last) if last.isdecimal() else 0


def members(workload: Obj) -> dict[str, str]:
    """For each node that has a place in it, the pod set. A node, since a resubmitted pod takes the same place."""
    prefix = labels(workload).get(argo.WORKFLOW_LABEL, "")
    listed = json.loads(annotations(workload).get(queue_labels.MEMBERS, "{}"))
    return {prefix + node: pod_set for pod_set, nodes in listed.items() for node in nodes}


def is_peak(workload: Obj) -> bool:
    return queue_labels.MEMBERS not in annotations(workload)


def counts(workload: Obj) -> dict[str, int]:
    return {each["name"]: each["count"] for each in workload["spec"]["podSets"]}


def reclaimed(workload: Obj) -> dict[str, int]:
    given = {each["name"]: each["count"] for each in workload.get("status", {}).get("reclaimablePods", ())}
    return dict.fromkeys(counts(workload), 0) | given


def scheduling(spec: AnyObject) -> Obj:
    """What filters flavors. A mere preference does not, and differs for a pod that caulk steered from a bad host."""
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED)
    affinity = {"affinity": {"nodeAffinity": {_REQUIRED: required}}} if required else {}
    return {key: spec[key] for key in _COPIED if spec.get(key)} | affinity


def pod_set(pod: Pod) -> Obj:
    """The pod set of one pod, named after its shape. It holds no image, command or environment."""
    spec, kept = cast(Obj, pod["spec"]), ("name", "resources", "restartPolicy")
    containers = {
        part: [{key: container[key] for key in kept if key in container} for container in spec[part]]
        for part in _CONTAINERS
        if spec.get(part)
    }
    found: Obj = {"template": {"spec": scheduling(spec) | containers}}
    asked = {level: annotations(pod)[key] for level, key in kueue.TOPOLOGY.items() if key in annotations(pod)}
    if asked:
        found["topologyRequest"] = asked | {
            level: asked[level] == "true" for level in asked if level == "unconstrained"
        }
    return {"name": f"pods-{shape(found)}", "count": 1} | found


def shape(value: object) -> str:
    return digest([json.dumps(value, sort_keys=True)])[:10]


def _with_images(pod_set: Obj) -> Obj:
    """Added last, since an image is no part of a shape."""
    spec = pod_set["template"]["spec"]
    filled = {part: [each | {"image": _IMAGE} for each in spec[part]] for part in _CONTAINERS if part in spec}
    return pod_set | {"template": {"spec": spec | filled}}


def most_pod_sets(refusal: str) -> int | None:
    """The limit is in the installed CRD, and the API server names it: 8 up to Kueue 0.17, 10 in 0.18, then 18."""
    found = re.search(r"spec\.podSets: Too many: \d+: must have at most ([1-9]\d*) item", refusal)
    return int(found[1]) if found else None


def make(workflow: Obj, place: int, spec: Obj, batch: tuple[str, Mapping[str, Sequence[str]]] | None = None) -> Obj:
    """A workflow's Workloads are numbered, so a worker that has missed one meets a conflict instead of doubling it.

    `batch` is the stage, and the node IDs of each pod set. There is no finalizer: it would keep a deleted one's quota.
    """
    meta = workflow["metadata"]
    owner = {"apiVersion": argo.API_VERSION, "kind": argo.WORKFLOW, "name": meta["name"], "uid": meta["uid"]}
    own = {
        kueue.OWNER_LABEL: meta["uid"],
        argo.WORKFLOW_LABEL: meta["name"],
        queue_labels.SHAPE: shape([spec["queueName"], spec["podSets"]]),
    } | {key: value for key, value in labels(workflow).items() if key == argo.INSTANCE_LABEL}
    noted = {}
    if batch:
        nodes = {part: [node.removeprefix(meta["name"]) for node in ids] for part, ids in batch[1].items()}
        noted = {queue_labels.ITS_STAGE: batch[0], queue_labels.MEMBERS: json.dumps(nodes, separators=(",", ":"))}
    return {
        "apiVersion": kueue.API_VERSION,
        "kind": kueue.WORKLOAD,
        "metadata": {
            "name": f"{meta['name'][:45].rstrip('.-')}-{shape(meta['uid'])[:6]}-{place}",
            "namespace": meta["namespace"],
            "labels": own,
            "annotations": noted,
            "ownerReferences": [owner | {"controller": True}],
        },
        "spec": spec | {"podSets": list(map(_with_images, spec["podSets"]))},
    }


def _with(workload: Obj, now: float, **changes: tuple[bool, str, str]) -> Obj:
    conditions = _conditions(workload)
    for kind, (holds, reason, message) in changes.items():
        said = {"status": str(holds), "reason": reason, "message": message, "lastTransitionTime": times.to_text(now)}
        conditions[kind] = {"type": kind, "observedGeneration": workload["metadata"].get("generation", 1)} | said
    return workload | {"status": workload.get("status", {}) | {"conditions": list(conditions.values())}}


def finished(workload: Obj, now: float, message: str, *, well: bool) -> Obj:
    return _with(workload, now, Finished=(True, "Succeeded" if well else "Failed", message))


def ready(workload: Obj, now: float) -> Obj:
    """Never turned back: Kueue would evict the pods that are left when the first one ends."""
    if pods.condition(workload, "PodsReady"):
        return workload
    return _with(workload, now, PodsReady=(True, "Started", "Every pod has started or ended"))


def reclaiming(workload: Obj, done: Mapping[str, int]) -> Obj:
    if done == reclaimed(workload):
        return workload
    listed = [{"name": part, "count": count} for part, count in done.items() if count]
    return workload | {"status": workload.get("status", {}) | {"reclaimablePods": listed}}


def requeued(workload: Obj, now: float) -> Obj:
    """Give the quota up, and keep the place in the queue. Kueue refuses anything less than all of this in one write."""
    reason, message = words(workload) or ("", "")
    changed = _with(
        workload,
        now,
        QuotaReserved=(False, "Pending", message),
        Admitted=(False, "NoReservation", "The workload has no reservation"),
        Requeued=(reason in _REQUEUED_AT_ONCE, reason, message),
    )
    status = changed["status"]
    status.pop("admission", None)
    # What counts towards `maximumExecutionTimeSeconds`.
    if since := times.to_seconds((pods.condition(workload, "Admitted") or {}).get("lastTransitionTime")):
        past = status.get("accumulatedPastExecutionTimeSeconds", 0)
        status["accumulatedPastExecutionTimeSeconds"] = past + max(int(now - since), 0)
    return changed
