"""A supervised child. It reads its settings from stdin, and stops when the parent's end of it closes."""

import os
import signal
import socket
import sys
import threading
import time

import structlog

from caulk import telemetry
from caulk.core.components import SERVE, WATCH, WEBHOOK
from caulk.errors import CaulkError
from caulk.processes.runtime import collector
from caulk.processes.runtime.supervisor import STOP_SECONDS
from caulk.settings import Settings
from caulk.wiring import Wiring
from caulk.workqueue import Lane


def _follow_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os._exit(1)


def _run(name: str, wiring: Wiring) -> int:
    """Each process imports only its own code."""
    if name == SERVE:
        from caulk.processes.web import server as web

        return web.main(wiring, socket.socket(fileno=int(sys.argv[2])))
    if name == WEBHOOK:
        from caulk.processes.webhook import server as webhook

        return webhook.main(wiring)
    from caulk.processes import watch, work

    return watch.main(wiring) if name == WATCH else work.main(wiring, Lane(name))


def main(name: str) -> int:
    wiring = Wiring(Settings.model_validate_json(sys.stdin.buffer.readline()))
    telemetry.configure_logs(wiring.settings.log_level, name)
    collector.relax()
    threading.Thread(target=_follow_parent, daemon=True).start()
    try:
        return _run(name, wiring)
    except CaulkError as error:
        structlog.get_logger("caulk").error(str(error))
        return error.exit_code


sys.exit(main(sys.argv[1]))
