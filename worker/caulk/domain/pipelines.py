"""What the spec of a Workflow that KFP v2 compiled says about its tasks."""

from functools import cached_property
from typing import Any

import msgspec

from caulk.domain import names, workflows
from caulk_events import argo
from caulk_events.keeplist import Component, OutputSources, PipelineTask
from caulk_events.models import Obj

_TASK, _COMPONENT = msgspec.json.Decoder(PipelineTask), msgspec.json.Decoder(Component)


def arguments(holder: Obj) -> dict[str, str]:
    given = holder.get("arguments", {}).get("parameters", ())
    return {each.get("name", ""): each["value"] for each in given if isinstance(each.get("value"), str)}


def on_exit(holder: Obj) -> str:
    """The template of a step's or a spec's exit handler."""
    return str(holder.get("hooks", {}).get("exit", {}).get("template") or holder.get("onExit", ""))


def parse(shape: msgspec.json.Decoder[Any], text: str) -> Obj | None:
    try:
        found = shape.decode(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


class Pipeline:
    """A task is named by the node that holds its executor, or for an importer by its only node."""

    def __init__(self, name: str, workflow: Obj) -> None:
        self._name, self._workflow, self._spec = name, workflow, workflows.source(workflow)
        self._tasks: dict[tuple[str, ...], Obj] = {}

    def display_name(self, node_name: str) -> str | None:
        found: str | None = self._task(node_name).get("taskInfo", {}).get("name")
        return found

    def output_sources(self, node_name: str) -> OutputSources:
        """Of the pipeline, loop or condition that a DAG's node runs."""
        is_root = node_name == f"{self._name}.root"
        component = "root" if is_root else self._task(node_name).get("componentRef", {}).get("name", "")
        return self._sources.get(component, {})

    @cached_property
    def _sources(self) -> dict[str, OutputSources]:
        annotations = self._workflow.get("metadata", {}).get("annotations", {})
        texts = {key.removeprefix(argo.KFP): text for key, text in annotations.items()} | arguments(self._spec)
        return {
            key.removeprefix(argo.KFP_COMPONENTS): (parse(_COMPONENT, text) or {}).get("dag", {}).get("outputs", {})
            for key, text in texts.items()
            if key.startswith(argo.KFP_COMPONENTS)
        }

    @cached_property
    def _dags(self) -> dict[str, dict[str, Obj]]:
        return {
            template.get("name", ""): {step.get("name", ""): step for step in template.get("dag", {}).get("tasks", ())}
            for template in self._spec.get("templates", ())
        }

    def _task(self, node_name: str) -> Obj:
        """All iterations of a loop share one answer."""
        steps = tuple(map(names.without_item, names.steps(self._name, node_name)))
        if steps not in self._tasks:
            self._tasks[steps] = parse(_TASK, arguments(self._prepares(steps)).get("task", "")) or {}
        return self._tasks[steps]

    def _prepares(self, steps: tuple[str, ...]) -> Obj:
        """The step that is given the task's spec: its driver, if it has one."""
        step, found = self._spec | {"template": self._spec.get("entrypoint", "")}, dict[str, Any]()
        for name in steps:
            dag = self._dags.get(step.get("template", ""), {})
            step = {"template": on_exit(step)} if name == "onExit" and name not in dag else dag.get(name, {})
            found = dag.get(f"{name}-driver", step)
        return found
