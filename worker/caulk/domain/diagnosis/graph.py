"""What a run's shape says of a failed node: whether the run goes on in spite of it."""

import re
from collections import defaultdict

from caulk.domain import names, workflows
from caulk.domain.tasks import Run, Task
from caulk_events import argo
from caulk_events.keeplist import NodeStatus
from caulk_events.models import Obj

_HANDLED = re.compile(r"(?<![\w-])([\w-]{1,253}+)\.(?:Failed|Errored|AnySucceeded|AllFailed)\b")


class Graph:
    def __init__(self, run: Run) -> None:
        self._nodes = workflows.nodes(run.workflow)
        self._named = {node.get("name", ""): node for node in self._nodes.values()}
        self._templates = workflows.Templates.of_workflow(run.workflow)
        self._steps: dict[str, tuple[dict[str, Obj], set[str]]] = {}
        self._members: dict[str, list[NodeStatus]] = defaultdict(list)
        self._expected: dict[str, bool] = {}
        self._outer: set[str] = set()
        for node in self._nodes.values():
            if node.get("type") == "Container" and node.get("phase") in argo.FAILED_PHASES:
                self._members[node.get("name", "").rpartition(".")[0]].append(node)
            if "type" not in node:
                self._outer.update(names.enclosing(node.get("name", "")))

    def is_group(self, task: Task) -> bool:
        return task.node["type"] in workflows.GROUPS_AND_RETRY if "type" in task.node else task.node_name in self._outer

    def only_sleeps(self, node: NodeStatus) -> bool:
        """A suspend step with a duration goes on by itself."""
        template = self._templates.of(node) if node.get("type") == "Suspend" else None
        return (template or {}).get("suspend", {}).get("duration") not in (None, "")

    def with_member(self, node: NodeStatus) -> NodeStatus:
        """A container set's node, with the message of the member that failed first if its own says less."""
        members = self._members.get(node.get("name", ""))
        message = node.get("message", "")
        if not members or node.get("phase") == "Succeeded" or (message and "(exit code" not in message):
            return node
        first = min(members, key=lambda m: ("non-zero code" in m.get("message", ""), m.get("finishedAt") or ""))
        return node | {"phase": "Failed", "message": first.get("message") or message}

    def is_inside_success(self, task: Task) -> bool:
        return any(node.get("phase") == "Succeeded" for node in self._around(task))

    def is_tolerated(self, task: Task) -> bool:
        """Its author expected that it, or something around it, may fail."""
        return self._is_expected(task.node) or any(map(self._is_expected_group, names.enclosing(task.node_name)))

    def _is_expected_group(self, name: str) -> bool:
        """Each item of a loop asks, and the answer takes a look at every item."""
        if name not in self._expected:
            self._expected[name] = name in self._named and self._is_expected(self._named[name])
        return self._expected[name]

    def _around(self, task: Task) -> list[NodeStatus]:
        return [self._named[name] for name in names.enclosing(task.node_name) if name in self._named]

    def _is_expected(self, node: NodeStatus) -> bool:
        if node.get("phase") not in argo.FAILED_PHASES:
            return False
        steps, handled = self._steps_in(node.get("boundaryID", ""))
        name = node.get("displayName", "").partition("(")[0]
        if steps.get(name, {}).get("continueOn", {}).get(node["phase"].lower()):
            return True
        after = [self._nodes.get(child, {}).get("phase") for child in node.get("children", ())]
        return name in handled and bool(after) and "Omitted" not in after and "Succeeded" in after

    def _steps_in(self, boundary: str) -> tuple[dict[str, Obj], set[str]]:
        """A template's steps by name, and the names of those on whose failure another depends."""
        if boundary not in self._steps:
            template = self._templates.of(self._nodes.get(boundary, {})) or {}
            steps = {step.get("name", ""): step for step in workflows.steps(template)}
            handled = {name for step in steps.values() for name in _HANDLED.findall(step.get("depends", ""))}
            self._steps[boundary] = steps, handled
        return self._steps[boundary]
