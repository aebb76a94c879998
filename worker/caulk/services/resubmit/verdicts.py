"""Count, decide and write in one transaction, so that two workers cannot both take the last try."""

import time
from dataclasses import replace
from typing import NamedTuple

import structlog
from sqlalchemy import Connection

from caulk.core import plan, pods
from caulk.core.plan import State, Verdict
from caulk.core.reasons import Reason
from caulk.core.rules.resubmit import guard
from caulk.core.rules.resubmit import rule as resubmit
from caulk.core.snapshot import Snapshot
from caulk.effects.resubmit.rows import budget, row_for
from caulk.settings import Settings
from caulk.store import ledger, pauses, tallies
from caulk.store.database import Database
from caulk.store.ledger import Action

log = structlog.get_logger()

STORM = (Reason.THROTTLED, Reason.BREAKER)
_HEADLINES = {
    State.INTENDED: "deleting a pod that failed before main started",
    State.WOULD: "would resubmit, but is only observing",
    State.DEFERRED: "waiting before acting on a failed pod",
    State.LEFT: "leaving a failed pod",
}


class Recorded(NamedTuple):
    row: Action
    verdict: Verdict
    #: False if the ledger already had a verdict that this one cannot replace.
    written: bool
    #: Seconds since the pod was first judged.
    waited: float

    @property
    def waits(self) -> bool:
        return self.written and self.row.state == State.DEFERRED


class Verdicts:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._config, self._limits = database, settings.resubmit, settings.guard
        self._stormy_until = 0.0

    def in_a_storm(self, found: Snapshot) -> bool:
        """Asked before the costly reads, which a pod that the guard will stop does not need.

        Only `record` decides, so this may spare its counts until the guard has stopped a pod.
        """
        if time.monotonic() >= self._stormy_until:
            return False
        with self._database.read() as connection:
            return not self._guarded(connection, found, Verdict(True, "", "")).act

    def record(self, found: Snapshot, earlier: Action | None, *, acting: bool, stormy: bool = False) -> Recorded | None:
        """None if there is nothing to record, another worker has taken the pod, or the storm has since ended."""
        # An intent that still stands needs no write, so a second try does not wait for a slow database again.
        if earlier and earlier.state == State.INTENDED and acting:
            with self._database.read() as connection:
                stored = ledger.find(connection, earlier.rule, earlier.action, earlier.target_uid)
                counted, verdict = self._decide(connection, found, acting=acting)
            if stored and stored.state == State.INTENDED and not stored.acted_at and (verdict.act or verdict.wait):
                row = row_for(counted, verdict, verdict.state(acting=acting))
                return Recorded(row, verdict, True, found.now - earlier.at)
        resuming = earlier is not None and earlier.state == State.INTENDED
        with self._database.write(ledger.LOCK) as connection:
            stored = ledger.find(connection, plan.RESUBMIT, plan.DELETE, found.pod["metadata"]["uid"])
            if stored and (stored.acted_at or (stored.state == State.INTENDED and not resuming)):
                return None
            standing = stored is not None and stored.state == State.INTENDED
            found, verdict = self._decide(connection, found, acting=acting)
            if verdict.act and acting and not standing:
                verdict = self._guarded(connection, found, verdict)
            if (verdict.act and stormy) or (verdict.failure is None and not (stored and stored.state in plan.OPEN)):
                return None
            if earlier and earlier.state == State.DEFERRED and verdict.reason in (Reason.ARGO_FIRST, Reason.POD_GONE):
                # The time ran out while caulk waited, so the reason is what it waited for.
                verdict = replace(verdict, reason=earlier.reason, message=f"It is too late now. {earlier.message}")
            state = State.LEFT if standing and not acting else verdict.state(acting=acting)
            row = row_for(found, verdict, state)
            written = (standing and state in plan.OPEN) or ledger.record(connection, row)
        if written and (not earlier or (earlier.state, earlier.reason) != (row.state, row.reason)):
            say = log.error if verdict.reason == Reason.BREAKER else log.info
            say(_HEADLINES[state], pod=row.target, task=row.task, host=row.host, reason=row.reason)
        return Recorded(row, verdict, written, found.now - (earlier or row).at)

    def _decide(self, connection: Connection, found: Snapshot, *, acting: bool) -> tuple[Snapshot, Verdict]:
        meta = found.pod["metadata"]
        found = replace(found, counts=ledger.counts(connection, budget(found.pod), meta["uid"]))
        verdict = resubmit.decide(found, self._config)
        if verdict.act and acting and (pause := pauses.covering(connection, plan.RESUBMIT, meta["namespace"])):
            message = f"{pause}. Otherwise: {verdict.message}"
            verdict = replace(verdict, act=False, reason=Reason.PAUSED, message=message, wait=True)
        return found, verdict

    def _guarded(self, connection: Connection, found: Snapshot, verdict: Verdict) -> Verdict:
        pod = found.pod
        load = tallies.load(
            connection, found.now, self._limits, pod["metadata"]["namespace"], pods.host(pod), budget(pod)
        )
        verdict = guard.apply(verdict, load, self._limits)
        if not verdict.act:
            self._stormy_until = time.monotonic() + guard.RATE_SECONDS
        return verdict
