"""What Argo will delete, by name, after a workflow has ended. A retry does not call those deletions off."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from caulk.domain import faults, times, workflows
from caulk.domain.cache_labels import argo_version
from caulk.domain.objects import annotations, labels
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import Obj

#: For each `podGC.strategy`, the phases of the nodes whose pods it deletes in a workflow that failed.
_COLLECTED = {
    "OnPodSuccess": {"Succeeded"},
    "OnPodCompletion": argo.FINISHED_PHASES,
    "OnWorkflowCompletion": argo.FINISHED_PHASES,
}
#: On a pod, as `STRATEGY/DELAY`. Only here does the controller's own default show.
_POD_GC = "workflows.argoproj.io/pod-gc-strategy"


class Remains(NamedTuple):
    """The pod of a node that a retry would run again, under the same name."""

    node: NodeStatus
    #: As it was last seen. None if it never was.
    pod: Pod | None
    exists: bool


def seconds(duration: object) -> float | None:
    """Go's durations, or a bare number of seconds. None for one that Argo would replace with its default."""
    text = str(duration).removeprefix("+")
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else times.duration(text)


def delay(workflow: Obj, remains: Remains, default: float) -> float | None:
    """How long after the workflow's end Argo may delete this pod's name. None if it will not.

    The spec can be edited after Argo has set its timer, so the longest that any source gives counts.
    """
    if labels(pod := remains.pod or Pod(metadata={"name": ""})).get(argo.COMPLETED_LABEL) == "true":
        return None
    specs = (spec.get("podGC", {}) for spec in (workflows.source(workflow), workflows.spec(workflow)))
    given = [(each.get("strategy"), each.get("deleteDelayDuration")) for each in specs]
    given.append(annotations(pod).get(_POD_GC, "").partition("/")[::2])
    delays = [seconds(text) for strategy, text in given if remains.node["phase"] in _COLLECTED.get(str(strategy), ())]
    return max((default if each is None else each for each in delays), default=None)


def expiry(workflow: Obj) -> float | None:
    """When `ttlStrategy` deletes a workflow that ended badly. `secondsAfterFailure` does not cover the phase Error."""
    ttl, status = workflows.spec(workflow).get("ttlStrategy", {}), workflow["status"]
    keys = ("secondsAfterFailure",) * (status.get("phase") == "Failed") + ("secondsAfterCompletion",)
    after = next((ttl[key] for key in keys if isinstance(ttl.get(key), int)), None)
    return None if after is None else (times.to_seconds(status.get("finishedAt")) or 0) + min(max(after, 0), 2**31)


def version(given: str | None, remains: Sequence[Remains]) -> faults.Number | None:
    return faults.number(given or next(filter(None, (argo_version(each.pod) for each in remains if each.pod)), ""))


def expiry_spares_the_revived(number: faults.Number) -> bool:
    """Up to 3.4.16, and in 3.5.0 to 3.5.5, the timer deletes the workflow even if it is running again."""
    return (3, 4, 17) <= number < (3, 5) or number >= (3, 5, 6)
