"""Stored rows as the commands show them."""

from collections.abc import Iterator

from caulk.core import artifacts, names, pods
from caulk.core.derive import outputs as kinds
from caulk.core.derive.rows import Attempt, Output, Workflow, load
from caulk.core.tasks import Run, Task
from caulk_events import argo
from caulk_events.models import Obj

MASKED = "<masked>"


def workflow_row(row: Workflow) -> Obj:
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
        "lacks": next(iter(lacks(row)), None),
    }


def lacks(row: Workflow) -> list[str]:
    if row.header is None:
        cause = "The Workflow itself was never seen"
    elif row.nodes_missing == "offloaded":
        cause = "Argo has offloaded this workflow's nodes to its own database"
    elif row.nodes_missing:
        cause = f"The workflow's compressed nodes cannot be read ({row.nodes_missing})"
    else:
        return []
    return [f"{cause}, so this comes from pods and task results. Memoized steps and unseen pods are missing."]


def began(task: Task) -> tuple[str, int]:
    return task.attempts[0].age_order[:2] if task.attempts else (task.node.get("startedAt") or "", 0)


def attempt_rows(run: Run, task: Task) -> Iterator[tuple[tuple[str, int, bool, str], Obj]]:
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
                "cache": attempt.cache_hit,
                "cached_from": attempt.cached_from,
            },
        )
    had_pod = node.get("hostNodeName") or node.get("phase") not in (None, "Pending", "Skipped", "Omitted")
    unseen = not task.attempts and node.get("type") == argo.POD and had_pod and not task.is_memoized
    if unseen or task.is_kfp_v2_hit:
        yield (
            (node.get("startedAt") or "", 0, False, task.node_name),
            shared
            | {
                "attempt": 1,
                "pod": run.pod_name(task) if unseen else None,
                "pod_uid": None,
                "host": node.get("hostNodeName"),
                "phase": node.get("phase"),
                "gpus": None,
                "created_at": node.get("startedAt"),
                "deleted": None,
                "message": node.get("message") if unseen else "Reused from KFP's v2 cache.",
                "cache": None if unseen else "hit",
                "cached_from": None,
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


def output_row(run: Run, task: Task, output: Output) -> Obj:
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
