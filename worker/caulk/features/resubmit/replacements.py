"""What follows a deletion: confirm the new pod, and mend what the old one left behind."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import structlog
from sqlalchemy import Connection

from caulk.clients.kubernetes import reference
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import load
from caulk.domain.keys import Key
from caulk.domain.objects import annotations
from caulk.domain.pods import Failure
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import DELETE
from caulk.domain.verdicts import OPEN, State, Verdict
from caulk.domain.wishes import Wish
from caulk.engine.cluster import optional
from caulk.engine.controller import Change, Controller, Result
from caulk.engine.wiring import Wiring
from caulk.features.resubmit import store
from caulk.features.resubmit.holds import MOST_BOUNDS, Holds
from caulk.features.resubmit.logic import placement, replacement, wishes
from caulk.features.resubmit.logic.wishes import AVOID_HOSTS, COMPLETE_RESULT, STOP
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.store import derived, ledger
from caulk.store.ledger import Action
from caulk_events import argo
from caulk_events.keeplist import Pod, TaskResult
from caulk_events.models import Obj

log = structlog.get_logger()

ATTEMPT, CAUSE, PREVIOUS_HOST = "caulk/attempt", "caulk/cause", "caulk/previous-host"
_CAUSE_LENGTH = 500
_STORE_SECONDS = 20
#: A namespace's burst begins when more of its pods than this are being refused. It ends with the last of them.
BURST = 16
#: How often a confirmation that gives way to a burst looks for its end.
_LOOK_SECONDS = 2


class Replacements(Controller[ResubmitSettings]):
    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._in_a_burst: set[str] = set()

    @property
    def runs(self) -> bool:
        return True

    def record(self, change: Change) -> None:
        steered = {Key.of(pod): pod for pod in change.pods() if placement.AVOIDED in annotations(pod)}
        for pod in steered.values():
            message = f"The new pod prefers hosts other than {annotations(pod)[placement.AVOIDED]}."
            wish = wishes.deletion(Snapshot(self.clock.now(), pod), Verdict(True, Reason.HOSTS_AVOIDED, message))
            self.actions.record(change.connection, replace(wish, action=AVOID_HOSTS, budget=""))

    def on_stored(self, change: Change) -> Iterable[Key]:
        deleted = ledger.acted_on(change.connection, DELETE, {uid for uid, _ in change.touched})
        return (row.about.workflow for row in deleted if (row.workflow_uid, row.node_id) in change.touched)

    def resync(self, connection: Connection) -> Iterable[Key]:
        return (row.about.workflow for row in ledger.closed_in_running_workflows(connection, DELETE))

    def key_of(self, row: Action) -> Key | None:
        return super().key_of(row) if row.action not in (DELETE, STOP) or row.acted_at else None

    def reconcile(self, key: Key) -> Result:
        if self._gives_way(key):
            return _LOOK_SECONDS
        with self.database.read() as connection:
            deleted = ledger.acted_on(connection, DELETE, [key.uid])
            rows = [row for row in deleted if row.acted_at and row.namespace == key.namespace]
            attempts = derived.of_nodes(connection, Attempt, {(key.uid, row.node_id) for row in rows})
        last = {node: max(found, key=lambda attempt: attempt.age_order) for (_, node), found in attempts.items()}
        unconfirmed = [row for row in rows if row.state == State.INTENDED]
        ended = {r.node_id: r for r in rows if r.node_id in last and replacement.may_have_stuck_result(last[r.node_id])}
        if not unconfirmed and not ended:
            return None
        workflow = self.cluster.workflow(key)
        waiting = [row for row in unconfirmed if not self._confirm(row, workflow, attempts[key.uid, row.node_id])]
        for node_id, row in ended.items():
            if workflow and replacement.has_failed(node_id, workflow):
                self._complete_result(row, workflow, last[node_id])
        if not waiting:
            return None
        # Argo needs about 10 s, but a suspended workflow can take days. Events wake the pass sooner.
        return min(max((self.clock.now() - max(row.acted_at or 0 for row in waiting)) / 2, 2), 60)

    def _gives_way(self, key: Key) -> bool:
        """What follows a deletion costs more than the deletion, and can wait. A refused report cannot."""
        if self.wiring.once(Holds).refused(key.namespace) <= (0 if key.namespace in self._in_a_burst else BURST):
            self._in_a_burst.discard(key.namespace)
            return False
        self._in_a_burst.add(key.namespace)
        with self.database.read() as connection:
            oldest = store.oldest_unconfirmed(connection, key.uid)
        return oldest is not None and self.clock.now() - oldest < self.settings.resubmit_hold_seconds * MOST_BOUNDS

    def _confirm(self, row: Action, workflow: Obj | None, attempts: Sequence[Attempt]) -> bool:
        """Close the row if its outcome is known. `workflow` was read before now, and `attempts` are stored."""
        deleted = load(row.inputs)["pod"]
        # In a burst every event wakes this pass. While the store is following the pod, it will show the new one.
        followed = any(attempt.uid == row.target_uid for attempt in attempts)
        if followed and self.clock.now() - (row.acted_at or 0) < _STORE_SECONDS:
            if replacement.outcome(deleted, None, attempts, workflow) is None:
                return False
        pod = self.cluster.pod(row.namespace, row.target)
        outcome = replacement.outcome(deleted, pod, attempts, workflow)
        if outcome is None:
            return False
        acting = self.actions.may_act(row.namespace)
        if outcome.lost:
            message = f"{outcome.lost} {row.message}"
            if acting and workflow:
                self.actions.tell(row.about, None, "ResubmissionLost", message, warning=True)
            self.actions.conclude(row, State.LOST, message=message)
            log.warning("the deleted pod was not replaced", pod=row.target, cause=outcome.lost)
            return True
        if acting:
            self._announce(row, pod if pod and pod["metadata"]["uid"] == outcome.new_uid else None)
        self.actions.conclude(row, State.DONE, result_uid=outcome.new_uid)
        log.info("Argo replaced the deleted pod", pod=row.target, task=row.task)
        return True

    def _announce(self, row: Action, pod: Pod | None) -> None:
        inputs = load(row.inputs)
        attempt = sum(inputs["counts"].values()) + 2
        cause = str(Failure(**inputs["failure"]))[:_CAUSE_LENGTH]
        if pod:
            notes = {ATTEMPT: str(attempt), CAUSE: f"{row.reason}: {cause}", PREVIOUS_HOST: row.host or ""}
            with optional("annotate the new pod"):
                self.cluster.client.patch_metadata(pod, annotations=notes)
        how = "Replaced" if row.unaided else "Resubmitted by caulk"
        message = f"{how} as attempt {attempt}. The last pod failed on {row.host} before main started: {cause}"
        self.actions.tell(row.about, pod["metadata"]["uid"] if pod else None, "Resubmitted", message)

    def _complete_result(self, row: Action, workflow: Obj, last: Attempt) -> None:
        """Argo 3.5.3 and later wait for ever on a result that a deleted pod began and no later pod finished."""
        pod = self.cluster.pod(row.namespace, row.target)
        result = self.cluster.result(row.namespace, row.node_id)
        stuck = replacement.result_is_stuck(row.node_id, workflow, pod, result)
        earlier, mode = self.actions.standing(COMPLETE_RESULT, row.namespace, last.uid)
        if (stuck and not mode.is_free) or not (earlier.state in OPEN if earlier else stuck):
            return
        why = "A deleted pod left its task result incomplete, and Argo would have waited for it for ever."
        target, verdict = (
            row.about._replace(uid=last.uid, name=row.node_id),
            Verdict(stuck, Reason.RESULT_INCOMPLETE, why, free=row.free),
        )
        wish = Wish(COMPLETE_RESULT, target, verdict, {"result": result}, first_try=row.first_try, unaided=row.unaided)
        act = partial(self._complete, row, workflow, result)
        if self.actions.perform(wish, act, lambda: not stuck, failure="It could not be completed") == State.DONE:
            log.info("marked an abandoned task result complete", node=row.node_id)

    def _complete(self, row: Action, workflow: Obj, result: TaskResult | None) -> bool:
        client, labels = self.cluster.client, {argo.RESULT_COMPLETE_LABEL: "true"}
        if result:
            return client.patch_unchanged(result, {"metadata": {"labels": labels}})
        labels[argo.WORKFLOW_LABEL] = row.workflow
        if instance := workflow["metadata"].get("labels", {}).get(argo.INSTANCE_LABEL):
            labels[argo.INSTANCE_LABEL] = instance
        owner = reference(argo.WORKFLOW, row.namespace, row.workflow, row.workflow_uid)
        meta = {
            "name": row.node_id,
            "namespace": owner.pop("namespace"),
            "labels": labels,
            "ownerReferences": [owner],
        }
        return client.create({"apiVersion": argo.API_VERSION, "kind": argo.TASK_RESULT, "metadata": meta})
