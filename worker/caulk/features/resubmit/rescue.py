"""The urgent lane: judge one suspect pod, and delete it before Argo's next pass."""

from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cached_property, partial

import structlog
from sqlalchemy import Connection

from caulk.clients.kubernetes import is_brief
from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import load
from caulk.domain.keys import Key, Lane
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import DELETE
from caulk.domain.starts.judge import budget
from caulk.domain.verdicts import NEXT, OPEN, State, Verdict
from caulk.engine.actions import Mode
from caulk.engine.controller import Change, Controller, Result
from caulk.engine.runner import attempt
from caulk.features.resubmit import store
from caulk.features.resubmit.deletion import FinalizerKeptError, Live, Pods
from caulk.features.resubmit.holds import Held, Holds
from caulk.features.resubmit.logic import rule, wishes
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.features.resubmit.stopping import Stops
from caulk.store import ledger, runs
from caulk.store.ledger import Action
from caulk_events import argo
from caulk_events.faults import ApiError
from caulk_events.keeplist import Pod
from caulk_events.models import Event, EventType

log = structlog.get_logger()

#: The longest that a deletion waits for the log. What comes later is still kept.
LOG_SECONDS = 0.25
#: A report that has waited this long is one of a burst, which has no time for logs.
BEHIND_SECONDS = 1
#: Argo has made no new pod before this, and the deletions of one Workflow in that time share a pass.
_FOLLOW_UP_SECONDS = 1
_STORM = (Reason.THROTTLED, Reason.BREAKER)
#: No later state of the same pod overturns these.
_FINAL = (*_STORM, Reason.MAIN_STARTED, Reason.ARGO_FIRST, Reason.POD_GONE, Reason.WORKFLOW_GONE)
_HEADLINES = {
    State.INTENDED: "deleting a pod that failed before main started",
    State.WOULD: "would resubmit, but is only observing",
    State.DEFERRED: "waiting before acting on a failed pod",
    State.LEFT: "leaving a failed pod",
}


