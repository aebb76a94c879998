"""What one workflow's pods and Workloads call for. It needs no memory: all of its state is on those objects."""

from collections.abc import Iterator

from caulk.domain import pods, queue_labels, times
from caulk.domain.objects import annotations, labels
from caulk.domain.queue_labels import Reason, why_waiting
from caulk.features.queueing.logic import batches, peak, priority, starting, stopping, waiting, workloads
from caulk.features.queueing.logic.choice import gates, is_exempt
from caulk.features.queueing.logic.observed import Config, Observed, is_alive, is_gated, is_held, is_kueues, stopped_at
from caulk.features.queueing.logic.steps import Act, Plan, Step
from caulk.features.queueing.logic.workloads import State
from caulk_events import kueue
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

#: Finished Workloads that stay while a workflow runs. The newest holds the count by which the next is named.
KEPT = 10
#: Events wake a reconcile. These only bound what a lost one costs.
_HOLDING_SECONDS, _WAITING_SECONDS = 30, 300


def decide(observed: Observed, config: Config) -> Plan:
    plan = Plan()
    _clear_gates(observed, plan)
    if observed.workflow is None or observed.is_released:
        _let_go(observed, plan)
    else:
        batches.plan_batches(observed, config, plan)
        peak.plan_peak(observed, config, plan)
        _evict(observed, config, plan)
        waiting.report(observed, plan)
        _report_unqueued(observed, plan)
        ended = [each for each in observed.workloads if workloads.state(each) == State.FINISHED]
        plan.steps += (
            Step(Act.REMOVE, each, Reason.ENDED, "It finished long ago.")
            for each in ended[: -1 if observed.is_over else -KEPT]
        )
        if observed.open or any(map(is_gated, observed.pods)):
            plan.look_again(_HOLDING_SECONDS if any(map(workloads.has_quota, observed.open)) else _WAITING_SECONDS)
    plan.steps.sort(key=lambda step: list(Act).index(step.act))
    return plan


def _clear_gates(observed: Observed, plan: Plan) -> None:
    """Gated pods that no Workload of caulk's will ever cover. One whose task has ended must never run."""
    for pod in observed.pods:
        if not is_held(pod) or "deletionTimestamp" in pod["metadata"]:
            continue
        if observed.has_ended(pod):
            if not observed.paused:
                plan.steps.append(Step(Act.DISCARD, pod, Reason.ENDED, "Its task ended while the pod was gated."))
        elif not is_gated(pod):
            continue
        elif observed.is_released:
            patch = starting.ungating(pod, keep_topology=is_kueues(pod))
            plan.steps.append(Step(Act.START, pod, Reason.RELEASED, "The workflow was released.", patch))
        elif is_kueues(pod):
            why = "Kueue took the pods itself, as it does where a LocalQueue is named default, and queues them by task."
            plan.steps.append(Step(Act.START, pod, Reason.BY_TASK, why, starting.ungating(pod, keep_topology=True)))
            plan.tell("", Reason.BY_TASK, why, holds=False)


def _let_go(observed: Observed, plan: Plan) -> None:
    reason, why = (Reason.RELEASED, "released") if observed.workflow else (Reason.WORKFLOW_GONE, "deleted")
    if observed.is_suspended:
        plan.steps.append(peak.resuming(observed, reason, f"The workflow was {why}."))
    plan.steps += (Step(Act.REMOVE, each, reason, f"The workflow was {why}.") for each in observed.workloads)


def _evict(observed: Observed, config: Config, plan: Plan) -> None:
    """Kueue only declares an eviction, and waits for the owner to carry it out. A Workload that vanished is one too."""
    by_name = {workloads.name(each): each for each in observed.open}
    finishing = {workloads.name(step.target) for step in plan.steps if step.act == Act.FINISH}
    for name in sorted((by_name.keys() | observed.running.keys()) - finishing):
        workload, running = by_name.get(name), observed.running.get(name, [])
        state = workloads.state(workload) if workload else None
        if workload and state == State.EVICTED:
            why = f"Kueue evicted Workload {name}: {(workloads.words(workload) or ('', ''))[1]}"
            subject = f"{name}/{workloads.evicted_at(workload)}"
            plan.tell(subject, Reason.EVICTED, why)
            if stopping.stop(observed, config, plan, running, why):
                plan.steps.append(Step(Act.REQUEUE, workloads.requeued(workload, observed.now), Reason.EVICTED, why))
        elif state != State.ADMITTED:
            if running and not observed.is_over and stopped_at(running[0]) is None:
                plan.tell(name, Reason.EVICTED, f"Workload {name} lost its quota.", holds=False)
            stopping.stop(observed, config, plan, running, f"Workload {name} was deleted, or has no quota.")
        elif workload and observed.is_over:
            _outwait(observed, config, plan, workload)


