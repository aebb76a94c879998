"""Whether caulk has every output of a workflow that has ended."""

from collections.abc import Sequence

from sqlalchemy import Connection

from caulk import metrics, samples
from caulk.domain import workflows
from caulk.domain.derive.outputs import ARTIFACT, PARAMETER
from caulk.domain.keys import Key
from caulk.domain.workflows import Templates
from caulk.store import runs
from caulk_events import argo
from caulk_events.models import Event, Obj

COMPLETE, MISSING, UNKNOWN = "complete", "missing", "unknown"


def just_ended(connection: Connection, events: Sequence[Event]) -> list[Obj]:
    """Ask before the events are stored."""
    ended = {
        event.object["metadata"]["uid"]: event.object
        for event in events
        if event.kind == argo.WORKFLOW and event.object.get("status", {}).get("phase") in argo.FINISHED_PHASES
    }
    known = {row.uid for row in runs.workflows(connection, ended) if row.phase in argo.FINISHED_PHASES}
    return [workflow for uid, workflow in ended.items() if uid not in known]


def judge(connection: Connection, workflow: Obj) -> str:
    if workflows.why_no_nodes(workflow) == workflows.OFFLOADED:
        return UNKNOWN
    return MISSING if _lacks_outputs(connection, workflow) else COMPLETE


def count(key: Key, judged: str, now: float) -> None:
    metrics.WORKFLOWS_ENDED.labels(judged).inc()
    if judged == MISSING:
        samples.note(samples.OUTPUTS_MISSING, f"{key.namespace}/{key.name}", now)


def _lacks_outputs(connection: Connection, workflow: Obj) -> bool:
    """A succeeded task lacks an output that it declares, or the nodes cannot be read."""
    status = workflow["status"]
    if "nodesUnreadable" in status:
        return True
    stored = {(row.node_id, row.kind, row.name) for row in runs.latest_outputs(connection, workflow["metadata"]["uid"])}
    templates = Templates.of_workflow(workflow)
    wanted: dict[int, set[tuple[str, str]]] = {}
    for node_id, node in workflows.nodes(workflow).items():
        if node.get("type") == argo.POD and node.get("phase") == "Succeeded":
            if id(template := templates.of(node)) not in wanted:
                wanted[id(template)] = _required((template or {}).get("outputs", {}))
            if any((node_id, *output) not in stored for output in wanted[id(template)]):
                return True
    return False


def _required(declared: Obj) -> set[tuple[str, str]]:
    found = {(PARAMETER, each["name"]) for each in declared.get("parameters", ())}
    return found | {(ARTIFACT, each["name"]) for each in declared.get("artifacts", ()) if not each.get("optional")}
