"""The long-running parts of one process, each in a thread, so that the main thread decides when each stops."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack

import structlog

from caulk.engine.service.supervisor import STOP_SECONDS

log = structlog.get_logger()

#: Runs until the event is set, and returns an exit code.
Main = Callable[[threading.Event], int]


class Roles(ExitStack):
    """They stop in the reverse order of their starts. The end of any sets `stop`, and its fault is raised here."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop, self.exit_code, self._is_stuck = stop, 0, False
        self.callback(self._abandon)

    def _abandon(self) -> None:
        """Python would wait for a worker's threads on its way out."""
        if self._is_stuck:
            os._exit(self.exit_code)

    def start(self, name: str, main: Main) -> None:
        own_stop, ended = threading.Event(), Future[int]()

        def run() -> None:
            try:
                ended.set_result(main(own_stop))
            except BaseException as error:
                ended.set_exception(error)
            self._stop.set()

        def end() -> None:
            own_stop.set()
            if wait([ended], STOP_SECONDS).done:
                self.exit_code = ended.result() or self.exit_code
            else:
                log.warning("leaving work unfinished, which the next start takes up", name=name)
                self._is_stuck = True

        threading.Thread(target=run, name=name, daemon=True).start()
        self.callback(end)
