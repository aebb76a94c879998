"""A supervised child. It reads its settings from stdin, and stops when the parent's end of it closes."""

import os
import signal
import socket
import sys
import threading

import structlog

from caulk import telemetry
from caulk.app import APP
from caulk.clock import Clock
from caulk.domain.components import SERVE, WATCH, WEBHOOK
from caulk.domain.keys import Lane
from caulk.engine.service.supervisor import STOP_SECONDS
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.runtime import collector


def _follow_parent(clock: Clock) -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    clock.sleep(STOP_SECONDS)
    os._exit(1)


def _run(name: str, wiring: Wiring) -> int:
    """Each process imports only its own code."""
    if name == SERVE:
        from caulk.runtime import serve as web

        return web.main(wiring, socket.socket(fileno=int(sys.argv[2])))
    if name == WEBHOOK:
        from caulk.runtime import webhook

        return webhook.main(wiring)
    from caulk.runtime import watch, work

    return watch.main(wiring) if name == WATCH else work.main(wiring, Lane(name))


def main(name: str) -> int:
    wiring = APP.wire(APP.settings.model_validate_json(sys.stdin.buffer.readline()))
    telemetry.configure_logs(wiring.settings.log_level, name)
    collector.relax()
    threading.Thread(target=_follow_parent, args=(wiring.clock,), daemon=True).start()
    try:
        return _run(name, wiring)
    except CaulkError as error:
        structlog.get_logger("caulk").error(str(error))
        return error.exit_code


sys.exit(main(sys.argv[1]))
