"""What the spec of a Workflow that KFP v2 compiled says about its tasks."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from caulk.domain import names, workflows
from caulk_events import argo
from caulk_events.keeplist import Component, KubernetesConfig, OutputSources, PipelineTask
from caulk_events.models import Obj

#: How the names of the templates end that run the tasks' containers.
IMPLEMENTATION = "system-container-impl"
_KUBERNETES = "kubernetes-"
_TASK, _COMPONENT = msgspec.json.Decoder(PipelineTask), msgspec.json.Decoder(Component)
_CONFIG = msgspec.json.Decoder(KubernetesConfig)


def arguments(holder: Obj) -> dict[str, str]:
    given = holder.get("arguments", {}).get("parameters", ())
    return {each.get("name", ""): each["value"] for each in given if isinstance(each.get("value"), str)}


def _by_component(workflow: Obj, prefix: str) -> dict[str, str]:
    """Up to KFP 2.2 a component's specs are annotations, and after that parameters."""
    annotations = workflow.get("metadata", {}).get("annotations", {})
    texts = {key.removeprefix(argo.KFP): text for key, text in annotations.items() if key.startswith(argo.KFP)}
    texts |= arguments(workflows.source(workflow))
    return {key.removeprefix(prefix): text for key, text in texts.items() if key.startswith(prefix)}


def pod_metadata(workflow: Obj, mentioning: str = "") -> Iterator[tuple[str, Obj | None]]:
    """What each component's Kubernetes spec asks for its pods. None if that cannot be read."""
    for component, text in _by_component(workflow, _KUBERNETES).items():
        if mentioning in text:
            config = _parse(_CONFIG, text)
            yield component, None if config is None else config.get("podMetadata") or {}


def task_of(step: Obj) -> Obj:
    """The task's spec that a step is given. Empty if there is none that can be read."""
    return _parse(_TASK, arguments(step).get("task", "")) or {}


def on_exit(holder: Obj) -> str:
    """The template of a step's or a spec's exit handler."""
    return str(holder.get("hooks", {}).get("exit", {}).get("template") or holder.get("onExit", ""))


def _parse(shape: msgspec.json.Decoder[Any], text: str) -> Obj | None:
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

    def component(self, node_name: str) -> str:
        return str(self._task(node_name).get("componentRef", {}).get("name", ""))

    def output_sources(self, node_name: str) -> OutputSources:
        """Of the pipeline, loop or condition that a DAG's node runs."""
        return self._sources.get("root" if node_name == f"{self._name}.root" else self.component(node_name), {})

    @cached_property
    def _sources(self) -> dict[str, OutputSources]:
        texts = _by_component(self._workflow, argo.KFP_COMPONENTS)
        return {
            name: (_parse(_COMPONENT, text) or {}).get("dag", {}).get("outputs", {}) for name, text in texts.items()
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
            self._tasks[steps] = task_of(self._prepares(steps))
        return self._tasks[steps]

    def _prepares(self, steps: tuple[str, ...]) -> Obj:
        """The step that is given the task's spec: its driver, if it has one."""
        step, found = self._spec | {"template": self._spec.get("entrypoint", "")}, dict[str, Any]()
        for name in steps:
            dag = self._dags.get(step.get("template", ""), {})
            step = {"template": on_exit(step)} if name == "onExit" and name not in dag else dag.get(name, {})
            found = dag.get(f"{name}-driver", step)
        return found
