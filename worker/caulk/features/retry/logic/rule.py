"""Whether to revive a workflow that ended only by its hosts' faults. A retry runs every failed node again."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from caulk.domain import faults, markers, names, pods, repeatable, times, workflows
from caulk.domain.derive.rows import Attempt
from caulk.domain.starts.judge import opts_out
from caulk.domain.verdicts import Verdict
from caulk.domain.workflows import GROUPS_AND_RETRY
from caulk.features.retry.logic import collection
from caulk.features.retry.logic.reasons import Reason
from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import Obj

#: How late Argo may be in labelling or deleting a pod. It does both by name, and so would hit the replacement.
SETTLE_SECONDS = 15
#: Argo looks at a cached Workflow and then deletes it by name, so the call must be over well before that.
_EXPIRY_MARGIN = 60
_HANDLER = re.compile(r"\.(onExit|hooks)\b")
#: How much older than its node a pod may look, since their times come from two clocks.
_CLOCK_SKEW = 5
#: The objections that time can lift, the more telling first.
_PASSING = {Reason.MAY_BE_RUNNING: 1, Reason.NOT_SETTLED: 2}


@dataclass(frozen=True)
class Ended:
    now: float
    workflow: Obj
    #: By node ID, for each failed pod that was seen: whether it deserves another try.
    pods: Mapping[str, Verdict]
    #: Earlier retries of this run.
    retries: int = 0
    remains: Sequence[collection.Remains] = ()
    #: The IDs of the nodes that were judged as repeatable tasks, whose `main` may have started.
    repeatable: Collection[str] = field(default_factory=frozenset)


@dataclass(frozen=True)
class Config:
    limit: int
    max_age_seconds: int
    has_argo_server: bool
    has_kfp: bool
    pod_gc_seconds: int = 5
    argo_version: str | None = None


def run_id(workflow: Obj) -> str | None:
    return workflow["metadata"].get("labels", {}).get(argo.KFP_RUN_LABEL) or None


def ending_of(uid: str, finished_at: str | None) -> str:
    """The ledger's target: one Workflow can end many times."""
    return f"{uid}@{finished_at}"


def failed_pods(workflow: Obj) -> list[str]:
    nodes = workflows.nodes(workflow)
    return sorted(
        key for key, node in nodes.items() if node.get("phase") in argo.FAILED_PHASES and node.get("type") == argo.POD
    )


def repeated_pods(workflow: Obj) -> list[str]:
    """The nodes whose pods a retry makes again: the failed ones, and those of exit handlers and hooks."""
    handlers = (
        key
        for key, node in workflows.nodes(workflow).items()
        if node.get("type") == argo.POD and node.get("phase") == "Succeeded" and _HANDLER.search(node.get("name", ""))
    )
    return sorted({*failed_pods(workflow), *handlers})


def attempts_of(node: NodeStatus, attempts: Sequence[Attempt]) -> list[Attempt]:
    """A pod that is older than its node belongs to the time before an earlier retry."""
    began = (times.to_seconds(node.get("startedAt")) or 0) - _CLOCK_SKEW
    return [a for a in attempts if a.node_id == node.get("id") and (times.to_seconds(a.created_at) or 0) >= began]


def store_is_behind(attempts: Sequence[Attempt], live: Pod | None) -> Verdict | None:
    last = attempts[-1] if attempts else None
    if (live["metadata"]["uid"] if live else None) != (last.uid if last and not last.deleted else None):
        return Verdict(False, Reason.NOT_WATCHED_YET, "The store has not caught up with its pod.", wait=True)
    return None


def doubt_of_repeatable(node: NodeStatus, pod: Pod, live: Pod | None) -> Verdict | None:
    """Why the last pod that was seen of a repeatable task cannot speak for its node, or is in a new one's way."""
    if live and live["metadata"].get("deletionTimestamp"):
        return Verdict(False, Reason.NOT_WATCHED_YET, "Its pod is being deleted, and still has the name.", wait=True)
    code, main = node.get("outputs", {}).get("exitCode"), pods.ending(pods.status_of(pod, argo.MAIN))
    differs = code not in (None, str(main.get("exitCode"))) and not markers.read(node.get("message", ""))
    if not live and (differs or node.get("hostNodeName") not in (None, "", pods.host(pod))):
        return Verdict(False, Reason.MAIN_MAY_HAVE_STARTED, "Argo saw another ending than that of the last known pod.")
    return None


