"""Steer a replacement pod to another host."""

import msgspec

from caulk.admission.review import Answer, Review, Reviewer
from caulk.domain.starts.judge import budget
from caulk.features.resubmit.logic import placement
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.store import tallies
from caulk_events.trim import is_task_pod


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
