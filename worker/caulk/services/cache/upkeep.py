"""What intake and the sweep do for the cache rule."""

import time
from collections.abc import Collection, Iterable

import structlog
from sqlalchemy import Connection

from caulk.clients.kfp_cache import CacheUnavailableError
from caulk.core import plan, pods, times
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.cache import marks
from caulk.effects.cache.follow import about
from caulk.effects.cache.rows import BATCH, Table
from caulk.settings import Settings
from caulk.store import cache, ledger, pauses, runs
from caulk.store.database import Database
from caulk.store.statements import chunks
from caulk.workqueue import Key, WorkQueue
from caulk_events import argo
from caulk_events.models import Event

log = structlog.get_logger()

_RECENT_SECONDS = 3600


def dirty(connection: Connection, workflow_uids: Collection[str]) -> set[Key]:
    return {Key(*each) for each in cache.workflows_among(connection, workflow_uids)}


def stored_by_kfp(events: Iterable[Event]) -> set[str]:
    """The UIDs of the workflows for which KFP has stored a row. That shows only in a label, which touches no node."""
    stored = (event.object for event in events if event.kind == argo.POD and marks.is_stored_by_kfp(event.object))
    return {uid for pod in stored if (uid := pods.owner_uid(pod, argo.WORKFLOW))}


def unfinished(connection: Connection) -> set[Key]:
    return dirty(connection, cache.recent_workflows(connection, times.to_text(time.time() - _RECENT_SECONDS)))


def record_hits(connection: Connection, events: Iterable[Event]) -> None:
    """Write the ledger rows of the hits that pods show they were served."""
    seen = (event.object for event in events if event.kind == argo.POD)
    for uid in {pod["metadata"]["uid"] for pod in seen if marks.annotation(pod, marks.SOURCE)}:
        if (attempt := runs.attempt(connection, uid)) and attempt.cache_hit and attempt.cached_from:
            source = runs.attempt(connection, attempt.cached_from)
            origin = source.name if source and source.namespace == attempt.namespace else attempt.cached_from
            message = f"The task did not run: it got the outputs of pod {origin}."
            ledger.conclude(connection, about(attempt, "serve", State.DONE, Reason.CACHE_HIT, message))


def sweep_table(table: Table, database: Database, settings: Settings) -> None:
    table.settle_abandoned()
    at, changed = time.time(), 0
    if table.is_harmful():
        log.warning("this Argo ignores the outputs of KFP's cache hits, so the table is kept empty; use cache_serve")
    for changes in chunks(table.repairs(table.client.rows()), BATCH):
        with database.read() as connection:
            acting = settings.acts(plan.CACHE) and not pauses.covering(connection, plan.CACHE, "")
        changed += table.apply(changes, at, acting=acting).count(State.DONE)
    log.info("swept KFP's cache", changed=changed)


class TableSweeper:
    """Run it in a thread of its own, so that MySQL being slow or down delays nothing else."""

    def __init__(self, table: Table, database: Database, queue: WorkQueue, settings: Settings) -> None:
        self._table, self._database, self._queue, self._settings = table, database, queue, settings
        self._owed, self._complaint = True, ""

    def sweep_in_turn(self) -> None:
        self._owed = self._queue.take_turn("cache", self._settings.cache_sweep_seconds) or self._owed
        if self._owed:
            try:
                sweep_table(self._table, self._database, self._settings)
                self._owed, self._complaint = False, ""
            except CacheUnavailableError as error:
                if str(error) != self._complaint:
                    self._complaint = str(error)
                    log.warning("the cache rule is waiting", cause=self._complaint)
