"""The questions about runs, their tasks and their outputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict

from caulk.engine.query import SINCE, TASK, WORKFLOW, Command, Listing, Param, Query, Row, Shape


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


class RunOutput(Output):
    workflow: str
    namespace: str
    finished_at: str | None


def task_label(row: Row) -> str:
    from caulk.domain import views

    return views.label(row)


def without_drivers(listing: Listing, given: Mapping[str, Any]) -> Listing:
    from caulk.domain import views

    shown = [row for row in listing.rows if not views.only_prepares(row)]
    if given["drivers"] or len(shown) == len(listing.rows) or (given["task"] and not shown):
        return listing
    return listing._replace(rows=shown, notes=[*listing.notes, "KFP's drivers are hidden; --drivers shows them."])


DRIVERS = Param("drivers", bool, "Show KFP's driver pods in the table too.")
NAMING = (
    "WORKFLOW is a name, a UID or a KFP run ID. TASK is a task's name, path or display name, or a node ID, node name "
    "or pod name."
)
TEMPLATE = Param("template", help="Only runs of this WorkflowTemplate, CronWorkflow or KFP pipeline.", metavar="NAME")
SELECTOR = Param(
    "selector", help="Only runs with these labels, as for kubectl.", metavar="LABELS", repeats=20, short="l"
)
CREATED_SINCE = replace(SINCE, help="Only runs created since then: a duration such as 7d, or a time.")
OF_TASK = Param("task", help="Only this task, by its name, path or display name.", metavar="TASK")
NAME = Param("name", help="Only outputs of this name.", metavar="NAME")
ARTIFACT = Param("artifact", help="Only the artifact at this location: s3://, minio://, gs:// or a key.", metavar="URI")
LEVEL = Param(
    "level",
    help="Whose outputs: the tasks' (the default), those of DAGs, steps and nested pipelines, or the workflow's own.",
    choices=("task", "group", "workflow", "all"),
)
LAST = Param("last", int, "Only the newest N runs that match.", "N", least=1, most=10**9)

WORKFLOWS = Query(
    "/workflows",
    "listings:workflows",
    [
        Param(
            "phase",
            help="Only workflows in this phase.",
            choices=("Pending", "Running", "Succeeded", "Failed", "Error"),
        ),
        Param(
            "search", help="Part of a name or of a KFP run's name, or the start of a UID or KFP run ID.", metavar="TEXT"
        ),
        TEMPLATE,
        SELECTOR,
        CREATED_SINCE,
    ],
    Shape.PAGES,
    "Newest first. `search` is part of a name, or the start of a UID or a KFP run ID.",
    Workflow,
    command=Command(
        "workflows",
        "List the stored workflows, newest first.",
        (
            "caulk workflows",
            "caulk workflows -n team-a --phase failed -o json",
            "caulk workflows --template train -l team=vision --since 7d",
        ),
        {
            "NAMESPACE": "namespace",
            "NAME": "name",
            "PHASE": lambda row: row["phase"] + (f" ({row['waiting']['reason']})" if row.get("waiting") else ""),
            "PROGRESS": "progress",
            "CREATED": "created_at",
        },
        wide={"TEMPLATE": "template", "UID": "uid", "KFP RUN": "run_id", "RUN NAME": "run_name", "MESSAGE": "message"},
        empty="No workflows are stored. `caulk run` records a cluster's, and `caulk import` reads files.",
        unmatched="No stored workflow matches.",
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
        f"List a workflow's attempts, one for each pod, oldest first.\n\n{NAMING}",
        ("caulk tasks train-x7k2p", "caulk tasks train-x7k2p fit -o wide"),
        {
            "TASK": task_label,
            **{name.upper(): name for name in ("pod", "attempt", "host")},
            "PHASE": lambda row: row["phase"] + (f" (cache {row['cache']})" if row["cache"] else ""),
            "MESSAGE": "message",
        },
        wide={"GPUS": "gpus", "CREATED": "created_at", "NODE ID": "node_id", "POD UID": "pod_uid"},
        empty="No pod has run.",
        flags=[DRIVERS],
        tidy=without_drivers,
    ),
)
OUTPUTS = Query(
    "/workflows/{workflow}/outputs", "listings:outputs", [WORKFLOW, TASK, NAME, ARTIFACT, LEVEL], row=Output
)
ACROSS = Query(
    "/outputs",
    "across:outputs",
    [TEMPLATE, OF_TASK, NAME, SELECTOR, CREATED_SINCE, LAST, ARTIFACT, LEVEL],
    Shape.PAGES,
    "Outputs across runs, newest run first. A page may be short or empty and yet have a `next`.",
    RunOutput,
)
ALL = (
    WORKFLOWS,
    Query("/workflows/{workflow}", "listings:workflow", [WORKFLOW], Shape.OBJECT, row=Workflow),
    TASKS,
    OUTPUTS,
    ACROSS,
)
