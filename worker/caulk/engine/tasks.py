"""Celery's tasks, one a lane. A message names a key and may be lost or doubled: the work queue is the truth."""

import os
import socket
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import structlog
from celery import Celery, shared_task, signals
from celery.exceptions import SecurityWarning
from kombu.exceptions import KombuError
from redis import RedisError

from caulk.clients.redis import allows_channels
from caulk.domain.keys import Lane
from caulk.engine import celery_internals as internals
from caulk.engine.outages import tolerated
from caulk.engine.runner import Handler, Runner
from caulk.engine.slots import Slots
from caulk.engine.wiring import Wiring

log = structlog.get_logger()

#: The key of a message that asks for nothing.
_PING = ""
_AT_ONCE_PER_SECOND = 15
#: A key that is sent at once waits behind this many at most.
_LARGEST_BATCH = 8
#: A busy lane beats no more often than this, which saves most tasks a round trip.
_BEAT_SECONDS = 0.1
#: How long Celery blocks for a message before it asks again, and how often it tells Flower that it lives.
_IDLE_SECONDS = 10
#: What this process does with a key, for each lane that it serves. `Tasks.work` sets it.
_served: dict[Lane, Callable[[str], None]] = {}


@dataclass
class Service:
    """How a worker serves a lane."""

    handler: Handler
    slots: Slots
    #: Set as each message comes and is done with.
    stirred: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def of(cls, handler: Handler, slots: int, *, alone: bool = True) -> "Service":
        return cls(handler, Slots(slots, 0 if alone else _LARGEST_BATCH))


@shared_task(name="caulk.intake")
def intake(key: str) -> None:
    """Store the events that wait in the stream."""
    _served[Lane.INTAKE](key)


@shared_task(name="caulk.reconcile")
def reconcile(key: str) -> None:
    """Run the rules on a workflow, or a job's next step."""
    _served[Lane.RECONCILE](key)


@shared_task(name="caulk.rescue")
def rescue(key: str) -> None:
    """Judge a pod that may have failed to start."""
    _served[Lane.RESCUE](key)


def celery_app(redis_url: str) -> Celery:
    app = Celery("caulk", set_as_current=False)
    app.conf.update(
        broker_transport=f"{internals.__name__}:Transport",
        broker_password=redis_url,
        # Only a name for Celery's logs.
        broker_read_url="redis-url",
        broker_write_url="redis-url",
        broker_transport_options={
            # With emulated acks, Celery 5.7.0 exits when Redis goes away under a running task.
            "ack_emulation": False,
            "global_keyprefix": internals.PREFIX,
            "max_retries": 0,
            "polling_interval": _IDLE_SECONDS,
        },
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_disable_prefetch=True,
    )
    return app


class Tasks:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._app = wiring, celery_app(wiring.redis_url)
        wiring.wake, wiring.send = self.wake, self.send
        self._sent: tuple[int, Counter[str]] = (0, Counter())

    def wake(self, lane: Lane, keys: Iterable[str]) -> None:
        """Add first and publish second: a dirty key is enough, and the message only saves a tick."""
        if added := self._wiring.queue.add(lane, keys):
            self.send(lane, filter(partial(self._may_go_first, lane), added))

    def _may_go_first(self, lane: Lane, key: str) -> bool:
        """A namespace's flood is left to the timers, which serve namespaces in turn, so that others overtake it."""
        second, sent = self._sent
        if second != (now := int(self._wiring.clock.monotonic())):
            self._sent = _, sent = now, Counter()
        sent[namespace := key.partition("/")[0]] += 1
        return sent[namespace] == 1 or (sent[namespace] <= _AT_ONCE_PER_SECOND and self.is_idle(lane))

    def send(self, lane: Lane, keys: Iterable[str]) -> None:
        try:
            for key in keys:
                self._app.send_task(f"caulk.{lane}", (key,), queue=lane.value, ignore_result=True)
        except (KombuError, RedisError, OSError) as error:
            log.debug("cannot publish; the key stays dirty", cause=str(error))

    def fire_timers(self, lane: Lane, slots: int, *, backlog_only: bool = False) -> None:
        """Send the next batch of due keys, once the workers have taken every message.

        A tick calls this, and so does the end of each task: a backlog goes as fast as the workers take it. Less than a
        batch waits for the tick, so that a key whose events keep coming collapses more of them.
        """
        queue, batch = self._wiring.queue, min(2 * slots, _LARGEST_BATCH)
        if keys := queue.offer(lane, internals.list_of(lane), batch if backlog_only else 1, batch):
            self.send(lane, keys)
            queue.end_offer(lane)

    def ping(self, lane: Lane) -> None:
        """Connect now, rather than when a key is urgent."""
        self.send(lane, [_PING])

    def attend(self, lane: Lane, service: Service, seconds: float) -> None:
        """Beat for a lane that waits for work, and stir it if a key falls due within `seconds`."""
        if self._wiring.queue.attend(lane, internals.list_of(lane), seconds, is_waiting=service.slots.has_free):
            service.stirred.set()

    def is_idle(self, lane: Lane) -> bool:
        return not self._wiring.redis.llen(internals.list_of(lane))

    def _serving(self, lane: Lane, service: Service, stop: threading.Event) -> Callable[[str], None]:
        queue, clock, slots = self._wiring.queue, self._wiring.clock, service.slots
        runner, beat_at = Runner(queue, self._wiring.database), 0.0

        def serve(key: str) -> None:
            nonlocal beat_at
            service.stirred.set()
            with tolerated("lease"):
                with slots.take() as has_one:
                    if not has_one or stop.is_set():
                        return
                    if (now := clock.monotonic()) >= beat_at:
                        queue.beat(lane)
                        beat_at = now + _BEAT_SECONDS
                    if key != _PING and runner.run(lane, key, service.handler):
                        self.send(lane, [key])
                service.stirred.set()
                if not slots.has_waiting:
                    self.fire_timers(lane, slots.count, backlog_only=True)

        return serve

    def work(self, services: Mapping[Lane, Service], on_ready: Callable[[], None], stop: threading.Event) -> int:
        """Serve lanes until `stop`. Threads need no fork, and every slot is warm."""
        wiring = self._wiring
        _served.update({lane: self._serving(lane, service, stop) for lane, service in services.items()})
        # A receiver of this signal keeps Celery from setting up logs of its own.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        # Its advice to root is several lines of plain text, about an option that caulk does not have.
        warnings.filterwarnings("ignore", category=SecurityWarning)
        signals.worker_ready.connect(lambda **_: on_ready(), weak=False)
        # `celery inspect` and Flower need Redis's channels, and a consumer that is refused them restarts for ever.
        if not (visible := allows_channels(wiring.redis, internals.PREFIX)):
            log.info("cannot use Redis's channels, so `celery inspect` and Flower do not see this worker")
        self._app.conf.worker_enable_remote_control = visible
        worker = internals.embedded_worker(self._app, stop)(
            hostname=f"{'-'.join(services)}-{os.getpid()}@{socket.gethostname()}",
            queues=[lane.value for lane in services],
            pool_cls=internals.WakingPool,
            consumer_cls=internals.prompt_consumer(wiring.redis, wiring.clock),
            concurrency=sum(service.slots.threads for service in services.values()),
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=not visible,
            heartbeat_interval=_IDLE_SECONDS,
            redirect_stdouts=False,
            quiet=True,
        )
        worker.start()
        return int(worker.exitcode or not stop.is_set())  # Celery sets no code when it gives up
