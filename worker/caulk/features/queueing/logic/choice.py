"""Which queue and granularity apply, and what a Workflow or pod declares for them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from caulk.domain import cache_labels, names, pods, queue_labels
from caulk.domain.objects import annotations, labels
from caulk.features.queueing.logic import resources
from caulk_events import argo, kueue
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject, Obj

_QUEUE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
_SMALL = resources.amounts({"cpu": 2, "memory": "4Gi"})


class UnclearError(ValueError):
    """The object asks for a queue in a way that cannot be followed. The message says how to mend it."""


class Choice(NamedTuple):
    queue: str
    by: str


def resolve(key: str, own: Mapping[str, str], namespace: Obj) -> str | None:
    given = labels(namespace)
    first, second = (given, own) if given.get(queue_labels.ENFORCE, "").lower() == "true" else (own, given)
    return first.get(key) or second.get(key)


def choose(own: Mapping[str, str], namespace: Obj, *, kfp_v2: bool) -> Choice | None:
    """None if nothing names a queue."""
    queue, by = resolve(queue_labels.QUEUE, own, namespace), resolve(queue_labels.BY, own, namespace)
    if not queue:
        return None
    if not _QUEUE_NAME.fullmatch(queue):
        raise UnclearError(f"the label {queue_labels.QUEUE} is {queue!r}, which cannot be the name of a LocalQueue")
    # KFP v2 learns each task's resources from a driver pod, so siblings never appear together.
    by = (by or (queue_labels.TASK if kfp_v2 else queue_labels.STAGE)).lower()
    if by not in queue_labels.GRANULARITIES:
        raise UnclearError(f"the label {queue_labels.BY} is {by!r}, and must be task, stage or workflow")
    return Choice(queue, by)


def of_workflow(workflow: Obj, namespace: Obj) -> Choice | None:
    of_pods = (workflow.get("spec", {}).get("podMetadata") or {}).get("labels") or {}
    return choose(of_pods | dict(labels(workflow)), namespace, kfp_v2=of_pods.get(argo.KFP_V2_LABEL) == "true")


def of_pod(pod: Pod, namespace: Obj) -> Choice | None:
    own, kfp_v2 = labels(pod), names.is_kfp_v2(pod)
    found = choose(own, namespace, kfp_v2=kfp_v2)
    if found and found.by == queue_labels.TASK and own.get(kueue.QUEUE_LABEL):
        return choose({**own, queue_labels.QUEUE: own[kueue.QUEUE_LABEL]}, namespace, kfp_v2=kfp_v2)
    return found


def is_exempt(pod: Pod) -> bool:
    """KFP's drivers and cache hits are never queued. Labels can be forged, so a large pod is neither."""
    hit = labels(pod).get(cache_labels.REUSED) == "true"
    if not (hit or names.is_driver(names.node_of(pod)[1], kfp_v2=names.is_kfp_v2(pod))) or pods.gpus(pod):
        return False
    asked = resources.of_pod(pod["spec"])
    return all(asked[name] <= most for name, most in _SMALL.items())


def declared_peak(workflow: Obj, namespace: Obj) -> dict[str, str]:
    text = annotations(workflow).get(queue_labels.PEAK, annotations(namespace).get(queue_labels.PEAK))
    example = f"{queue_labels.PEAK}: {resources.EXAMPLE}"
    advice = f"Annotate the Workflow with the most that its pods ask for at once, as {example}"
    if text is None:
        raise UnclearError(f"queueing by workflow needs a declared peak. {advice}")
    try:
        return resources.peak(text)
    except ValueError as error:
        raise UnclearError(f"the peak cannot be read, as {error}. {advice}") from error


def min_size(obj: AnyObject) -> int:
    text = str(annotations(obj).get(queue_labels.MIN_SIZE, 1)).strip()
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise UnclearError(f"the annotation {queue_labels.MIN_SIZE} is {text[:40]!r}, and must be a number of pods")
    return int(text)


def gates(pod: Pod) -> list[str]:
    return [gate["name"] for gate in pod.get("spec", {}).get("schedulingGates") or ()]
