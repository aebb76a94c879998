"""Get pods off quota that is no longer theirs."""

from collections.abc import Sequence

from caulk.domain import pods, queue_labels, times
from caulk.domain.queue_labels import Reason
from caulk.features.queueing.logic.observed import Config, Observed, stopped_at
from caulk.features.queueing.logic.steps import Act, Plan, Step
from caulk_events.keeplist import Pod


def stop(observed: Observed, config: Config, plan: Plan, running: Sequence[Pod], why: str) -> bool:
    """Returns whether their quota may be given up.

    A pod that a host has is never deleted: while Argo holds its node to be Pending it would make the pod again, and
    `main` may have started. It gets a deadline that has passed, so its kubelet ends it and Argo sees it fail.
    """
    due_in = 0.0
    for pod in running:
        if (since := stopped_at(pod)) is not None:
            due_in = max(due_in, since + config.stop_seconds - observed.now)
        elif observed.paused:
            plan.tell("pause", Reason.PAUSED, f"caulk is paused, and stops no pod. {why}")
            due_in = 5
        else:
            plan.steps.append(_step(observed, pod, why))
            due_in = config.stop_seconds
    if due_in > 0:
        plan.look_again(min(due_in, 5))
    elif running:
        name = running[0]["metadata"]["name"]
        message = f"Pod {name} has not stopped in {config.stop_seconds:.0f} s, and now runs outside quota."
        plan.tell(name, Reason.UNQUEUED, message, holds=False)
    return due_in <= 0


def _step(observed: Observed, pod: Pod, why: str) -> Step:
    if not pods.host(pod) and "deletionTimestamp" not in pod["metadata"]:
        return Step(Act.DISCARD, pod, Reason.EVICTED, f"No host had the pod yet, so Argo makes it again. {why}")
    noted = {"annotations": {queue_labels.EVICTED: f"{times.to_text(observed.now)} {why}"[:1000]}}
    return Step(Act.STOP, pod, Reason.EVICTED, why, {"metadata": noted, "spec": {"activeDeadlineSeconds": 1}})
