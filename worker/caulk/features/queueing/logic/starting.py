"""Ask for quota, and let pods go onto what was granted."""

import re
from collections.abc import Iterator, Sequence

from caulk.domain import queue_labels
from caulk.domain.queue_labels import Reason
from caulk.features.queueing.logic import priority, resources, workloads
from caulk.features.queueing.logic.choice import UnclearError, gates
from caulk.features.queueing.logic.observed import Observed
from caulk.features.queueing.logic.steps import Act, Plan, Step
from caulk_events import kueue
from caulk_events.keeplist import Pod
from caulk_events.models import Obj


def reserve(
    observed: Observed,
    plan: Plan,
    spec: Obj,
    members: Sequence[Pod],
    batch: tuple[str, dict[str, list[str]]] | None = None,
) -> None:
    if found := priority.choose(observed, members):
        kind, name = found
        if not (defined := observed.referred.get(found)):
            plan.tell(name, Reason.NO_SUCH_PRIORITY, f"The {kind} {name} does not exist.")
            plan.look_again(15)
            return
        reference = {
            "group": defined["apiVersion"].partition("/")[0],
            "kind": kind,
            "name": defined["metadata"]["name"],
        }
        spec = spec | {"priorityClassRef": reference, "priority": defined.get("value", 0)}
    if re.fullmatch(r"[1-9][0-9]{0,8}", seconds := priority.label(observed, members, kueue.MAX_SECONDS_LABEL) or ""):
        spec = spec | {"maximumExecutionTimeSeconds": int(seconds)}
    place = max(map(workloads.number, observed.workloads), default=0) + plan.count(Act.RESERVE) + 1
    made = workloads.make(observed.workflow or {}, place, spec, batch)
    what = f"{len(members)} pods of {batch[0]}" if batch else "the workflow's peak"
    plan.steps.append(Step(Act.RESERVE, made, Reason.QUEUED, f"Asked queue {spec['queueName']} for {what}."))


def _assignment(workload: Obj, pod_set: str) -> Obj:
    assignments: list[Obj] = workload["status"]["admission"]["podSetAssignments"]
    return next(each for each in assignments if each["name"] == pod_set)


def flavors(workload: Obj) -> set[str]:
    assignments = workload.get("status", {}).get("admission", {}).get("podSetAssignments", ())
    return {flavor for each in assignments for flavor in each.get("flavors", {}).values()}


def _additions(observed: Observed, workload: Obj, pod_set: str, pod: Pod) -> Iterator[tuple[str, Obj]]:
    """Under a peak a pod takes only the flavors of what it asks for, so a CPU step is not tied to GPU hosts."""
    asked, granted = resources.of_pod(pod["spec"]), _assignment(workload, pod_set).get("flavors", {})
    for name in sorted({granted[each] for each in granted if each in asked or not workloads.is_peak(workload)}):
        if not (flavor := observed.referred.get((kueue.FLAVOR, name))):
            raise UnclearError(f"the ResourceFlavor {name} does not exist")
        spec = flavor.get("spec", {})
        yield f"flavor {name}", {"nodeSelector": spec.get("nodeLabels", {}), "tolerations": spec.get("tolerations", ())}
    for check in workload["status"].get("admissionChecks", ()):
        for update in check.get("podSetUpdates", ()):
            if update["name"] == pod_set:
                yield f"admission check {check['name']}", update


def ungating(pod: Pod, *, keep_topology: bool) -> Obj:
    lifted = (queue_labels.GATE,) if keep_topology else (queue_labels.GATE, kueue.TOPOLOGY_GATE)
    return {"spec": {"schedulingGates": [{"name": name} for name in gates(pod) if name not in lifted] or None}}


def start(observed: Observed, workload: Obj, pod_set: str, pod: Pod) -> Step:
    """One patch does it all, since a selector can be added only while the gate is there. Raises UnclearError."""
    name, selector = workloads.name(workload), dict(pod["spec"].get("nodeSelector", {}))
    tolerations = list(pod["spec"].get("tolerations", ()))
    meta: Obj = {"labels": {}, "annotations": {}}
    for source, added in _additions(observed, workload, pod_set, pod):
        for key, value in added.get("nodeSelector", {}).items():
            if selector.setdefault(key, value) != value:
                raise UnclearError(f"it needs a host with {key}={selector[key]}, and {source} gives {key}={value}")
        tolerations += [each for each in added.get("tolerations", ()) if each not in tolerations]
        for part in meta:
            meta[part] |= added.get(part, {})
    meta["annotations"][queue_labels.WORKLOAD] = name
    if placed := "topologyAssignment" in _assignment(workload, pod_set):
        if kueue.TOPOLOGY_GATE not in gates(pod):
            raise UnclearError("Kueue placed it by topology, which works only when queueing by stage or task")
        # With these, Kueue adds the host's selector and lifts its own gate.
        meta["labels"][kueue.POD_SET_LABEL] = pod_set
        meta["annotations"][kueue.WORKLOAD_ANNOTATION] = name
        if "topologyRequest" not in workloads.pod_set(pod):
            meta["annotations"][kueue.TOPOLOGY["unconstrained"]] = "true"
    patch = ungating(pod, keep_topology=placed)
    patch["spec"] |= {key: value for key, value in (("nodeSelector", selector), ("tolerations", tolerations)) if value}
    return Step(
        Act.START, pod, Reason.ADMITTED, f"Started under Workload {name}.", patch | {"metadata": meta}, workload
    )


def start_together(observed: Observed, plan: Plan, workload: Obj, members: Sequence[tuple[str, Pod]]) -> bool:
    """`members` are pod sets and pods. If one of them cannot start, none does."""
    steps = []
    for pod_set, pod in members:
        try:
            steps.append(start(observed, workload, pod_set, pod))
        except UnclearError as error:
            name = pod["metadata"]["name"]
            plan.tell(name, Reason.CANNOT_PLACE, f"Pod {name} cannot start, as {error}.")
            return False
    plan.steps += steps
    return True
