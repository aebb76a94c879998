"""Reconcile one key under its lease, and sort the result: done, look again, back off or give up."""

import random
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import structlog

from caulk import metrics
from caulk.domain.keys import Lane
from caulk.engine.outages import cause_of, is_outage
from caulk.engine.workqueue import Lease, WorkQueue
from caulk.store import dead_letters
from caulk.store.database import Database

log = structlog.get_logger()

#: None when the work is done, the seconds after which to look again, or why it failed.
Outcome = float | Exception | None
#: Takes a key. If several rules share the key, it returns the result of each.
Handler = Callable[[str], Outcome | Mapping[str, Outcome]]

_T = TypeVar("_T")

MAX_FAILURES = 8
FIRST_BACKOFF = 0.2
OUTAGE_SECONDS = 1.0


def attempt(work: Callable[[], _T]) -> _T | Exception:
    try:
        return work()
    except Exception as error:
        return error


class Runner:
    def __init__(self, queue: WorkQueue, database: Database) -> None:
        self._queue, self._database = queue, database
        self._outage = ""

    def run(self, lane: Lane, key: str, handler: Handler) -> bool:
        """Returns whether the key is due again at once. If Redis fails, the lease runs out by itself."""
        lease = self._queue.get(lane, key)
        if lease is None:
            return False
        again: float | None = OUTAGE_SECONDS
        failures = lease.failures
        with structlog.contextvars.bound_contextvars(lane=lane.value, key=key, pass_id=lease.token[:8]):
            try:
                result = attempt(lambda: handler(key))
                again, failures = self._sort(lease, result if isinstance(result, Mapping) else {"": result})
            finally:
                is_due = self._queue.done(lease, again, failures)
        return is_due

    def _sort(self, lease: Lease, results: Mapping[str, Outcome]) -> tuple[float | None, int]:
        """When to look again, which is the soonest that any rule asks for, and the failures in a row."""
        delays = [result for result in results.values() if isinstance(result, int | float)]
        errors = {rule: result for rule, result in results.items() if isinstance(result, Exception)}
        bugs = {rule: error for rule, error in errors.items() if not is_outage(error)}
        for rule, error in bugs.items():
            log.warning("a reconcile failed", rule=rule or None, cause=cause_of(error), failures=lease.failures + 1)
        # An outage is no fault of this key, so it never makes a dead letter.
        outages = [error for rule, error in errors.items() if rule not in bugs]
        failures = lease.failures
        try:
            if len(outages) < len(results):
                self._forgive(lease, {"", *results} - errors.keys())
            if bugs or not outages:
                failures = self._blame(lease, bugs)
        except Exception as error:
            if not is_outage(error):
                metrics.RECONCILES.labels(lease.lane.value, "failed").inc()
                raise
            outages.append(error)
        if bugs and failures:
            delays.append(FIRST_BACKOFF * 2**lease.failures * random.uniform(0.75, 1))
        if outages:
            delays.append(OUTAGE_SECONDS)
        said, self._outage = self._outage, str(outages[0]) if outages else ""
        if self._outage not in ("", said):
            log.warning("waiting out an outage", cause=self._outage)
        outcome = "failed" if bugs else "outage" if outages else "again" if delays else "done"
        metrics.RECONCILES.labels(lease.lane.value, outcome).inc()
        return min(delays, default=None), failures

    def _dead(self, lease: Lease, rules: Iterable[str]) -> set[str]:
        """Those of the rules that have a dead letter."""
        keys = {dead_letters.of_rule(lease.key, rule): rule for rule in rules}
        if not keys:
            return set()
        with self._database.read() as connection:
            return {keys[key] for key in dead_letters.among(connection, lease.lane, keys)}

    def _forgive(self, lease: Lease, rules: Iterable[str]) -> None:
        for rule in self._dead(lease, rules):
            with self._database.write() as connection:
                dead_letters.remove(connection, lease.lane, dead_letters.of_rule(lease.key, rule))

    def _blame(self, lease: Lease, bugs: Mapping[str, Exception]) -> int:
        """The failures in a row. A rule that was given up runs whenever the others do, and earns no tries."""
        fresh = bugs.keys() - self._dead(lease, filter(None, bugs))
        if fresh and lease.failures + 1 < MAX_FAILURES:
            return lease.failures + 1
        for rule in fresh:
            cause = cause_of(bugs[rule])
            with self._database.write() as connection:
                dead_letters.add(connection, lease.lane, dead_letters.of_rule(lease.key, rule), cause)
            said = "a reconcile keeps failing, and is now a dead letter"
            log.error(said, rule=rule or None, cause=cause, exc_info=bugs[rule])
        return 0
