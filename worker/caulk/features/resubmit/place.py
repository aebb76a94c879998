"""Steer a replacement pod to another host and, on request, any new GPU pod away from bad ones."""

import msgspec
from sqlalchemy import Connection

from caulk.admission.review import Answer, Review, Reviewer
from caulk.domain.starts.judge import budget, opts_out
from caulk.engine.wiring import Wiring
from caulk.features.resubmit.logic import placement
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.store import tallies
from caulk_events.keeplist import Pod
from caulk_events.trim import is_task_pod

#: How long a namespace's bad hosts serve its first tries, which come by the thousand in a fan-out.
_KEPT_SECONDS = 1


class Place(Reviewer[ResubmitSettings]):
    uses = ("database",)

    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._bad: dict[str, tuple[float, list[str]]] = {}

    def __call__(self, review: Review) -> Answer:
        settings = self.settings
        if review.operation != "CREATE" or not (settings.avoid_bad_hosts and settings.acts(self.rule)):
            return Answer()
        pod = self.wiring.trim.pod(review.object)
        if not is_task_pod(pod) or not settings.judging.covers(pod):
            return Answer()
        with self.database.read() as connection:
            own = tallies.hosts_of_task(connection, budget(pod))
            if not (own or self._steers_first_try(pod)) or self.actions.pause(review.namespace, connection):
                return Answer()
            bad = self._bad_hosts(connection, review.namespace, afresh=bool(own))
        # A task that caulk has resubmitted is where it may act.
        if not own and not (bad and self.actions.may_act(review.namespace)):
            return Answer()
        # Against the whole pod: adding a parent that only trimming had removed would replace it.
        patch = placement.patch(msgspec.json.decode(review.object), own, bad)
        return Answer("patched", patch) if patch else Answer()

    def _steers_first_try(self, pod: Pod) -> bool:
        settings = self.settings
        wanted = settings.avoid_bad_hosts_always and settings.covers(pod) and not opts_out(pod)
        return wanted and settings.judging.asks_for_gpu(pod)

    def _bad_hosts(self, connection: Connection, namespace: str, *, afresh: bool) -> list[str]:
        until, found = self._bad.get(namespace, (0, []))
        if afresh or not found or self.clock.monotonic() >= until:
            since, tasks = self.clock.now() - self.settings.bad_host_seconds, self.settings.bad_host_tasks
            found = tallies.bad_hosts_for(connection, namespace, since, tasks, placement.MAX_HOSTS)
            self._bad[namespace] = self.clock.monotonic() + _KEPT_SECONDS, found
        return found
