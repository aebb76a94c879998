"""Signs from the Workflow itself, which belong to no one task."""

from caulk.domain import queue_labels, workflows
from caulk.domain.diagnosis import messages, queues, waits
from caulk.domain.diagnosis.signs import Sign
from caulk.domain.objects import annotations
from caulk_events import argo
from caulk_events.models import Obj


def of_waiting(workflow: Obj) -> list[Sign]:
    status, at = workflow.get("status", {}), workflow["metadata"].get("creationTimestamp") or ""
    signs = queues.of_workflow(workflow)
    if workflows.spec(workflow).get("suspend"):
        is_queued = queue_labels.SUSPENDED in annotations(workflow)
        signs.append(messages.said("spec.suspend is true", queue_labels.Reason.QUEUED if is_queued else "Suspend", at))
    return signs + ([messages.said(status["message"], at=at)] if status.get("message") else [])


def of_neglect(workflow: Obj, now: float) -> list[Sign]:
    """Argo's controller has long had something to do, and has not done it."""
    created, status = workflow["metadata"].get("creationTimestamp"), workflow.get("status", {})
    unreported = [node for node, done in status.get("taskResultsCompletionStatus", {}).items() if not done]
    nodes = workflows.nodes(workflow).values()
    if unreported and nodes and all(node.get("phase") in argo.FINISHED_PHASES for node in nodes):
        if waits.is_long_ago(end := max(node.get("finishedAt") or "" for node in nodes), now):
            return [messages.said(f"the task result of node {unreported[0]} is not complete", "ResultIncomplete", end)]
    if any(status.values()) or not waits.is_long_ago(created, now):
        return []
    return [messages.said(f"the Workflow has had no status since {created}", "NoStatus", created)]


def of_stop(workflow: Obj, deleted: bool) -> list[Sign]:
    """`deleted` says that it was deleted before it had ended."""
    at = workflow.get("status", {}).get("finishedAt") or ""
    if workflows.was_stopped(workflow):
        how = workflows.spec(workflow).get("shutdown")
        return [messages.said(f"spec.shutdown is {how}" if how else "activeDeadlineSeconds is 0", "Stopped", at)]
    return [messages.said("", "WorkflowDeleted", at)] if deleted else []


def of_failed(workflow: Obj) -> list[Sign]:
    status = workflow.get("status", {})
    errors = [each.get("message", "") for each in status.get("conditions", ()) if each.get("type") == "SpecError"]
    signs = messages.of_failed({"message": status.get("message", ""), "finishedAt": status.get("finishedAt")})
    return signs + [messages.said(error, "SpecError") for error in errors]
