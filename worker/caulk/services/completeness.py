"""Whether caulk has every output of a workflow that has ended."""

from collections.abc import Sequence

from sqlalchemy import Connection

from caulk.core.cache.products import template_of
from caulk.core.derive.outputs import ARTIFACT, PARAMETER
from caulk.store import runs
from caulk_events import argo
from caulk_events.models import Event, Obj


def just_ended(connection: Connection, events: Sequence[Event]) -> list[Obj]:
    """Ask before the events are stored."""
    ended = {
        event.object["metadata"]["uid"]: event.object
        for event in events
        if event.kind == argo.WORKFLOW and event.object.get("status", {}).get("phase") in argo.FINISHED_PHASES
    }
    known = {row.uid for row in runs.workflows(connection, ended) if row.phase in argo.FINISHED_PHASES}
    return [workflow for uid, workflow in ended.items() if uid not in known]


def lacks_outputs(connection: Connection, workflow: Obj) -> bool:
    """A succeeded task lacks an output that it declares. Without nodes, caulk cannot vouch that none does."""
    status = workflow["status"]
    if status.get("nodesUnreadable") or (status.get("offloadNodeStatusVersion") and not status.get("nodes")):
        return True
    stored = {(row.node_id, row.kind, row.name) for row in runs.latest_outputs(connection, workflow["metadata"]["uid"])}
    specs = status | {"spec": workflow.get("spec", {})}
    for node_id, node in status.get("nodes", {}).items():
        if node.get("type") == argo.POD and node.get("phase") == "Succeeded":
            declared = (template_of(node, specs) or {}).get("outputs", {})
            wanted = {(node_id, PARAMETER, each["name"]) for each in declared.get("parameters", ())}
            wanted |= {(node_id, ARTIFACT, a["name"]) for a in declared.get("artifacts", ()) if not a.get("optional")}
            if not wanted <= stored:
                return True
    return False
