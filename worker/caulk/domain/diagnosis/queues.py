"""Signs from Kueue's Workloads, and from what queueing writes on pods and Workflows."""

from collections.abc import Iterable

from caulk.domain import pods, queue_labels
from caulk.domain.diagnosis.signs import Sign, bounded
from caulk.domain.diagnosis.terms import Source
from caulk.domain.objects import annotations
from caulk_events import argo, kueue
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject, Obj

_GATES = (queue_labels.GATE, kueue.ADMISSION_GATE, kueue.TOPOLOGY_GATE)


def _sign(reason: str, message: str, at: str | None) -> Sign:
    return Sign(reason, bounded(message), source=Source.QUEUE, at=at or "")


class Workloads:
    """Finds a pod's Workload, by the name on the pod or else by its owner."""

    def __init__(self, workloads: Iterable[Obj]) -> None:
        self._named: dict[tuple[str | None, str | None], Obj] = {}
        self._owned: dict[tuple[str | None, str | None], Obj] = {}
        for workload in workloads:
            meta = workload["metadata"]
            self._named.setdefault((meta.get("namespace"), meta["name"]), workload)
            self._owned.setdefault((meta.get("namespace"), pods.owner_uid(workload, argo.POD)), workload)

    def of(self, pod: Pod) -> Obj | None:
        namespace, notes = pod["metadata"].get("namespace"), annotations(pod)
        named = notes.get(queue_labels.WORKLOAD) or notes.get(kueue.WORKLOAD_ANNOTATION)
        return self._named.get((namespace, named)) or self._owned.get((namespace, pod["metadata"].get("uid", "")))


def of_eviction(pod: Pod) -> list[Sign]:
    if noted := annotations(pod).get(queue_labels.EVICTED):
        at, _, why = noted.partition(" ")
        return [_sign(queue_labels.Reason.EVICTED, why, at)]
    if stop := pods.condition(pod, kueue.STOP_CONDITION):
        return [_sign(queue_labels.Reason.EVICTED, stop.get("message", ""), stop.get("lastTransitionTime"))]
    return []


def of_gates(pod: Pod, workload: Obj | None, workflow: Obj | None) -> list[Sign]:
    gates = [str(gate.get("name")) for gate in pod.get("spec", {}).get("schedulingGates", ()) if isinstance(gate, dict)]
    at = pod["metadata"].get("creationTimestamp")
    if not gates:
        return []
    words = f"the pod has the scheduling gate {', '.join(gates)}"
    if set(gates).isdisjoint(_GATES):
        return [Sign("SchedulingGated", bounded(words), source=Source.WAITING, at=at or "")]
    return of_workload(workload) or of_workflow(workflow) or [_sign(queue_labels.Reason.QUEUED, words, at)]


def of_workload(workload: AnyObject | None) -> list[Sign]:
    """Nothing for one that has its quota or is finished."""
    if not workload or pods.condition(workload, "Finished") or pods.condition(workload, "Admitted"):
        return []
    meta, conditions = workload["metadata"], workload.get("status", {}).get("conditions", ())
    unmet = {each.get("type"): each for each in conditions if each.get("status") == "False"}
    said = unmet.get("QuotaReserved") or unmet.get("Admitted") or {}
    is_active = workload.get("spec", {}).get("active", True)
    reason = said.get("reason", queue_labels.Reason.QUEUED) if is_active else queue_labels.Reason.DEACTIVATED
    words = f"Workload {meta['name']}: {said.get('message', 'not admitted yet')}"
    return [_sign(reason, words, meta.get("creationTimestamp"))]


def of_workflow(workflow: Obj | None) -> list[Sign]:
    waits = queue_labels.why_waiting(workflow)
    return [_sign(*waits, workflow["metadata"].get("creationTimestamp"))] if waits and workflow else []
