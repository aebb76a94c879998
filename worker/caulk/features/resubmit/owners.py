"""Read a failed pod's Workflow. In a burst one read serves many pods, if it began after their failures."""

import math
import threading
from dataclasses import dataclass, field

from caulk.domain.keys import Key
from caulk.engine import sightings
from caulk.engine.runner import attempt
from caulk.engine.wiring import Wiring
from caulk.errors import ChangedError
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

#: How long a read serves after its end: for a report that Argo cannot see, and for a failure that it can.
KEPT_SECONDS, STORED_SECONDS = 10, 1
#: How long a slot of the lane waits for another's read. After that it serves someone else first.
WAIT_SECONDS = 1


@dataclass
class _Read:
    lock: threading.Lock = field(default_factory=threading.Lock)
    began: float = -math.inf
    ended: float = math.inf
    #: The watcher's cursor on pods as it began: it is newer than every state of a pod up to that.
    cursor: str = ""
    answer: Obj | Exception | None = None


class Workflows:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._clock = wiring, wiring.clock
        self._reads: dict[Key, _Read] = {}
        self._lock = threading.Lock()

    def of(self, pod: Pod, since: float, *, stored: bool = False) -> Obj | None:
        """As it was after `since` on the monotonic clock or, with `stored`, after this state of the pod was stored.

        None if it is gone. The answer is shared, and must not be changed.
        """
        if not (key := Key.workflow_of(pod)).uid:
            return None
        asked = self._clock.monotonic()
        with self._lock:
            self._reads = {other: read for other, read in self._reads.items() if asked - read.ended < KEPT_SECONDS}
            read = self._reads.setdefault(key, _Read())
        if not read.lock.acquire(timeout=WAIT_SECONDS):
            raise ChangedError
        try:
            # Argo can act on a stored failure at any moment. A failed read serves only those who waited for it.
            recent = stored and asked - read.ended < STORED_SECONDS and sightings.has_reached(read.cursor, pod)
            failed = isinstance(read.answer, Exception) and read.ended < asked
            if failed or not (read.began > since or recent):
                self._renew(read, key, pod)
            answer = read.answer
        finally:
            read.lock.release()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _renew(self, read: _Read, key: Key, pod: Pod) -> None:
        cursor = sightings.cursor(self._wiring, pod)
        read.cursor, read.began, read.ended = cursor, self._clock.monotonic(), math.inf
        read.answer = attempt(lambda: self._wiring.cluster.workflow(key))
        read.ended = self._clock.monotonic()
