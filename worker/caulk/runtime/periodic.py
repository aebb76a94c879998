"""Jobs that repeat for as long as their process lives."""

import threading
from collections.abc import Callable

from caulk.clock import Clock
from caulk.engine import outages


def repeat(clock: Clock, job: Callable[[], None], seconds: float, name: str = "") -> None:
    name = name or job.__name__

    def loop() -> None:
        said = ""
        while True:
            said = attempt(job, name, said)
            clock.sleep(seconds)

    threading.Thread(target=loop, name=name, daemon=True).start()


def attempt(job: Callable[[], None], name: str, said: str = "") -> str:
    """Returns why it failed. Some jobs run ten times a second, so a cause that was just `said` is only counted."""
    try:
        job()
    except Exception as error:
        return outages.report(name, error, said)
    return ""
