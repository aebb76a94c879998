"""How long the API server takes over a pod at present, so that no deletion is sent that would land too late."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean, median

from caulk.clock import Clock

#: How long a call that has ended says something about the next, and how many do.
RECENT_SECONDS, _RECENT_CALLS = 3, 32
#: Half of all calls take longer than the middle one.
_MARGIN = 1.5


class Lag:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._under_way: list[float] = []
        #: When, and after how long.
        self._ended: deque[tuple[float, float]] = deque(maxlen=_RECENT_CALLS)

    @contextmanager
    def timing(self) -> Iterator[None]:
        with self._lock:
            self._under_way.append(began := self._clock.monotonic())
        try:
            yield
        finally:
            with self._lock:
                self._under_way.remove(began)
                self._ended.append((now := self._clock.monotonic(), now - began))

    @property
    def is_known(self) -> bool:
        return bool(self._recent())

    def has_time(self, until: float, calls: int = 1) -> bool:
        """Whether so many calls in a row should be over by then. Those under way are the first to show a stall."""
        now = self._clock.monotonic()
        with self._lock:
            waited = now - fmean(self._under_way or [now])
        return now + _MARGIN * calls * max(waited, median(self._recent() or [0])) < until

    def _recent(self) -> list[float]:
        since = self._clock.monotonic() - RECENT_SECONDS
        with self._lock:
            return [seconds for ended, seconds in self._ended if ended > since]