def doubt(workflow: Obj, node: NodeStatus, attempts: Sequence[Attempt], live: Pod | None) -> Verdict | None:
    """Why the last of a node's stored pods cannot speak for the node. `live` is what now has the pod's name."""
    last = attempts[-1] if attempts else None
    if behind := store_is_behind(attempts, live):
        return behind
    if last is None:
        why = "Its pod was never seen."
    elif any(attempt.main_started for attempt in attempts):
        return Verdict(False, Reason.MAIN_STARTED, "The task's code started, and may have had effects.")
    elif "exitCode" in node.get("outputs", {}) and last.exit_code is None:
        why = "Argo has an exit code of main that the pod does not show."
    elif not live and not _outlived(workflow, node, last.pod):
        why = "The pod that was seen to fail has gone, and may have had a successor."
    else:
        return None
    return Verdict(False, Reason.MAIN_MAY_HAVE_STARTED, why)


def after_poisoned_hit(attempts: Sequence[Attempt], *, mended: bool, will_repair: bool) -> Verdict:
    """The pod of a hit is a stub, so none of the task's code ran. A retry would hit the same row until it is mended."""
    if any(attempt.main_started and not attempt.cache_hit for attempt in attempts):
        return Verdict(False, Reason.MAIN_STARTED, "The task's code started in an earlier pod.")
    if mended:
        return Verdict(True, Reason.POISONED_HIT, "a poisoned cache hit, whose row is now mended")
    advice = "" if will_repair else " Run `caulk cache repair`, or let the cache rule act."
    return Verdict(
        False, Reason.POISONED_HIT, f"It hit a poisoned cache row that is not mended.{advice}", wait=will_repair
    )


def _outlived(workflow: Obj, node: NodeStatus, pod: Pod) -> bool:
    """Whether the pod still existed when its node ended. Argo makes no new pod after that."""
    meta = pod["metadata"]
    if meta.get("labels", {}).get(argo.COMPLETED_LABEL) == "true":
        return True
    # Argo takes a node's end from its containers, so that of a refused pod has none. The workflow's end is no earlier.
    ended = times.to_seconds(node.get("finishedAt") or workflow["status"].get("finishedAt"))
    deleted = times.to_seconds(meta.get("deletionTimestamp"))
    same_host = node.get("hostNodeName") == pod.get("spec", {}).get("nodeName")
    return bool(ended and deleted and same_host and ended < deleted - meta.get("deletionGracePeriodSeconds", 0))


def decide(ended: Ended, config: Config) -> Verdict:
    """For a workflow whose phase is Failed or Error. An objection that lasts comes before one that passes."""
    if objection := min(_objections(ended, config), key=lambda found: _PASSING.get(found[0], 0), default=None):
        return Verdict(False, *objection, wait=objection[0] in _PASSING)
    causes = "; ".join(sorted({str(verdict.failure or verdict.message) for verdict in ended.pods.values()})[:3])
    if ended.repeatable:
        message = f"Every task that failed is repeatable and was ended by its host, or never started: {causes}"
        return Verdict(True, Reason.ONLY_HOST_FAULTS, message)
    return Verdict(True, Reason.ONLY_FAILED_STARTS, f"Every task that failed did so before main started: {causes}")


