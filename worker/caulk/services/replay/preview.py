"""What a replay would change. Nothing is written."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from msgspec.structs import asdict

from caulk.core import names, plan, pods
from caulk.core.derive.fold import Fold
from caulk.core.encoding import load
from caulk.core.plan import State, Verdict
from caulk.core.reasons import Reason
from caulk.core.rules.resubmit import rule as resubmit
from caulk.core.snapshot import Counts, Seen, Snapshot
from caulk.effects.resubmit.rows import budget
from caulk.services.replay.rebuilding import Rebuilding
from caulk.settings import Settings
from caulk.store import history, ledger, pruning, rebuild
from caulk.store.database import Database
from caulk.store.history import Selection
from caulk.store.ledger import Action
from caulk_events import argo
from caulk_events.models import Event, Obj

_TRIES = 3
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


@dataclass
class Preview:
    database: Database
    settings: Settings
    #: What judges a pod that the ledger has no verdict on.
    baseline: Settings
    counts: Counter[str] = field(default_factory=Counter)

    def changes(self, selection: Selection, advance: Callable[[int], None]) -> Iterator[Obj]:
        events = history.Events(self.database)
        for uid in history.workflows(self.database, selection):
            advance(1)
            with self.database.read() as connection:
                if pruning.is_pruned(connection, uid):
                    continue
            try:
                work, failures, found = self._compare(uid, events)
            except history.BrokenHistoryError:
                self.counts["skipped"] += 1
                continue
            row, recorded = work.fold.workflows.get(uid), []
            if row and failures.snapshots:
                with self.database.read() as connection:
                    recorded = ledger.newest(connection, (), (row.namespace, uid), rule=plan.RESUBMIT)
            verdicts = list(self._verdicts(failures.snapshots, {row.target_uid: row for row in recorded if row.budget}))
            self.counts.update(workflows=1, events=work.count, rows=len(found), verdicts=len(verdicts))
            where = {"namespace": row and row.namespace, "workflow": row and row.name, "workflow_uid": uid or None}
            yield from (where | change for change in (*map(_row_change, found), *verdicts))

    def _compare(self, uid: str, events: history.Events) -> tuple[Rebuilding, "_Failures", list[rebuild.Difference]]:
        """No lock is held, so what intake stores meanwhile would otherwise show as a difference."""
        for _ in range(_TRIES):
            failures = _Failures(self.baseline.resubmit)
            work = Rebuilding(uid, events, self.settings.masks, failures.note)
            work.add(history.records(self.database, work.selection))
            with self.database.read() as connection:
                found = list(rebuild.differences(connection, uid, work.fold))
                if not found or work.is_current(connection):
                    break
        return work, failures, found

    def _verdicts(self, snapshots: dict[str, Snapshot], recorded: dict[str, Action]) -> Iterator[Obj]:
        tries: dict[str, Counts] = {}
        for uid, snapshot in snapshots.items():
            row, task = recorded.get(uid), budget(snapshot.pod)
            if row and (load(row.inputs).get("failure") or {}).get("stuck"):
                continue
            snapshot = _as_judged(snapshot, row) if row else replace(snapshot, counts=tries.get(task, Counts()))
            before = _words(verdict := resubmit.decide(snapshot, self.baseline.resubmit))
            if verdict.act:
                counts = snapshot.counts
                tries[task] = Counts(counts.refusals + verdict.free, counts.others + (not verdict.free))
            if row and row.reason not in _OF_THE_MOMENT:
                before = {
                    "verdict": "leave" if row.state in (State.LEFT, State.DEFERRED) else "resubmit",
                    "reason": row.reason,
                }
            if before != (after := _words(resubmit.decide(snapshot, self.settings.resubmit))):
                key = [snapshot.pod["metadata"]["name"], uid]
                yield {"change": "verdict", "table": "ledger", "key": key, "before": before, "after": after}


class _Failures:
    """Each failed pod as it stood when its failure was reported, before Argo had seen it."""

    def __init__(self, config: resubmit.Config) -> None:
        self._config = config
        self.snapshots: dict[str, Snapshot] = {}
        self._settled: set[str] = set()

    def note(self, event: Event, fold: Fold) -> None:
        pod = event.object
        attempt = fold.attempts.get(pod["metadata"]["uid"]) if event.kind == argo.POD else None
        if not attempt or attempt.uid in self._settled or not pods.failure(pod):
            return
        workflow = load(fold.workflows[attempt.workflow_uid].header) or None
        if workflow:
            node = fold.nodes.get(attempt.workflow_uid, {}).get(attempt.node_id)
            workflow["status"]["nodes"] = {attempt.node_id: load(node)}
            workflow["spec"] = load(fold.specs[attempt.workflow_uid])["spec"]
        self.snapshots[attempt.uid] = snapshot = Snapshot(event.at or 0, pod, attempt.seen, workflow)
        if not resubmit.decide(snapshot, self._config).wait:
            self._settled.add(attempt.uid)


def _as_judged(snapshot: Snapshot, row: Action) -> Snapshot:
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


def _row_change(difference: rebuild.Difference) -> Obj:
    before, after = (asdict(row) if row else None for row in (difference.stored, difference.rebuilt))
    if before and after:
        differing = [name for name in before if before[name] != after[name]]
        before, after = ({name: row[name] for name in differing} for row in (before, after))
    change = "changed" if before and after else "added" if after else "removed"
    return {
        "change": change,
        "table": difference.table.name,
        "key": list(difference.key),
        "before": before,
        "after": after,
    }
