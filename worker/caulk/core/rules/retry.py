"""Whether to revive a workflow that ended only because starts failed. A retry runs every failed node again."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from caulk.core import names, times
from caulk.core.plan import Verdict
from caulk.core.reasons import Reason
from caulk.core.rules.resubmit import opts_out
from caulk_events import argo
from caulk_events.models import Obj

FAILED = ("Failed", "Error")
#: Argo cleans pods up by name some seconds after the end, which would hit their replacements.
SETTLE_SECONDS = 15
COMPLETED = "workflows.argoproj.io/completed"
PERSISTED = "pipeline/persistedFinalState"
_GROUPS = ("DAG", "Steps", "StepGroup", "TaskGroup", "Retry")
_HOOK = re.compile(r"\.(onExit|hooks\.)")


@dataclass(frozen=True)
class Ended:
    now: float
    workflow: Obj
    #: By node ID, for each failed pod that was seen: whether it deserves another try.
    pods: Mapping[str, Verdict]
    #: Earlier retries of this run.
    retries: int = 0


@dataclass(frozen=True)
class Config:
    limit: int
    max_age_seconds: int
    has_argo_server: bool
    has_kfp: bool


def run_id(workflow: Obj) -> str | None:
    return workflow["metadata"].get("labels", {}).get(argo.KFP_RUN_LABEL) or None


def ending_of(uid: str, finished_at: str | None) -> str:
    """The ledger's target: one Workflow can end many times."""
    return f"{uid}@{finished_at}"


def failed_pods(workflow: Obj) -> list[str]:
    nodes = workflow.get("status", {}).get("nodes", {})
    return sorted(key for key, node in nodes.items() if node.get("phase") in FAILED and node.get("type") == argo.POD)


def decide(ended: Ended, config: Config) -> Verdict:
    """For a workflow whose phase is Failed or Error."""
    for reason, why in _objections(ended, config):
        return Verdict(False, reason, why, wait=reason == Reason.NOT_SETTLED)
    causes = "; ".join(sorted({str(verdict.failure) for verdict in ended.pods.values()})[:3])
    return Verdict(True, Reason.ONLY_FAILED_STARTS, f"Every task that failed did so before main started: {causes}")


def _objections(ended: Ended, config: Config) -> Iterator[tuple[Reason, str]]:
    workflow = ended.workflow
    meta, status = workflow["metadata"], workflow["status"]
    spec = status.get("storedWorkflowTemplateSpec", {}) | workflow.get("spec", {})
    started, finished = (times.to_seconds(status.get(name)) or 0 for name in ("startedAt", "finishedAt"))
    deadline = spec.get("activeDeadlineSeconds")
    if meta.get("deletionTimestamp"):
        yield Reason.WORKFLOW_GONE, "The Workflow is being deleted."
    if spec.get("shutdown") or spec.get("suspend") or (isinstance(deadline, int) and finished - started >= deadline):
        yield Reason.STOPPED, "The workflow was stopped, suspended or ran out of time."
    if opts_out(workflow):
        yield Reason.OPTED_OUT, "The Workflow opts out."
    if ended.now - finished > config.max_age_seconds:
        yield Reason.TOO_OLD, f"The workflow ended more than {config.max_age_seconds} s ago."
    if status.get("offloadNodeStatusVersion") or status.get("nodesUnreadable"):
        yield Reason.NODE_UNKNOWN, "The Workflow's nodes are offloaded or unreadable."
    yield from _other_failures(status.get("nodes", {}), ended.pods)
    if ended.retries >= config.limit:
        yield Reason.LIMIT, f"The run has had its {config.limit} retries."
    labels = meta.get("labels", {})
    if run_id(workflow):
        # Argo's retry leaves KFP's label in place, and KFP then deletes the running workflow.
        if not config.has_kfp:
            yield Reason.NO_SERVER, "Only KFP can safely retry a KFP run. Set kfp_url."
        if labels.get(PERSISTED) != "true":
            yield Reason.NOT_SETTLED, "KFP has not yet stored the run's final state."
    elif not config.has_argo_server:
        yield Reason.NO_SERVER, "Every failure was a failed start, but no Argo Server is known. Set argo_server_url."
    if labels.get(COMPLETED) != "true" or ended.now - finished < SETTLE_SECONDS:
        yield Reason.NOT_SETTLED, "Argo is still cleaning up after the workflow."


def _other_failures(nodes: Mapping[str, Obj], pods: Mapping[str, Verdict]) -> Iterator[tuple[Reason, str]]:
    explained = {outer for node_id in pods for outer in names.enclosing(nodes[node_id].get("name", ""))}
    for node_id, node in sorted(nodes.items()):
        name, kind, phase = node.get("displayName", node_id), node.get("type"), node.get("phase")
        if kind == "Container" and node.get("boundaryID") in pods:
            continue
        if phase not in argo.FINISHED_PHASES:
            yield Reason.OTHER_FAILURE, f"{name} is still {phase}."
        if phase not in FAILED or (kind in _GROUPS and node.get("name") in explained):
            continue
        if node_id not in pods:
            cause = "Its pod was not seen to fail at the start." if kind == argo.POD else node.get("message", "")
            yield Reason.OTHER_FAILURE, f"{name} failed, and a retry would run it again. {cause}".strip()
        elif not (verdict := pods[node_id]).act:
            reason = Reason.NOT_SETTLED if verdict.wait else Reason.OTHER_FAILURE
            yield reason, f"{name} must not run again ({verdict.reason}). {verdict.message}"
    if successor := _finished_successor(nodes, pods):
        yield Reason.OTHER_FAILURE, f"{successor} ran after a failed task, and a retry could run it again."
    if not pods:
        yield Reason.OTHER_FAILURE, "No pod failed."


def _finished_successor(nodes: Mapping[str, Obj], pods: Mapping[str, Verdict]) -> str | None:
    """With `continueOn`, work that succeeded can hang off a failed node, and Argo resets it too."""
    seen, queue = set(pods), list(pods)
    while queue:
        for child in set(nodes.get(queue.pop(), {}).get("children", ())) - seen:
            node = nodes.get(child, {})
            if not _HOOK.search(node.get("name", "")):
                if node.get("type") == argo.POD and node.get("phase") == "Succeeded":
                    return str(node.get("displayName", child))
                seen.add(child)
                queue.append(child)
    return None


def kfp_route(version: str, run: str, *, v2: bool) -> str | Verdict:
    """The path that retries a run on this KFP, or the verdict that it cannot."""
    found = re.match(r"v?(\d+)\.(\d+)\.(\d+)(-alpha)?", version)
    if not found:
        return Verdict(False, Reason.KFP_CANNOT, f"KFP gives its version as {version!r}. Set kfp_version.")
    number = tuple(map(int, found.groups()[:3]))
    if (2, 2, 0) <= number <= (2, 4, 0):
        why = f"KFP {version} cannot retry: it renames the finished nodes, so Argo loses them. KFP 2.4.1 mends this."
        return Verdict(False, Reason.KFP_CANNOT, why)
    if number >= (2, 0, 0) and not found[4]:
        return f"/apis/v2beta1/runs/{run}:retry"
    return (
        Verdict(False, Reason.KFP_CANNOT, f"KFP {version} cannot retry v2 runs.")
        if v2
        else f"/apis/v1beta1/runs/{run}/retry"
    )
