"""What the ledger keeps of a verdict on a pod."""

from dataclasses import asdict, replace

from caulk.domain import pods, starts, workflows
from caulk.domain.snapshot import Counts, Snapshot
from caulk.domain.starts import hung
from caulk.domain.starts.guard import Limits
from caulk.domain.starts.judge import budget
from caulk.domain.verdicts import Verdict
from caulk.domain.wishes import Target, Wish

COMPLETE_RESULT, AVOID_HOSTS, STOP = "complete-result", "avoid-hosts", "stop-stuck"


def deletion(found: Snapshot, verdict: Verdict, limits: Limits | None = None) -> Wish:
    pod, live = found.pod, found.workflow or {}
    target = Target.of_pod(pod)._replace(host=pods.host(pod))
    inputs = {
        "pod": pod,
        "failure": verdict.failure,
        "seen": asdict(found.seen),
        "result_written_at": found.result_written_at,
        "counts": asdict(found.counts),
        "workflow_phase": live.get("status", {}).get("phase"),
        "node_phase": workflows.node(live, target.node_id).get("phase"),
    }
    first_try, unaided = found.counts == Counts(), bool(pod["metadata"].get("deletionTimestamp"))
    if hung.was_stopped(pod):  # the stop took the turn, and a limit would now only fail the task
        return Wish(starts.DELETE, target, verdict, inputs, budget(pod), found.counts, unaided=unaided)
    return Wish(starts.DELETE, target, verdict, inputs, budget(pod), found.counts, limits, True, first_try, unaided)


def stop(found: Snapshot, verdict: Verdict, limits: Limits) -> Wish:
    """It counts against the storm guard. The deletion that may follow counts against the task, and the host."""
    permitted = Verdict(True, verdict.reason, verdict.message, verdict.failure)
    return replace(deletion(found, permitted, limits), action=STOP, budget="", counts=None)
