"""What one state of a Workflow shows."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Self

from caulk.domain import names, times
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import Obj

#: Why a Workflow shows no nodes, unless they cannot be read: Argo keeps them in SQL, or this is an entry of a list.
OFFLOADED, LISTED = "offloaded", "listed"
#: The types of node that hold other nodes. A Retry node holds the tries of one.
GROUPS = ("DAG", "Steps", "StepGroup", "TaskGroup")
GROUPS_AND_RETRY = (*GROUPS, "Retry")
_GENERATED = re.compile(r"(.+?)-?[a-z0-9]{5}")


class Templates:
    """The templates among a Workflow's stored specs."""

    def __init__(self, specs: Obj) -> None:
        own = specs.get(argo.STORED_SPEC) or specs.get("spec", {})
        self._named: dict[tuple[bool, str | None], Obj | None] = {}
        for local, templates in ((True, own.get("templates", ())), (False, specs.get("storedTemplates", {}).values())):
            for template in templates:
                key = local, template.get("name")
                self._named[key] = None if key in self._named else template

    @classmethod
    def of_workflow(cls, workflow: Obj) -> Self:
        return cls(workflow.get("status", {}) | {"spec": workflow.get("spec", {})})

    def of(self, node: NodeStatus) -> Obj | None:
        """None if it is not sure which is the node's."""
        local = "templateRef" not in node and node.get("templateScope", "local/").startswith("local/")
        return self._named.get((local, names.template_of(node)))


def spec(workflow: Obj) -> Obj:
    """The settings in force. Later edits, such as a stop, reach only the Workflow's own spec."""
    return dict(workflow.get("status", {}).get(argo.STORED_SPEC, {}) | workflow.get("spec", {}))


def source(workflow: Obj) -> Obj:
    """The spec from which Argo takes the templates."""
    return dict(workflow.get("status", {}).get(argo.STORED_SPEC) or workflow.get("spec", {}))


def declared(workflow: Obj) -> list[Obj]:
    """Its own templates, and those that Argo has stored of the ones that it refers to."""
    return [*source(workflow).get("templates", ()), *workflow.get("status", {}).get("storedTemplates", {}).values()]


def steps(template: Obj) -> Iterator[Obj]:
    """Its steps, or its DAG's tasks."""
    return chain(*template.get("steps", ()), template.get("dag", {}).get("tasks", ()))


def with_inline(templates: Iterable[Obj]) -> Iterator[Obj]:
    pending = list(templates)
    while pending:
        yield (template := pending.pop())
        pending += (step["inline"] for step in steps(template) if "inline" in step)


def is_kfp_v2(workflow: Obj) -> bool:
    return bool(source(workflow).get("podMetadata", {}).get("labels", {}).get(argo.KFP_V2_LABEL))


def templates(workflow: Obj) -> list[str]:
    """The names of what it was made from. KFP names a run's Workflow after its pipeline."""
    meta = workflow.get("metadata", {})
    labels, generated = meta.get("labels", {}), _GENERATED.fullmatch(meta.get("name", ""))
    found = [
        workflow.get("spec", {}).get("workflowTemplateRef", {}).get("name"),
        *map(labels.get, argo.TEMPLATE_LABELS),
    ]
    return list(filter(None, found)) or ([generated[1]] if generated and argo.KFP_RUN_LABEL in labels else [])


def nodes(workflow: Obj) -> dict[str, NodeStatus]:
    return workflow.get("status", {}).get("nodes") or {}


def node(workflow: Obj, node_id: str) -> NodeStatus:
    """Empty if the Workflow does not show it."""
    return nodes(workflow).get(node_id, {})


def nodes_are_hidden(workflow: Obj) -> bool:
    """Offloaded or unreadable, so that a decision cannot rest on them."""
    status = workflow.get("status", {})
    return bool(status.get("offloadNodeStatusVersion") or status.get("nodesUnreadable"))


def why_no_nodes(workflow: Obj) -> str | None:
    status = workflow.get("status", {})
    if "nodesUnreadable" in status:
        return str(status["nodesUnreadable"])
    if nodes(workflow):
        return None
    if status.get("offloadNodeStatusVersion"):
        return OFFLOADED
    return LISTED if _is_list_entry(workflow) else None


def has_a_spec(workflow: Obj) -> bool:
    return not workflow.get("spec", {}).keys().isdisjoint(("entrypoint", "templates", "workflowTemplateRef"))


def _is_list_entry(workflow: Obj) -> bool:
    """Of one without nodes. It has begun with nothing to run, or has run something."""
    status = workflow.get("status", {})
    phase, was_refused = status.get("phase"), "invalid spec" in status.get("message", "")
    done, _, begun = status.get("progress", "0/0").partition("/")
    has_run = phase == "Succeeded" or done != "0" or (phase in argo.FAILED_PHASES and begun != "0")
    return has_run or bool(phase and not has_a_spec(workflow) and not was_refused)


def deadline(workflow: Obj) -> float | None:
    """When Argo must end it, once it has started. The limit may be given as text."""
    seconds = str(spec(workflow).get("activeDeadlineSeconds"))
    started = times.to_seconds(workflow.get("status", {}).get("startedAt"))
    return started + float(seconds) if started is not None and re.fullmatch(r"-?[0-9]+", seconds) else None


def may_time_out(workflow: Obj, pod: Pod) -> bool:
    """Whether the pod's template has a timeout. Without its node, only the pod's name can tell which that is."""
    given, templates = source(workflow), declared(workflow)
    name = pod["metadata"]["name"].removeprefix(workflow["metadata"]["name"] + "-").rpartition("-")[0]
    own = [template for template in templates if template.get("name") == name] or templates
    return any(each.get("timeout") or each.get("pendingTimeout") for each in (*own, given.get("templateDefaults", {})))


def was_stopped(workflow: Obj) -> bool:
    """KFP stops a run by giving it no time."""
    found = spec(workflow)
    return bool(found.get("shutdown")) or str(found.get("activeDeadlineSeconds")) == "0"
