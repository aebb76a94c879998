"""Move events from the stream into SQL. History, rows, position and cursors commit together."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection

from caulk.core import plan
from caulk.core.derive.rows import load
from caulk.services.passes import Wake
from caulk.settings import Settings
from caulk.store import dead_letters, derived, ledger, progress, runs
from caulk.store.database import Database, chunks, is_outage
from caulk.workqueue import Key, Lane
from caulk_events import argo
from caulk_events.models import LISTING, Event, EventType, UnreadableError
from caulk_events.source import Scope
from caulk_events.stream import Batch, Entry, Stream

log = structlog.get_logger()

#: Intake's only key: the stream is read under one lease.
KEY = "stream"
#: Small enough that rescue never waits long for SQLite's one write lock.
BATCH = 250
BATCH_BYTES = 8 << 20
PASS_SECONDS = 2


@dataclass
class _Item:
    id: str
    entry: Entry
    event: Event | None = None
    cause: str | None = None

    def __post_init__(self) -> None:
        try:
            self.event = Event.decode(self.entry.event)
        except UnreadableError as error:
            self.cause = str(error)
            return
        if self.event.type == EventType.UNREADABLE:
            self.cause = f"the watcher could not read a {self.event.kind}: {self.event.object.get('cause')}"


@dataclass
class _Effects:
    touched: set[derived.NodeKey] = field(default_factory=set)
    suspects: set[Key] = field(default_factory=set)


class Intake:
    def __init__(self, database: Database, stream: Stream, settings: Settings, wake: Wake) -> None:
        self._database, self._stream, self._settings, self._wake = database, stream, settings, wake
        self._count = 10

    def __call__(self, _key: str = KEY) -> float | None:
        until = time.monotonic() + PASS_SECONDS
        while self.step():
            if time.monotonic() > until:
                return 0
        return None

    def step(self) -> bool:
        """Store one batch. Returns whether more is waiting."""
        with self._database.read() as connection:
            start = progress.position(connection)
        batch = self._stream.read(start, count := self._count)
        if batch.end == start:
            self._stream.trim(start)
            return False
        self._resize(batch)
        items = [_Item(*pair) for pair in batch.entries]
        with self._database.write(derived.LOCK) as connection:
            if progress.position(connection) != start:
                return True  # the lease ran out, and another worker has stored this
            effects = _Effects()
            readable = (item for item in items if not item.cause)
            for _, run in itertools.groupby(readable, lambda item: item.event and item.event.kind == LISTING):
                self._store(connection, list(run), effects)
            for item in items:
                if item.cause:
                    dead_letters.add(connection, Lane.INTAKE, item.id, item.cause, item.entry.event)
                    log.error("an event is now a dead letter", id=item.id, cause=item.cause)
            progress.advance(connection, batch.end, batch.cursors)
            wakes = self._wakes(connection, effects)
        self._stream.trim(batch.end, (mark for item in items if not item.cause for mark in item.entry.marks))
        for lane, keys in wakes.items():
            self._wake(lane, map(str, keys))
        return batch.size == count

    def _resize(self, batch: Batch) -> None:
        largest = max((len(entry.event) for _, entry in batch.entries), default=1)
        self._count = max(2, min(BATCH, 4 * self._count, BATCH_BYTES // largest))

    def _store(self, connection: Connection, items: Sequence[_Item], effects: _Effects) -> None:
        """If the events cannot be stored together, halve them until the one at fault stands alone."""
        try:
            with connection.begin_nested():
                events = [item.event for item in items if item.event]
                if events[0].kind == LISTING:
                    events = [gone for listing in events for gone in _close_list(connection, listing)]
                touched = [derived.ingest(connection, chunk, live=True) for chunk in chunks(events)]
                suspects = [Key.of(event.object) for event in events if self._is_suspect(event)]
        except Exception as error:
            if is_outage(error):
                raise
            if len(items) == 1:
                items[0].cause = f"it could not be stored: {type(error).__name__}: {getattr(error, 'orig', error)}"
                return
            for half in (items[: len(items) // 2], items[len(items) // 2 :]):
                self._store(connection, half, effects)
        else:
            effects.touched.update(*touched)
            effects.suspects.update(suspects)

    def _is_suspect(self, event: Event) -> bool:
        return (
            event.kind == argo.POD
            and self._settings.enables(plan.RESUBMIT)
            and self._settings.resubmit.suspects(event.object)
        )

    def _wakes(self, connection: Connection, effects: _Effects) -> dict[Lane, set[Key]]:
        """A healthy workflow needs no pass. Suspects are woken again in case the watcher's word was lost."""
        judged = ledger.states(connection, plan.RESUBMIT, [key.uid for key in effects.suspects])
        acted = ledger.acted_on(connection, {uid for uid, _ in effects.touched})
        followed = (row for row in acted if (row.workflow_uid, row.node_id) in effects.touched)
        return {
            Lane.RESCUE: {key for key in effects.suspects if key.uid not in judged},
            Lane.RECONCILE: {Key(row.namespace, row.workflow, row.workflow_uid) for row in followed},
        }


def _close_list(connection: Connection, listing: Event) -> list[Event]:
    """Record the gap that a list ends. Returns an event for each object that vanished unseen."""
    found = listing.object
    scope = Scope(found["kind"], found["namespace"], found["instance_id"])
    if found["gap"]:
        progress.record_gap(connection, str(scope), found["gap"], listing.at or time.time())
    return [
        Event(
            kind=scope.kind,
            type=EventType.VANISHED,
            at=listing.at,
            object={"kind": scope.kind, "metadata": load(body)["metadata"]},
        )
        for body in runs.missing_from(connection, scope.kind, scope.namespace, found["uids"])
    ]
