"""`workflows`, `tasks` and `outputs`."""

from collections.abc import Mapping
from typing import Any, TypedDict

from caulk.engine.query import TASK, WORKFLOW, Command, Listing, Param, Query, Row, Shape


class Workflow(TypedDict):
    name: str
    namespace: str
    uid: str
    run_id: str | None
    phase: str
    created_at: str | None
    finished_at: str | None


class Attempt(TypedDict):
    node_id: str
    task: str
    attempt: int
    pod: str | None
    pod_uid: str | None
    host: str | None
    phase: str


class Output(TypedDict):
    node_id: str
    task: str
    kind: str
    name: str
    value: str
    source: str


def _with_retry(row: Row) -> str:
    """Argo's retries of one task are separate nodes, which a table must tell apart."""
    from caulk.domain import names

    return str(row["task"]) + names.retry_suffix(row["node_name"])


def _without_drivers(listing: Listing, given: Mapping[str, Any]) -> Listing:
    shown = [row for row in listing.rows if not row["driver"]]
    if given["drivers"] or len(shown) == len(listing.rows) or (given["task"] and not shown):
        return listing
    return listing._replace(rows=shown, notes=[*listing.notes, "KFP's drivers are hidden; --drivers shows them."])


_DRIVERS = Param("drivers", bool, "Show KFP's driver pods in the table too.")
_NAMING = "WORKFLOW is a name, a UID or a KFP run ID. TASK is a task name, node ID, node name or pod name."

WORKFLOWS = Query(
    "/workflows",
    "listings:workflows",
    [
        Param(
            "phase",
            help="Only workflows in this phase.",
            choices=("Pending", "Running", "Succeeded", "Failed", "Error"),
        ),
        Param("search", help="Part of a name, or a UID or KFP run ID.", metavar="TEXT"),
    ],
    Shape.PAGES,
    "Newest first. `search` is part of a name, a UID or a KFP run ID.",
    Workflow,
    command=Command(
        "workflows",
        "List the stored workflows, newest first.",
        ("caulk workflows", "caulk workflows -n team-a --phase failed -o json"),
        {
            "NAMESPACE": "namespace",
            "NAME": "name",
            "PHASE": lambda row: row["phase"] + (f" ({row['waiting']['reason']})" if row.get("waiting") else ""),
            "PROGRESS": "progress",
            "CREATED": "created_at",
        },
        wide={"UID": "uid", "KFP RUN": "run_id", "MESSAGE": "message"},
        empty="No workflows are stored. `caulk run` records a cluster's, and `caulk import` reads files.",
    ),
)
TASKS = Query(
    "/workflows/{workflow}/tasks",
    "listings:tasks",
    [WORKFLOW, TASK],
    about="One item for each attempt, oldest first.",
    row=Attempt,
    command=Command(
        "tasks",
        f"List a workflow's attempts, one for each pod, oldest first.\n\n{_NAMING}",
        ("caulk tasks train-x7k2p", "caulk tasks train-x7k2p fit -o wide"),
        {
            **{name.upper(): name for name in ("task", "pod", "attempt", "host")},
            "PHASE": lambda row: row["phase"] + (f" (cache {row['cache']})" if row["cache"] else ""),
            "MESSAGE": "message",
        },
        wide={"GPUS": "gpus", "CREATED": "created_at", "NODE ID": "node_id", "POD UID": "pod_uid"},
        empty="No pod has run.",
        flags=[_DRIVERS],
        tidy=_without_drivers,
    ),
)
OUTPUTS = Query(
    "/workflows/{workflow}/outputs",
    "listings:outputs",
    [WORKFLOW, TASK],
    row=Output,
    command=Command(
        "outputs",
        f"Show the parameters, artifacts, results and exit codes of a workflow's tasks.\n\n{_NAMING}",
        (
            "caulk outputs train-x7k2p",
            "caulk outputs train-x7k2p fit -o json | jq -r '.[] | select(.name == \"loss\").value'",
        ),
        {
            "TASK": _with_retry,
            "KIND": "kind",
            "NAME": "name",
            "SOURCE": lambda row: row["source"] + (" (provisional)" if row["provisional"] else ""),
            "VALUE": "value",
        },
        wide={"NODE ID": "node_id"},
        empty="No outputs have been reported.",
        flags=[_DRIVERS],
        tidy=_without_drivers,
    ),
)
ALL = (
    WORKFLOWS,
    Query("/workflows/{workflow}", "listings:workflow", [WORKFLOW], Shape.OBJECT, row=Workflow),
    TASKS,
    OUTPUTS,
)
