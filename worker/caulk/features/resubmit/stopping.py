"""Stop a pod whose `main` its host cannot create, so that its kubelet says for good whether `main` ever was.

Deleting such a pod is never safe: `main` can start at the kubelet's next try, and Argo would run it again. A pod that
is stopped ends as Failed whatever happened, and is then judged like any other.
"""

from dataclasses import replace

import structlog

from caulk.domain.keys import Key
from caulk.domain.objects import annotations
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import hung
from caulk.domain.verdicts import OPEN, State, Verdict
from caulk.engine.controller import Part
from caulk.errors import ChangedError
from caulk.features.resubmit.logic import wishes
from caulk.features.resubmit.logic.wishes import STOP
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.store import ledger
from caulk.store.ledger import Action

log = structlog.get_logger()


class Stops(Part[ResubmitSettings]):
    def stop(self, found: Snapshot, verdict: Verdict, until: float) -> None:
        """The pod must still be as it was judged, and the reads behind the verdict good `until` then."""
        pod = found.pod
        assert verdict.failure
        patch = hung.stop(pod, verdict.failure)

        def act() -> bool:
            if self.clock.monotonic() >= until:
                raise ChangedError
            return self.cluster.client.patch_unchanged(pod, patch)

        wish = wishes.stop(found, verdict, self.settings.guard)
        if self.actions.perform(wish, act, failure="It could not be stopped") == State.DONE:
            log.info("stopped a pod whose main cannot be created", pod=wish.target.name, host=wish.target.host)
            message = f"caulk has ended the pod by a deadline, to resubmit it if main never started: {verdict.failure}"
            self.actions.tell(wish.target, wish.target.uid, "StoppedStuck", message, warning=True)

    def settle(self, key: Key) -> None:
        """Close a row that a conflict, a crash or a pause left open."""
        row = self._row(key.uid)
        if row is None or row.state not in OPEN:
            return
        pod = self.cluster.pod(*key)
        if pod and hung.was_stopped(pod) and row.state == State.INTENDED:
            self.actions.conclude(row, State.DONE, acted_at=self.clock.now())
        elif not (pod and row.state == State.DEFERRED and self.settings.judging.may_hang(pod, self.clock.now())):
            message = f"The pod changed before caulk stopped it. {row.message}"
            reason = Reason.NO_FAILURE if pod else Reason.POD_GONE
            self.actions.conclude(row, State.LEFT, reason=reason.value, message=message)

    def vouched(self, found: Snapshot) -> Snapshot:
        """Whoever may edit a pod can write caulk's annotation, so it counts only beside the ledger's row."""
        meta = found.pod["metadata"]
        if hung.STOPPED not in annotations(found.pod):
            return found
        if (row := self._row(meta["uid"])) and row.state in (State.INTENDED, State.DONE):
            return found
        others = {name: value for name, value in meta["annotations"].items() if name != hung.STOPPED}
        return replace(found, pod=found.pod | {"metadata": meta | {"annotations": others}})

    def _row(self, uid: str) -> Action | None:
        with self.database.read() as connection:
            return ledger.find(connection, self.rule, STOP, uid)
