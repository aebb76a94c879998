"""Queueing by stage: one Workload for each batch, the gated pods of a stage that exist together."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from caulk.domain import pods, queue_labels
from caulk.domain.objects import labels
from caulk.domain.queue_labels import Reason
from caulk.features.queueing.logic import heirs, starting, workloads
from caulk.features.queueing.logic.gangs import Stages, size, stage_of
from caulk.features.queueing.logic.observed import Config, Observed, is_alive, is_gated, node_id, stopped_at
from caulk.features.queueing.logic.steps import Act, Plan, Step
from caulk.features.queueing.logic.workloads import State
from caulk_events.keeplist import Pod
from caulk_events.models import Obj


class Batch:
    """The places of one Workload. Each is taken by a running pod, kept for a pod that may yet run, or given back."""

    def __init__(self, observed: Observed, workload: Obj, free: dict[str, Pod], claimed: set[str]) -> None:
        """Takes its members out of `free`, the gated pods by node, and adds its nodes to `claimed`."""
        self.workload = workload
        self.members = heirs.members(observed, workload)
        self.running = observed.running.get(workloads.name(workload), [])
        self.gated: list[tuple[str, Pod]] = []
        counts, reclaimed = workloads.counts(workload), workloads.reclaimed(workload)
        self.held = Counter(self.members.get(node_id(pod), "") for pod in self.running)
        for node, pod_set in self.members.items():
            pod = free.get(node)
            # What was given back cannot be had again, even if the node comes back to life.
            has_room = self.held[pod_set] + reclaimed[pod_set] < counts[pod_set]
            fits = workloads.pod_set(pod)["name"] == pod_set if pod else _may_come_back(observed, node)
            fits = fits or (not pod and heirs.awaits_next_try(observed, workload, node))
            if node not in claimed and has_room and fits:
                self.held[pod_set] += 1
                claimed.add(node)
                if pod:
                    self.gated.append((pod_set, free.pop(node)))
        self.done = {part: max(count - self.held[part], reclaimed[part]) for part, count in counts.items()}
        self.is_intact = self.done == reclaimed


def _may_come_back(observed: Observed, node: str) -> bool:
    """Whether a resubmission may yet bring the node a new pod, which must find its place kept."""
    pod = observed.pod_of.get(node)
    if observed.is_over or observed.node_phase(node) != "Pending":
        return False
    return pod is None or (pods.phase(pod) == "Failed" and not pods.main_started(pod) and stopped_at(pod) is None)


def plan_batches(observed: Observed, config: Config, plan: Plan) -> None:
    free = {node_id(pod): pod for pod in observed.gated(queue_labels.STAGE)}
    claimed: set[str] = set()
    for workload in reversed([each for each in observed.open if not workloads.is_peak(each)]):
        _tend(observed, plan, Batch(observed, workload, free, claimed))
    groups: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    # A new Workload for its retries would undo a deactivation.
    inactive = (each for each in observed.open if not workloads.is_active(each))
    halted = {observed.whole_task(node).get("id", node) for each in inactive for node in workloads.members(each)}
    for node, pod in free.items():
        goes_on = not halted or (node in observed.nodes and observed.whole_task(node).get("id") not in halted)
        if goes_on or observed.nodes_are_hidden:
            groups[stage_of(pod), labels(pod).get(queue_labels.QUEUE, "")].append(pod)
    stages = Stages(observed, config)
    for (stage, queue), gated in groups.items():
        gang = [pod for pod in gated if size(pod) > 1]
        # The others do not wait for an incomplete gang, whose missing members may depend on them.
        is_complete = not gang or stages.has_its_minimum(plan, stage, gang)
        waiting = [pod for pod in gated if is_complete or size(pod) == 1]
        if waiting and stages.has_gathered(plan, stage, waiting):
            for part in _parts(observed, plan, stage, waiting):
                _reserve(observed, plan, stage, queue, part)


def _tend(observed: Observed, plan: Plan, batch: Batch) -> None:
    workload, state = batch.workload, workloads.state(batch.workload)
    may_retry = any(observed.whole_task(node).get("phase") in ("Pending", "Running") for node in batch.members)
    is_spent = not batch.held and (workloads.is_active(workload) or observed.is_over or not may_retry)
    # A gang that lost members to an eviction must gather anew, or those that are left would start alone.
    is_broken = state == State.EVICTED and workloads.is_active(workload) and not batch.is_intact
    if not batch.running and (is_spent or is_broken):
        well = all(_ended_well(observed, node) for node in batch.members)
        ended = workloads.finished(workload, observed.now, "Its pods have ended", well=well)
        plan.steps.append(Step(Act.FINISH, ended, Reason.ENDED, "The pods of the batch have ended."))
    elif state != State.EVICTED:
        if state == State.ADMITTED:
            starting.start_together(observed, plan, workload, batch.gated)
        changed = workloads.reclaiming(workload, batch.done)
        if state == State.ADMITTED and batch.held.total() == sum(map(_has_started, batch.running)):
            changed = workloads.ready(changed, observed.now)
        if changed != workload:
            plan.steps.append(Step(Act.UPDATE, changed, Reason.ADMITTED))


def _has_started(pod: Pod) -> bool:
    return pods.phase(pod) == "Running" and pods.failure(pod) is None


def _ended_well(observed: Observed, node: str) -> bool:
    pod = observed.pod_of.get(node)
    if pod and not is_alive(pod) and not is_gated(pod):
        return pods.phase(pod) == "Succeeded"
    return observed.node_phase(node) == "Succeeded"


def _parts(observed: Observed, plan: Plan, stage: str, waiting: Sequence[Pod]) -> list[Sequence[Pod]]:
    """More shapes than a Workload can hold make several batches. The pods of a gang stay in one."""
    if (most := observed.most_pod_sets) is None:
        return [waiting]
    shaped = [(workloads.pod_set(pod)["name"], pod) for pod in sorted(waiting, key=lambda pod: size(pod) == 1)]
    shapes = list(dict.fromkeys(shape for shape, _ in shaped))
    limit = f"shapes of pod, and this Kueue allows {most} in a Workload."
    if (of_gang := len({shape for shape, pod in shaped if size(pod) > 1})) > most:
        plan.tell(stage, Reason.NEVER_FITS, f"The gang of stage {stage} has {of_gang} {limit}")
        others = [pod for pod in waiting if size(pod) == 1]
        return _parts(observed, plan, stage, others)
    if len(shapes) > most:
        message = f"Stage {stage} has {len(shapes)} {limit} It is queued in several batches."
        plan.tell(stage, Reason.SPLIT, message, holds=False)
    return [[pod for shape, pod in shaped if shape in shapes[at : at + most]] for at in range(0, len(shapes), most)]


def _reserve(observed: Observed, plan: Plan, stage: str, queue: str, waiting: Sequence[Pod]) -> None:
    pod_sets: dict[str, Obj] = {}
    nodes = defaultdict(list)
    for pod in waiting:
        own = workloads.pod_set(pod)
        nodes[own["name"]].append(node_id(pod))
        pod_sets[own["name"]] = own | {"count": len(nodes[own["name"]])}
    spec = {"queueName": queue, "podSets": [pod_sets[name] for name in sorted(pod_sets)]}
    starting.reserve(observed, plan, spec, waiting, (stage, nodes))
