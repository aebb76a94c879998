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


def workload_of(pod: Pod, workloads: Iterable[Obj]) -> Obj | None:
    meta, notes = pod["metadata"], annotations(pod)
    named = notes.get(queue_labels.WORKLOAD) or notes.get(kueue.WORKLOAD_ANNOTATION)
    for workload in workloads:
        is_its = workload["metadata"]["name"] == named or pods.owner_uid(workload, argo.POD) == meta.get("uid", "")
        if is_its and workload["metadata"].get("namespace") == meta.get("namespace"):
            return workload
    return None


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