def _objections(ended: Ended, config: Config) -> Iterator[tuple[Reason, str]]:
    workflow = ended.workflow
    meta, status = workflow["metadata"], workflow["status"]
    finished, deadline = times.to_seconds(status.get("finishedAt")) or 0, workflows.deadline(workflow)
    if meta.get("deletionTimestamp"):
        yield Reason.WORKFLOW_GONE, "The Workflow is being deleted."
    if workflows.was_stopped(workflow) or workflows.spec(workflow).get("suspend"):
        yield Reason.STOPPED, "The workflow was stopped or suspended."
    # Argo's retry would start the deadline afresh, and KFP's would fail at once.
    if "activeDeadlineSeconds" in workflows.spec(workflow) and ended.now >= (deadline or 0):
        yield Reason.STOPPED, "The workflow is past its deadline."
    if opts_out(workflow):
        yield Reason.OPTED_OUT, "The Workflow opts out."
    if ended.now - finished > config.max_age_seconds:
        yield Reason.TOO_OLD, f"The workflow ended more than {config.max_age_seconds} s ago."
    if workflows.nodes_are_hidden(workflow):
        yield Reason.NODE_UNKNOWN, "The Workflow's nodes are offloaded or unreadable."
    yield from _other_failures(workflows.nodes(workflow), ended.pods)
    yield from _unrepeatable_handlers(ended)
    yield from _deletions(ended, config, finished)
    if ended.retries >= config.limit:
        yield Reason.LIMIT, f"The run has had its {config.limit} retries."
    labels = meta.get("labels", {})
    if run_id(workflow):
        # Argo's retry leaves KFP's label in place, and KFP then deletes the running workflow.
        if not config.has_kfp:
            yield Reason.NO_SERVER, "Only KFP can safely retry a KFP run. Set kfp_url."
        if labels.get(argo.KFP_PERSISTED_LABEL) != "true":
            yield Reason.NOT_SETTLED, "KFP has not yet stored the run's final state."
    elif argo.KFP_PERSISTED_LABEL in labels:
        yield Reason.KFP_CANNOT, "KFP has stored this Workflow, but it has no run ID to retry it by."
    elif not config.has_argo_server:
        yield Reason.NO_SERVER, "No Argo Server is known to retry it. Set argo_server_url."
    if labels.get(argo.COMPLETED_LABEL) != "true" or ended.now - finished < SETTLE_SECONDS:
        yield Reason.NOT_SETTLED, "Argo is still cleaning up after the workflow."


def _unrepeatable_handlers(ended: Ended) -> Iterator[tuple[Reason, str]]:
    """Whoever lets the rule act accepts that handlers run again, but cannot overrule an author who forbids it."""
    for node, pod, _ in ended.remains:
        if node["phase"] == "Succeeded":
            said = repeatable.of_pod(pod, ended.workflow) if pod else repeatable.of_node(node, ended.workflow)
            if said not in (None, repeatable.YES):
                name = node.get("displayName", "A handler")
                yield Reason.OTHER_FAILURE, f"{name} is labelled as not repeatable, and a retry would run it again."


def _deletions(ended: Ended, config: Config, finished: float) -> Iterator[tuple[Reason, str]]:
    for remains in ended.remains:
        if (delay := collection.delay(ended.workflow, remains, config.pod_gc_seconds)) is None:
            continue
        what = f"podGC deletes any pod of {remains.node.get('displayName', 'a task')} after {delay:.0f} s"
        if delay + SETTLE_SECONDS > config.max_age_seconds:
            yield Reason.COLLECTED, f"{what}, even a retry's. Shorten that, or raise retry_max_age_seconds."
        # A pod that is still there shows that the timer has not fired, whatever the delay is thought to be.
        elif remains.exists or ended.now < finished + delay + SETTLE_SECONDS:
            yield Reason.NOT_SETTLED, f"{what}, and may not have done so yet."
    if (expiry := collection.expiry(ended.workflow)) is None:
        return
    what, version = "ttlStrategy deletes the workflow", collection.version(config.argo_version, ended.remains)
    if ended.now > expiry - _EXPIRY_MARGIN:
        yield Reason.COLLECTED, f"{what} at {times.to_text(expiry)}, too soon for a retry."
    elif not (version and collection.expiry_spares_the_revived(version)):
        advice = "Upgrade Argo." if version else "If yours is newer, set argo_version."
        yield Reason.COLLECTED, f"Before Argo 3.4.17 and 3.5.6, {what} even if it runs again. {advice}"


