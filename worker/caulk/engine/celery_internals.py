"""Every use of what Celery and kombu do not promise to keep, each with its reason.

They hold for Celery 5.7 and kombu 5.7, which pyproject.toml pins. Before raising a pin, see whether each is still
needed, and run the test that it names.
"""

import threading
from typing import Any

import structlog
from celery import Celery
from celery.concurrency.thread import TaskPool
from celery.worker import state
from celery.worker.consumer import Consumer
from kombu.asynchronous import Hub
from kombu.transport import redis as kombu
from redis import Redis

from caulk.clients.redis import options, takes_writes
from caulk.clock import Clock

log = structlog.get_logger()

PREFIX = "caulk:celery:"
_RECONNECT_SECONDS = 0.1
#: At five restarts in a second, Celery logs a traceback and sleeps for a second.
_RESTART_SECONDS = 0.25


def list_of(queue: str) -> str:
    """The Redis list that holds a queue's messages. The work queue must see it empty and offer keys in one step.

    Test: tests/engine/test_timers.py.
    """
    return PREFIX + queue


class _Channel(kombu.Channel):
    def close(self) -> None:
        """Kombu would wait for the answer to its blocking read."""
        if polling := self._in_poll:  # type: ignore[has-type]
            self._in_poll = None
            polling.disconnect()
        super().close()

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        ours = options(self.connection.client.password)  # type: ignore[union-attr, arg-type]
        # Kombu derives a class from this one, which tells its event loop of a disconnection.
        self.connection_class = ours["connection_class"]
        derived = super()._connparams(asynchronous)["connection_class"]  # type: ignore[misc]
        return {"health_check_interval": self.health_check_interval, **ours, "connection_class": derived}


class Transport(kombu.Transport):
    """Kombu reads only part of a Redis URL, so it gets the connections that all else has.

    The whole URL comes as the broker's password, which `celery inspect conf` and `stats` do not show.
    Tests: tests/e2e/test_redis_urls.py and test_redis_failover.py.
    """

    Channel = _Channel


class WakingPool(TaskPool):
    """With every slot busy, Celery looks for the next message only a second later, however soon one is free.

    Test: tests/engine/test_busy_lane.py.
    """

    _loop: Hub | None = None

    def register_with_event_loop(self, loop: Hub) -> None:
        """Kombu's own global forgets the loop at the first reconnection."""
        self._loop = loop

    def on_apply(self, *args: Any, **kwargs: Any) -> Any:
        result = super().on_apply(*args, **kwargs)
        result.f.add_done_callback(lambda _: self.wake())
        return result

    def wake(self) -> None:
        if self._loop:
            self._loop.call_soon(lambda: None)


def embedded_worker(app: Celery, stop: threading.Event) -> Any:
    """Celery's own takes over the signals, which needs the main thread and leaves no say in what stops first.

    Test: tests/e2e/test_run.py.
    """

    class EmbeddedWorker(app.Worker):  # type: ignore[name-defined, misc]
        def install_platform_tweaks(self, worker: Any) -> None:
            threading.Thread(target=self._await_stop, name="stop", daemon=True).start()

        def _await_stop(self) -> None:
            stop.wait()
            state.should_stop = 0  # type: ignore[assignment]
            if self.pool:
                self.pool.wake()

    return EmbeddedWorker


def prompt_consumer(redis: Redis, clock: Clock) -> type[Consumer]:
    """Celery's own waits between reconnections grow to 30 s and cannot be set, which is too late for a rescue.

    Tests: tests/engine/test_busy_lane.py and tests/e2e/test_crashes.py.
    """

    class PromptConsumer(Consumer):
        _not_before = 0.0

        def ensure_connected(self, conn: Any) -> Any:
            clock.sleep(max(self._not_before - clock.monotonic(), 0))
            if not takes_writes(redis):
                log.warning("waiting for Redis")
                while not takes_writes(redis):
                    state.maybe_shutdown()
                    clock.sleep(_RECONNECT_SECONDS)
                log.info("Redis is back")
            self._not_before = clock.monotonic() + _RESTART_SECONDS
            return super().ensure_connected(conn)

    return PromptConsumer
