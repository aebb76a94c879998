"""Whether a task's author has said that it may run twice."""

from caulk.domain import names, pipelines, workflows
from caulk.domain.objects import labels
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import Obj

LABEL, YES = "caulk/repeatable", "true"
_UNCLEAR = "unclear"


def is_claimed(pod: Pod, *, inherits: bool = False) -> bool:
    """By the pod's label alone, or without one by `inherits`. Nothing may run again on this."""
    return labels(pod).get(LABEL, YES if inherits else None) == YES


def of_pod(pod: Pod, workflow: Obj | None) -> str | None:
    """What the author said, if anything. Any value but `YES` withholds consent, and the task's own word wins."""
    own = labels(pod).get(LABEL)
    if workflow and names.is_kfp_v2(pod) and own in (None, YES):
        own = _of_kfp_task(own, names.node_of(pod)[1], workflow)
    return _of_workflow(workflow) if own is None else own


def of_node(node: NodeStatus, workflow: Obj) -> str | None:
    """For a node whose pod is not at hand: what that was made with."""
    spec = workflows.source(workflow)
    template = workflows.Templates.of_workflow(workflow).of(node) or {}
    sources = (template.get("metadata"), spec.get("templateDefaults", {}).get("metadata"), spec.get("podMetadata"))
    given = (each for each in map(_in_metadata, sources) if each is not None)
    return next(given, _of_workflow(workflow))


def _of_workflow(workflow: Obj | None) -> str | None:
    return _in_metadata(workflow.get("metadata")) if workflow else None


def _in_metadata(metadata: Obj | None) -> str | None:
    return ((metadata or {}).get("labels") or {}).get(LABEL)


def _of_kfp_task(on_pod: str | None, node_name: str, workflow: Obj) -> str | None:
    """KFP 2.1 to 2.5 give every pod the labels of the first task, so only the pipeline tells whose a label is."""
    configs = {name: _in_metadata(asked) for name, asked in pipelines.pod_metadata(workflow, mentioning=LABEL)}
    if not configs:
        return on_pod
    pipeline = pipelines.Pipeline(workflow["metadata"]["name"], workflow)
    if not (component := pipeline.component(names.holder_of(node_name))):
        return _UNCLEAR
    if (asked := configs.get(component)) is not None:
        return asked
    templates = workflows.source(workflow).get("templates", ())
    shared = (each for each in templates if each.get("name", "").endswith(pipelines.IMPLEMENTATION))
    return None if any(_in_metadata(each.get("metadata")) for each in shared) else on_pod
