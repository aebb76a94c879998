"""The urgent lane: judge one suspect pod, and delete it before Argo's next pass."""

import time
from concurrent.futures import Future, wait
from dataclasses import replace

import structlog

from caulk.clients.kubernetes import is_brief
from caulk.core import plan
from caulk.core.derive.rows import load
from caulk.core.plan import State, Verdict
from caulk.core.reasons import Reason
from caulk.core.rules import resubmit
from caulk.core.snapshot import Snapshot
from caulk.effects.cluster import Cluster
from caulk.effects.resubmit import DELETE, ChangedError, Resubmitter, budget, row_for
from caulk.services.passes import Wake
from caulk.store import ledger, pauses, runs
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key, Lane
from caulk_events.faults import ApiError

log = structlog.get_logger()

#: The longest that a deletion waits for the log. What comes later is still kept.
LOG_SECONDS = 0.25


class Rescue:
    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        resubmitter: Resubmitter,
        config: resubmit.Config,
        wake: Wake,
    ) -> None:
        self._database, self._cluster, self._resubmitter = database, cluster, resubmitter
        self._config, self._wake = config, wake

    def __call__(self, text: str) -> float | None:
        key = Key.parse(text)
        with self._database.read() as connection:
            row = ledger.find(connection, plan.RESUBMIT, DELETE, key.uid)
        if row and (row.acted_at or not plan.NEXT[State(row.state)]):
            return None
        acting = self._cluster.may_act(plan.RESUBMIT, key.namespace)
        if row and row.state == State.WOULD and not acting:
            return None
        live = self._resubmitter.live_pod(key)
        if live is None:
            self._gone(key, row)
            return None
        pod, whole = live
        if not row and not self._config.suspects(pod):
            return None
        log_by = time.monotonic() + LOG_SECONDS
        promising = acting and resubmit.decide(Snapshot(time.time(), pod), self._config).act
        lines = self._resubmitter.read_log(pod, whole) if promising else None
        found = self._resubmitter.gather(pod)
        decided, changed = self._record(found, row, acting=acting)
        if decided.state == State.INTENDED and changed:
            if lines:
                wait([lines], max(0, log_by - time.monotonic()))
            try:
                self._delete(found, decided, lines, repeat=bool(row and row.state == State.INTENDED))
            except ChangedError:
                return 0
        elif decided.state == State.DEFERRED and changed:
            # Most waits end within moments, but a pause can last.
            return min(max((found.now - row.at) / 4, 0.05), 2) if row else 0.05
        elif decided.state == State.LEFT and acting:
            self._cluster.tell(decided, key.uid, "NotResubmitted", decided.message, warning=True)
        return None

    def _record(self, found: Snapshot, earlier: Action | None, *, acting: bool) -> tuple[Action, bool]:
        """Count, decide and write in one transaction, so that two workers cannot both take the last try."""
        resuming = earlier is not None and earlier.state == State.INTENDED
        with self._database.write(ledger.LOCK) as connection:
            key = Key.of(found.pod)
            found = replace(found, counts=ledger.counts(connection, budget(found.pod), key.uid))
            verdict = resubmit.decide(found, self._config)
            if verdict.act and acting and (pause := pauses.covering(connection, plan.RESUBMIT, key.namespace)):
                message = f"{pause}. Otherwise: {verdict.message}"
                verdict = replace(verdict, act=False, reason=Reason.PAUSED, message=message, wait=True)
            if earlier and earlier.state == State.DEFERRED and verdict.reason in (Reason.ARGO_FIRST, Reason.POD_GONE):
                verdict = _held_back(verdict, earlier)
            state = _state(verdict, acting=acting)
            if resuming and state != State.INTENDED:
                state = State.LEFT
            row = row_for(found, verdict, state)
            changed = (resuming and state == State.INTENDED) or ledger.record(connection, row)
        if changed and (not earlier or (earlier.state, earlier.reason) != (row.state, row.reason)):
            log.info(_HEADLINES[state], pod=row.target, task=row.task, host=row.host, reason=row.reason)
        return row, changed

    def _delete(self, found: Snapshot, row: Action, lines: Future[str | None] | None, *, repeat: bool) -> None:
        try:
            ours = self._resubmitter.delete(found.pod) or repeat
        except ApiError as error:
            if is_brief(error):
                raise
            with self._database.write() as connection:
                message = f"The pod could not be deleted, as {error}. {row.message}"
                ledger.move(connection, row, State.FAILED, reason=Reason.REFUSED.value, message=message)
            log.error("cannot delete the pod; grant caulk `delete` and `patch` on pods", cause=str(error))
            return
        if not ours:
            with self._database.write() as connection:
                message = f"The pod had gone before caulk could delete it. {row.message}"
                ledger.move(connection, row, State.LEFT, reason=Reason.POD_GONE.value, message=message)
            return
        self._acted(row)
        if lines:
            lines.add_done_callback(lambda read: self._keep_log(row, read.result()))

    def _keep_log(self, row: Action, lines: str | None) -> None:
        if lines:
            with self._database.write() as connection:
                ledger.note(connection, row, log=lines)

    def _acted(self, row: Action) -> None:
        with self._database.write() as connection:
            ledger.note(connection, row, acted_at=time.time())
        self._wake(Lane.RECONCILE, [str(Key(row.namespace, row.workflow, row.workflow_uid))])

    def _gone(self, key: Key, row: Action | None) -> None:
        if row and row.state == State.INTENDED:
            self._acted(row)  # the deletion went through, but its answer or its worker was lost
            return
        if row:
            pod = load(row.inputs)["pod"] if row.state == State.DEFERRED else None
        else:
            # Intake wakes this lane again when it stores the deletion.
            with self._database.read() as connection:
                attempt = runs.attempt(connection, key.uid)
            pod = attempt.as_it_failed() if attempt and attempt.deleted else None
        if pod and (row or self._config.suspects(pod)):
            self._record(self._resubmitter.gather(pod, gone=True), row, acting=False)


_HEADLINES = {
    State.INTENDED: "deleting a pod that failed before main started",
    State.WOULD: "would resubmit, but is only observing",
    State.DEFERRED: "waiting before acting on a failed pod",
    State.LEFT: "leaving a failed pod",
}


def _state(verdict: Verdict, *, acting: bool) -> State:
    if verdict.act:
        return State.INTENDED if acting else State.WOULD
    return State.DEFERRED if verdict.wait else State.LEFT


def _held_back(verdict: Verdict, earlier: Action) -> Verdict:
    """The time ran out while caulk waited, so the reason is what it waited for."""
    return replace(verdict, reason=earlier.reason, message=f"It is too late now. {earlier.message}")
