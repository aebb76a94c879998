"""Queueing by workflow: one Workload for the declared peak, within which the pods take turns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from caulk.domain import queue_labels
from caulk.domain.objects import labels
from caulk.domain.queue_labels import Reason
from caulk.features.queueing.logic import choice, resources, starting, workloads
from caulk.features.queueing.logic.choice import UnclearError, is_exempt
from caulk.features.queueing.logic.gangs import Stages, size, stage_of
from caulk.features.queueing.logic.observed import Config, Observed, is_alive
from caulk.features.queueing.logic.resources import Amounts
from caulk.features.queueing.logic.steps import Act, Plan, Step
from caulk.features.queueing.logic.workloads import State
from caulk_events.keeplist import Pod
from caulk_events.models import Obj


class _Turn(NamedTuple):
    """Pods that start together, and then those that may follow them one by one."""

    name: str
    together: Sequence[Pod]
    rest: Sequence[Pod]


class _Budget(NamedTuple):
    amounts: Amounts
    ignored: tuple[str, ...]

    def need(self, members: Sequence[Pod]) -> Amounts:
        asked = resources.total(resources.of_pod(pod["spec"]) for pod in members)
        counted = (name for name in asked if name in self.amounts or not name.startswith(self.ignored))
        return Counter({name: asked[name] for name in counted})

    def could_hold(self, plan: Plan, turn: _Turn) -> bool:
        asked = self.need(turn.together)
        if over := sorted(asked - self.amounts):
            asks, has = resources.show(asked[over[0]]), resources.show(self.amounts[over[0]])
            message = f"{turn.name} asks for {over[0]}={asks}, and the declared peak has {has}."
            plan.tell(turn.name, Reason.NEVER_FITS, f"{message} Raise the annotation {queue_labels.PEAK}.")
        return not over


def plan_peak(observed: Observed, config: Config, plan: Plan) -> None:
    waiting = observed.gated(queue_labels.WORKFLOW)
    workload = next(filter(workloads.is_peak, reversed(observed.open)), None)
    state = workloads.state(workload) if workload else None
    if observed.is_suspended and (why := _may_resume(observed, plan, state)):
        plan.steps.append(resuming(observed, *why))
    # Until Argo runs it, it may be waiting for a lock that another workflow holds while that one waits for quota.
    is_due = observed.is_suspended and observed.status.get("phase") == "Running" and not observed.is_over
    if not (workload or waiting or is_due):
        return
    running = observed.running.get(workloads.name(workload), []) if workload else []
    # Running pods keep the reservation as it is. Otherwise it follows what is declared now.
    peak = _held(workload) if workload and (running or observed.is_over) else _declared(observed, plan, workload)
    if peak is None:
        return
    budget, turns = _Budget(resources.amounts(peak), config.ignored), _turns(observed, config, plan, waiting)
    possible = [turn for turn in turns if budget.could_hold(plan, turn)]
    is_stuck = bool(turns) and not possible
    if workload is None:
        if not is_stuck:
            _reserve(observed, plan, peak, waiting)
    elif not running and (observed.is_over or is_stuck or budget.amounts != resources.amounts(_held(workload))):
        why_over = "The workflow has ended." if observed.is_over else "The workflow needs another peak."
        ended = workloads.finished(workload, observed.now, why_over, well=observed.status.get("phase") == "Succeeded")
        plan.steps.append(Step(Act.FINISH, ended, Reason.ENDED, why_over))
    elif state == State.ADMITTED:
        _take_turns(observed, plan, workload, budget, possible)
        # At once, since the peak's pods never all exist together.
        if (changed := workloads.ready(workload, observed.now)) != workload:
            plan.steps.append(Step(Act.UPDATE, changed, Reason.ADMITTED))


def resuming(observed: Observed, reason: Reason, message: str) -> Step:
    """Only the field goes. Argo's own `resume` would also approve every Suspend node."""
    patch = {"metadata": {"annotations": {queue_labels.SUSPENDED: None}}, "spec": {"suspend": None}}
    return Step(Act.RESUME, observed.workflow or {}, reason, message, patch)


def _may_resume(observed: Observed, plan: Plan, state: State | None) -> tuple[Reason, str] | None:
    """A suspended workflow cannot end, so one that must end is resumed too. The gates still hold its pods."""
    if not (observed.workflow or {}).get("spec", {}).get("suspend"):
        return Reason.RELEASED, "Someone else resumed the workflow, so any later suspension is theirs."
    if observed.is_over or observed.seconds_left == 0:
        return Reason.STOPPED, "The workflow was stopped, or is past its deadline."
    if observed.seconds_left:
        plan.look_again(observed.seconds_left)
    return (Reason.ADMITTED, "The workflow's peak is reserved.") if state == State.ADMITTED else None


def _held(workload: Obj) -> dict[str, str]:
    return dict(workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"])


def _declared(observed: Observed, plan: Plan, workload: Obj | None) -> dict[str, str] | None:
    try:
        return choice.declared_peak(observed.workflow or {}, observed.namespace)
    except UnclearError as error:
        plan.tell(queue_labels.PEAK, Reason.NEVER_FITS, f"The peak is unclear: {error}", holds=not workload)
        return _held(workload) if workload else None


def _reserve(observed: Observed, plan: Plan, peak: dict[str, str], waiting: Sequence[Pod]) -> None:
    # Limits too, without which Kubernetes takes no request for a GPU.
    container = {"name": workloads.PEAK_SET, "resources": {"requests": peak, "limits": peak}}
    hosts = {key: value for key, value in workloads.scheduling(observed.spec).items() if key != "resourceClaims"}
    pod_set = {"name": workloads.PEAK_SET, "count": 1, "template": {"spec": hosts | {"containers": [container]}}}
    # Chosen again, since Argo may since have brought in a WorkflowTemplate's labels.
    own = {**labels(observed.workflow or {}), **observed.spec.get("podMetadata", {}).get("labels", {})}
    queue = choice.resolve(queue_labels.QUEUE, labels(waiting[0]) if waiting else own, observed.namespace)
    starting.reserve(observed, plan, {"queueName": queue or "", "podSets": [pod_set]}, waiting)


def _turns(observed: Observed, config: Config, plan: Plan, waiting: Sequence[Pod]) -> list[_Turn]:
    groups: dict[str, list[Pod]] = defaultdict(list)
    for pod in waiting:
        groups[f"Stage {stage_of(pod)}" if size(pod) > 1 else f"Pod {pod['metadata']['name']}"].append(pod)
    stages = Stages(observed, config)
    return [
        _Turn(name, members[: (least := max(map(size, members)))], members[least:])
        for name, members in groups.items()
        if stages.has_its_minimum(plan, stage_of(members[0]), members)
    ]


def _take_turns(observed: Observed, plan: Plan, workload: Obj, budget: _Budget, turns: Sequence[_Turn]) -> None:
    """Oldest first, and a smaller pod may pass: the oldest could be waiting for a daemon that serves the smaller."""
    # Pods that were never gated, as during a pause, use the reservation too.
    ungated = (
        pod for pod in observed.pods if queue_labels.QUEUED not in labels(pod) and is_alive(pod) and not is_exempt(pod)
    )
    used = budget.need([*(pod for under in observed.running.values() for pod in under), *ungated])
    for turn in turns:
        for unit in (turn.together, *([pod] for pod in turn.rest)):
            asked = budget.need(unit)
            fits = all(used[each] + asked[each] <= budget.amounts[each] for each in asked)
            members = [(workloads.PEAK_SET, pod) for pod in unit]
            if not (fits and starting.start_together(observed, plan, workload, members)):
                break
            used += asked
