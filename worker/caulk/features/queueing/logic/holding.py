"""The patches that hold a new Workflow or pod back for its queue."""

from caulk.domain import pods, queue_labels
from caulk.domain.objects import annotations, labels
from caulk.domain.patches import Edit
from caulk.features.queueing.logic.choice import Choice, UnclearError, declared_peak, gates, is_exempt, min_size
from caulk_events import kueue
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

#: The Workflow's labels that its pods inherit.
_INHERITED = (queue_labels.QUEUE, queue_labels.BY, kueue.PRIORITY_LABEL, kueue.MAX_SECONDS_LABEL)


def _steps(template: Obj) -> list[Obj]:
    groups = (*(template.get("steps") or ()), (template.get("dag") or {}).get("tasks") or ())
    return [step for group in groups for step in group or () if isinstance(step, dict)]


def _check_templates(spec: Obj, chosen: Choice) -> None:
    """Gated pods count towards `parallelism`, so a gang above it could never gather. Argo judges all else."""
    templates = [template for template in spec.get("templates") or () if isinstance(template, dict)]
    limited = [each for each in templates if isinstance(each.get("parallelism"), int) and each["parallelism"] > 0]
    limited.sort(key=lambda each: each["parallelism"], reverse=True)
    lowest = {step.get("template"): each["parallelism"] for each in limited for step in _steps(each)}
    overall = spec.get("parallelism")
    for template in templates:
        name, own = template.get("name"), {"metadata": template.get("metadata") or {}}
        if chosen.by == queue_labels.WORKFLOW and labels(own).get(queue_labels.BY, chosen.by) != chosen.by:
            raise UnclearError(f"template {name} has a granularity of its own, and would wait for its workflow's peak")
        if "{{" in str(annotations(own).get(queue_labels.MIN_SIZE)):  # Argo fills it in later
            continue
        size = min_size(own)
        if low := [limit for limit in (overall, lowest.get(name)) if isinstance(limit, int) and 0 < limit < size]:
            raise UnclearError(f"template {name} needs {size} pods at once, but `parallelism` allows {min(low)}")


def hold_workflow(workflow: Obj, namespace: Obj, chosen: Choice) -> list[Obj]:
    """`argo resubmit` copies a Workflow with caulk's annotations, so those of the copy are set afresh."""
    edit, own, spec = Edit(workflow), dict(labels(workflow)), workflow.get("spec", {})
    by_user = bool(spec.get("suspend")) and queue_labels.SUSPENDED not in annotations(workflow)
    suspend = chosen.by == queue_labels.WORKFLOW and not by_user
    if chosen.by != queue_labels.TASK:
        _check_templates(spec, chosen)
    if chosen.by == queue_labels.WORKFLOW:
        peak = declared_peak(workflow, namespace)
        edit.put("metadata", "annotations", queue_labels.PEAK, value=",".join(map("=".join, peak.items())))
    for key in (queue_labels.WAITING, queue_labels.RELEASED):
        edit.put("metadata", "annotations", key, value=None)
    edit.put("metadata", "annotations", queue_labels.SUSPENDED, value="true" if suspend else None)
    if not by_user:
        edit.put("spec", "suspend", value=True if suspend else None)
    # Only what the namespace cannot tell the pods, since Argo's strict template mode refuses any `podMetadata`.
    for key in _INHERITED:
        if key in own and own[key] != labels(namespace).get(key):
            edit.put("spec", "podMetadata", "labels", key, value=own[key])
    edit.put("metadata", "labels", queue_labels.QUEUE, value=chosen.queue)
    # With this label, a Kueue that lists Workflows among its external frameworks keeps its hands off the pods.
    edit.put("metadata", "labels", kueue.QUEUE_LABEL, value=None if chosen.by == queue_labels.TASK else chosen.queue)
    return edit.operations


def hold_pod(pod: Pod, chosen: Choice) -> list[Obj]:
    edit, exempt = Edit(dict(pod)), is_exempt(pod)
    for key in (queue_labels.WORKLOAD, queue_labels.EVICTED):
        edit.put("metadata", "annotations", key, value=None)
    # In the other two modes Kueue's label would have the pod charged twice.
    to_kueue = chosen.by == queue_labels.TASK and not exempt
    edit.put("metadata", "labels", kueue.QUEUE_LABEL, value=chosen.queue if to_kueue else None)
    edit.put("metadata", "labels", queue_labels.QUEUED, value=None if exempt else chosen.by)
    if exempt:
        return edit.operations
    edit.put("metadata", "labels", queue_labels.QUEUE, value=chosen.queue)
    edit.put("metadata", "labels", kueue.MANAGED, value=None)  # Kueue's webhook comes later, and adds it if true
    if chosen.by == queue_labels.WORKFLOW and pod["spec"].get("resourceClaims"):
        raise UnclearError("a peak cannot count a pod's resource claims. Queue by stage or task")
    if chosen.by != queue_labels.TASK:
        if pods.host(pod):
            raise UnclearError("a pod with `nodeName` cannot wait in a queue. Use a `nodeSelector`")
        min_size(pod)
        # A gate cannot be added later, and only the admission shows whether Kueue will want its own.
        wanted = (queue_labels.GATE, kueue.TOPOLOGY_GATE) if chosen.by == queue_labels.STAGE else (queue_labels.GATE,)
        edit.put("spec", "schedulingGates", value=[{"name": name} for name in dict.fromkeys((*gates(pod), *wanted))])
    return edit.operations
