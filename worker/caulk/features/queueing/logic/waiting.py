"""Why a workflow waits, in Kueue's words."""

import re
from collections.abc import Sequence

from caulk.domain import queue_labels
from caulk.domain.objects import labels
from caulk.domain.queue_labels import Reason
from caulk.features.queueing.logic import workloads
from caulk.features.queueing.logic.choice import gates
from caulk.features.queueing.logic.observed import Observed, created_at, is_alive
from caulk.features.queueing.logic.steps import Notice, Plan
from caulk.features.queueing.logic.workloads import State
from caulk_events import kueue
from caulk_events.keeplist import Pod

#: Kueue judges a Workload within a second or two, or not until quota comes free.
SILENT_SECONDS = 3
HOLD_AND_WAIT_SECONDS = 600
#: Reasons, and words for where Kueue has no reason of its own.
_HOPELESS = re.compile("^ExceedsMaxQuota|^NoMatchingFlavor|> maximum capacity|LimitRange")


def held_by_kueue(observed: Observed) -> list[Pod]:
    held = (pod for pod in observed.pods if is_alive(pod) and kueue.ADMISSION_GATE in gates(pod))
    return [] if observed.is_over else sorted(held, key=created_at)[: observed.most_tasks]


def report(observed: Observed, plan: Plan) -> None:
    waiting = [each for each in observed.open if workloads.state(each) == State.WAITING and not observed.is_over]
    for workload in waiting:
        said = workloads.words(workload) or workloads.words(observed.twins.get(labels(workload)[queue_labels.SHAPE]))
        since = workloads.waiting_since(workload)
        if not workloads.is_active(workload):
            said = Reason.DEACTIVATED, said[1] if said else "The workload is deactivated"
        _tell(observed, plan, f"Workload {workloads.name(workload)}", workload["spec"]["queueName"], said, since)
        if observed.running and not workloads.is_peak(workload) and workloads.is_active(workload):
            if (due_in := since + HOLD_AND_WAIT_SECONDS - observed.now) > 0:
                plan.look_again(due_in)
                continue
            message = (
                f"Workload {workloads.name(workload)} has waited over {HOLD_AND_WAIT_SECONDS // 60} minutes while "
                "the workflow holds other quota. If a daemon holds it, two workflows can block each other for ever: "
                "queue them by workflow."
            )
            plan.tell(workloads.name(workload), Reason.HOLD_AND_WAIT, message)
    for pod in held_by_kueue(observed):
        its = observed.of_tasks.get(pod["metadata"]["uid"])
        if not its or workloads.state(its) == State.WAITING:
            queue = labels(pod).get(kueue.QUEUE_LABEL, "")
            _tell(observed, plan, f"Pod {pod['metadata']['name']}", queue, workloads.words(its), created_at(pod))
        # Kueue's own Workloads are not watched.
        plan.look_again(min(max((observed.now - created_at(pod)) / 2, 1), 60))


def _tell(observed: Observed, plan: Plan, subject: str, queue: str, said: tuple[str, str] | None, since: float) -> None:
    code, words = said or ("", "Kueue has not judged it yet")
    reason = Reason.QUEUED
    if observed.referred.get((kueue.LOCAL_QUEUE, queue), True) is None:
        reason, words = Reason.NO_SUCH_QUEUE, words if said else f"LocalQueue {queue} doesn't exist"
    elif code == Reason.DEACTIVATED:
        reason = Reason.DEACTIVATED
    elif _HOPELESS.search(f"{code} {words}"):
        reason = Reason.NEVER_FITS
    elif not said and observed.now < since + SILENT_SECONDS:
        plan.look_again(since + SILENT_SECONDS - observed.now)
        return
    # One Event for a queue, where one for each task would be a storm.
    topic = queue if subject.startswith("Pod ") else subject
    plan.notices.append(
        Notice(topic, reason, f"{subject} waits in queue {queue}: {words}", waiter=subject, words=words)
    )


def summary(notices: Sequence[Notice]) -> str | None:
    """One line for the Workflow, the gravest cause first."""
    holding = sorted((notice for notice in notices if notice.holds), key=lambda notice: not notice.is_warning)
    if not holding:
        return None
    more = f" (and {len(holding) - 1} more)" if len(holding) > 1 else ""
    return f"{holding[0].reason}: {' '.join(holding[0].message.split())[:900]}{more}"