def _outwait(observed: Observed, config: Config, plan: Plan, workload: Obj) -> None:
    """Argo ends the pods of an ended workflow. One on a dead host must not keep the quota for ever."""
    ended_at = observed.status.get("finishedAt") or (observed.workflow or {})["metadata"].get("deletionTimestamp")
    if (due_in := (times.to_seconds(ended_at) or 0) + config.stop_seconds - observed.now) > 0:
        plan.look_again(due_in)
    elif stopping.stop(observed, config, plan, observed.running[workloads.name(workload)], "The workflow has ended."):
        ended = workloads.finished(workload, observed.now, "The workflow has ended", well=False)
        plan.steps.append(Step(Act.FINISH, ended, Reason.ENDED, "The workflow has ended."))


def _report_unqueued(observed: Observed, plan: Plan) -> None:
    for pod in observed.pods:
        by, name = labels(pod).get(queue_labels.QUEUED), pod["metadata"]["name"]
        covered = is_gated(pod) or is_kueues(pod) or queue_labels.WORKLOAD in annotations(pod)
        is_meant = by or queue_labels.QUEUE in labels(observed.workflow or pod)
        if is_meant and is_alive(pod) and not covered and not is_exempt(pod):
            cause = {
                None: "caulk was paused, or its webhook was not called",
                queue_labels.TASK: "Kueue's pod integration is off, or leaves this namespace out",
            }.get(by, "someone removed its gate")
            plan.tell("", Reason.UNQUEUED, f"Pod {name} runs outside quota: {cause}.", holds=False)
            return


def references(observed: Observed) -> Iterator[tuple[str, str]]:
    """The kinds and names that `decide` looks for in `referred`."""
    gated = [pod for pod in observed.pods if is_gated(pod)]
    if observed.is_suspended and not any(map(workloads.is_peak, observed.open)):
        yield from priority.classes(observed, [])
    for pod in gated:
        yield from priority.classes(observed, [pod])
    for workload in observed.open:
        if workloads.state(workload) == State.WAITING:
            yield kueue.LOCAL_QUEUE, workload["spec"]["queueName"]
        elif gated:
            yield from ((kueue.FLAVOR, name) for name in starting.flavors(workload))
    for pod in waiting.held_by_kueue(observed):
        if queue := labels(pod).get(kueue.QUEUE_LABEL):
            yield kueue.LOCAL_QUEUE, queue


def has_happened(observed: Observed, act: str, target: str, target_uid: str) -> bool:
    """For an intent whose worker died: whether the objects show it carried out. `target` is a name."""
    pod = next((each for each in observed.pods if each["metadata"]["name"] == target), None)
    is_the_same = pod is not None and pod["metadata"]["uid"] == target_uid.partition("#")[0]
    workload = next((each for each in observed.workloads if workloads.name(each) == target), None)
    state = workload and workloads.state(workload)
    return {
        Act.STOP: pod is None or stopped_at(pod) is not None,
        Act.DISCARD: pod is None or "deletionTimestamp" in pod["metadata"] or not is_the_same,
        Act.START: pod is None or not is_gated(pod),
        Act.RESUME: not observed.is_suspended,
        Act.REQUEUE: state != State.EVICTED,
        Act.FINISH: state in (None, State.FINISHED),
        Act.REMOVE: workload is None,
        Act.RESERVE: workload is not None,
    }[Act(act)]


def describe(pod: Pod, workflow: Obj | None) -> tuple[str, Reason, str] | None:
    """The verdict, reason and message for one pod. None for one that queueing has nothing to do with."""
    own, noted = labels(pod), annotations(pod)
    if not (by := own.get(queue_labels.QUEUED)):
        if queue_labels.QUEUE not in own and not (workflow and queue_labels.QUEUE in labels(workflow)):
            return None
        if is_exempt(pod):
            return "leave", Reason.EXEMPT, "Drivers and cache hits are never queued."
        return "leave", Reason.UNQUEUED, "caulk's webhook did not queue this pod."
    if queue_labels.EVICTED in noted:
        return "stop", Reason.EVICTED, noted[queue_labels.EVICTED].partition(" ")[2]
    if stopped := pods.condition(pod, kueue.STOP_CONDITION):
        return "stop", Reason.EVICTED, f"Kueue stopped the pod: {stopped.get('message', '')}"
    how = f"queue {own.get(queue_labels.QUEUE)}, by {by}"
    if gates(pod):
        if said := why_waiting(workflow):
            return "wait", *said
        return "wait", Reason.QUEUED, f"The pod waits its turn in {how}."
    under = f" under Workload {noted[queue_labels.WORKLOAD]}" if queue_labels.WORKLOAD in noted else ""
    return "start", Reason.ADMITTED, f"The pod was let go{under}, in {how}."
