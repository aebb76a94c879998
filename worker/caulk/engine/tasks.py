"""The Celery app. A message names a key and may be lost or doubled; the work queue holds the truth."""

import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import structlog
from celery import Celery, signals
from celery.concurrency.thread import TaskPool
from celery.exceptions import SecurityWarning
from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown
from kombu.asynchronous import Hub
from kombu.exceptions import KombuError
from redis import Redis, RedisError

from caulk.clients.broker import Transport
from caulk.clients.redis import takes_writes
from caulk.domain.keys import Lane
from caulk.engine import intake
from caulk.engine.outages import tolerated
from caulk.engine.runner import Handler, Runner
from caulk.engine.wiring import Wiring

log = structlog.get_logger()

_PREFIX = "caulk:celery:"
#: The key of a message that only asks whether the lane answers.
_PING = ""
_RECONNECT_SECONDS = 0.1
#: At five restarts in a second, Celery logs a traceback and sleeps for a second.
_RESTART_SECONDS = 0.25
_AT_ONCE_PER_SECOND = 15


class Tasks:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        wiring.wake, wiring.send = self.wake, self.send
        self._sent: tuple[int, Counter[str]] = (0, Counter())
        self._app = Celery("caulk", set_as_current=False)
        self._app.conf.update(
            broker_transport=Transport,
            # Only a name for Celery's logs.
            broker_read_url="redis-url",
            broker_write_url="redis-url",
            broker_transport_options={
                "url": wiring.redis_url,
                # With emulated acks, Celery 5.7.0 exits when Redis goes away under a running task.
                "ack_emulation": False,
                "global_keyprefix": _PREFIX,
                "max_retries": 0,
            },
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_disable_prefetch=True,
            worker_enable_remote_control=False,
        )

    def wake(self, lane: Lane, keys: Iterable[str]) -> None:
        """Mark first and publish second: the mark is enough, and the message only saves a tick."""
        self.send(lane, filter(self._may_go_first, self._wiring.queue.add(lane, keys)))

    def _may_go_first(self, key: str) -> bool:
        """A namespace's flood is left to the timers, which feed it in small parts, so that others overtake it."""
        second, sent = self._sent
        if second != (now := int(time.monotonic())):
            self._sent = _, sent = now, Counter()
        sent[namespace := key.partition("/")[0]] += 1
        return sent[namespace] <= _AT_ONCE_PER_SECOND

    def send(self, lane: Lane, keys: Iterable[str]) -> None:
        try:
            for key in keys:
                self._app.send_task(f"caulk.{lane}", (key,), queue=lane.value, ignore_result=True)
        except (KombuError, RedisError, OSError) as error:
            log.debug("cannot publish; the mark stays", cause=str(error))

    def ping(self, lane: Lane) -> None:
        self.send(lane, [_PING])

    def is_idle(self, lane: Lane) -> bool:
        return not self._wiring.redis.llen(_PREFIX + lane)

    def work(self, lane: Lane, handler: Handler, slots: int, on_ready: Callable[[], None]) -> int:
        """Serve a lane until SIGTERM or Ctrl-C. Threads need no fork, and every slot is warm."""
        queue = self._wiring.queue
        passes = Runner(queue, self._wiring.database)

        @self._app.task(name=f"caulk.{lane}", shared=False)
        def run(key: str) -> None:
            with tolerated("lease"):
                queue.beat(lane)
                if key != _PING and passes.run(lane, key, handler):
                    self.send(lane, [key])

        def drain_when_full() -> None:
            """A Redis that is over its limit refuses every message, and only intake can make room."""
            while True:
                with tolerated("drain"):
                    while not takes_writes(self._wiring.redis) and self._wiring.stream.backlog():
                        queue.add(lane, [intake.KEY])
                        if not passes.run(lane, intake.KEY, handler):
                            break
                time.sleep(1)

        if lane == Lane.INTAKE:
            threading.Thread(target=drain_when_full, name="drain", daemon=True).start()
        # A receiver of this signal keeps Celery from setting up logs of its own.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        # Its advice to root is several lines of plain text, about an option that caulk does not have.
        warnings.filterwarnings("ignore", category=SecurityWarning)
        signals.worker_ready.connect(lambda **_: on_ready(), weak=False)
        worker = self._app.Worker(
            queues=[lane.value],
            pool_cls=_WakingPool,
            consumer_cls=_prompt_consumer(self._wiring.redis),
            concurrency=slots,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            redirect_stdouts=False,
            quiet=True,
        )
        worker.start()
        return int(worker.exitcode or 0)


class _WakingPool(TaskPool):
    """With every slot busy, Celery 5.7.0 looks for the next message only a second later, however soon one is free."""

    _loop: Hub | None = None

    def register_with_event_loop(self, loop: Hub) -> None:
        """Kombu's own global forgets the loop at the first reconnection."""
        self._loop = loop

    def on_apply(self, *args: Any, **kwargs: Any) -> Any:
        result = super().on_apply(*args, **kwargs)
        if loop := self._loop:
            result.f.add_done_callback(lambda _: loop.call_soon(lambda: None))
        return result


def _prompt_consumer(redis: Redis) -> type[Consumer]:
    """Celery's own waits between reconnections grow to 30 s and cannot be set, which is too late for a rescue."""

    class PromptConsumer(Consumer):
        _not_before = 0.0

        def ensure_connected(self, conn: Any) -> Any:
            time.sleep(max(self._not_before - time.monotonic(), 0))
            if not takes_writes(redis):
                log.warning("waiting for Redis")
                while not takes_writes(redis):
                    maybe_shutdown()
                    time.sleep(_RECONNECT_SECONDS)
                log.info("Redis is back")
            self._not_before = time.monotonic() + _RESTART_SECONDS
            return super().ensure_connected(conn)

    return PromptConsumer
