"""A Workload's priority. Kueue works none out for a Workload that it did not make, and takes it to be 0."""

from collections.abc import Iterator, Sequence

from caulk.domain import workflows
from caulk.domain.objects import labels
from caulk.features.queueing.logic.observed import Observed
from caulk_events import kueue
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

#: The kind and name of a class.
Class = tuple[str, str]
#: Stands for the PriorityClass with `globalDefault`, which a pod that names none is given.
DEFAULT: Class = (kueue.POD_PRIORITY_CLASS, "")
_MAKES_A_POD = {"container", "script", "containerSet", "resource", "data"}


def label(observed: Observed, members: Sequence[Pod], key: str) -> str | None:
    holders = (*members, *filter(None, [observed.workflow]))
    return next((labels(each)[key] for each in holders if labels(each).get(key)), None)


def _templates(observed: Observed) -> Iterator[Obj]:
    workflow = observed.workflow or {}
    defaults = workflows.source(workflow).get("templateDefaults", {})
    found = workflows.with_inline(workflows.declared(workflow))
    return (defaults | template for template in found if _MAKES_A_POD & template.keys())


def _class_of(spec: Obj, template: Obj) -> Class:
    given = spec.get("podMetadata", {}).get("labels", {}) | template.get("metadata", {}).get("labels", {})
    if own := given.get(kueue.PRIORITY_LABEL):
        return kueue.PRIORITY_CLASS, own
    return kueue.POD_PRIORITY_CLASS, template.get("priorityClassName") or spec.get("podPriorityClassName", "")


def classes(observed: Observed, members: Sequence[Pod]) -> list[Class]:
    """Those that could give the priority. As in Kueue, its own class outranks that of the pods."""
    if own := label(observed, members, kueue.PRIORITY_LABEL):
        return [(kueue.PRIORITY_CLASS, own)]
    if members:
        name = max((pod["spec"] for pod in members), key=lambda spec: spec.get("priority", 0)).get("priorityClassName")
        return [(kueue.POD_PRIORITY_CLASS, name)] if name else []
    # A peak is reserved before it has pods, so their templates speak for them.
    return sorted({_class_of(observed.spec, template) for template in list(_templates(observed)) or [{}]})


def choose(observed: Observed, members: Sequence[Pod]) -> Class | None:
    """The highest. A template's class that does not exist is passed over, since the template may never run."""
    found = classes(observed, members)
    values = {each: defined.get("value", 0) for each in found if (defined := observed.referred.get(each))}
    if values:
        best = max(values, key=lambda each: (each[0] == kueue.PRIORITY_CLASS, values[each]))
        # Without a default, a pod that names no class has 0, which outranks a negative class.
        is_outranked = best[0] == kueue.POD_PRIORITY_CLASS and values[best] < 0 and DEFAULT in {*found} - {*values}
        return None if is_outranked else best
    asked = (label(observed, members, kueue.PRIORITY_LABEL), observed.spec.get("podPriorityClassName"))
    required = {name for name in asked if name and "{{" not in name}
    return next((each for each in found if members or each[1] in required), None)
