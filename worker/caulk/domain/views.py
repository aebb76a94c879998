"""Stored rows as the commands show them."""

from collections.abc import Iterator, Sequence

from caulk.domain import names, pods, times, workflows
from caulk.domain.derive.rows import Attempt, Workflow
from caulk.domain.encoding import load
from caulk.domain.queue_labels import why_waiting
from caulk.domain.tasks import Run, Task
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import AnyObject, Obj


def workflow_row(row: Workflow) -> Obj:
    header = load(row.header)
    status, waits = header.get("status", {}), None if row.deleted or not header else why_waiting(header)
    return {
        "name": row.name,
        "namespace": row.namespace,
        "uid": row.uid,
        "run_id": row.run_id,
        "run_name": header.get("metadata", {}).get("annotations", {}).get(argo.KFP_RUN_NAME),
        "phase": "Unknown" if row.deleted and row.phase not in argo.FINISHED_PHASES else row.phase or "Unknown",
        "progress": status.get("progress"),
        "message": status.get("message"),
        "waiting": waits and {"reason": str(waits[0]), "message": waits[1]},
        "created_at": row.created_at or None,
        "started_at": row.started_at,
        "finished_at": row.finished_at,
        "deleted": row.deleted,
        "lacks": next(iter(lacks(row)), None),
    }


def why_it_lacks(row: Workflow) -> str | None:
    if row.header is None:
        return "The Workflow itself was never seen"
    if row.nodes_missing == workflows.OFFLOADED:
        return "Argo has offloaded this workflow's nodes, and caulk has not read the newest through Argo Server"
    if row.nodes_missing == workflows.LISTED:
        return "The workflow was last seen in a list, which lacks the nodes that `argo get -o json` gives"
    return row.nodes_missing and f"The workflow's compressed nodes cannot be read ({row.nodes_missing})"


def lacks(row: Workflow) -> list[str]:
    if not (cause := why_it_lacks(row)):
        return []
    return [f"{cause}, so this comes from pods and task results. Memoized steps and unseen pods are missing."]


def unwatched(gaps: Sequence[tuple[float, float]]) -> list[str]:
    if not gaps:
        return []
    since, until = times.to_text(min(since for since, _ in gaps)), times.to_text(max(until for _, until in gaps))
    return [f"caulk's watch had a gap between {since} and {until}. A pod that came and went in it was never seen."]


def attempt_rows(run: Run, task: Task) -> Iterator[tuple[tuple[str, int, bool, str], Obj]]:
    """Each attempt with its place in time."""
    node = task.node
    if not (task.attempts or task.ran_unseen or task.is_kfp_v2_hit or run.lacks_a_pod(task)):
        return
    for number, attempt in run.numbered(task):
        row = named(task, number)
        if attempt:
            yield attempt.age_order, row | _seen(attempt, node if attempt is task.attempts[-1] else {})
        else:
            yield (node.get("startedAt") or "", 0, False, task.node_name), row | _unseen(run, task)


def podless_row(run: Run, task: Task) -> Obj:
    return named(task, 1) | _unseen(run, task)


def memoized_row(run: Run, task: Task) -> Obj:
    """Like an attempt's row, for a step that Argo answered from its own cache."""
    reused = {"pod": None, "cache": "hit", "message": "Memoized by Argo, so no pod ran."}
    return podless_row(run, task) | reused


def named(task: Task, number: int) -> Obj:
    return {
        "node_id": task.node_id,
        "task": task.name,
        "path": task.path,
        "display_name": task.display_name,
        "node_name": task.node_name,
        "driver": task.is_driver,
        "attempt": number,
    }


def only_prepares(row: AnyObject) -> bool:
    """A driver that failed has its task's name."""
    return bool(row["driver"] and row["task"].endswith("-driver"))


