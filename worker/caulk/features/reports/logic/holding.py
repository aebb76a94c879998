"""From when to when a pod held its place on a host, and whether that time was lost."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from caulk.domain import pods, times
from caulk.domain.derive.rows import Attempt, Workflow
from caulk.domain.tasks import Task
from caulk.features.reports.logic.rows import OPEN, Outcome
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod

#: With any other message the node tells of the pod's end, and the stored pod is out of date.
_GIVEN_UP = re.compile(r"[Ss]tep exceeded|timeout$|Stopped with strategy|workflow shutdown with strategy")


class Hold(NamedTuple):
    gpus: float
    began: float
    ended: float
    outcome: Outcome


#: When caulk learned that a pod had ended or was gone, if it still knows.
Noticed = Callable[[Attempt], float | None]


def of_task(workflow: Workflow, task: Task, noticed: Noticed) -> Iterator[tuple[Attempt, Hold]]:
    """Each pod of the task that held GPUs."""
    for attempt, successor in zip(task.attempts, (*task.attempts[1:], None), strict=False):
        if not (attempt.gpus and attempt.host) or _was_refused(attempt, pod := attempt.as_it_failed()):
            continue
        # The node speaks only of its last pod, and not of one from before a retry.
        is_its = not successor and (task.node.get("startedAt") or "") <= (attempt.main_ended_at or "~")
        node = task.node if is_its else NodeStatus()
        began = _began(pod)
        ended = _recorded_end(pod) or _inferred_end(workflow, attempt, node, successor, noticed)
        if began:
            yield attempt, Hold(attempt.gpus, began, max(ended, began), _outcome(attempt, node, ended))


def moments(texts: Iterable[str | None]) -> list[float]:
    """A container that could not start has the epoch as its start."""
    return [seconds for text in texts if text and 0 < (seconds := times.to_seconds(text) or 0) < OPEN]


def _was_refused(attempt: Attempt, pod: Pod) -> bool:
    """A restarted kubelet can also refuse a pod that has long been running."""
    failure = pods.failure(pod)
    has_run = attempt.init_finished or attempt.main_started or any(map(pods.has_record, pods.statuses(pod)))
    return bool(failure and failure.refused and not has_run)


def _container_times(pod: Pod) -> list[float]:
    states = [state for each in pods.statuses(pod) for state in (each.get("state", {}), each.get("lastState", {}))]
    stages = [stage for state in states for stage in (state.get("running"), state.get("terminated")) if stage]
    return moments(text for stage in stages for text in (stage.get("startedAt"), stage.get("finishedAt")))


def _began(pod: Pod) -> float:
    bound = (pods.condition(pod, "PodScheduled") or {}).get("lastTransitionTime")
    created = max(moments([pod["metadata"].get("creationTimestamp")]), default=0)
    signs = moments([bound, pod.get("status", {}).get("startTime")]) + _container_times(pod)
    return max(min(signs, default=0), created)


def _recorded_end(pod: Pod) -> float | None:
    """When its last container ended, if the statuses say that."""
    if init := pods.failed_init(pod):
        last = [init] if pods.failure(pod) else []
    elif pods.phase(pod) in ("Succeeded", "Failed"):
        last = pods.mains(pod)
    else:
        last = pod.get("status", {}).get("containerStatuses", [])
    is_known = last and all(moments([pods.ending(status).get("finishedAt")]) for status in last)
    return max(_container_times(pod)) if is_known else None


def _inferred_end(
    workflow: Workflow, attempt: Attempt, node: NodeStatus, successor: Attempt | None, noticed: Noticed
) -> float:
    """The first moment by which it is known to have been over, or else its last sign of life."""
    pod = attempt.as_it_failed()
    has_stopped = pods.phase(pod) in ("Succeeded", "Failed")
    alive = max([_began(pod), *_container_times(pod)])
    replaced = successor.created_at if successor else None
    bounds = [pod["metadata"].get("deletionTimestamp"), replaced, workflow.finished_at]
    if node.get("phase") in argo.FINISHED_PHASES and not node.get("daemoned"):
        bounds.append(node.get("finishedAt"))
    if not (has_stopped or attempt.deleted or any(bounds)) or _outlives(attempt, node):
        return OPEN
    if has_stopped:
        marks = (each for each in pod.get("status", {}).get("conditions", ()) if each.get("type") != "PodScheduled")
        bounds.append(max((each.get("lastTransitionTime") or "" for each in marks), default=None))
    # Argo dates the end of a node by its last container that ended, which may be only `init`.
    if later := [each for each in moments(bounds) if each > alive]:
        return min(later)
    return alive if alive in moments(bounds) else max(noticed(attempt) or 0, alive)


def _outlives(attempt: Attempt, node: NodeStatus) -> bool:
    """Argo fails a node at a deadline or a stop without waiting for its pod, which may never end."""
    pod = attempt.as_it_failed()
    if attempt.deleted or pod["metadata"].get("deletionTimestamp") or node.get("phase") not in argo.FAILED_PHASES:
        return False
    has_ended = "exitCode" in node.get("outputs", {}) or not _GIVEN_UP.match(node.get("message", ""))
    return not has_ended and pods.phase(pod) == "Running" and any(map(pods.is_running, pods.mains(pod)))


def _outcome(attempt: Attempt, node: NodeStatus, ended: float) -> Outcome:
    """Argo kills a daemon, or a sidecar, that has done its work."""
    if node.get("phase") in argo.FAILED_PHASES or attempt.has_failed:
        return Outcome.LOST
    if attempt.phase == "Succeeded" or (attempt.main_started and node.get("phase") == "Succeeded"):
        return Outcome.SUCCEEDED
    if attempt.exit_code == 0 and attempt.phase != "Failed":
        return Outcome.RUNNING if ended == OPEN else Outcome.SUCCEEDED
    return Outcome.RUNNING if ended == OPEN else Outcome.LOST