class Rescue(Controller[ResubmitSettings]):
    lane = Lane.RESCUE

    @property
    def runs(self) -> bool:
        """What it has begun it finishes, even once the rule is turned off."""
        return True

    @cached_property
    def pods(self) -> Pods:
        return Pods(self.wiring)

    @cached_property
    def stops(self) -> Stops:
        return Stops(self.wiring, self.rule)

    @cached_property
    def _enabled(self) -> bool:
        return self.settings.enables(self.rule)

    def _suspects(self, pod: Pod) -> bool:
        return self._enabled and self.settings.judging.suspects(pod)

    def on_event(self, event: Event) -> Iterable[Key]:
        urgent = event.kind == argo.POD and self._suspects(event.pod) and not _is_over(event)
        return [Key.of(event.object)] if urgent else ()

    def on_stored(self, change: Change) -> Iterable[Key]:
        """The watcher has woken these already, unless it died just after the append."""
        suspects = {Key.of(pod) for pod in change.pods() if self._suspects(pod)}
        judged = ledger.states(change.connection, self.rule, [key.uid for key in suspects])
        return (key for key in suspects if key.uid not in judged)

    def resync(self, connection: Connection) -> Iterable[Key]:
        if not self._enabled:
            return ()
        config, now = self.settings.judging, self.clock.now()
        failed = [each for each in store.failed_and_present(connection) if config.suspects(each.pod)]
        states = ledger.states(connection, self.rule, [each.uid for each in failed])
        found = [each for each in failed if states.get(each.uid) in self.undecided()]
        if config.stuck_seconds:  # a stuck pod sends no event
            pending = store.pending(connection, after_init=config.stops_stuck)
            found += (each for each in pending if config.may_be_stuck(each.pod, now))
        return (Key(each.namespace, each.name, each.uid) for each in found)

    def key_of(self, row: Action) -> Key | None:
        unfinished = row.action in (DELETE, wishes.STOP) and not row.acted_at
        return Key(row.namespace, row.target, row.target_uid) if unfinished else None

    def on_replay(self, connection: Connection, workflow: Workflow) -> Iterable[Key]:
        wanted = self.settings.acts(self.rule) and not workflow.finished_at
        failed = runs.attempts_that_failed(connection, workflow.uid) if wanted else ()
        return (Key(each.namespace, each.name, each.uid) for each in failed if not each.deleted)

    def reconcile(self, key: Key) -> Result:
        with self.wiring.once(Holds).answering(key.uid) as held:
            self.stops.settle(key)
            earlier, mode = self.actions.standing(DELETE, key.namespace, key.uid)
            if not mode.is_free:
                held.let_go()
            if earlier and _is_settled(earlier, mode):
                return None
            live, is_awaited = self._observe(key, held, earlier, mode)
            if is_awaited:
                held.goes_on = True
                return held.refused_for if earlier and earlier.state in OPEN else None
            row = self._rescue(live, earlier, mode) if live else self._gone(key, earlier)
            held.goes_on = row is not None and (row.state, row.reason) == (State.DEFERRED, Reason.NOT_WATCHED_YET)
        if row and row.state == State.DEFERRED:
            return min(max((self.clock.now() - row.at) / 4, 0.05), 2)  # most waits are moments, but a pause can last
        if row and row.state == State.LEFT and mode.acting:
            self._tell(row)
        return None

    def _observe(self, key: Key, held: Held, earlier: Action | None, mode: Mode) -> tuple[Live | None, bool]:
        """The pod, and whether nothing can be done until its refused report comes again."""
        refused, lag, live = mode.is_free and held.refused_for > 0, self.pods.lag(key.namespace), None
        if refused and not earlier and not self.pods.was_stored_as_failed(key, held.report):
            if not held.report:
                return None, True
            live = self.pods.as_reported(held.report) if lag.is_known else None
        if not (live := live or self.pods.read(key, held.report, repeat=_is_intent(earlier))):
            return None, False
        if refused and live.reported and not lag.has_time(live.until):
            self.wiring.once(Holds).put_off(key.uid)
            return live, True
        return live, refused and not live.tells(self.settings.judging)

    def _rescue(self, live: Live, earlier: Action | None, mode: Mode) -> Action | None:
        """Decide, and act."""
        alone, config = live.alone, self.settings.judging
        if not (earlier or config.suspects(alone.pod) or config.may_be_stuck(alone.pod, alone.now)):
            return None
        promising = mode.is_free and rule.decide(alone, config).act
        if promising and not earlier and (row := self._turned_away(alone)):
            return row
        log_by = self.clock.monotonic() + (0 if _is_intent(earlier) else LOG_SECONDS)
        is_behind = self.clock.monotonic() - live.since > BEHIND_SECONDS
        lines = self.pods.read_log(live) if promising and not is_behind else None
        found = self.stops.vouched(self.pods.gather(alone, live))
        verdict = rule.decide(found, config)
        if verdict.stop and config.may_hang(found.pod, found.now):
            self.stops.stop(found, verdict, live.until)
            if not (earlier and earlier.state in OPEN):
                return None
        is_taken_back = _is_intent(earlier) and not verdict.upholds_intent(acting=mode.acting)
        if earlier and is_taken_back and not self.pods.call_off(live, may_write=mode.acting):
            self._deleted(earlier)
            return None
        row = self.record_verdict(found, verdict, earlier, mode.acting)
        if row and row.state == State.INTENDED:
            wait([lines] if lines else [], max(0, log_by - self.clock.monotonic()))
            self._delete(live, row, lines, repeat=_is_intent(earlier))
        return row

    def record_verdict(self, found: Snapshot, verdict: Verdict, earlier: Action | None, acting: bool) -> Action | None:
        """None if there is nothing to record, or another worker has taken the pod."""
        if verdict.failure is None and not (earlier and earlier.state in OPEN):
            return None
        if earlier and earlier.state == State.DEFERRED and verdict.reason in (Reason.ARGO_FIRST, Reason.POD_GONE):
            # The time ran out while caulk waited, so the reason is what it waited for.
            verdict = replace(verdict, reason=earlier.reason, message=f"It is too late now. {earlier.message}")
        row = self.actions.propose(wishes.deletion(found, verdict, self.settings.guard), acting, earlier)
        return _logged(row, earlier)

    def _turned_away(self, alone: Snapshot) -> Action | None:
        if not self.actions.in_a_storm:
            return None
        with self.database.read() as connection:
            found = replace(alone, counts=ledger.counts(connection, budget(alone.pod), Key.of(alone.pod).uid))
        wish = wishes.deletion(found, rule.decide(found, self.settings.judging), self.settings.guard)
        return _logged(self.actions.turn_away(wish), None)

    def _delete(self, live: Live, row: Action, lines: Future[str | None] | None, *, repeat: bool) -> None:
        outcome = attempt(partial(self.pods.delete, live))
        if isinstance(error := outcome, Exception):
            if is_brief(error) or not isinstance(error, ApiError | FinalizerKeptError):
                raise error
            self._end(row, State.FAILED, Reason.REFUSED, f"The pod could not be deleted, as {error}.")
            log.error("cannot delete the pod; grant caulk `delete` and `patch` on pods", cause=str(error))
            return
        if not (outcome or repeat):
            self._end(row, State.LEFT, Reason.POD_GONE, "The pod had gone before caulk could delete it.")
            return
        self._deleted(row)
        # A read that has not begun by now could only find the log of the new pod, which has the same name.
        if lines and not lines.cancel():
            lines.add_done_callback(lambda read: self.actions.note(row, log=read.result()) if read.result() else None)

    def _end(self, row: Action, state: State, reason: Reason, why: str) -> None:
        self.actions.conclude(row, state, reason=reason.value, message=f"{why} {row.message}")

    def _deleted(self, row: Action) -> None:
        self.actions.acted(row)
        self.wiring.queue.add_after(Lane.RECONCILE, [str(row.about.workflow)], _FOLLOW_UP_SECONDS)

    def _gone(self, key: Key, earlier: Action | None) -> Action | None:
        """It returns no row, since nothing is left to wait for or to tell the pod's owner."""
        if earlier and earlier.state == State.INTENDED:
            self._deleted(earlier)  # the deletion went through, but its answer or its worker was lost
            return None
        if earlier:
            pod = load(earlier.inputs)["pod"] if earlier.state == State.DEFERRED else None
        else:
            # Intake wakes this lane again when it stores the deletion.
            with self.database.read() as connection:
                stored = runs.attempt(connection, key.uid)
            pod = stored.as_it_failed() if stored and stored.deleted else None
        if pod and (earlier or self.settings.judging.suspects(pod)):
            found = self.pods.gather(Snapshot(self.clock.now(), pod, pod_gone=True))
            self.record_verdict(found, rule.decide(found, self.settings.judging), earlier, acting=False)
        return None

    def _tell(self, row: Action) -> None:
        if row.reason in _STORM:
            self.actions.warn_once(row.about.workflow, row.reason, row.message)
        else:
            self.actions.tell(row.about, row.target_uid, "NotResubmitted", row.message, warning=True)


def _is_intent(row: Action | None) -> bool:
    return row is not None and row.state == State.INTENDED


def _is_settled(row: Action, mode: Mode) -> bool:
    observed = row.state == State.WOULD and not mode.acting
    return bool(row.acted_at or not NEXT[State(row.state)] or row.reason in _FINAL or observed)


def _logged(row: Action | None, earlier: Action | None) -> Action | None:
    if row and (not earlier or (earlier.state, earlier.reason) != (row.state, row.reason)):
        say = log.error if row.reason == Reason.BREAKER else log.info
        say(_HEADLINES[State(row.state)], pod=row.target, task=row.task, host=row.host, reason=row.reason)
    return row


def _is_over(event: Event) -> bool:
    """The pod is going, or Argo is done with it. That needs no hurry, and intake wakes what has no verdict."""
    meta = event.object["metadata"]
    return (
        event.type == EventType.DELETED
        or meta.get("labels", {}).get(argo.COMPLETED_LABEL) == "true"
        or (meta.get("deletionGracePeriodSeconds") == 0 and not meta.get("finalizers"))
    )
