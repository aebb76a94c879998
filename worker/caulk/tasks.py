"""The Celery app. A message names a key and may be lost or doubled; the work queue holds the truth."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import structlog
from celery import Celery, signals
from kombu.exceptions import KombuError
from redis import RedisError

from caulk.clients.redis import TIMEOUT
from caulk.services.passes import Handler, Passes
from caulk.wiring import Wiring
from caulk.workqueue import Lane

log = structlog.get_logger()

_PREFIX = "caulk:celery:"
#: The key of a message that only asks whether the lane answers.
_PING = ""


class Tasks:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        url = wiring.redis_url
        self._app = Celery("caulk", set_as_current=False)
        self._app.conf.update(
            broker_read_url=(broker := _broker(url)),
            broker_write_url=broker,
            # With emulated acks, Celery 5.7.0 exits when Redis goes away under a running task.
            broker_transport_options={
                "ack_emulation": False,
                "global_keyprefix": _PREFIX,
                "socket_timeout": TIMEOUT,
                "socket_connect_timeout": TIMEOUT,
                "max_retries": 0,
            },
            broker_use_ssl={"ssl_cert_reqs": "required"} if url.startswith("rediss:") else False,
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
        self.send(lane, self._wiring.queue.mark(lane, keys))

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
        passes = Passes(queue, self._wiring.database)

        @self._app.task(name=f"caulk.{lane}", shared=False)
        def run(key: str) -> None:
            with suppress(RedisError):
                queue.beat(lane)
                if key != _PING and passes.run(lane, key, handler):
                    self.send(lane, [key])

        # A receiver of this signal keeps Celery from setting up logs of its own.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        signals.worker_ready.connect(lambda **_: on_ready(), weak=False)
        worker = self._app.Worker(
            queues=[lane.value],
            pool_cls="threads",
            concurrency=slots,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            redirect_stdouts=False,
            quiet=True,
        )
        worker.start()
        return int(worker.exitcode or 0)


def _broker(url: str) -> str:
    """Kombu spells a socket, and a database on it, in its own way."""
    return "redis+socket" + url.removeprefix("unix").replace("db=", "virtual_host=") if url.startswith("unix:") else url
