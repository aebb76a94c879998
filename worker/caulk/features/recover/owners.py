"""The Workflows of failing pods, for a webhook that must answer in time."""

import threading
from concurrent.futures import Future
from typing import NamedTuple

from caulk.domain.keys import Key
from caulk.engine.wiring import Wiring
from caulk_events import argo
from caulk_events.models import Obj

#: The pods of a lost pool fail together, and share one read.
_KEPT_SECONDS = 1


class _Read(NamedTuple):
    began: float
    answer: Future[Obj | None]


class Owners:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._lock, self._reads = wiring, threading.Lock(), dict[Key, _Read]()

    def get(self, key: Key, seconds: float) -> Obj | None:
        """None if it is gone. Raises what the read raised, or TimeoutError."""
        with self._lock:
            now = self._wiring.clock.monotonic()
            self._reads = {
                its: read
                for its, read in self._reads.items()
                if now - read.began < _KEPT_SECONDS or not read.answer.done()
            }
            if not (read := self._reads.get(key)):
                read = self._reads[key] = _Read(now, Future())
                threading.Thread(target=self._read, args=(key, read.answer), name="read_owner", daemon=True).start()
        return read.answer.result(max(seconds, 0))

    def _read(self, key: Key, answer: Future[Obj | None]) -> None:
        try:
            answer.set_result(self._wiring.cluster.read(argo.WORKFLOW, *key))
        except Exception as error:
            answer.set_exception(error)
