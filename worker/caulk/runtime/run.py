"""`caulk run` and `caulk work`. What is urgent has a process of its own, so that a flood of events never slows it."""

import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import structlog
from redis import RedisError

from caulk.config.settings import Settings
from caulk.domain.components import SERVE, WATCH, WEBHOOK
from caulk.domain.keys import Lane
from caulk.engine import intake
from caulk.engine.service import preflight, private_redis
from caulk.engine.service.supervisor import Child, stop_all
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.runtime import serve, signals, work
from caulk.runtime.roles import Roles
from caulk.runtime.sockets import listen

log = structlog.get_logger()

_DRAIN_SECONDS = 3
_BULK = (Lane.INTAKE, Lane.RECONCILE)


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
    with Roles(stop) as roles:
        children, console = [], roles.enter_context(_console_socket(wiring.settings))
        if not wiring.settings.redis_url:
            redis, url = roles.enter_context(private_redis.running(wiring.clock))
            children.append(redis)
            wiring = wiring.having(redis_url=url)
        preflight.check_redis(wiring)
        log.info("starting", cluster=host, store=str(database.url.set(query={})))
        publishers = [Child.of_caulk(wiring, WATCH, Lane.RESCUE)]
        publishers += [Child.of_caulk(wiring, WEBHOOK)] if WEBHOOK in fronts else []
        roles.start("work", partial(work.main, wiring, _BULK))
        roles.callback(_drain, wiring)
        # Its queries have a time limit, so it has connections of its own.
        _ = (its_own := wiring.having()).database
        roles.start(SERVE, partial(serve.on_demand, its_own, console))
        roles.callback(stop_all, publishers)
        _tend(wiring, [*children, *publishers], [*Lane, *fronts], stop)
    log.info("stopped")
    return roles.exit_code


def _console_socket(settings: Settings) -> socket.socket:
    """If the default port is taken, any will do."""
    try:
        return listen(settings.serve_address, "--serve-address")
    except CaulkError:
        if "serve_address" in settings.model_fields_set:
            raise
        return listen("127.0.0.1:0", "--serve-address")


def lanes(wiring: Wiring, chosen: Sequence[Lane]) -> int:
    stop, own = signals.stop_event(), [lane for lane in chosen if lane in _BULK]
    if not (own and Lane.RESCUE in chosen):
        return work.main(wiring, chosen, stop)
    with Roles(stop) as roles:
        if preflight.wait(wiring, stop, cluster=True):
            roles.start("work", partial(work.main, wiring, own))
            roles.callback(stop_all, children := [Child.of_caulk(wiring, Lane.RESCUE)])
            _tend(wiring, children, chosen, stop)
    return roles.exit_code


def _tend(wiring: Wiring, children: Sequence[Child], names: Sequence[str], stop: threading.Event) -> None:
    ready = False
    while not stop.is_set():
        for child in children:
            child.tend()
        with suppress(RedisError):
            if not ready and (ready := wiring.queue.alive(*names)):
                mode = f"acting on {', '.join(wiring.acting)}" if wiring.acting else "only observing; --act lets it act"
                log.info(f"caulk is ready, and {mode}")
        stop.wait(1 if ready else 0.1)


def _drain(wiring: Wiring) -> None:
    """Let intake store what the watcher has published, so that the commands show it."""
    deadline = wiring.clock.monotonic() + _DRAIN_SECONDS
    with suppress(RedisError):
        while wiring.stream.backlog() and wiring.clock.monotonic() < deadline:
            wiring.wake(Lane.INTAKE, [intake.KEY])
            wiring.clock.sleep(0.05)
