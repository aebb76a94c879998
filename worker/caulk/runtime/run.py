"""Several processes under one parent: all of them for `caulk run`, the lanes for `caulk work`."""

import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import structlog
from redis import RedisError

from caulk.config.settings import Settings
from caulk.domain.components import SERVE, WATCH, WEBHOOK
from caulk.domain.keys import Lane
from caulk.engine.service import preflight, private_redis
from caulk.engine.service.supervisor import Child, stop_all
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.runtime import signals
from caulk.runtime.sockets import listen

log = structlog.get_logger()

_DRAIN_SECONDS = 3


def everything(wiring: Wiring) -> int:
    stop = signals.stop_event()
    fronts = [WATCH]
    if wiring.settings.webhook_cert_file or wiring.settings.webhook_key_file:
        from caulk.runtime import webhook

        webhook.check(wiring.settings)
        fronts.append(WEBHOOK)
    preflight.check_watching(wiring)
    preflight.check_working(wiring)
    database, host = wiring.database, wiring.api.host
    with ExitStack() as stack:
        children, console = [], stack.enter_context(_console_socket(wiring.settings))
        if not wiring.settings.redis_url:
            redis, url = stack.enter_context(private_redis.running(wiring.clock))
            children.append(redis)
            wiring = wiring.having(redis_url=url)
        preflight.check_redis(wiring)
        workers = [Child.of_caulk(lane, wiring) for lane in Lane]
        publishers = [Child.of_caulk(name, wiring) for name in fronts]
        publishers.append(Child.of_caulk(SERVE, wiring, [console.fileno()]))
        stack.callback(stop_all, workers)
        stack.callback(_drain, wiring)
        stack.callback(stop_all, publishers)
        log.info("starting", cluster=host, store=str(database.url.set(query={})))
        _tend(wiring, [*children, *workers, *publishers], [*Lane, *fronts], stop)
    log.info("stopped")
    return 0


def _console_socket(settings: Settings) -> socket.socket:
    """The parent holds it, so that the address outlives a restart. If the default port is taken, any will do."""
    try:
        return listen(settings.serve_address, "--serve-address")
    except CaulkError:
        if "serve_address" in settings.model_fields_set:
            raise
        return listen("127.0.0.1:0", "--serve-address")


def lanes(wiring: Wiring, chosen: Sequence[Lane]) -> int:
    """Each lane has its own process, so that a flood of events never slows a rescue."""
    stop = signals.stop_event()
    if preflight.wait(wiring, stop, cluster=True):
        workers = [Child.of_caulk(lane, wiring) for lane in chosen]
        try:
            _tend(wiring, workers, chosen, stop)
        finally:
            stop_all(workers)
    return 0


def _tend(wiring: Wiring, children: Sequence[Child], names: Sequence[str], stop: threading.Event) -> None:
    ready = False
    while not stop.is_set():
        for child in children:
            child.tend()
        with suppress(RedisError):
            if not ready and (ready := wiring.queue.alive(*names)):
                acting = [rule for rule in wiring.app.rules if wiring.settings.acts(rule)]
                mode = f"acting on {', '.join(acting)}" if acting else "only observing; --act lets it act"
                log.info(f"caulk is ready, and {mode}")
        stop.wait(0.1)


def _drain(wiring: Wiring) -> None:
    """Let intake store what the watcher has published, so that the commands show it."""
    deadline = wiring.clock.monotonic() + _DRAIN_SECONDS
    with suppress(RedisError):
        while wiring.stream.backlog() and wiring.clock.monotonic() < deadline:
            wiring.clock.sleep(0.05)
