"""The web process."""

import socket
import threading
from contextlib import suppress

import structlog
import uvicorn
from redis import RedisError

from caulk.domain.components import SERVE
from caulk.engine.wiring import Wiring
from caulk.runtime import signals
from caulk.runtime.sockets import listen, url_of
from caulk.web import app

log = structlog.get_logger()

_GRACE_SECONDS = 2


def main(wiring: Wiring, inherited: socket.socket | None = None) -> int:
    stop, settings = signals.stop_event(), wiring.settings
    listening = inherited or listen(settings.serve_address, "--serve-address")
    wiring.database.limit_queries(settings.serve_query_seconds)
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
    log.info(f"the console is at {url_of(listening)}{settings.serve_prefix}/")
    while thread.is_alive() and not stop.wait(0.5):
        if settings.redis_url and server.started:
            with suppress(RedisError):
                wiring.queue.beat(SERVE)
    server.should_exit = True
    thread.join(2 * _GRACE_SECONDS)
    return 0 if stop.is_set() else 1
