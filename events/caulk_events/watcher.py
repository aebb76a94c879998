"""Publish what the sources see, as the one leading watcher."""

import queue
import threading
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import structlog
from redis import RedisError
from redis.exceptions import OutOfMemoryError

from caulk_events.clock import SYSTEM, Clock
from caulk_events.models import Event
from caulk_events.scopes import Scope
from caulk_events.source import Source, Timing
from caulk_events.stream import Entry, FencedError, Stream
from caulk_events.trim import Trimmer

if TYPE_CHECKING:
    from caulk_events.api import Api

log = structlog.get_logger()

LEAD_SECONDS = 5
BATCH_BYTES = 256 << 10
#: Sources wait, and so stop reading from the API server, while this much is waiting to be appended.
BUFFER_BYTES = 8 << 20


@dataclass(frozen=True)
class Hooks:
    """What the watcher is told by the service that it feeds."""

    #: The facts to set with an event, and whatever is so urgent that `wake` is given it right after the append.
    inspect: Callable[[Event], tuple[Sequence[str], Hashable]]
    wake: Callable[[Any], None]
    #: The cursors up to which events are stored. Raises ConnectionError while the store is down.
    committed_cursors: Callable[[], Mapping[str, str]]
    #: Called about once a second while every source is settled.
    beat: Callable[[], None]


class _Item(NamedTuple):
    scope: str
    entry: Entry | None
    cursor: str | None
    urgent: Hashable

    @property
    def size(self) -> int:
        return len(self.entry.event) if self.entry else 0


@dataclass
class _Buffer:
    """Hands items from the sources to the writer, bounded in bytes."""

    over: threading.Event
    items: queue.SimpleQueue[_Item] = field(default_factory=queue.SimpleQueue)
    hurry: threading.Event = field(default_factory=threading.Event)
    room: threading.Condition = field(default_factory=threading.Condition)
    size: int = 0

    def put(self, item: _Item) -> None:
        with self.room:
            while self.size > BUFFER_BYTES and not self.over.is_set():
                self.room.wait(0.5)
            self.size += item.size
        self.items.put(item)
        if item.urgent or self.size > BATCH_BYTES:
            self.hurry.set()

    def take(self, timeout: float, linger: float) -> list[_Item]:
        batch: list[_Item] = []
        size = 0
        with suppress(queue.Empty):
            batch.append(self.items.get(timeout=timeout))
            size = batch[0].size
            self.hurry.wait(linger)
            self.hurry.clear()
            while size < BATCH_BYTES:
                batch.append(self.items.get_nowait())
                size += batch[-1].size
            self.hurry.set()
        with self.room:
            self.size -= size
            self.room.notify_all()
        return batch


