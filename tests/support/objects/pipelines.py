"""Workflows in the shape that KFP 2.1 to 2.5 compile, with their fault, and the pods that Argo makes of them."""

import json
from dataclasses import dataclass, field

from tools.lab.builders import Pod, Workflow

KFP = "pipelines.kubeflow.org/"
V2 = {KFP + "v2_component": "true"}
ISTIO = "sidecar.istio.io/inject"
FIELDS = ("labels", "annotations")


@dataclass
class Task:
    labels: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    #: Unset: a component of its own.
    component: str = ""
    retry: bool = False


@dataclass
class Group:
    """A nested pipeline, a loop, or the tasks that an exit handler guards."""

    tasks: dict
    loop: bool = False
    on_exit: dict = field(default_factory=dict)


class Compiled:
    """`tasks` has the Task behind each executor's node, by its name within the Workflow."""

    def __init__(self, tasks, *, version="2.5", namespace="default", name="run", pod_metadata=None):
        self._templates, self._configs, self._old = {}, {}, version == "2.2"
        self.tasks, self._template_of = {}, {}
        self._dag("root", tasks, "root")
        self._templates["entrypoint"] = {"dag": {"tasks": self._pair("root", "root")}}
        for template in self._templates.values():
            template.setdefault("metadata", {}).setdefault("annotations", {}).setdefault(ISTIO, "false")
        shared = {name: V2 | (pod_metadata or {}).get(name, {}) for name in FIELDS}
        templates = [{"name": name} | body for name, body in self._templates.items()]
        workflow = Workflow(name, namespace).spec(entrypoint="entrypoint", templates=templates, podMetadata=shared)
        if self._old:
            self.workflow = workflow.annotated({KFP + name: text for name, text in self._configs.items()})
        else:
            parameters = [{"name": name, "value": text} for name, text in self._configs.items()]
            self.workflow = workflow.spec(arguments={"parameters": parameters})

    def create(self, cluster):
        self.workflow = self.workflow.create(cluster)
        return self

    def pod(self, task):
        """`task` is a task's name, or a key of `tasks`."""
        (node,) = [task] if task in self.tasks else [node for node in self.tasks if node.split(".")[-2] == task]
        shared, own = self.workflow.obj["spec"]["podMetadata"], self._templates[self._template_of[node]]["metadata"]
        labels, annotations = (shared[name] | own.get(name, {}) for name in FIELDS)
        return Pod(self.workflow, node).labelled(labels).annotated(annotations)

    def _dag(self, template, tasks, node):
        groups = {name: each for name, each in sorted(tasks.items()) if isinstance(each, Group)}
        steps = [step for name, group in groups.items() for step in self._group(name, group, f"{node}.{name}")]
        for name in sorted(tasks.keys() - groups):
            steps += self._task(name, tasks[name], node)
        self._templates[template] = {"dag": {"tasks": steps}}

    def _group(self, name, group, node):
        inner = f"comp-{name}"
        if not group.loop:
            self._dag(inner, group.tasks, node)
            driver, step = self._pair(name, inner)
        elif self._old:
            self._dag(inner, group.tasks, f"{node}-iterations(1:1).iteration")
            self._templates[f"{inner}-{name}"] = {"dag": {"tasks": self._pair("iteration", inner)}}
            driver, step = self._pair(name, f"{inner}-{name}")
            step["name"] += "-iterations"
        else:
            self._dag(inner, group.tasks, f"{node}.iteration-iterations(1:1).iteration-item")
            self._templates[f"{inner}-iteration"] = {"dag": {"tasks": self._pair("iteration-item", inner)}}
            steps = [{"name": "iteration-iterations", "template": f"{inner}-iteration"}]
            self._templates[f"{inner}-iterator"] = {"dag": {"tasks": steps}}
            driver, step = self._pair(name, f"{inner}-iterator")
        if group.on_exit:
            self._dag(f"exit-hook-{name}", group.on_exit, f"{node}.onExit")
            step["hooks"] = {"exit": {"template": f"exit-hook-{name}"}}
        return [driver, step]

    def _task(self, name, task, node):
        component, prefix = task.component or f"comp-{name}", f"{name}-" if task.retry else ""
        asked = {name: dict(getattr(task, name)) for name in FIELDS if getattr(task, name)}
        if asked:
            self._configs[f"kubernetes-{component}"] = json.dumps({"podMetadata": asked, "tolerations": []})
        outer, inner = f"{prefix}system-container-executor", f"{prefix}system-container-impl"
        self._templates.setdefault(outer, {"dag": {"tasks": [{"name": "executor", "template": inner}]}})
        self._templates.setdefault(inner, {"container": {"image": "placeholder"}, "metadata": asked})
        executor = f"{node}.{name}.executor" + ("(1)" if task.retry else "")
        self.tasks[executor], self._template_of[executor] = task, inner
        return self._pair(name, outer, component)

    @staticmethod
    def _pair(name, template, component=None):
        """Every task has the same display name, which is therefore of no use to caulk."""
        task = json.dumps({"componentRef": {"name": component or template}, "taskInfo": {"name": "A task"}})
        arguments = {"parameters": [{"name": "task", "value": task}]}
        driver = {"name": f"{name}-driver", "template": "system-container-driver", "arguments": arguments}
        return [driver, {"name": name, "template": template}]


def authors(pod):
    """The labels and annotations of a pod that are not Argo's, KFP's or caulk's, nor KFP's default for Istio."""
    theirs = ("workflows.argoproj.io/", KFP, "pipeline/", "caulk/", "kubectl.kubernetes.io/")
    meta = getattr(pod, "obj", pod)["metadata"]
    return tuple(
        {
            key: value
            for key, value in meta[name].items()
            if not key.startswith(theirs) and (key, value) != (ISTIO, "false")
        }
        for name in FIELDS
    )
