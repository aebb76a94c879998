"""A lane's share of a worker's threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Slots:
    """Where lanes share a worker, it takes messages of a lane that is full. So many may wait, and the rest are lost."""

    def __init__(self, count: int, most_waiting: int = 0) -> None:
        self.count, self.threads = count, count + most_waiting
        self._places, self._lock, self._taken = threading.Semaphore(count), threading.Lock(), 0

    @property
    def has_free(self) -> bool:
        return self._taken < self.count

    @property
    def has_waiting(self) -> bool:
        return self._taken > self.count

    @contextmanager
    def take(self) -> Iterator[bool]:
        """Yields whether it got one."""
        with self._lock:
            self._taken += (may_wait := self._taken < self.threads)
        if not may_wait:
            yield False
            return
        try:
            with self._places:
                yield True
        finally:
            with self._lock:
                self._taken -= 1
