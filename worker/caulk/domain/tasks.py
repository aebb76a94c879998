"""A workflow's tasks as its author knows them, from whatever was seen of its nodes and pods."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from caulk.domain import artifacts, names, workflows
from caulk.domain.artifacts import Repositories
from caulk.domain.derive.rows import Attempt
from caulk.domain.pipelines import Pipeline
from caulk_events import argo
from caulk_events.keeplist import NodeStatus
from caulk_events.models import Obj

#: A group that has no node is looked for by its ID or task name only if its name is no longer than this.
_LONGEST_GUESS = 1024
#: The types of node that do a task's work without a pod.
WITHOUT_POD = ("Suspend", "HTTP", "Plugin")
_V2_HIT = "when 'true != true'"


@dataclass(frozen=True)
class Task:
    """One node. `node` is empty if the Workflow's status does not show it."""

    node_id: str
    node_name: str
    name: str
    node: NodeStatus
    attempts: Sequence[Attempt]
    kfp_v2: bool
    #: What tells it from its namesakes in other iterations, DAGs and pipelines.
    path: str
    #: The name that its author gave it for KFP's UI, else `name`.
    display_name: str

    @property
    def has_pod(self) -> bool:
        return bool(self.node.get("type", argo.POD) == argo.POD)

    @property
    def name_with_retry(self) -> str:
        return self.name + names.retry_suffix(self.node_name)

    @property
    def retry_key(self) -> str:
        """The same for the nodes of all of Argo's tries at one task."""
        return names.without_retries(self.node_name) or self.node_id

    @property
    def is_driver(self) -> bool:
        return names.is_driver(self.node_name, kfp_v2=self.kfp_v2)

    @property
    def only_prepares(self) -> bool:
        """A driver that fails stands for its task, which then has no pod of its own."""
        return self.is_driver and not _has_failed(self.node, self.attempts)

    @property
    def is_kfp_v2_hit(self) -> bool:
        """KFP v2's driver found the task in its own cache, and so Argo skipped the executor."""
        return self.kfp_v2 and self.node.get("phase") == "Skipped" and self.node.get("message", "").startswith(_V2_HIT)

    @property
    def ran_unseen(self) -> bool:
        """The node shows a pod that was itself never seen."""
        node = self.node
        had_pod = node.get("hostNodeName") or node.get("phase") not in (None, "Pending", "Skipped", "Omitted")
        return bool(had_pod and not self.attempts and node.get("type") == argo.POD and not self.is_memoized)

    @property
    def began(self) -> tuple[str, int]:
        return self.attempts[0].age_order[:2] if self.attempts else (self.node.get("startedAt") or "", 0)

    @property
    def is_memoized(self) -> bool:
        return bool(self.node.get("memoizationStatus", {}).get("hit"))


def _names(task: Task) -> tuple[str, ...]:
    own = [names.task_name("", task.node_name)] if task.is_driver else []
    return task.name, names.without_item(task.name), *own


def _paths(task: Task) -> tuple[str, ...]:
    return task.path, task.path + names.retry_suffix(task.node_name), names.in_any_iteration(task.path)


def _has_failed(node: NodeStatus, attempts: Sequence[Attempt]) -> bool:
    return (node.get("phase") or (attempts and attempts[-1].phase)) in argo.FAILED_PHASES


