"""Hold a kubelet's report of a failed start until the pod is deleted, so that Argo cannot see it first."""

import time
from collections.abc import Callable

import structlog
from redis import RedisError

from caulk.core import plan
from caulk.core.rules.resubmit import rule as resubmit
from caulk.core.snapshot import Seen, Snapshot
from caulk.holds import Holds, Report
from caulk.services.admission import Answer, Review
from caulk.settings import Settings
from caulk.workqueue import Key, Lane, WorkQueue
from caulk_events import argo
from caulk_events.models import Event, EventType, Obj
from caulk_events.stream import Entry, Stream
from caulk_events.trim import Trimmer

log = structlog.get_logger()

SECONDS = 2.0
#: Workers can look alive and still give no verdict, as when SQL hangs. After so many misses in a row, holding rests.
_MISSES, _REST_SECONDS = 2, 5


class Hold:
    """A kubelet sends its reports one at a time, so whatever will not be deleted is let through at once."""

    def __init__(
        self,
        settings: Settings,
        stream: Stream,
        queue: WorkQueue,
        holds: Holds,
        send: Callable[[Lane, list[str]], None],
    ) -> None:
        self._settings, self._stream, self._queue, self._holds, self._send = settings, stream, queue, holds, send
        self._trim = Trimmer(settings.masks)
        self._misses, self._resting_until = 0, 0.0

    def __call__(self, review: Review) -> Answer:
        settings = self._settings
        if review.dry_run or review.sub_resource != "status" or not settings.acts(plan.RESUBMIT):
            return Answer()
        pod = self._trim(argo.POD, review.object)
        stored = self._trim(argo.POD, review.old_object)
        verdict = resubmit.decide(Snapshot(time.time(), pod, Seen.of(stored)), settings.resubmit)
        if not (settings.covers(pod) and verdict.act and verdict.failure):
            return Answer()
        until = review.received + resubmit.unstored_seconds(verdict.failure)
        if time.monotonic() < self._resting_until:
            return Answer("unattended")
        try:
            return self._hold(pod, stored, until, review)
        except RedisError:
            self._missed()
            raise

    def _hold(self, pod: Obj, stored: Obj, until: float, review: Review) -> Answer:
        if not self._queue.alive(Lane.RESCUE) or not self._stream.has_room():
            return Answer("unattended")
        key, event = Key.of(pod), Event(kind=argo.POD, type=EventType.REPORTED, at=time.time(), object=pod)
        self._stream.append([Entry(event.encode(), (Seen.of(stored) | Seen.of(pod)).marks(key.uid))])
        self._holds.begin(key.uid, Report(pod["status"], stored.get("status", {}), until))
        self._queue.mark(Lane.RESCUE, [str(key)])
        self._send(Lane.RESCUE, [str(key)])
        if self._holds.wait(key.uid, review.seconds_left() - 0.15):  # Redis ends a wait up to 0.1 s late
            self._misses = 0
            return Answer("held")
        log.warning("no verdict came in time, so the report goes through", pod=key.name, namespace=key.namespace)
        self._missed()
        return Answer("timeout")

    def _missed(self) -> None:
        self._misses += 1
        if self._misses >= _MISSES:
            self._resting_until = time.monotonic() + _REST_SECONDS
