"""What a Workflow compiled by KFP v2 says about its tasks' pod metadata. Only the spec is needed, never the status."""

import re
from typing import NamedTuple

from caulk.domain import workflows
from caulk.domain.pipelines import IMPLEMENTATION, on_exit, pod_metadata, task_of
from caulk_events.models import AnyObject, Obj
from caulk_events.trim import OMITTED

FIELDS = ("labels", "annotations")
#: A field and a key in it.
Place = tuple[str, str]
Entries = dict[Place, str]

EXECUTOR = "executor"
#: Of one component or template. Intake compares them for each new pod.
MAX_ENTRIES = 1000
#: From KFP 2.14 a template's metadata is filled from each task's own parameters.
_FIXED = "{{inputs.parameters.pod-metadata-"
_SUFFIX = re.compile(r"\([^()]*\)")


class Task(NamedTuple):
    #: What its author asked for.
    wanted: Entries
    #: What its template holds, and the part of that which came from some component.
    template: Entries
    shared: Entries


class _Step(NamedTuple):
    template: str
    on_exit: str
    #: For a driver, the component of the task that it prepares.
    component: str


def entries(metadata: AnyObject | None) -> Entries:
    return {(field, key): value for field in FIELDS for key, value in ((metadata or {}).get(field) or {}).items()}


def path(workflow: str, node_name: str) -> list[str]:
    """The DAG tasks that lead to a node, without loop items and retries."""
    return _SUFFIX.sub("", node_name.removeprefix(workflow)).split(".")[1:]


class Pipeline:
    """It keeps little of the Workflow, which may be trimmed or whole."""

    def __init__(self, workflow: Obj) -> None:
        meta = workflow["metadata"]
        spec = workflows.source(workflow)
        templates = {template.get("name", ""): template for template in spec.get("templates", ())}
        self.name: str = meta["name"]
        self.variables = {f"workflow.{name}": meta[name] for name in ("name", "namespace", "uid") if name in meta}
        self.variables |= {f"workflow.labels.{key}": value for key, value in meta.get("labels", {}).items()}
        #: What a pod gets where its template says nothing.
        self.defaults = entries(spec.get("podMetadata")) | entries(spec.get("templateDefaults", {}).get("metadata"))
        self._root = _Step(spec.get("entrypoint", ""), on_exit(spec), "")
        self._components = {name: None if asked is None else _few(asked) for name, asked in pod_metadata(workflow)}
        self._asked = {entry for found in self._components.values() for entry in (found or {}).items()}
        self._templates = {
            name: found
            for name, each in templates.items()
            if name.endswith(IMPLEMENTATION) and (found := _few(each.get("metadata"))) is not None
        }
        self.is_fixed = any(_FIXED in key for found in self._templates.values() for _, key in found)
        self._dags = {
            name: {step.get("name", ""): _step(step) for step in each["dag"].get("tasks", ())}
            for name, each in templates.items()
            if "dag" in each and self.is_affected
        }
        self._restore_omitted()

    @property
    def is_affected(self) -> bool:
        return not self.is_fixed and any(found != {} for found in self._components.values())

    def task(self, node_name: str) -> Task | None:
        """The task of an executor's node. None if the spec does not lead there, or its metadata cannot be read."""
        step, component, driver = self._root, "", None
        for name in path(self.name, node_name):
            dag = self._dags.get(step.template, {})
            if name in dag:
                component = driver.component if driver else ""
                step, driver = dag[name], dag.get(f"{name}-driver")
            elif name == "onExit":
                step, driver = _Step(step.on_exit, "", ""), None
            else:
                return None
        wanted, template = self._components.get(component, {}), self._templates.get(step.template)
        if not component or wanted is None or template is None:
            return None
        return Task(wanted, template, dict(entry for entry in template.items() if entry in self._asked))

    def _restore_omitted(self) -> None:
        """Trimming drops a template's long values, but the first task compiled with it still has them.

        The compiler lists DAGs, and the tasks in each, in the order in which it compiled them.
        """
        waiting = {name: found for name, found in self._templates.items() if OMITTED in found.values()}
        for dag in self._dags.values() if waiting else ():
            for name, step in dag.items():
                inner, driver = self._dags.get(step.template, {}).get(EXECUTOR), dag.get(f"{name}-driver")
                if inner and driver and (template := waiting.pop(inner.template, None)):
                    first = self._components.get(driver.component) or {}
                    template |= {place: value for place, value in first.items() if template.get(place) == OMITTED}


def _few(metadata: Obj | None) -> Entries | None:
    return found if len(found := entries(metadata)) <= MAX_ENTRIES else None


def _step(step: Obj) -> _Step:
    return _Step(step.get("template", ""), on_exit(step), task_of(step).get("componentRef", {}).get("name", ""))
