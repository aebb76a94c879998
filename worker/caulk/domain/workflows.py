"""What one state of a Workflow shows."""

import re

from caulk.domain import names, times
from caulk_events import argo
from caulk_events.keeplist import NodeStatus
from caulk_events.models import Obj


class Templates:
    """The templates among a Workflow's stored specs."""

    def __init__(self, specs: Obj) -> None:
        own = specs.get(argo.STORED_SPEC) or specs.get("spec", {})
        self._named: dict[tuple[bool, str | None], Obj | None] = {}
        for local, templates in ((True, own.get("templates", ())), (False, specs.get("storedTemplates", {}).values())):
            for template in templates:
                key = local, template.get("name")
                self._named[key] = None if key in self._named else template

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
    offloaded = status.get("offloadNodeStatusVersion") and not nodes(workflow)
    return "offloaded" if offloaded else status.get("nodesUnreadable")


def deadline(workflow: Obj) -> float | None:
    """When Argo must end it, once it has started. The limit may be given as text."""
    seconds = str(spec(workflow).get("activeDeadlineSeconds"))
    started = times.to_seconds(workflow.get("status", {}).get("startedAt"))
    return started + float(seconds) if started is not None and re.fullmatch(r"-?[0-9]+", seconds) else None


def was_stopped(workflow: Obj) -> bool:
    """KFP stops a run by giving it no time."""
    found = spec(workflow)
    return bool(found.get("shutdown")) or str(found.get("activeDeadlineSeconds")) == "0"
