"""The long-running parts of one process, each in a thread, so that the main thread decides when each stops."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

#: Runs until the event is set, and returns an exit code.
Main = Callable[[threading.Event], int]


class Roles(ExitStack):
    """They stop in the reverse order of their starts. The end of any sets `stop`, and its fault is raised here."""

    def __init__(self, stop: threading.Event) -> None:
        super().__init__()
        self._stop, self.exit_code = stop, 0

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
            self.exit_code = ended.result() or self.exit_code

        threading.Thread(target=run, name=name, daemon=True).start()
        self.callback(end)
