"""When the pods of a stage are all there."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from caulk.domain import names, queue_labels
from caulk.domain.objects import annotations
from caulk.domain.queue_labels import Reason
from caulk.features.queueing.logic.choice import UnclearError, min_size
from caulk.features.queueing.logic.observed import Config, Observed, created_at, is_alive, node_id, stopped_at
from caulk.features.queueing.logic.steps import Plan
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod


def stage_of(pod: Pod) -> str:
    return names.stage(names.node_of(pod)[1])


def size(pod: Pod) -> int:
    with suppress(UnclearError):  # the webhook refuses such a pod
        return min_size(pod)
    return 1


@dataclass(frozen=True)
class Stages:
    observed: Observed
    config: Config

    @cached_property
    def _nodes(self) -> dict[str, list[NodeStatus]]:
        found = defaultdict(list)
        for node in self.observed.nodes.values():
            if node.get("type") in (argo.POD, "Retry"):
                found[names.stage(node.get("name", ""))].append(node)
        return found

    @cached_property
    def _pods(self) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self.observed.pods:
            found[stage_of(pod)].append(pod)
        return found

    def has_gathered(self, plan: Plan, stage: str, waiting: Sequence[Pod]) -> bool:
        """Argo creates the pods one by one and stores their nodes afterwards, so no pod can tell how many will come."""
        observed, config = self.observed, self.config
        born = [created_at(pod) for pod in waiting]
        # A creation time is rounded down to the second.
        quiet_in = max(born) + config.quiet_seconds + 1 - observed.now if config.quiet_seconds else 0
        due_in = min(born) + config.gather_seconds - observed.now
        if self._is_whole(stage, waiting):
            due_in = min(due_in, quiet_in)
        if due_in > 0:
            plan.look_again(due_in)
        return due_in <= 0

    def _is_whole(self, stage: str, waiting: Sequence[Pod]) -> bool:
        observed = self.observed
        to_come = (
            node
            for node in self._nodes[stage]
            if node["type"] == argo.POD and node.get("phase") == "Pending" and node.get("id") not in observed.pod_of
            if not node.get("synchronizationStatus", {}).get("waiting")
        )
        return observed.nodes_are_hidden or (
            all(node_id(pod) in observed.nodes for pod in waiting) and not any(to_come)
        )

    def _present(self, stage: str, waiting: Sequence[Pod]) -> set[str]:
        """The gang's tasks that wait, run or have ended for good: a retry of one must not wait for the others."""
        observed, members = self.observed, [pod for pod in self._pods[stage] if size(pod) > 1]
        present = {names.node_of(pod)[1] for pod in members if is_alive(pod) and stopped_at(pod) is None}
        # A DAG can hold one gang after another, so there only a task that overlapped with these is of theirs.
        began = [observed.whole_task(node_id(pod)).get("startedAt") or "~" for pod in waiting]
        parent = observed.nodes.get(names.node_id((observed.workflow or {})["metadata"]["name"], stage), {})
        since = min(began) if parent.get("type") == "DAG" else ""
        templates = {names.template_of(observed.nodes.get(node_id(pod), {})) for pod in members}
        for node in self._nodes[stage]:
            name = node.get("name", "")
            ended = name and observed.is_done(node.get("id", "")) and not names.retry_suffix(name)
            pod = observed.pod_of.get(node.get("id", ""))
            # Of a pod that has been cleaned up, only the template tells whether it was of the gang.
            if ended and (size(pod) > 1 if pod else names.template_of(node) in templates):
                if not since or (node.get("finishedAt") or "") > since:
                    present.add(name)
        return set(map(names.without_retries, present))

    def has_its_minimum(self, plan: Plan, stage: str, waiting: Sequence[Pod]) -> bool:
        """`waiting` are the gated pods that declare a minimum."""
        observed, wanted = self.observed, max(map(size, waiting))
        if wanted <= len(waiting) or len(present := self._present(stage, waiting)) >= wanted:
            return True
        # Without the nodes, members that were cleaned up leave no trace. So the gang gathers only once.
        if observed.nodes_are_hidden and (
            any(annotations(each).get(queue_labels.ITS_STAGE) == stage for each in observed.workloads)
            or any(names.retry_suffix(names.node_of(pod)[1]) not in ("", "(0)") for pod in waiting)
        ):
            return True
        overdue_in = min(map(created_at, waiting)) + self.config.gather_seconds - observed.now
        limit = observed.spec.get("parallelism")
        if isinstance(limit, int) and 0 < limit < wanted:
            message = f"Stage {stage} needs {wanted} pods at once, but `parallelism` allows {limit}."
            plan.tell(stage, Reason.NEVER_FITS, message)
        elif overdue_in <= 0:
            message = f"Stage {stage} has {len(present)} of the {wanted} pods that it needs. Is `parallelism` lower?"
            plan.tell(stage, Reason.GANG_INCOMPLETE, message)
        plan.look_again(overdue_in if overdue_in > 0 else 60)
        return False
