"""What the commands read from the store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from caulk.core import artifacts, names, pods
from caulk.core.derive import outputs as kinds
from caulk.core.derive.rows import Attempt, Output, Workflow, load
from caulk.core.tasks import Run, Task
from caulk.errors import CaulkError
from caulk.services.listing import Listing
from caulk.store import runs
from caulk.store.database import Database
from caulk_events import argo
from caulk_events.models import Obj

MASKED = "<masked>"
_METADATA_NOTE = (
    "This is a KFP v2 run: its parameter values and artifacts live in ML Metadata, where KFP's UI shows them. "
    "Argo, and so caulk, sees only logs and exit codes."
)


@dataclass(frozen=True)
class Queries:
    database: Database
    namespaces: Sequence[str]

    def workflows(self, phase: str | None, limit: int | None) -> Listing:
        with self.database.read() as connection:
            found = runs.newest(connection, self.namespaces, limit and limit + 1, phase=phase)
        notes = [f"Showing the newest {limit}; --limit 0 shows all."] if limit and len(found) > limit else []
        return Listing([_workflow_row(row) for row in found[:limit]], notes)

    def find(self, wanted: str) -> Workflow:
        with self.database.read() as connection:
            found = runs.newest(connection, self.namespaces, 1, named=wanted)
        if not found:
            where = f" in {', '.join(self.namespaces)}" if self.namespaces else ""
            raise CaulkError(f"no workflow {wanted!r}{where} is stored. `caulk workflows` lists those that are.")
        return found[0]

    def run(self, wanted: str, task: str | None) -> tuple[Workflow, Run, set[str] | None]:
        """The workflow, its tasks, and the IDs of the nodes that `task` selects."""
        row = self.find(wanted)
        with self.database.read() as connection:
            run = Run(row.name, runs.whole(connection, row) or {}, runs.attempts(connection, row.uid))
            known = {output.node_id for output in runs.latest_outputs(connection, row.uid)} if task else ()
        selected = None if task is None else run.select(task) or {task}.intersection(known)
        if task is not None and not selected:
            raise CaulkError(f"workflow {row.name} has no task {task!r}. `caulk tasks {row.name}` lists them.")
        return row, run, selected

    def tasks(self, wanted: str, task: str | None) -> Listing:
        row, run, selected = self.run(wanted, task)
        chosen = [t for t in run.tasks.values() if selected is None or t.node_id in selected]
        ordered = sorted((pair for each in chosen for pair in _attempt_rows(run, each)), key=lambda pair: pair[0])
        notes = _lacks(row)
        if memoized := sorted({each.name for each in chosen if each.has_pod and each.is_memoized}):
            notes.append(f"Memoized, so no pod ran: {', '.join(memoized)}.")
        return Listing([attempt for _, attempt in ordered], notes)

    def outputs(self, wanted: str, task: str | None) -> Listing:
        row, run, selected = self.run(wanted, task)
        with self.database.read() as connection:
            found = [o for o in runs.latest_outputs(connection, row.uid) if selected is None or o.node_id in selected]
        tasks = {o.node_id: run.tasks.get(o.node_id) or run.task(o.node_id) for o in found}
        found.sort(key=lambda o: (_began(tasks[o.node_id]), o.node_id, kinds.KINDS.index(o.kind), o.name))
        notes = _lacks(row)
        if any(each.kfp_v2 for each in run.tasks.values()):
            notes.append(_METADATA_NOTE)
        return Listing([_output_row(run, tasks[output.node_id], output) for output in found], notes)


def _workflow_row(row: Workflow) -> Obj:
    status = load(row.header).get("status", {})
    return {
        "name": row.name,
        "namespace": row.namespace,
        "uid": row.uid,
        "run_id": row.run_id,
        "phase": "Unknown" if row.deleted and row.phase not in argo.FINISHED_PHASES else row.phase or "Unknown",
        "progress": status.get("progress"),
        "message": status.get("message"),
        "created_at": row.created_at or None,
        "started_at": row.started_at,
        "finished_at": row.finished_at,
        "deleted": row.deleted,
        "lacks": next(iter(_lacks(row)), None),
    }


def _lacks(row: Workflow) -> list[str]:
    if row.header is None:
        cause = "The Workflow itself was never seen"
    elif row.nodes_missing == "offloaded":
        cause = "Argo has offloaded this workflow's nodes to its own database"
    elif row.nodes_missing:
        cause = f"The workflow's compressed nodes cannot be read ({row.nodes_missing})"
    else:
        return []
    return [f"{cause}, so this comes from pods and task results. Memoized steps and unseen pods are missing."]


def _began(task: Task) -> tuple[str, int]:
    return task.attempts[0].age_order[:2] if task.attempts else (task.node.get("startedAt") or "", 0)


def _attempt_rows(run: Run, task: Task) -> Iterator[tuple[tuple[str, int, bool, str], Obj]]:
    """Each attempt with its place in time. A node can show a pod that was itself never seen."""
    node = task.node
    shared = {
        "node_id": task.node_id,
        "task": task.name,
        "node_name": task.node_name,
        "driver": task.is_driver,
    }
    for number, attempt in enumerate(task.attempts, 1):
        failure = pods.failure(attempt.as_it_failed()) if attempt.failure else None
        is_last = attempt is task.attempts[-1]
        yield (
            attempt.age_order,
            shared
            | {
                "attempt": number,
                "pod": attempt.name,
                "pod_uid": attempt.uid,
                "host": attempt.host,
                "phase": _phase(attempt, node if is_last else {}),
                "gpus": int(attempt.gpus) if attempt.gpus.is_integer() else attempt.gpus,
                "created_at": attempt.created_at or None,
                "deleted": attempt.deleted,
                "message": str(failure) if failure else node.get("message") if is_last else None,
            },
        )
    had_pod = node.get("hostNodeName") or node.get("phase") not in (None, "Pending", "Skipped", "Omitted")
    if not task.attempts and node.get("type") == argo.POD and had_pod and not task.is_memoized:
        yield (
            (node.get("startedAt") or "", 0, False, task.node_name),
            shared
            | {
                "attempt": 1,
                "pod": run.pod_name(task),
                "pod_uid": None,
                "host": node.get("hostNodeName"),
                "phase": node.get("phase"),
                "gpus": None,
                "created_at": node.get("startedAt"),
                "deleted": None,
                "message": node.get("message"),
            },
        )


def _phase(attempt: Attempt, node: Obj) -> str:
    if attempt.phase in ("Succeeded", "Failed"):
        return attempt.phase
    if attempt.failure:
        return "Failed"
    if node.get("phase") in argo.FINISHED_PHASES:
        return "Succeeded" if node["phase"] == "Succeeded" else "Failed"
    return "Unknown" if attempt.deleted else attempt.phase


def _output_row(run: Run, task: Task, output: Output) -> Obj:
    value = MASKED if output.masked else output.value
    if output.kind == kinds.ARTIFACT:
        value = artifacts.uri(load(value), *_repositories(run.workflow, task.node))
    return {
        "node_id": output.node_id,
        "task": task.name,
        "kind": output.kind,
        "name": output.name,
        "value": value,
        "source": output.source,
        "node_name": task.node_name,
        "pod_uid": output.pod_uid or None,
        "provisional": output.provisional,
        "masked": output.masked,
        "driver": task.is_driver,
    }


def _repositories(workflow: Obj, node: Obj) -> Iterator[Obj]:
    """Where Argo looks for the bucket of an artifact that has only a key."""
    status = workflow.get("status", {})
    spec = status.get("storedWorkflowTemplateSpec") or workflow.get("spec", {})
    own = () if "templateRef" in node else spec.get("templates", ())
    for template in (*own, *status.get("storedTemplates", {}).values()):
        if "archiveLocation" in template and template.get("name") == names.template_of(node):
            yield template["archiveLocation"]
    yield status.get("artifactRepositoryRef", {}).get("artifactRepository", {})
