"""Jobs that repeat, each in a thread of its own."""

import threading
from collections.abc import Callable
from functools import partial

from caulk.clock import Clock
from caulk.engine import outages
from caulk.engine.workqueue import WorkQueue

#: How long a job that does its own waiting rests after a failure.
_REST_SECONDS = 0.25


class Jobs:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._is_over = clock, False
        self._periods: dict[str, float] = {}
        #: Set from a job's turn until it has run.
        self._turns: dict[str, threading.Event] = {}

    def repeat(self, name: str, job: Callable[[], None], seconds: float = 0) -> None:
        """With no `seconds`, the job does its own waiting."""

        def loop() -> None:
            said = ""
            while not self._is_over:
                said = self.attempt(name, job, said)
                self._clock.sleep(seconds or bool(said) * _REST_SECONDS)

        threading.Thread(target=loop, name=name, daemon=True).start()

    def repeat_in_turn(self, name: str, job: Callable[[], None], seconds: float) -> None:
        """One worker runs it each time. It sleeps until `take_turns` has won it."""
        self._periods[name], self._turns[name] = seconds, threading.Event()
        self.repeat(name, partial(_in_turn, job, self._turns[name]))

    def take_turns(self, queue: WorkQueue) -> None:
        if resting := {name: seconds for name, seconds in self._periods.items() if not self._turns[name].is_set()}:
            for name in queue.take_turns(resting):
                self._turns[name].set()

    def attempt(self, name: str, job: Callable[[], None], said: str = "") -> str:
        """Returns why it failed. Some jobs run ten times a second, so a cause that was just `said` is only counted."""
        try:
            job()
        except Exception as error:
            return "" if self._is_over else outages.report(name, error, said)
        return ""

    def close(self) -> None:
        """None starts again, and one that is cut short has not failed."""
        self._is_over = True


def _in_turn(job: Callable[[], None], turn: threading.Event) -> None:
    turn.wait()
    try:
        job()
    finally:
        turn.clear()