def label(row: AnyObject) -> str:
    """A row's task, told apart from its namesakes and from Argo's other tries of it."""
    path, shown = str(row.get("path") or row["task"]), row.get("display_name") or row["task"]
    told = path + "-driver" * only_prepares(row)
    is_news = not told.endswith(shown) and not shown.endswith(f".{told}")
    remarks = [shown] * is_news + ["driver"] * (row["driver"] and not only_prepares(row))
    return told + names.retry_suffix(row["node_name"]) + "".join(f" ({each})" for each in remarks)


def _seen(attempt: Attempt, node: NodeStatus) -> Obj:
    """`node` is empty for an attempt that has a successor."""
    pod = attempt.as_it_failed()
    failure = pods.failure(pod) if attempt.has_failed else None
    states = [status.get("state", {}) for status in pods.mains(pod) if pods.started(status)]
    starts = (state.get("running", state.get("terminated", {})).get("startedAt") for state in states)
    ends = [pods.ending(status).get("finishedAt") for status in pods.statuses(pod)]
    phase = _phase(attempt, node)
    return {
        "pod": attempt.name,
        "pod_uid": attempt.uid,
        "host": attempt.host,
        "phase": phase,
        "gpus": int(attempt.gpus) if attempt.gpus.is_integer() else attempt.gpus,
        "created_at": attempt.created_at or None,
        "started_at": min(filter(None, starts), default=None),
        "finished_at": None
        if phase in ("Pending", "Running")
        else max(filter(None, ends), default=node.get("finishedAt")),
        "deleted": attempt.deleted,
        "failed_start": failure is not None and not attempt.main_started,
        "message": str(failure) if failure else _message(pod, node, phase),
        "cache": attempt.cache_hit,
        "cached_from": attempt.cached_from,
    }


def _message(pod: Pod, node: NodeStatus, phase: str) -> str | None:
    """Argo's word on an attempt goes with its node, as in a retry. The pod has the same to say."""
    if phase == "Succeeded" and pods.phase(pod) == "Failed":
        return "Stopped by Argo once it was no longer needed."
    if node.get("message") or phase != "Failed":
        return node.get("message")
    endings = map(pods.ending, (*pods.mains(pod), *pods.statuses(pod)))
    if not (ended := next((each for each in endings if each.get("exitCode")), None)):
        return pod.get("status", {}).get("message")
    detail = f": {ended['message']}" if ended.get("message") else ""
    return f"{ended.get('reason', 'Error')} (exit code {ended['exitCode']}){detail}"


def _unseen(run: Run, task: Task) -> Obj:
    node, reused = task.node, task.is_kfp_v2_hit
    lock = node.get("synchronizationStatus", {}).get("waiting")
    has_none = not (task.ran_unseen or node.get("message", "").startswith("Unschedulable"))
    return {
        "pod": None if has_none else run.pod_name(task),
        "pod_uid": None,
        "host": node.get("hostNodeName"),
        "phase": node.get("phase") or "Unknown",
        "gpus": None,
        "created_at": node.get("startedAt"),
        "started_at": None,
        "finished_at": node.get("finishedAt"),
        "deleted": None,
        "failed_start": False,
        "message": "Reused from KFP's v2 cache."
        if reused
        else node.get("message") or (lock and f"Waiting for the lock {lock}"),
        "cache": "hit" if reused else None,
        "cached_from": None,
    }


def _phase(attempt: Attempt, node: NodeStatus) -> str:
    # Argo kills a daemon, or a sidecar, that has done its work. A node that a retry made anew began after this pod.
    if (
        node.get("phase") == "Succeeded"
        and attempt.main_started
        and (node.get("startedAt") or "") <= attempt.created_at
    ):
        return "Succeeded"
    if attempt.phase in ("Succeeded", "Failed"):
        return attempt.phase
    if attempt.has_failed:
        return "Failed"
    if node.get("phase") in argo.FINISHED_PHASES:
        return "Succeeded" if node["phase"] == "Succeeded" else "Failed"
    return "Unknown" if attempt.deleted else attempt.phase
