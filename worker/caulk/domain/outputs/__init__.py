"""Every output of a run as it is listed, whether a pod, Argo or KFP's ML Metadata holds it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from caulk.domain import artifacts, workflows
from caulk.domain.derive import outputs as derive
from caulk.domain.derive.rows import Execution, Output
from caulk.domain.encoding import load
from caulk.domain.outputs import pipelines
from caulk.domain.outputs.binding import Binding
from caulk.domain.outputs.values import GROUP, KINDS, LEVELS, MASKED, TASK, WORKFLOW, Value, of_execution, row
from caulk.domain.tasks import WITHOUT_POD, Run, Task
from caulk_events import argo
from caulk_events.keeplist import Outputs
from caulk_events.models import Obj


class RunOutputs:
    def __init__(self, run: Run, reported: Sequence[Output], executions: Sequence[Execution]) -> None:
        """`reported` are those of each Pod node's last attempt."""
        self.run, self._reported = run, reported
        self.binding = Binding(run, reported, [each.content for each in executions])

    @cached_property
    def rows(self) -> list[Obj]:
        """The tasks' outputs in the order in which the tasks began, then the groups', then the workflow's."""

        def order(pair: tuple[Task, Value]) -> tuple[object, ...]:
            task, value = pair
            return LEVELS.index(value.level), task.began, task.node_id, KINDS.index(value.kind), value.name

        found = sorted((*self._of_pods(), *self._of_other_nodes(), *self._of_metadata()), key=order)
        return [row(self.run, task, value) for task, value in found]

    def _of_pods(self) -> Iterator[tuple[Task, Value]]:
        for output in self._reported:
            task = self.run.tasks.get(output.node_id) or self.run.task(output.node_id)
            value = self._text(task, output.kind, None if output.masked else output.value)
            more = {"pod_uid": output.pod_uid or None, "provisional": output.provisional, "masked": output.masked}
            yield task, Value(output.kind, output.name, value, output.source, more)

    def _of_other_nodes(self) -> Iterator[tuple[Task, Value]]:
        for task in self.run.tasks.values():
            if (kind := task.node.get("type")) in (*WITHOUT_POD, *workflows.GROUPS):
                level = GROUP if kind in workflows.GROUPS else TASK
                yield from self._of_status(task, task.node.get("outputs", {}), task.node.get("phase"), level)
        status = self.run.workflow.get("status", {})
        yield from self._of_status(self._root, status.get("outputs", {}), status.get("phase"), WORKFLOW)

    @property
    def _root(self) -> Task:
        return self.run.task(self.run.name, {"name": self.run.name})

    def _of_status(self, task: Task, outputs: Outputs, phase: str | None, level: str) -> Iterator[tuple[Task, Value]]:
        for kind, name, value in derive.values(outputs):
            more = {"provisional": phase not in argo.FINISHED_PHASES, "masked": value is None}
            yield task, Value(kind, name, self._text(task, kind, value), derive.NODE_STATUS, more, level)

    def _text(self, task: Task, kind: str, value: str | None) -> str:
        if value is None:
            return MASKED
        return artifacts.uri(load(value), *self.run.repositories.of(task.node)) if kind == derive.ARTIFACT else value

    def _of_metadata(self) -> Iterator[tuple[Task, Value]]:
        made = [(task, list(of_execution(execution))) for task, execution in self.binding.bound]
        yield from ((task, value) for task, values in made for value in values)
        for task, value in pipelines.outputs(self.run, made):
            yield self._root if value.level == WORKFLOW else task, value
