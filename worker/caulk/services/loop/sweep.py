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
from caulk.services.loop.passes import Wake
from caulk.services.replay.job import PREFIX
from caulk.settings import Settings
from caulk.store import candidates, dead_letters, jobs, ledger, runs
from caulk.store.database import Database
from caulk.workqueue import Key, Lane

_Work = Iterator[tuple[Lane, Key]]


def sweep(database: Database, settings: Settings, wake: Wake) -> None:
    now = time.time()
    with database.read() as connection:
        work = set(_unfinished(connection))
        if settings.enables(plan.RESUBMIT):
            work.update(_failed(connection, settings), _stuck(connection, settings, now))
        if settings.enables(plan.RETRY):
            work.update(_ended(connection, settings, now))
        if settings.enables(plan.CACHE):
            work.update((Lane.RECONCILE, key) for key in upkeep.unfinished(connection))
        if settings.enables(plan.METADATA):
            work.update((Lane.RECONCILE, key) for key in metadata.unfinished(connection, settings))
        given_up = {lane: dead_letters.keys(connection, lane) for lane in (Lane.RESCUE, Lane.RECONCILE)}
        replays = {f"{PREFIX}{job.id}" for job in jobs.every(connection, jobs.RUNNING)}
    wake(Lane.RECONCILE, replays - given_up[Lane.RECONCILE])
    covered = [(lane, key) for lane, key in work if not settings.namespaces or key.namespace in settings.namespaces]
    for lane, dead in given_up.items():
        wake(lane, {str(key) for its_lane, key in covered if its_lane == lane} - dead)


def _unfinished(connection: Connection) -> _Work:
    for row in ledger.unfinished(connection):
        if row.action == plan.DELETE and not row.acted_at:
            yield Lane.RESCUE, Key(row.namespace, row.target, row.target_uid)
        elif row.workflow_uid:
            yield Lane.RECONCILE, Key(row.namespace, row.workflow, row.workflow_uid)


def _undecided(settings: Settings, rule: str) -> tuple[State | None, ...]:
    return (None, State.WOULD) if settings.acts(rule) else (None,)


def _failed(connection: Connection, settings: Settings) -> _Work:
    failed = [
        attempt for attempt in runs.failed_and_present(connection) if settings.resubmit.suspects(load(attempt.body))
    ]
    states = ledger.states(connection, plan.RESUBMIT, [attempt.uid for attempt in failed])
    for attempt in failed:
        if states.get(attempt.uid) in _undecided(settings, plan.RESUBMIT):
            yield Lane.RESCUE, Key(attempt.namespace, attempt.name, attempt.uid)


def _stuck(connection: Connection, settings: Settings, now: float) -> _Work:
    """A stuck pod sends no event, so only the sweep finds it."""
    if settings.resubmit_stuck_seconds:
        for attempt in candidates.pending(connection):
            if settings.resubmit.may_be_stuck(load(attempt.body), now):
                yield Lane.RESCUE, Key(attempt.namespace, attempt.name, attempt.uid)


def _ended(connection: Connection, settings: Settings, now: float) -> _Work:
    ended = candidates.ended_by_failed_starts(connection, times.to_text(now - settings.retry_max_age_seconds))
    targets = {ending_of(row.uid, row.finished_at): row for row in ended}
    states = ledger.states(connection, plan.RETRY, targets)
    for target, row in targets.items():
        if states.get(target) in _undecided(settings, plan.RETRY):
            yield Lane.RECONCILE, Key(row.namespace, row.name, row.uid)