class Watcher:
    """Any fault of Redis ends the term: what was not appended is read again from the stored cursors."""

    def __init__(
        self,
        api: "Api",
        stream: Stream,
        scopes: Sequence[Scope],
        trim: Trimmer,
        timing: Timing,
        hooks: Hooks,
        clock: Clock = SYSTEM,
    ) -> None:
        self._api, self._stream, self._scopes = api, stream, scopes
        self._trim, self._timing, self._hooks, self._clock = trim, timing, hooks, clock
        self._token = uuid.uuid4().hex
        self._sources: Sequence[Source] = ()
        self._stirred_at, self._paused_at = self._clock.monotonic(), 0.0

    def wedged_seconds(self) -> float:
        """How long the writer has stood still, or a watch is overdue. Waiting for a server or for room is neither."""
        watches = (max(source.due_at, self._paused_at) for source in self._sources)
        return self._clock.monotonic() - min([self._stirred_at, *watches])

    def is_failing(self) -> bool:
        return any(source.failing for source in self._sources)

    def run(self, stop: threading.Event) -> None:
        said = ""
        while not stop.is_set():
            self._sources, self._stirred_at = (), self._clock.monotonic()
            try:
                if self._stream.lead(self._token, LEAD_SECONDS):
                    if said:
                        log.info("leading")
                    said = ""
                    self._term(stop)
                    continue
                problem = "another watcher leads; standing by"
            except FencedError:
                problem = "Redis lost its data or another watcher took over; resuming from the stored cursors"
            except (RedisError, ConnectionError) as error:
                problem = f"cannot publish, and will resume from the cursors: {error}"
            if problem != said:
                log.warning(said := problem)
            stop.wait(0.25)
        with suppress(RedisError):
            self._stream.lead(self._token, 0)

    def _term(self, stop: threading.Event) -> None:
        appended = self._stream.cursors()
        starts = self._starts(appended)
        # SQL may have taken longer to answer than the lead lasts.
        if not self._stream.lead(self._token, LEAD_SECONDS):
            raise FencedError
        buffer = _Buffer(over=threading.Event())

        def emit(scope: Scope, event: Event | None, cursor: str | None) -> None:
            facts, urgent = self._inspect(event) if event else ((), None)
            buffer.put(_Item(str(scope), Entry(event.encode(), facts) if event else None, cursor, urgent))

        sources, threads = [], []
        for scope in self._scopes:
            sources.append(source := Source(self._api, scope, self._trim, self._timing, emit, self._clock))
            arguments = (starts.get(str(scope)), buffer.over)
            threads.append(threading.Thread(target=source.run, args=arguments, name=str(scope), daemon=True))
            threads[-1].start()
        self._sources = sources
        try:
            renew_at = 0.0
            while not stop.is_set():
                if self._clock.monotonic() >= renew_at:
                    self._renew(appended)
                    if not all(thread.is_alive() for thread in threads):
                        raise RuntimeError("a watch ended on an unexpected error")
                    if settled := all(source.settled.is_set() for source in sources):
                        self._hooks.beat()
                    renew_at = self._clock.monotonic() + (1 if settled else 0.1)
                if batch := buffer.take(max(renew_at - self._clock.monotonic(), 0.01), self._timing.linger_seconds):
                    self._publish(batch, appended, stop)
        finally:
            buffer.over.set()

    def _starts(self, appended: Mapping[str, str]) -> Mapping[str, str]:
        """With nothing waiting in the stream, SQL knows best: it may be new, or restored from a backup."""
        drained = not self._stream.backlog()
        try:
            committed = self._hooks.committed_cursors()
        except ConnectionError:
            if all(str(scope) in appended for scope in self._scopes):
                return appended
            raise
        return committed if drained else {**committed, **appended}

    def _inspect(self, event: Event) -> tuple[Sequence[str], Hashable]:
        try:
            return self._hooks.inspect(event)
        except Exception:
            # The watch would come back to this event for ever. Intake makes a dead letter of it if need be.
            log.exception("cannot inspect an event; publishing it as it is", kind=event.kind)
            return (), None

    def _renew(self, appended: Mapping[str, str]) -> None:
        """Also notices lost data while no event comes, before the server forgets what was lost."""
        self._stirred_at = self._clock.monotonic()
        if not self._stream.keep_lead(self._token, LEAD_SECONDS) or self._stream.cursors() != appended:
            raise FencedError

    def _publish(self, batch: list[_Item], appended: dict[str, str], stop: threading.Event) -> None:
        cursors = {item.scope: item.cursor for item in batch if item.cursor}
        # Every scope is checked, so that a wiped or rewound Redis is noticed by whichever appends next.
        moves = {s: (appended.get(s, ""), cursor) for s, cursor in (appended | cursors).items()}
        paused = False
        while not self._append([item.entry for item in batch if item.entry], moves):
            if not paused:
                log.warning("Redis is nearly full; pausing until the workers have drained it")
                paused = True
            self._paused_at = self._clock.monotonic()
            if stop.wait(0.2):
                return
            self._renew(appended)
        if paused:
            log.info("Redis has room again")
        appended |= cursors
        for urgent in dict.fromkeys(item.urgent for item in batch if item.urgent):
            self._hooks.wake(urgent)

    def _append(self, entries: list[Entry], moves: Mapping[str, tuple[str, str]]) -> bool:
        with suppress(OutOfMemoryError):
            if self._stream.has_room():
                self._stream.append(entries, self._token, moves)
                return True
        return False
