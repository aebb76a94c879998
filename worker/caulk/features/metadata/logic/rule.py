"""Give each KFP v2 task pod the labels and annotations of its own task.

KFP 2.1 to 2.5 compile all tasks into one template, which has the metadata of the first. KFP's pull request 12049
fixed that in 2.14.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from caulk.domain import names, patches, queue_labels
from caulk.domain.lists import first_of
from caulk.features.metadata.logic import keys, pipeline
from caulk.features.metadata.logic.pipeline import FIELDS, Entries, Pipeline, Place, Task
from caulk.features.metadata.logic.reasons import Reason
from caulk_events import argo, kueue
from caulk_events.keeplist import Pod
from caulk_events.models import Obj
from caulk_events.trim import MAX_ANNOTATION, OMITTED

#: The rule's only action.
PATCH = "patch"
#: The annotation that says when caulk corrected a pod, and which keys. It is worded so that trimming keeps it.
STAMP = "caulk/metadata"
AT_CREATION, LATE = "at-creation", "late"

#: KFP's API server gives this to every template that lacks it.
_ISTIO: Place = ("annotations", "sidecar.istio.io/inject")
#: Only KFP 2.17 and later write this.
_ROLE = argo.KFP + "runtime-role"
#: What Argo would fill in. It leaves other text between braces as it is.
_VARIABLE = re.compile(r"\{\{ *((?:=|(?:workflow|pod|node|inputs|lastRetry)\.|retries\b)[^{}]*)\}\}")
_NAMED = 8
_TOO_LATE = (
    "A late patch serves selectors and cost reports from now on. It cannot undo what acted when the pod was created, "
    "such as Kueue's choice of queue, Istio's injection and PodDefaults, nor change environment variables that were "
    "read from the metadata."
)

Changes = dict[Place, str | None]


@dataclass(frozen=True)
class Correction:
    reason: Reason
    #: Why there are no changes, if there are none.
    cause: str = ""
    #: None removes a key.
    changes: Changes = field(default_factory=dict)
    #: Keys that caulk does not put right, and why.
    refused: Mapping[Place, str] = field(default_factory=dict)

    @property
    def merge_patch(self) -> dict[str, dict[str, str | None]]:
        return as_merge_patch(self.changes)

    @property
    def message(self) -> str:
        said = [describe(self.changes) if self.changes else self.cause]
        for why in dict.fromkeys(self.refused.values()):
            said.append(f"Not applied ({why}): {_list(p for p, its in self.refused.items() if its == why)}.")
        return " ".join(said)

    @property
    def late_message(self) -> str:
        return f"{_TOO_LATE} {self.message}"

    def without_kueue(self) -> "Correction":
        """Kueue refuses a change of queue for a running pod, and a namespace may have enforced the present one."""
        held = {place: "too late for Kueue" for place in self.changes if place in keys.FOR_KUEUE}
        changes = {place: value for place, value in self.changes.items() if place not in held}
        found = replace(self, changes=changes, refused={**self.refused, **held})
        if held and not changes:
            return replace(found, reason=Reason.ALREADY_QUEUED, cause="Only its keys for Kueue are wrong.")
        return found


def may_need(pod: Pod) -> bool:
    """As far as the pod alone can tell."""
    return _ruled_out(pod) is None


def decide(pod: Pod, found: Pipeline | None) -> Correction:
    """`found` is None if the pod's Workflow is not at hand."""
    if verdict := _ruled_out(pod):
        return verdict
    if found is None:
        return Correction(Reason.WORKFLOW_UNKNOWN, "Only its Workflow can tell what its task asked for.")
    if found.is_fixed:
        return _FIXED
    if not found.is_affected:
        return Correction(Reason.METADATA_RIGHT, "No task of this pipeline asks for labels or annotations.")
    task = found.task(names.node_of(pod)[1])
    if task is None:
        return Correction(Reason.TASK_UNKNOWN, "The Workflow does not show what this pod's task asked for.")
    verdict = _compare(pod, task, found)
    is_queued = not {kueue.MANAGED, queue_labels.QUEUED}.isdisjoint(pod["metadata"].get("labels", ()))
    return verdict.without_kueue() if is_queued else verdict


_FIXED = Correction(Reason.KFP_FIXED, "This version of KFP gives each task its own metadata.")


def _ruled_out(pod: Pod) -> Correction | None:
    meta = pod["metadata"]
    annotations = meta.get("annotations", {})
    node_name = annotations.get(argo.NODE_NAME, "")
    if not names.is_kfp_v2(pod) or not names.without_retries(node_name).endswith(f".{pipeline.EXECUTOR}"):
        return Correction(Reason.NOT_AN_EXECUTOR, "Drivers and importers get no task's metadata.")
    if _ROLE in annotations:
        return _FIXED
    if stamp := stamped(pod):
        when = "when it was created" if stamp[0] == AT_CREATION else "after it was created"
        return Correction(Reason.CORRECTED, f"caulk corrected this pod {when}.")
    return None


