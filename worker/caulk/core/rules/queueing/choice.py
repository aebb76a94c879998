"""Which queue and granularity apply, and the patches that hold a new Workflow or pod back for them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from caulk.core import names, patches, pods
from caulk.core.rules.cache import marks as cache
from caulk.core.rules.queueing import marks, resources
from caulk_events import argo, kueue
from caulk_events.models import Obj

_QUEUE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_SMALL = resources.amounts({"cpu": 2, "memory": "4Gi"})
#: The Workflow's labels that its pods inherit.
_INHERITED = (marks.QUEUE, marks.BY, kueue.PRIORITY_LABEL, kueue.MAX_SECONDS_LABEL)


class UnclearError(ValueError):
    """The object asks for a queue in a way that cannot be followed. The message says how to mend it."""


class Choice(NamedTuple):
    queue: str
    by: str


@dataclass
class Edit:
    """Changes to one object, each seeing those before it, as the operations of a JSON Patch do."""

    obj: Obj
    operations: list[Obj] = field(default_factory=list)

    def put(self, *path: str, value: Any) -> None:
        """None removes."""
        holder = self.obj
        for part in path[:-1]:
            holder = holder.get(part) or {}
        if holder.get(path[-1]) == value:
            return
        if value is None:
            self.operations.append({"op": "remove", "path": patches.pointer(path)})
            del holder[path[-1]]
            return
        self.operations.append(patches.add(self.obj, path, value))
        holder = self.obj
        for part in path[:-1]:
            holder[part] = holder = holder.get(part) or {}
        holder[path[-1]] = value


def labels(obj: Obj) -> Mapping[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations(obj: Obj) -> Mapping[str, str]:
    return obj["metadata"].get("annotations") or {}


def resolve(key: str, own: Mapping[str, str], namespace: Obj) -> str | None:
    given = labels(namespace)
    first, second = (given, own) if given.get(marks.ENFORCE, "").lower() == "true" else (own, given)
    return first.get(key) or second.get(key)


def choose(own: Mapping[str, str], namespace: Obj, *, kfp_v2: bool) -> Choice | None:
    """None if nothing names a queue."""
    queue, by = resolve(marks.QUEUE, own, namespace), resolve(marks.BY, own, namespace)
    if not queue:
        return None
    if not _QUEUE_NAME.fullmatch(queue):
        raise UnclearError(f"the label {marks.QUEUE} is {queue!r}, which cannot be the name of a LocalQueue")
    # KFP v2 learns each task's resources from a driver pod, so siblings never appear together.
    by = (by or (marks.TASK if kfp_v2 else marks.STAGE)).lower()
    if by not in marks.GRANULARITIES:
        raise UnclearError(f"the label {marks.BY} is {by!r}, and must be task, stage or workflow")
    return Choice(queue, by)


def of_workflow(workflow: Obj, namespace: Obj) -> Choice | None:
    of_pods = (workflow.get("spec", {}).get("podMetadata") or {}).get("labels") or {}
    return choose(of_pods | dict(labels(workflow)), namespace, kfp_v2=of_pods.get(argo.KFP_V2_LABEL) == "true")


def of_pod(pod: Obj, namespace: Obj) -> Choice | None:
    own, kfp_v2 = labels(pod), names.is_kfp_v2(pod)
    found = choose(own, namespace, kfp_v2=kfp_v2)
    if found and found.by == marks.TASK and own.get(kueue.QUEUE_LABEL):
        return choose({**own, marks.QUEUE: own[kueue.QUEUE_LABEL]}, namespace, kfp_v2=kfp_v2)
    return found


def is_exempt(pod: Obj) -> bool:
    """KFP's drivers and cache hits are never queued. Labels can be forged, so a large pod is neither."""
    hit = labels(pod).get(cache.REUSED) == "true"
    if not (hit or names.is_driver(names.node_of(pod)[1], kfp_v2=names.is_kfp_v2(pod))) or pods.gpus(pod):
        return False
    asked = resources.of_pod(pod["spec"])
    return all(asked[name] <= most for name, most in _SMALL.items())


def declared_peak(workflow: Obj, namespace: Obj) -> dict[str, str]:
    text = annotations(workflow).get(marks.PEAK, annotations(namespace).get(marks.PEAK))
    advice = f"Annotate the Workflow with the most that its pods ask for at once, as {marks.PEAK}: {resources.EXAMPLE}"
    if text is None:
        raise UnclearError(f"queueing by workflow needs a declared peak. {advice}")
    try:
        return resources.peak(text)
    except ValueError as error:
        raise UnclearError(f"the peak cannot be read, as {error}. {advice}") from error


