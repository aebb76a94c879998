"""Move events from the stream into SQL. History, rows, position and cursors commit together."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog
from sqlalchemy import Connection

from caulk import metrics, samples
from caulk.domain.encoding import load
from caulk.domain.keys import Key, Lane
from caulk.engine import completeness
from caulk.engine.controller import Change
from caulk.engine.manager import Manager
from caulk.engine.wiring import Wiring
from caulk.store import dead_letters, derived, first_sight, progress, runs
from caulk.store.database import is_beyond_a_limit, is_outage
from caulk.store.statements import chunks
from caulk_events import argo
from caulk_events.models import LISTING, Event, EventType, UnreadableError
from caulk_events.scopes import Scope
from caulk_events.stream import BATCH_BYTES, Batch, Entry

log = structlog.get_logger()

#: Intake's only key: the stream is read under one lease.
KEY = "stream"
#: Of a pod's events in one batch only the last is read into its row, so a large batch costs less for each.
BATCH = 1000
#: On SQLite a deletion waits for the batch that is being written.
SHARED_BATCH = 100
#: The longest that a batch waits while the rescue lane, which may need its lock or its core, has work.
GIVE_WAY_SECONDS = 0.2
RUN_SECONDS = 2
FLOOD_SECONDS = 2
#: Dead letters that reach their limit within this time are a flood, however many good events lie between them.
FLOOD_WINDOW = 3600


class FloodError(Exception):
    """The batch stays in the stream, where a corrected release finds it."""


@dataclass
class _Item:
    id: str
    entry: Entry
    event: Event | None = None
    cause: str | None = None
    #: The fault is the object's own, so its author could repeat it at will, and no release would cure it.
    refused: bool = False
    #: The nodes that were stored ahead of the event.
    touched: set[derived.NodeKey] = field(default_factory=set)

    def __post_init__(self) -> None:
        try:
            self.event = Event.decode(self.entry.event)
        except UnreadableError as error:
            self.cause = str(error)
            return
        if self.event.type == EventType.UNREADABLE:
            self.cause = f"the watcher could not read a {self.event.kind}: {self.event.object.get('cause')}"
            self.refused = True


@dataclass
class _Stored:
    events: list[Event] = field(default_factory=list)
    work: set[tuple[Lane, Key]] = field(default_factory=set)
    #: For each workflow that ended, whether outputs are missing.
    ended: list[tuple[Key, str]] = field(default_factory=list)


class Intake:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._database, self._stream = wiring, wiring.database, wiring.stream
        self._settings, self._clock, self._manager = wiring.settings, wiring.clock, wiring.once(Manager)
        urgent = (each.rule for each in self._manager.controllers if each.lane == Lane.RESCUE)
        self._deletes = any(map(self._settings.acts, urgent))
        self._most = SHARED_BATCH if self._deletes and self._database.is_sqlite else BATCH
        self._count, self._quiet_until, self._own_turn_until = 10, 0.0, 0.0

    def __call__(self, _key: str = KEY) -> float | None:
        until = self._clock.monotonic() + RUN_SECONDS
        try:
            while self.step():
                if self._clock.monotonic() > until:
                    return 0
        except FloodError as error:
            if self._clock.monotonic() >= self._quiet_until:
                log.error("intake has stopped at a flood of dead letters; see `caulk dead-letters`", cause=str(error))
                self._quiet_until = self._clock.monotonic() + 60
            self._clock.sleep(FLOOD_SECONDS)  # the timers would otherwise start the same batch again at once
        return None

    def step(self) -> bool:
        """Store one batch. Returns whether more is waiting."""
        with self._database.read() as connection:
            start = progress.position(connection)
        batch = self._stream.read(start, self._count)
        if batch.end == start:
            self._stream.trim(start)
            return False
        self._resize(batch)
        items = [_Item(*pair) for pair in batch.entries]
        for item in items:
            self._store_nodes_first(item)
        if items:
            self._give_way()
        with self._database.write(derived.LOCK) as connection:
            if progress.position(connection) != start:
                return True  # the lease ran out, and another worker has stored this
            stored = _Stored()
            readable = (item for item in items if not item.cause)
            for _, run in itertools.groupby(readable, lambda item: item.event and item.event.kind == LISTING):
                self._store(connection, list(run), stored)
            self._bury(connection, items)
            progress.advance(connection, batch.end, batch.cursors)
        self._stream.trim(batch.end, (fact for item in items if not item.cause for fact in item.entry.facts))
        for lane in (Lane.RESCUE, Lane.RECONCILE):
            self._wiring.wake(lane, [str(key) for its_lane, key in stored.work if its_lane == lane])
        _count(stored.events, self._clock.now())
        for key, judged in stored.ended:
            # Offloaded nodes are judged once they have been read.
            if judged != completeness.UNKNOWN or not self._settings.argo_server_url:
                completeness.count(key, judged, self._clock.now())
        return batch.is_full

    def _store_nodes_first(self, item: _Item) -> None:
        if item.cause or not item.event or item.event.kind != argo.WORKFLOW:
            return
        try:
            for touched in first_sight.store_nodes(self._database, item.event.object):
                item.touched |= touched
                self._give_way()
        except Exception as error:
            # Storing the event meets the same fault, and makes a dead letter of it.
            if is_outage(error):
                raise

    def _give_way(self) -> None:
        """A storm keeps the lane busy, so a wait that ran out earns intake as long without one."""
        if not self._deletes or self._clock.monotonic() < self._own_turn_until:
            return
        until = self._clock.monotonic() + GIVE_WAY_SECONDS
        while self._wiring.queue.is_busy(Lane.RESCUE):
            if self._clock.monotonic() >= until:
                self._own_turn_until = until + GIVE_WAY_SECONDS
                return
            self._clock.sleep(0.01)

    def _bury(self, connection: Connection, items: Sequence[_Item]) -> None:
        """A trickle of bad events among good ones never stops intake, however many it adds up to."""
        self._refuse(connection, [item for item in items if item.refused])
        dead = [item for item in items if item.cause and not item.refused]
        if dead:
            since = 0 if 2 * len(dead) > len(items) else self._clock.now() - FLOOD_WINDOW
            if dead_letters.counts(connection, since).get(Lane.INTAKE, 0) >= self._settings.dead_letter_limit:
                raise FloodError(dead[0].cause)
        for item in dead:
            dead_letters.add(connection, Lane.INTAKE, item.id, item.cause or "", item.entry.event)
            log.error("an event is now a dead letter", id=item.id, cause=item.cause)

    def _refuse(self, connection: Connection, items: Sequence[_Item]) -> None:
        """One letter for each object, and too few in all to make a flood."""
        objects = {item.event.object.get("metadata", {}).get("uid", ""): item for item in items if item.event}
        for uid, item in objects.items():
            dead_letters.add_refusal(connection, Lane.INTAKE, str(uid), item.cause or "", item.entry.event)
            log.error("an object is now a dead letter", uid=uid, cause=item.cause)
        if objects:
            dead_letters.keep_refusals(connection, max(self._settings.dead_letter_limit // 2, 1))

    def _resize(self, batch: Batch) -> None:
        largest = max((len(entry.event) for _, entry in batch.entries), default=1)
        self._count = max(2, min(self._most, 4 * self._count, BATCH_BYTES // largest))

    def _store(self, connection: Connection, items: Sequence[_Item], stored: _Stored) -> None:
        """If the events cannot be stored together, halve them until the one at fault stands alone."""
        try:
            with connection.begin_nested():
                events = [item.event for item in items if item.event]
                if events[0].kind == LISTING:
                    events = [
                        gone for listing in events for gone in _close_list(connection, listing, self._clock.now())
                    ]
                ended = completeness.just_ended(connection, events)
                found, ahead = [], {node for item in items for node in item.touched}
                for chunk in chunks(events):
                    touched = derived.ingest(connection, chunk, live=True) | ahead
                    found.append(self._manager.on_stored(Change(connection, chunk, touched)))
                judged = [(Key.of(workflow), completeness.judge(connection, workflow)) for workflow in ended]
        except Exception as error:
            if is_outage(error):
                raise
            if len(items) == 1:
                items[0].cause = f"it could not be stored: {type(error).__name__}: {getattr(error, 'orig', error)}"
                items[0].refused = is_beyond_a_limit(error)
                return
            for half in (items[: len(items) // 2], items[len(items) // 2 :]):
                self._store(connection, half, stored)
        else:
            stored.work.update(*found)
            stored.events += events
            stored.ended += judged


def _count(events: Sequence[Event], now: float) -> None:
    for kind, count in Counter(event.kind for event in events).items():
        metrics.EVENTS_STORED.labels(metrics.kind_label(kind)).inc(count)
    for event in events:
        metrics.STORED_SECONDS.observe(max(now - (event.at or now), 0))
    if events:
        samples.note(samples.STORED_SECONDS, round(max(now - (events[0].at or now), 0), 3), now)


def _close_list(connection: Connection, listing: Event, now: float) -> list[Event]:
    """Record the gap that a list ends. Returns an event for each object that vanished unseen."""
    found = listing.object
    scope = Scope(found["kind"], found["namespace"], found["instance_id"])
    if found["gap"]:
        progress.record_gap(connection, str(scope), found["gap"], listing.at or now)
    began = found.get("began") or listing.at or now
    bodies = runs.missing_from(connection, scope.kind, scope.namespace, found["uids"], began)
    missing = (load(body)["metadata"] for body in bodies)
    return [
        Event(
            kind=scope.kind,
            type=EventType.VANISHED,
            at=listing.at,
            object={"kind": scope.kind, "metadata": meta},
        )
        for meta in missing
        if scope.instance_id in (None, meta.get("labels", {}).get(argo.INSTANCE_LABEL))
    ]
