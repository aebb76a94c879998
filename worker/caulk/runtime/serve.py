"""The web server."""

import select
import socket
import threading
from contextlib import suppress

import structlog
from redis import RedisError

from caulk.domain.components import SERVE
from caulk.engine import outages
from caulk.engine.wiring import Wiring
from caulk.runtime.sockets import listen, url_of

log = structlog.get_logger()

_GRACE_SECONDS = 2
_BEAT_SECONDS = 1.5


def main(wiring: Wiring, stop: threading.Event) -> int:
    return _serve(wiring, listen(wiring.settings.serve_address, "--serve-address"), stop, announce=True)


def on_demand(wiring: Wiring, listening: socket.socket, stop: threading.Event) -> int:
    """Until someone connects, it is not even loaded. If it cannot be then, the rest of the process goes on."""
    _announce(wiring, listening)
    # It reads as closed once `stop` is set.
    stopped, stopper = socket.socketpair()

    def close_at_stop() -> None:
        stop.wait()
        stopper.close()

    threading.Thread(target=close_at_stop, daemon=True).start()
    said = ""
    with stopped:
        while not stop.is_set():
            _beat(wiring)
            if select.select([listening, stopped], [], [], _BEAT_SECONDS)[0] == [listening]:
                try:
                    return _serve(wiring, listening, stop, announce=False)
                except Exception as error:
                    said = outages.report(SERVE, error, said)
                    stop.wait(_BEAT_SECONDS)
    return 0


def _serve(wiring: Wiring, listening: socket.socket, stop: threading.Event, *, announce: bool) -> int:
    import uvicorn

    from caulk.web import app

    wiring.database.limit_queries(wiring.settings.serve_query_seconds)
    config = uvicorn.Config(
        app.build(wiring),
        access_log=False,
        log_config=None,
        ws="none",
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
    thread.start()
    if announce:
        _announce(wiring, listening)
    while thread.is_alive() and not stop.wait(_BEAT_SECONDS if server.started else 0.1):
        if server.started:
            _beat(wiring)
    server.should_exit = True
    thread.join(2 * _GRACE_SECONDS)
    return 0 if stop.is_set() else 1


def _announce(wiring: Wiring, listening: socket.socket) -> None:
    log.info(f"the console is at {url_of(listening)}{wiring.settings.serve_prefix}/")


def _beat(wiring: Wiring) -> None:
    if wiring.settings.redis_url:
        with suppress(RedisError):
            wiring.queue.beat(SERVE)
