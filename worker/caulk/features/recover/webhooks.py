"""Mark a failure as it is reported, so that Argo never sees it unmarked."""

from dataclasses import replace

from caulk.admission.review import Answer, Review, Reviewer
from caulk.config.starts import StartSettings
from caulk.domain import markers, names, pods, recovery, repeatable
from caulk.domain.keys import Key
from caulk.domain.objects import labels
from caulk.domain.snapshot import Seen, Snapshot
from caulk.engine.wiring import Wiring
from caulk.features.recover import store
from caulk.features.recover.logic import rule
from caulk.features.recover.owners import Owners
from caulk.store import runs
from caulk_events.faults import ApiError, ApiUnreachableError
from caulk_events.keeplist import Pod

#: How old a look at the pauses may be, and how long a new one is awaited before the last stands.
_PAUSE_SECONDS, _PAUSE_WAIT_SECONDS = 0.5, 0.6
#: What is kept of a review's time for asking the store, when the API server is slow.
_MARGIN_SECONDS = 1


class Marker(Reviewer[StartSettings]):
    uses = ("cluster", "database")

    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._knows_pauses = False
        if self.settings.acts(rule):
            _ = self.settings.catalogue  # slow to build, and a first report gets no second chance

    def __call__(self, review: Review) -> Answer:
        if review.sub_resource != "status" or not self.settings.acts(self.rule):
            return Answer()
        pod = self.wiring.trim.pod(review.object)
        if pods.phase(pod) != "Failed" or not self.settings.covers(pod) or rule.argo_is_done(pod, None):
            return Answer()
        if (own := labels(pod).get(repeatable.LABEL)) not in (None, repeatable.YES):
            return Answer()
        found = Snapshot(self.clock.now(), pod, self._seen(self.wiring.trim.pod(review.old_object)))
        judged = recovery.if_repeatable(found, self.settings.catalogue)
        key = Key.workflow_of(pod)
        if not (judged and judged.verdict.act and key.uid and self._is_free(key.namespace)):
            return Answer()
        try:
            workflow = self.wiring.once(Owners).get(key, review.seconds_left() - _MARGIN_SECONDS)
        except (TimeoutError, ApiError, ApiUnreachableError):
            # The pod's own label is enough, as Argo retries nothing in a stopped run. In KFP it may be another task's.
            if own is None or names.is_kfp_v2(pod):
                with self.database.read() as connection:
                    if not (workflow := store.workflow(connection, key)):
                        raise
                judged = recovery.decide(replace(found, workflow=workflow), self.settings.catalogue)
        else:
            if workflow is None or rule.argo_is_done(pod, workflow):
                return Answer()
            judged = recovery.decide(replace(found, workflow=workflow), self.settings.catalogue)
        if not (judged and judged.verdict.act):
            return Answer()
        message = str(recovery.mark_of(pod, judged.diagnosis))
        return Answer("marked", [{"op": "add", "path": "/status/message", "value": message}])

    def _seen(self, stored: Pod) -> Seen:
        """A kubelet that has lost a pod's containers may first store a status that shows nothing of them."""
        seen = Seen.of(stored) | Seen(main_started=markers.of_pod(stored) is not None)
        if seen.erased and not seen.main_started:
            with self.database.read() as connection:
                if known := runs.attempt(connection, stored["metadata"]["uid"]):
                    return seen | known.seen
        return seen

    def _is_free(self, namespace: str) -> bool:
        if not self.actions.may_act(namespace):
            return False
        if self.actions.last_known_pause(namespace, _PAUSE_SECONDS, _PAUSE_WAIT_SECONDS):
            return False
        if not self._knows_pauses:  # until SQL has answered once, silence does not mean that there are none
            if self.actions.pause(namespace):
                return False
            self._knows_pauses = True
        return True