def _compare(pod: Pod, task: Task, found: Pipeline) -> Correction:
    variables = found.variables | {"pod.name": pod["metadata"].get("name", "")}
    # A trimmed pod does not show a long value, which is then taken to be its template's.
    has = {
        place: task.template.get(place, value) if value == OMITTED else value
        for place, value in pipeline.entries(pod["metadata"]).items()
    }
    defaults = found.defaults | {_ISTIO: "false"}
    cleared: Changes = {}
    for place, text in task.shared.items():
        if place in has and not keys.is_control(place) and (has[place] == text or _fits(text, has[place], variables)):
            default = _filled(defaults[place], variables) if place in defaults else None
            cleared[place] = default if keys.is_valid(place, default or "") else None
    wanted: Entries = {}
    refused = {}
    for place, text in task.wanted.items():
        value = _filled(text, variables)
        if place in has and task.template.get(place) == text and (value is None or has[place] == text):
            value = has[place]
        if keys.is_control(place):
            if value is None or has.get(place) != value:
                refused[place] = "a control key"
        elif value is None:
            refused[place] = "a variable that only Argo can fill in"
        elif not keys.is_valid(place, value):
            refused[place] = "not valid in Kubernetes"
        else:
            wanted[place] = value
    for place in _too_large(has, cleared, wanted):
        del wanted[place]
        refused[place] = "too large"
    changes = {place: value for place, value in sorted((cleared | wanted).items()) if has.get(place) != value}
    if changes:
        return Correction(Reason.METADATA_WRONG, changes=changes, refused=refused)
    return Correction(Reason.METADATA_RIGHT, "There is nothing to correct.", refused=refused)


def _filled(text: str, variables: Mapping[str, str]) -> str | None:
    """None if it has a variable that caulk does not know."""
    if any(name.strip() not in variables for name in _VARIABLE.findall(text)):
        return None
    return _VARIABLE.sub(lambda found: variables[found[1].strip()], text)


def _fits(text: str, value: str, variables: Mapping[str, str]) -> bool:
    """Whether Argo can have made `value` from `text`."""
    return _filled(text, variables) in (value, None)


def _too_large(has: Entries, cleared: Changes, wanted: Entries) -> list[Place]:
    """The new annotations for which there is no room, once the smaller ones have theirs."""

    def size(place: Place, value: str | None) -> int:
        return len((place[1] + value).encode()) if value is not None and place[0] == "annotations" else 0

    base = has | cleared
    room = keys.ANNOTATION_BYTES - sum(size(*entry) for entry in base.items())
    growth = {
        place: size(place, value) - size(place, base.get(place))
        for place, value in wanted.items()
        if place[0] == "annotations"
    }
    left_out = []
    for place in sorted(growth, key=lambda place: (has.get(place) != wanted[place], growth[place], place)):
        if growth[place] > max(room, 0) and has.get(place) != wanted[place]:
            left_out.append(place)
        else:
            room -= growth[place]
    return left_out


def as_merge_patch(changes: Changes) -> dict[str, dict[str, str | None]]:
    return {name: {key: value for (its, key), value in changes.items() if its == name} for name in FIELDS}


def describe(changes: Changes) -> str:
    """Keys only, since a value can be anything."""
    removed = [place for place, value in changes.items() if value is None]
    written = [place for place, value in changes.items() if value is not None]
    parts = [f"{verb} {_list(places)}" for verb, places in (("sets", written), ("removes", removed)) if places]
    return f"The patch {', and '.join(parts) or 'is not known'}."


def _list(places: Iterable[Place]) -> str:
    found = [f"{name[:-1]} {key if keys.is_valid((name, key)) else ascii(key[:80])}" for name, key in places]
    return first_of(found, _NAMED)


def with_stamp(changes: Changes, when: str) -> Changes:
    return changes | {("annotations", STAMP): _stamp(changes, when)}


def _stamp(places: Collection[Place], when: str) -> str:
    words = [when]
    room = MAX_ANNOTATION - len(when)
    for name, key in places:
        if keys.is_valid((name, key)) and (room := room - len(word := f"{name}:{key}") - 1) >= 0:
            words.append(word)
    return " ".join(words)


def stamped(pod: Pod) -> tuple[str, Changes] | None:
    """When caulk corrected the pod, and the keys that it changed, as they are now."""
    when, *words = pod["metadata"].get("annotations", {}).get(STAMP, "").split(" ")
    if when not in (AT_CREATION, LATE):
        return None
    has, places = pipeline.entries(pod["metadata"]), [word.partition(":")[::2] for word in words]
    return when, {place: has.get(place) for place in places if place[0] in FIELDS and keys.is_valid(place)}


def json_patch(changes: Changes) -> list[Obj]:
    """For a pod that has both labels and annotations, as every pod of Argo has."""
    return [
        {"op": "remove" if value is None else "add", "path": patches.pointer(("metadata", *place))}
        | ({} if value is None else {"value": value})
        for place, value in changes.items()
    ]
