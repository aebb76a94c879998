"""A supervised child. It reads its settings from stdin, and stops when the parent's end of it closes."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from functools import partial

from caulk import telemetry
from caulk.app import APP
from caulk.clock import Clock
from caulk.domain.components import WATCH, WEBHOOK
from caulk.domain.keys import Lane
from caulk.engine.service.supervisor import STOP_SECONDS
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError
from caulk.runtime import collector, signals
from caulk.runtime.roles import Roles


def _follow_parent(clock: Clock) -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    clock.sleep(STOP_SECONDS)
    os._exit(1)


def _run(names: Sequence[str], wiring: Wiring) -> int:
    """Each process imports only its own code."""
    stop = signals.stop_event()
    if WEBHOOK in names:
        from caulk.runtime import webhook

        return webhook.main(wiring, stop)
    from caulk.runtime import watch, work

    with Roles(stop) as roles:
        roles.start("work", partial(work.main, wiring, [lane for lane in Lane if lane in names]))
        if WATCH in names:
            roles.start(WATCH, partial(watch.main, wiring))
        stop.wait()
    return roles.exit_code


def main(names: Sequence[str]) -> int:
    collector.relax()
    wiring = APP.wire(APP.settings.model_validate_json(sys.stdin.buffer.readline()))
    telemetry.configure_logs(wiring.settings.log_level, "+".join(names))
    threading.Thread(target=_follow_parent, args=(wiring.clock,), daemon=True).start()
    try:
        return _run(names, wiring)
    except CaulkError as error:
        telemetry.log.error(str(error))
        return error.exit_code


sys.exit(main(sys.argv[1:]))