def _other_failures(nodes: Mapping[str, NodeStatus], pods: Mapping[str, Verdict]) -> Iterator[tuple[Reason, str]]:
    named = {node.get("name", ""): node for node in nodes.values()}
    explained = {outer for node_id in pods for outer in _brought_down(nodes[node_id], named)}
    for node_id, node in sorted(nodes.items()):
        name, kind, phase = node.get("displayName", node_id), node.get("type"), node.get("phase")
        if kind == "Container" and node.get("boundaryID") in pods:
            continue
        if phase not in argo.FINISHED_PHASES:
            yield Reason.OTHER_FAILURE, f"{name} is still {phase}."
        if phase == "Succeeded" and kind not in GROUPS_AND_RETRY and _in_one_of_several_tries(node, named):
            yield Reason.OTHER_FAILURE, f"{name} ran in one try of its group, and a retry could run it in another."
        if phase not in argo.FAILED_PHASES or (kind in GROUPS_AND_RETRY and node.get("name") in explained):
            continue
        if node_id not in pods:
            cause = "Its pod was not seen to fail at the start." if kind == argo.POD else node.get("message", "")
            yield Reason.OTHER_FAILURE, f"{name} failed, and a retry would run it again. {cause}".strip()
        elif (verdict := pods[node_id]).reason == Reason.MAY_BE_RUNNING:
            yield Reason.MAY_BE_RUNNING, f"{name} may still be running. {verdict.message}"
        elif not verdict.act:
            passing = verdict.reason == Reason.NOT_WATCHED_YET or (
                verdict.wait and verdict.reason == Reason.POISONED_HIT
            )
            reason = Reason.NOT_SETTLED if passing else Reason.OTHER_FAILURE
            yield reason, f"{name} must not run again ({verdict.reason}). {verdict.message}"
    retried = {named[name].get("id", "") for name in explained if _is_retry_of_a_pod(named[name], pods)}
    if successor := _succeeded_after(nodes, {*pods, *retried}):
        # Argo's retry keeps such a failure from 3.5.6 on, and resets what hangs off another.
        yield Reason.OTHER_FAILURE, f"{successor} ran after a failed task, so a retry would repeat it or mend nothing."
    # The tops are the entrypoint and the exit handler. A failure that reached neither did not end the workflow.
    if not any(node.get("phase") in argo.FAILED_PHASES and not node.get("boundaryID") for node in nodes.values()):
        yield Reason.OTHER_FAILURE, "No failed task ended the workflow."


def _brought_down(node: NodeStatus, named: Mapping[str, NodeStatus]) -> Iterator[str]:
    """The groups around a failed node, up to the first that survived it."""
    for name in reversed(names.enclosing(node.get("name", ""))):
        if name in named:
            if named[name].get("phase") not in argo.FAILED_PHASES:
                return
            yield name


def _in_one_of_several_tries(node: NodeStatus, named: Mapping[str, NodeStatus]) -> bool:
    """A retry reopens every failed try of a group that has a `retryStrategy`, and each has its own nodes."""
    around = (
        name for name in names.enclosing(node.get("name", "")) if named.get(name, {}).get("phase") in argo.FAILED_PHASES
    )
    return any(named[name].get("type") == "Retry" and f"{name}(1)" in named for name in around)


def _is_retry_of_a_pod(node: NodeStatus, pods: Mapping[str, Verdict]) -> bool:
    return node.get("type") == "Retry" and any(child in pods for child in node.get("children", ()))


def _succeeded_after(nodes: Mapping[str, NodeStatus], failed: set[str]) -> str | None:
    """`continueOn`, `depends` and a task's hooks all hang work off a failed node."""
    seen, queue = set(failed), sorted(failed)
    while queue:
        for child in sorted(set(nodes.get(queue.pop(), {}).get("children", ())) - seen):
            if nodes.get(child, {}).get("phase") == "Succeeded":
                return str(nodes[child].get("displayName", child))
            seen.add(child)
            queue.append(child)
    return None


def kfp_route(version: str, run: str, *, v2: bool) -> str | Verdict:
    """The path that retries a run on this KFP, or the verdict that it cannot."""
    found = re.match(r"v?(\d+)\.(\d+)\.(\d+)(-alpha|-beta)?", version)
    if not found:
        return Verdict(False, Reason.KFP_CANNOT, f"KFP gives its version as {version!r}. Set kfp_version.")
    number = tuple(map(int, found.groups()[:3]))
    if faults.BROKEN_RETRY.afflicts(number):
        why = f"KFP {version} cannot retry: it renames the finished nodes, so Argo loses them. KFP 2.4.1 mends this."
        return Verdict(False, Reason.KFP_CANNOT, why)
    if number > (2, 0, 0) or (number == (2, 0, 0) and not found[4]):
        return f"/apis/v2beta1/runs/{run}:retry"
    return (
        Verdict(False, Reason.KFP_CANNOT, f"KFP {version} cannot retry v2 runs.")
        if v2
        else f"/apis/v1beta1/runs/{run}/retry"
    )
