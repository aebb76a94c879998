"""The rule's verdicts on stored pods: as things stand, and as they stood when each failed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from caulk.domain import names, pods
from caulk.domain.derive.fold import Fold
from caulk.domain.encoding import load
from caulk.domain.objects import labels
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Counts, Seen, Snapshot
from caulk.domain.starts.judge import budget
from caulk.domain.verdicts import State, Verdict
from caulk.engine.explaining import Explainer, Rehearsal, has_left, said
from caulk.features.resubmit.logic import rule as resubmit
from caulk.features.resubmit.settings import ResubmitSettings
from caulk_events import argo
from caulk_events.models import Event, Obj

if TYPE_CHECKING:
    from caulk.store.ledger import Action

_ALONE = "Judged from the pod alone: its Workflow was not given, and could still rule this out."
_OUTCOMES = {
    State.DONE: "caulk deleted the pod, and Argo made a new one.",
    State.WOULD: "caulk would have resubmitted the pod, but was only observing.",
    State.INTENDED: "caulk is deleting the pod, and awaits Argo's new one.",
    State.LOST: "caulk deleted the pod, to no avail.",
}
#: These came from the moment, or from reads that are not kept, so no setting or rule can be compared with them.
_OF_THE_MOMENT = (
    Reason.PAUSED,
    Reason.THROTTLED,
    Reason.BREAKER,
    Reason.POD_GONE,
    Reason.WORKFLOW_GONE,
    Reason.REFUSED,
    Reason.NOT_WATCHED_YET,
)


class Verdicts(Explainer[ResubmitSettings]):
    def pod(self, snapshot: Snapshot) -> Obj | None:
        if not self.settings.enables(self.rule):
            return None
        verdict = resubmit.decide(snapshot, self.settings.judging)
        message = verdict.message
        if argo.WORKFLOW_LABEL in labels(snapshot.pod) and snapshot.workflow is None:
            message = f"{message.rstrip('.')}. {_ALONE if verdict.act else _ALONE.partition(',')[0] + '.'}"
        return _words(verdict) | {"message": message, "host_fault": verdict.host_fault}

    def recorded(self, row: "Action") -> Obj | None:
        message = f"{_OUTCOMES.get(State(row.state), '')} {row.message}".strip()
        verdict = "leave" if has_left(row) else "resubmit"
        return said(verdict, row.reason, message, host_fault=row.host_fault) if row.budget else None


class PastFailures(Rehearsal[ResubmitSettings]):
    """Each failed pod as it stood when its failure was reported, before Argo had seen it."""

    def __init__(self, baseline: ResubmitSettings, settings: ResubmitSettings) -> None:
        super().__init__(baseline, settings)
        self.snapshots: dict[str, Snapshot] = {}
        self._settled: set[str] = set()

    def note(self, event: Event, fold: Fold) -> None:
        pod = event.pod
        attempt = fold.attempts.get(pod["metadata"]["uid"]) if event.kind == argo.POD else None
        if not attempt or attempt.uid in self._settled or not pods.failure(pod):
            return
        workflow = load(fold.workflows[attempt.workflow_uid].header) or None
        if workflow:
            node = fold.nodes.get(attempt.workflow_uid, {}).get(attempt.node_id)
            workflow["status"]["nodes"] = {attempt.node_id: load(node)}
            workflow["spec"] = load(fold.specs[attempt.workflow_uid])["spec"]
        self.snapshots[attempt.uid] = snapshot = Snapshot(event.at or 0, pod, attempt.seen, workflow)
        if not resubmit.decide(snapshot, self.baseline.judging).wait:
            self._settled.add(attempt.uid)

    def changes(self, read: Callable[[], Sequence["Action"]]) -> Iterator[Obj]:
        recorded = {row.target_uid: row for row in read() if row.budget} if self.snapshots else {}
        tries: dict[str, Counts] = {}
        for uid, snapshot in self.snapshots.items():
            row, task = recorded.get(uid), budget(snapshot.pod)
            if row and (load(row.inputs).get("failure") or {}).get("stuck"):
                continue
            snapshot = _as_judged(snapshot, row) if row else replace(snapshot, counts=tries.get(task, Counts()))
            before = _words(verdict := resubmit.decide(snapshot, self.baseline.judging))
            if verdict.act:
                counts = snapshot.counts
                tries[task] = Counts(counts.refusals + verdict.free, counts.others + (not verdict.free))
            if row and row.reason not in _OF_THE_MOMENT:
                before = {
                    "verdict": "leave" if has_left(row) else "resubmit",
                    "reason": row.reason,
                }
            if before != (after := _words(resubmit.decide(snapshot, self.settings.judging))):
                key = [snapshot.pod["metadata"]["name"], uid]
                yield {"change": "verdict", "table": "ledger", "key": key, "before": before, "after": after}


def _as_judged(snapshot: Snapshot, row: "Action") -> Snapshot:
    """With the inputs that the ledger kept."""
    inputs = load(row.inputs)
    workflow = snapshot.workflow or {"metadata": {}, "status": {}}
    nodes = {names.node_of(inputs["pod"])[0]: {"phase": inputs["node_phase"]}}
    return Snapshot(
        now=row.at,
        pod=inputs["pod"],
        seen=Seen(**inputs["seen"]),
        workflow=workflow | {"status": workflow["status"] | {"phase": inputs["workflow_phase"], "nodes": nodes}},
        result_written_at=inputs.get("result_written_at"),
        counts=Counts(**inputs["counts"]),
    )


def _words(verdict: Verdict) -> Obj:
    return {"verdict": "resubmit" if verdict.act else "leave", "reason": str(verdict.reason)}
