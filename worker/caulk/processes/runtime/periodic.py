"""Jobs that repeat for as long as their process lives."""

import threading
import time
from collections.abc import Callable

from caulk.services.loop import outages


def repeat(job: Callable[[], None], seconds: float) -> None:
    def loop() -> None:
        said = ""
        while True:
            said = attempt(job, said)
            time.sleep(seconds)

    threading.Thread(target=loop, name=job.__name__, daemon=True).start()


def attempt(job: Callable[[], None], said: str = "") -> str:
    """Returns why it failed. Some jobs run ten times a second, so a cause that was just `said` is only counted."""
    try:
        job()
    except Exception as error:
        return outages.report(job.__qualname__.rpartition("<locals>.")[2], error, said)
    return ""