@dataclass(frozen=True)
class Run:
    name: str
    #: Empty if only its pods were seen.
    workflow: Obj
    #: Oldest first.
    attempts: Sequence[Attempt]

    @cached_property
    def tasks(self) -> dict[str, Task]:
        nodes = workflows.nodes(self.workflow)
        by_node = defaultdict(list)
        for attempt in self.attempts:
            by_node[attempt.node_id].append(attempt)
        return {node_id: self.task(node_id, nodes.get(node_id), by_node[node_id]) for node_id in {*nodes, *by_node}}

    @cached_property
    def repositories(self) -> Repositories:
        return Repositories(self.workflow)

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.name, self.workflow)

    def task(self, node_id: str, node: NodeStatus | None = None, attempts: Sequence[Attempt] = ()) -> Task:
        node, pod = node or {}, attempts[0].pod if attempts else None
        node_name = node.get("name") or (attempts[0].node_name if attempts else "")
        kfp_v2 = workflows.is_kfp_v2(self.workflow) or names.is_kfp_v2(pod, node)
        if not node_name:
            return Task(node_id, "", node_id, node, attempts, kfp_v2, node_id, node_id)
        name = names.task_name(self.name, node_name, kfp_v2=kfp_v2, display_name=node.get("displayName", ""))
        path, shown = names.path(self.name, node_name, kfp_v2=kfp_v2), None
        if names.is_driver(node_name, kfp_v2=kfp_v2):
            if _has_failed(node, attempts):
                name = names.in_any_iteration(path).rpartition(".")[2]
                shown = self.pipeline.display_name(names.prepared_by(node_name))
        elif kfp_v2:
            shown = self.pipeline.display_name(names.holder_of(node_name))
        elif pod:
            shown = pod["metadata"].get("annotations", {}).get(argo.KFP + "task_display_name")
        return Task(node_id, node_name, name, node, attempts, kfp_v2, path, shown or name)

    @cached_property
    def _outer_nodes(self) -> set[str]:
        return {outer for task in self.tasks.values() for outer in names.enclosing(task.node_name)}

    def lacks_a_pod(self, task: Task) -> bool:
        """It waits or has failed, and no pod of its own or node within it shows that."""
        phase, kind = task.node.get("phase"), task.node.get("type")
        is_waiting = phase == "Pending" or (phase == "Running" and kind in WITHOUT_POD)
        if task.attempts or task.ran_unseen or kind == "Container" or not (is_waiting or phase in argo.FAILED_PHASES):
            return False
        return task.node_name not in self._outer_nodes

    @cached_property
    def _by_task(self) -> dict[str, list[Task]]:
        found = defaultdict(list)
        for task in sorted(self.tasks.values(), key=lambda task: (names.retry_numbers(task.node_name), task.began)):
            if task.has_pod:
                found[task.retry_key].append(task)
        return found

    def retries_of(self, task: Task) -> list[Task]:
        """The nodes that Argo made for one task, in order."""
        return self._by_task.get(task.retry_key, [task])

    def numbered(self, task: Task) -> list[tuple[int, Attempt | None]]:
        """A node's attempts, counted from 1 across Argo's retries and caulk's resubmissions."""
        return list(enumerate(task.attempts or [None], self._first_numbers.get(task.node_id, 1)))

    @cached_property
    def _first_numbers(self) -> dict[str, int]:
        found = {}
        for retries in self._by_task.values():
            number = 1
            for task in retries:
                found[task.node_id] = number
                number += len(task.attempts) or 1
        return found

    def pod_name(self, task: Task) -> str:
        """Where Argo's versions differ, the keys of its artifacts tell."""
        first, *others = self._pod_names(task)
        saved = filter(
            None, map(artifacts.location, task.node.get("outputs", {}).get("artifacts", ()) if others else ())
        )
        folders = {folder for location in saved for folder in artifacts.key_of(location).split("/")}
        return next((name for name in others if name in folders), first)

    def _pod_names(self, task: Task) -> list[str]:
        if task.attempts:
            return [task.attempts[-1].name]
        name_format = self.workflow.get("metadata", {}).get("annotations", {}).get(argo.POD_NAME_FORMAT)
        return names.pod_names(self.name, task.node_id, task.node, name_format)

    def select(self, wanted: str) -> set[str] | None:
        """The IDs of the nodes that `wanted` names, and of those under them. None if it names nothing."""
        if not wanted:
            return None
        tasks = self.tasks.values()
        named = (
            [task for task in tasks if wanted in (task.node_id, task.node_name)]
            or [task for task in tasks if task.has_pod and wanted in self._pod_names(task)]
            or [task for task in tasks if wanted in _names(task)]
            or [task for task in tasks if wanted in (task.node.get("displayName"), task.name_with_retry)]
            or [task for task in tasks if wanted in _paths(task) and not task.only_prepares]
            or [task for task in tasks if wanted == task.display_name]
        )
        # With no nodes at hand, the name of a Retry or group node still shows in the names of its pods.
        outers = {task.node_name for task in named if not task.has_pod}
        if not named:
            enclosing = {
                outer
                for task in tasks
                for outer in names.enclosing(task.node_name)
                if len(outer) <= _LONGEST_GUESS or outer == wanted
            }
            outers = {
                outer
                for outer in enclosing
                if wanted in (outer, names.node_id(self.name, outer), names.task_name(self.name, outer))
            }
        found = {task.node_id for task in named}
        found |= {task.node.get("boundaryID", "") for task in named if task.node.get("type") == "Container"}
        found |= {task.node_id for task in tasks if not outers.isdisjoint(names.enclosing(task.node_name))}
        return found or None
