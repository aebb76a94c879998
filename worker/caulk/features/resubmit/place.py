"""Steer a replacement pod to another host and, on request, any new GPU pod away from bad ones."""

import msgspec
from sqlalchemy import Connection

from caulk.admission.review import Answer, Review, Reviewer
from caulk.domain import recovery
from caulk.domain.keys import Key
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts.judge import budget, opts_out
from caulk.domain.verdicts import ACTED
from caulk.engine.actions import Actions
from caulk.engine.wiring import Wiring
from caulk.features.resubmit import store
from caulk.features.resubmit.logic import placement
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.store import ledger, tallies
from caulk_events.keeplist import Pod
from caulk_events.trim import is_task_pod

#: How long a namespace's bad hosts serve its first tries, which come by the thousand in a fan-out.
_KEPT_SECONDS = 1
#: The rules by which a repeatable task runs again.
_RERUNS = (recovery.RULE, "retry")


class Place(Reviewer[ResubmitSettings]):
    uses = ("database",)

    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._bad: dict[str, tuple[float, list[str]]] = {}

    def __call__(self, review: Review) -> Answer:
        settings = self.settings
        if review.operation != "CREATE" or not settings.avoid_bad_hosts:
            return Answer()
        pod = self.wiring.trim.pod(review.object)
        resubmits = settings.acts(self.rule) and settings.judging.covers(pod)
        if not (is_task_pod(pod) and (resubmits or any(map(settings.acts, _RERUNS)))):
            return Answer()
        with self.database.read() as connection:
            own = self._hosts_that_ended(connection, pod)
            is_free = resubmits and not self.actions.pause(review.namespace, connection)
            own += tallies.hosts_of_task(connection, budget(pod)) if is_free else ()
            if not (own or (is_free and self._steers_first_try(pod))):
                return Answer()
            bad = self._bad_hosts(connection, review.namespace, afresh=bool(own))
        # A task that caulk has resubmitted is where it may act.
        if not own and not (bad and self.actions.may_act(review.namespace)):
            return Answer()
        # Against the whole pod: adding a parent that only trimming had removed would replace it.
        patch = placement.patch(msgspec.json.decode(review.object), own, bad)
        return Answer("patched", patch) if patch else Answer()

    def _hosts_that_ended(self, connection: Connection, pod: Pod) -> list[str]:
        """Those on which a repeatable task has died. Argo can make its next pod before the store has heard of that."""
        rules, key = [name for name in _RERUNS if self.settings.acts(name)], Key.workflow_of(pod)
        found = []
        for each in store.earlier_tries(connection, pod, placement.MAX_HOSTS) if rules else ():
            was = Snapshot(self.clock.now(), each.as_it_failed(), each.seen, pod_gone=each.deleted)
            judged = recovery.if_repeatable(was, self.settings.catalogue)
            if each.host and (judged.verdict.act if judged else each.phase != "Failed" and each.main_started):
                found.append(each.host)
        return found if found and any(self._reruns(connection, name, key) for name in rules) else []

    def _reruns(self, connection: Connection, rule: str, key: Key) -> bool:
        actions = self.wiring.once(Actions, rule)
        if actions.pause(key.namespace, connection):
            return False
        if rule == recovery.RULE:
            return actions.may_act(key.namespace)
        return any(state in ACTED for state in ledger.states_in(connection, rule, key.namespace, key.uid).values())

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