def min_size(obj: Obj) -> int:
    text = str(annotations(obj).get(marks.MIN_SIZE, 1)).strip()
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise UnclearError(f"the annotation {marks.MIN_SIZE} is {text[:40]!r}, and must be a number of pods")
    return int(text)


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
        if chosen.by == marks.WORKFLOW and labels(own).get(marks.BY, chosen.by) != chosen.by:
            raise UnclearError(f"template {name} has a granularity of its own, and would wait for its workflow's peak")
        if "{{" in str(annotations(own).get(marks.MIN_SIZE)):  # Argo fills it in later
            continue
        size = min_size(own)
        if low := [limit for limit in (overall, lowest.get(name)) if isinstance(limit, int) and 0 < limit < size]:
            raise UnclearError(f"template {name} needs {size} pods at once, but `parallelism` allows {min(low)}")


def hold_workflow(workflow: Obj, namespace: Obj, chosen: Choice) -> list[Obj]:
    """`argo resubmit` copies a Workflow with caulk's marks on it, so those of the copy are set afresh."""
    edit, own, spec = Edit(workflow), dict(labels(workflow)), workflow.get("spec", {})
    by_user = bool(spec.get("suspend")) and marks.SUSPENDED not in annotations(workflow)
    suspend = chosen.by == marks.WORKFLOW and not by_user
    if chosen.by != marks.TASK:
        _check_templates(spec, chosen)
    if chosen.by == marks.WORKFLOW:
        peak = declared_peak(workflow, namespace)
        edit.put("metadata", "annotations", marks.PEAK, value=",".join(map("=".join, peak.items())))
    for key in (marks.WAITING, marks.RELEASED):
        edit.put("metadata", "annotations", key, value=None)
    edit.put("metadata", "annotations", marks.SUSPENDED, value="true" if suspend else None)
    if not by_user:
        edit.put("spec", "suspend", value=True if suspend else None)
    # Only what the namespace cannot tell the pods, since Argo's strict template mode refuses any `podMetadata`.
    for key in _INHERITED:
        if key in own and own[key] != labels(namespace).get(key):
            edit.put("spec", "podMetadata", "labels", key, value=own[key])
    edit.put("metadata", "labels", marks.QUEUE, value=chosen.queue)
    # With this label, a Kueue that lists Workflows among its external frameworks keeps its hands off the pods.
    edit.put("metadata", "labels", kueue.QUEUE_LABEL, value=None if chosen.by == marks.TASK else chosen.queue)
    return edit.operations


def hold_pod(pod: Obj, chosen: Choice) -> list[Obj]:
    edit, exempt = Edit(pod), is_exempt(pod)
    for key in (marks.WORKLOAD, marks.EVICTED):
        edit.put("metadata", "annotations", key, value=None)
    # In the other two modes Kueue's label would have the pod charged twice.
    to_kueue = chosen.by == marks.TASK and not exempt
    edit.put("metadata", "labels", kueue.QUEUE_LABEL, value=chosen.queue if to_kueue else None)
    edit.put("metadata", "labels", marks.QUEUED, value=None if exempt else chosen.by)
    if exempt:
        return edit.operations
    edit.put("metadata", "labels", marks.QUEUE, value=chosen.queue)
    edit.put("metadata", "labels", kueue.MANAGED, value=None)  # Kueue's webhook comes later, and adds it if true
    if chosen.by == marks.WORKFLOW and pod["spec"].get("resourceClaims"):
        raise UnclearError("a peak cannot count a pod's resource claims. Queue by stage or task")
    if chosen.by != marks.TASK:
        if pods.host(pod):
            raise UnclearError("a pod with `nodeName` cannot wait in a queue. Use a `nodeSelector`")
        min_size(pod)
        # A gate cannot be added later, and only the admission shows whether Kueue will want its own.
        wanted = (marks.GATE, kueue.TOPOLOGY_GATE) if chosen.by == marks.STAGE else (marks.GATE,)
        edit.put("spec", "schedulingGates", value=[{"name": name} for name in dict.fromkeys((*gates(pod), *wanted))])
    return edit.operations


def gates(pod: Obj) -> list[str]:
    return [gate["name"] for gate in pod.get("spec", {}).get("schedulingGates") or ()]
