"""Rebuild the dirty marks from SQL, so that neither a lost message nor a wiped Redis leaves work undone."""

import time
from collections.abc import Iterator

from sqlalchemy import Connection

from caulk.core import plan, times
from caulk.core.encoding import load
from caulk.core.plan import State
from caulk.core.rules.retry import ending_of
from caulk.services import metadata
from caulk.services.cache import upkeep
from caulk.services.loop.outages import is_outage
from caulk.services.loop.passes import Wake
from caulk.services.replay.job import PREFIX
from caulk.settings import Settings
from caulk.store import candidates, dead_letters, jobs, ledger, runs
from caulk.store.database import Database
from caulk.workqueue import Key, Lane

#: Each key with the rule that has work on it.
_Work = Iterator[tuple[Lane, Key, str]]


def sweep(database: Database, settings: Settings, wake: Wake) -> None:
    """A rule whose search fails leaves the others theirs, and then fails the sweep."""
    now = time.time()
    with database.read() as connection:
        given_up = {lane: dead_letters.keys(connection, lane) for lane in (Lane.RESCUE, Lane.RECONCILE)}
        replays = {f"{PREFIX}{job.id}" for job in jobs.every(connection, jobs.RUNNING)}
    wake(Lane.RECONCILE, replays - given_up[Lane.RECONCILE])
    due: dict[Lane, set[str]] = {lane: set() for lane in given_up}
    bugs = []
    for search in (_unfinished, *(search for rule, search in _SEARCHES if settings.enables(rule))):
        try:
            with database.read() as connection:
                for lane, key, rule in search(connection, settings, now):
                    is_covered = not settings.namespaces or key.namespace in settings.namespaces
                    if is_covered and given_up[lane].isdisjoint((str(key), dead_letters.of_rule(str(key), rule))):
                        due[lane].add(str(key))
        except Exception as error:
            if is_outage(error):
                raise
            bugs.append(error)
    for lane, keys in due.items():
        wake(lane, keys)
    if bugs:
        raise ExceptionGroup("; ".join(map(str, bugs)), bugs)


def _unfinished(connection: Connection, _settings: Settings, _now: float) -> _Work:
    for row in ledger.unfinished(connection):
        if row.action == plan.DELETE and not row.acted_at:
            yield Lane.RESCUE, Key(row.namespace, row.target, row.target_uid), row.rule
        elif row.workflow_uid:
            yield Lane.RECONCILE, Key(row.namespace, row.workflow, row.workflow_uid), row.rule


def _undecided(settings: Settings, rule: str) -> tuple[State | None, ...]:
    return (None, State.WOULD) if settings.acts(rule) else (None,)


def _failed(connection: Connection, settings: Settings, _now: float) -> _Work:
    failed = [
        attempt for attempt in runs.failed_and_present(connection) if settings.resubmit.suspects(load(attempt.body))
    ]
    states = ledger.states(connection, plan.RESUBMIT, [attempt.uid for attempt in failed])
    for attempt in failed:
        if states.get(attempt.uid) in _undecided(settings, plan.RESUBMIT):
            yield Lane.RESCUE, Key(attempt.namespace, attempt.name, attempt.uid), plan.RESUBMIT


def _stuck(connection: Connection, settings: Settings, now: float) -> _Work:
    """A stuck pod sends no event, so only the sweep finds it."""
    if settings.resubmit_stuck_seconds:
        for attempt in candidates.pending(connection):
            if settings.resubmit.may_be_stuck(load(attempt.body), now):
                yield Lane.RESCUE, Key(attempt.namespace, attempt.name, attempt.uid), plan.RESUBMIT


def _ended(connection: Connection, settings: Settings, now: float) -> _Work:
    ended = candidates.ended_by_failed_starts(connection, times.to_text(now - settings.retry_max_age_seconds))
    targets = {ending_of(row.uid, row.finished_at): row for row in ended}
    states = ledger.states(connection, plan.RETRY, targets)
    for target, row in targets.items():
        if states.get(target) in _undecided(settings, plan.RETRY):
            yield Lane.RECONCILE, Key(row.namespace, row.name, row.uid), plan.RETRY


def _cached(connection: Connection, _settings: Settings, _now: float) -> _Work:
    return ((Lane.RECONCILE, key, plan.CACHE) for key in upkeep.unfinished(connection))


def _unlabelled(connection: Connection, settings: Settings, _now: float) -> _Work:
    return ((Lane.RECONCILE, key, plan.METADATA) for key in metadata.unfinished(connection, settings))


_SEARCHES = (
    (plan.RESUBMIT, _failed),
    (plan.RESUBMIT, _stuck),
    (plan.RETRY, _ended),
    (plan.CACHE, _cached),
    (plan.METADATA, _unlabelled),
)
