"""Keep a kubelet's report of a failed start from Argo until the pod is judged.

A kubelet sends its reports one at a time, so waiting stalls its host. But it sends a refused report again.
"""

import structlog
from redis import RedisError

from caulk.admission.review import Answer, Review, Reviewer
from caulk.clock import Clock
from caulk.domain import pods
from caulk.domain.encoding import digest, dump
from caulk.domain.keys import Key, Lane
from caulk.domain.snapshot import Seen, Snapshot
from caulk.engine.wiring import Wiring
from caulk.features.resubmit.holds import MOST_BOUNDS, Holds, Report, Turn
from caulk.features.resubmit.logic import rule
from caulk.features.resubmit.settings import ResubmitSettings
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Event, EventType
from caulk_events.stream import Entry

log = structlog.get_logger()

#: How long after its arrival a first report may wait for its verdict, before it is refused.
AT_ONCE_SECONDS = 0.25
#: Redis ends a wait up to 0.1 s late.
_MARGIN_SECONDS = 0.15
_MISSES, _REST_SECONDS = 2, 5
_ATTENDED_SECONDS = 0.5
_REFUSAL = (
    "caulk is keeping this failed start from Argo while it decides whether to have the pod made again. Nothing needs "
    "doing: the kubelet sends the report again, and within {seconds} s the pod is deleted or the report accepted, "
    "or within {longest} s in a burst or while the API server is slow. `caulk pause` lets all reports through."
)


class _Patience:
    """After so many misses in a row, something is not tried for a while."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._misses, self._until = clock, 0, 0.0

    @property
    def is_spent(self) -> bool:
        return self._clock.monotonic() < self._until

    def note(self, *, missed: bool) -> None:
        self._misses = self._misses + 1 if missed else 0
        if self._misses >= _MISSES:
            self._until = self._clock.monotonic() + _REST_SECONDS


class Hold(Reviewer[ResubmitSettings]):
    """Whatever will not be deleted is let through at once."""

    uses = ("database",)

    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        # Workers can look alive and still give no verdict, as when SQL hangs.
        self._with_redis, self._with_workers = _Patience(self.clock), _Patience(self.clock)
        self._attended_until = 0.0

    def __call__(self, review: Review) -> Answer:
        settings = self.settings
        if review.dry_run or review.sub_resource != "status" or not settings.acts(self.rule):
            return Answer()
        pod, stored = self.wiring.trim.pod(review.object), self.wiring.trim.pod(review.old_object)
        verdict = rule.decide(Snapshot(self.clock.now(), pod, Seen.of(stored)), settings.judging)
        if not (settings.covers(pod) and verdict.act and verdict.failure):
            return Answer()
        if self._with_redis.is_spent:
            return Answer("unattended")
        until = review.received + rule.unstored_seconds(verdict.failure)
        report = Report(pod["status"], stored, until)
        # A controller of the control plane gives up on what it was doing if it is refused.
        refusing = settings.resubmit_hold_seconds and not review.user_info.is_control_plane
        try:
            answer = (self._refuse if refusing else self._wait)(pod, report, review)
        except RedisError:
            self._with_redis.note(missed=True)
            raise
        self._with_redis.note(missed=False)
        return answer

    def _refuse(self, pod: Pod, report: Report, review: Review) -> Answer:
        holds, key, seconds = self.wiring.once(Holds), Key.of(pod), self.settings.resubmit_hold_seconds
        if (free := self.actions.seems_free(key.namespace)) is None:
            return self._wait(pod, report, review)
        if not free:
            return Answer()
        if not self._is_attended(seconds):
            return Answer("unattended")
        turn, published = holds.take_turn(key, pods.host(pod) or "", seconds)
        if turn == Turn.CROWDED:
            return self._wait(pod, report, review)
        if turn == Turn.JUDGED:
            return Answer()
        if turn == Turn.EXPIRED:
            log.warning("no verdict came in time, so the report goes through", pod=key.name, namespace=key.namespace)
            return Answer("expired")
        self._hand_over(pod, report, published)
        at_once = min(
            review.received + AT_ONCE_SECONDS - self.clock.monotonic(), review.seconds_left() - _MARGIN_SECONDS
        )
        if turn == Turn.FIRST and holds.wait(key.uid, at_once):
            return Answer("held")
        return Answer("refused", refusal=_REFUSAL.format(seconds=seconds, longest=seconds * MOST_BOUNDS))

    def _is_attended(self, seconds: float) -> bool:
        """A yes stands for a moment, as asking costs more than all else that a resent report needs."""
        if (now := self.clock.monotonic()) >= self._attended_until:
            if self.wiring.queue.silence(Lane.RESCUE) >= seconds or not self.wiring.stream.has_room():
                return False
            self._attended_until = now + _ATTENDED_SECONDS
        return True

    def _wait(self, pod: Pod, report: Report, review: Review) -> Answer:
        if self._with_workers.is_spent or not self.wiring.queue.alive(Lane.RESCUE) or not self.wiring.stream.has_room():
            return Answer("unattended")
        key = Key.of(pod)
        self._hand_over(pod, report)
        answered = self.wiring.once(Holds).wait(key.uid, review.seconds_left() - _MARGIN_SECONDS)
        self._with_workers.note(missed=not answered)
        if not answered:
            log.warning("no verdict came in time, so the report goes through", pod=key.name, namespace=key.namespace)
        return Answer("held" if answered else "timeout")

    def _hand_over(self, pod: Pod, report: Report, published: str = "") -> None:
        """What the report shows is on record before any worker can act on it. A mere resend adds nothing."""
        key, stored = Key.of(pod), report.before
        content = digest([dump(report.status), dump(stored.get("status"))])
        if is_new := content != published:
            event = Event(kind=argo.POD, type=EventType.REPORTED, at=self.clock.now(), object=dict(pod))
            self.wiring.stream.append([Entry(event.encode(), (Seen.of(stored) | Seen.of(pod)).facts(key.uid))])
        self.wiring.once(Holds).begin(key.uid, report, content if is_new else None)
        self.wiring.wake(Lane.RESCUE, [str(key)])
