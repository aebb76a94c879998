"""The urgent lane: judge one suspect pod, and delete it before Argo's next pass."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace

import structlog
from redis import RedisError

from caulk.clients.kubernetes import is_brief
from caulk.core import plan, pods
from caulk.core.encoding import load
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.resubmit import rule as resubmit
from caulk.core.snapshot import Seen, Snapshot
from caulk.effects.cluster import Cluster
from caulk.effects.resubmit.delete import ChangedError, FinalizerKeptError, Resubmitter
from caulk.holds import Holds, Report
from caulk.services.loop.passes import Wake
from caulk.services.resubmit.verdicts import STORM, Recorded, Verdicts
from caulk.settings import Settings
from caulk.store import ledger, pauses, runs
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key, Lane
from caulk_events.faults import ApiError
from caulk_events.models import Obj

log = structlog.get_logger()

#: The longest that a deletion waits for the log. What comes later is still kept.
LOG_SECONDS = 0.25
#: The watcher is moments behind, which is quicker to wait out here than through a timer.
_CATCH_UP = (0.02, 0.04, 0.08)
#: No later state of the same pod overturns these.
_FINAL = (*STORM, Reason.MAIN_STARTED, Reason.ARGO_FIRST, Reason.POD_GONE, Reason.WORKFLOW_GONE)


class Rescue:
    def __init__(
        self,
        database: Database,
        cluster: Cluster,
        resubmitter: Resubmitter,
        holds: Holds,
        settings: Settings,
        wake: Wake,
    ) -> None:
        self._database, self._cluster, self._resubmitter, self._holds = database, cluster, resubmitter, holds
        self._config, self._verdicts, self._wake = settings.resubmit, Verdicts(database, settings), wake

    def __call__(self, text: str) -> float | None:
        key = Key.parse(text)
        report = self._holds.report(key.uid)
        held = report is not None

        def let_go() -> None:
            nonlocal held
            if held:
                held = False
                with suppress(RedisError):
                    self._holds.release(key.uid)

        try:
            recorded = self._rescue(key, report, let_go)
            if recorded and recorded.waits and recorded.row.reason == Reason.NOT_WATCHED_YET:
                held = False  # the hold goes on into the next pass
        except ChangedError:
            held = False
            return 0
        finally:
            let_go()
        if recorded and recorded.waits:
            return min(max(recorded.waited / 4, 0.05), 2)  # most waits end within moments, but a pause can last
        return None

    def _rescue(self, key: Key, report: Report | None, let_go: Callable[[], None]) -> Recorded | None:
        with self._database.read() as connection:
            row = ledger.find(connection, plan.RESUBMIT, plan.DELETE, key.uid)
            paused = pauses.covering(connection, plan.RESUBMIT, key.namespace)
        if row and (row.acted_at or not plan.NEXT[State(row.state)] or row.reason in _FINAL):
            return None
        acting = self._cluster.may_act(plan.RESUBMIT, key.namespace)
        if paused or not acting:
            let_go()
        if row and row.state == State.WOULD and not acting:
            return None
        began = time.monotonic()
        if not (live := self._resubmitter.live_pod(key)):
            self._gone(key, row)
            return None
        stored, whole = live
        if repeat := bool(row and row.state == State.INTENDED):
            stored = _before_deletion(stored)
        pod, until = stored, math.inf
        if report and not pods.failure(stored) and report.speaks_for(stored):
            pod, until = stored | {"status": report.status}, report.until
        alone = Snapshot(time.time(), pod, Seen.of(stored))
        if not (row or self._config.suspects(pod) or self._config.may_be_stuck(pod, alone.now)):
            return None
        promising = acting and not paused and resubmit.decide(alone, self._config).act
        if promising and not row and self._verdicts.in_a_storm(alone):
            if recorded := self._verdicts.record(alone, row, acting=True, stormy=True):
                let_go()
                return self._report(recorded)
        log_by = time.monotonic() + (0 if repeat else LOG_SECONDS)
        lines = self._resubmitter.read_log(pod, whole) if promising else None
        found = self._gather(alone)
        recorded = self._verdicts.record(found, row, acting=acting)
        if recorded and recorded.written and recorded.row.state == State.INTENDED:
            if lines:
                wait([lines], max(0, log_by - time.monotonic()))
            if (failure := recorded.verdict.failure) and failure.stuck:
                until = began + resubmit.unstored_seconds(failure)
            self._delete(pod, until, recorded.row, lines, repeat=repeat)
        elif recorded and recorded.row.state == State.LEFT and acting:
            let_go()
            self._report(recorded)
        return recorded

    def _gather(self, alone: Snapshot) -> Snapshot:
        def gather() -> Snapshot:
            found = self._resubmitter.gather(alone.pod)
            return replace(found, seen=found.seen | alone.seen)

        found = gather()
        if not found.watched and resubmit.decide(found, self._config).reason == Reason.NOT_WATCHED_YET:
            for pause in _CATCH_UP:
                time.sleep(pause)
                if self._resubmitter.is_watched(alone.pod):
                    return gather()
        return found

    def _report(self, recorded: Recorded) -> Recorded:
        row = recorded.row
        if row.reason in STORM:
            self._cluster.tell_once(row, row.reason, row.message)
        elif recorded.written:
            self._cluster.tell(row, row.target_uid, "NotResubmitted", row.message, warning=True)
        return recorded

    def _delete(self, pod: Obj, until: float, row: Action, lines: Future[str | None] | None, *, repeat: bool) -> None:
        try:
            ours = self._resubmitter.delete(pod, until) or repeat
        except (ApiError, FinalizerKeptError) as error:
            if is_brief(error):
                raise
            self._end(row, State.FAILED, Reason.REFUSED, f"The pod could not be deleted, as {error}.")
            log.error("cannot delete the pod; grant caulk `delete` and `patch` on pods", cause=str(error))
            return
        if not ours:
            self._end(row, State.LEFT, Reason.POD_GONE, "The pod had gone before caulk could delete it.")
            return
        self._acted(row)
        # A read that has not begun by now could only find the log of the new pod, which has the same name.
        if lines and not lines.cancel():
            lines.add_done_callback(lambda read: self._keep_log(row, read.result()))

    def _end(self, row: Action, state: State, reason: Reason, why: str) -> None:
        with self._database.write(ledger.LOCK) as connection:
            stored = ledger.find(connection, row.rule, row.action, row.target_uid)
            if stored and stored.acted_at:
                return  # this worker's lease ran out, and another carried out its intent
            ledger.move(connection, row, state, reason=reason.value, message=f"{why} {row.message}")

    def _keep_log(self, row: Action, lines: str | None) -> None:
        if lines:
            with self._database.write() as connection:
                ledger.note(connection, row, log=lines)

    def _acted(self, row: Action) -> None:
        with self._database.write(ledger.LOCK) as connection:
            stored = ledger.find(connection, row.rule, row.action, row.target_uid)
            if stored and stored.state == State.LEFT:
                ledger.record(connection, row)  # this worker's lease ran out, and another gave its intent up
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
            self._verdicts.record(self._resubmitter.gather(pod, gone=True), row, acting=False)


def _before_deletion(pod: Obj) -> Obj:
    """The API server marks a pod before it removes it. An earlier try that was cut off is not somebody else's."""
    meta = pod["metadata"]
    if meta.get("deletionGracePeriodSeconds") != 0:
        return pod
    return pod | {"metadata": {name: value for name, value in meta.items() if name != "deletionTimestamp"}}
