"""Hold a kubelet's report of a failed start until the pod is deleted, and steer its replacement to another host."""

import msgspec
import structlog
from redis import RedisError

from caulk.admission.review import Answer, Review, Reviewer
from caulk.domain.keys import Key, Lane
from caulk.domain.snapshot import Seen, Snapshot
from caulk.domain.starts.judge import budget
from caulk.features.resubmit.holds import Holds, Report
from caulk.features.resubmit.logic import placement, rule
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.store import tallies
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Event, EventType
from caulk_events.stream import Entry
from caulk_events.trim import is_task_pod

log = structlog.get_logger()

#: Workers can look alive and still give no verdict, as when SQL hangs. After so many misses in a row, holding rests.
_MISSES, _REST_SECONDS = 2, 5


class Hold(Reviewer[ResubmitSettings]):
    """A kubelet sends its reports one at a time, so whatever will not be deleted is let through at once."""

    _misses, _resting_until = 0, 0.0

    def __call__(self, review: Review) -> Answer:
        settings = self.settings
        if review.dry_run or review.sub_resource != "status" or not settings.acts(self.rule):
            return Answer()
        pod = self.wiring.trim.pod(review.object)
        stored = self.wiring.trim.pod(review.old_object)
        verdict = rule.decide(Snapshot(self.clock.now(), pod, Seen.of(stored)), settings.judging)
        if not (settings.covers(pod) and verdict.act and verdict.failure):
            return Answer()
        until = review.received + rule.unstored_seconds(verdict.failure)
        if self.clock.monotonic() < self._resting_until:
            return Answer("unattended")
        try:
            return self._hold(pod, stored, until, review)
        except RedisError:
            self._missed()
            raise

    def _hold(self, pod: Pod, stored: Pod, until: float, review: Review) -> Answer:
        if not self.wiring.queue.alive(Lane.RESCUE) or not self.wiring.stream.has_room():
            return Answer("unattended")
        key, event = Key.of(pod), Event(kind=argo.POD, type=EventType.REPORTED, at=self.clock.now(), object=dict(pod))
        self.wiring.stream.append([Entry(event.encode(), (Seen.of(stored) | Seen.of(pod)).facts(key.uid))])
        self.wiring.once(Holds).begin(key.uid, Report(pod["status"], stored.get("status", {}), until))
        self.wiring.queue.add(Lane.RESCUE, [str(key)])
        self.wiring.send(Lane.RESCUE, [str(key)])
        if self.wiring.once(Holds).wait(key.uid, review.seconds_left() - 0.15):  # Redis ends a wait up to 0.1 s late
            self._misses = 0
            return Answer("held")
        log.warning("no verdict came in time, so the report goes through", pod=key.name, namespace=key.namespace)
        self._missed()
        return Answer("timeout")

    def _missed(self) -> None:
        self._misses += 1
        if self._misses >= _MISSES:
            self._resting_until = self.clock.monotonic() + _REST_SECONDS


class Place(Reviewer[ResubmitSettings]):
    """It needs no check of where caulk may act: only a task that caulk has resubmitted gets a patch."""

    uses = ("database",)

    def __call__(self, review: Review) -> Answer:
        settings = self.settings
        if review.operation != "CREATE" or not (settings.avoid_bad_hosts and settings.acts(self.rule)):
            return Answer()
        pod = self.wiring.trim.pod(review.object)
        if not is_task_pod(pod) or not settings.judging.covers(pod):
            return Answer()
        with self.database.read() as connection:
            own = tallies.hosts_of_task(connection, budget(pod))
            if not own or self.actions.pause(review.namespace, connection):
                return Answer()
            since = self.clock.now() - settings.bad_host_seconds
            bad = tallies.bad_hosts_for(
                connection, review.namespace, since, settings.bad_host_tasks, placement.MAX_HOSTS
            )
        # Against the whole pod: adding a parent that only trimming had removed would replace it.
        patch = placement.patch(msgspec.json.decode(review.object), own, bad)
        return Answer("patched", patch) if patch else Answer()
