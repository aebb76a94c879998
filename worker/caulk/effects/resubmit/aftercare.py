"""What follows a deletion: confirm the new pod, and mend what the old one left behind."""

import time
from collections.abc import Sequence

import structlog
from msgspec.structs import replace

from caulk.clients.kubernetes import is_brief, reference
from caulk.core import plan
from caulk.core.derive.rows import Attempt
from caulk.core.encoding import dump, load
from caulk.core.plan import State
from caulk.core.pods import Failure
from caulk.core.reasons import Reason
from caulk.core.rules.resubmit import aftercare
from caulk.effects.cluster import Cluster, optional
from caulk.store import derived, ledger, pauses
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.faults import ApiError
from caulk_events.models import Obj

log = structlog.get_logger()

ATTEMPT, CAUSE, PREVIOUS_HOST = "caulk/attempt", "caulk/cause", "caulk/previous-host"
_CAUSE_LENGTH = 500
_STORE_SECONDS = 20


class Aftercare:
    def __init__(self, cluster: Cluster, database: Database) -> None:
        self._cluster, self._database = cluster, database

    def __call__(self, key: Key) -> float | None:
        with self._database.read() as connection:
            rows = [
                row for row in ledger.acted_on(connection, [key.uid]) if row.acted_at and row.namespace == key.namespace
            ]
            attempts = derived.of_nodes(connection, Attempt, {(key.uid, row.node_id) for row in rows})
        last = {node: max(found, key=lambda attempt: attempt.age_order) for (_, node), found in attempts.items()}
        unconfirmed = [row for row in rows if row.state == State.INTENDED]
        ended = {r.node_id: r for r in rows if r.node_id in last and aftercare.may_have_stuck_result(last[r.node_id])}
        if not unconfirmed and not ended:
            return None
        workflow = self._cluster.read(argo.WORKFLOW, *key)
        waiting = [row for row in unconfirmed if not self._confirm(row, workflow, attempts[key.uid, row.node_id])]
        settled = [
            self._complete_result(row, workflow, last[node_id])
            for node_id, row in ended.items()
            if workflow and aftercare.has_failed(node_id, workflow)
        ]
        if not all(settled):
            return 0
        if not waiting:
            return None
        # Argo needs about 10 s, but a suspended workflow can take days. Events wake the pass sooner.
        return min(max((time.time() - max(row.acted_at or 0 for row in waiting)) / 2, 2), 60)

    def _confirm(self, row: Action, workflow: Obj | None, attempts: Sequence[Attempt]) -> bool:
        """Close the row if its outcome is known. `workflow` was read before now, and `attempts` are stored."""
        deleted = load(row.inputs)["pod"]
        # In a burst every event wakes this pass. While the store is following the pod, it will show the new one.
        followed = any(attempt.uid == row.target_uid for attempt in attempts)
        if followed and time.time() - (row.acted_at or 0) < _STORE_SECONDS:
            if aftercare.outcome(deleted, None, attempts, workflow) is None:
                return False
        pod = self._cluster.read(argo.POD, row.namespace, row.target)
        outcome = aftercare.outcome(deleted, pod, attempts, workflow)
        if outcome is None:
            return False
        acting = self._cluster.may_act(row.rule, row.namespace)
        if outcome.lost:
            message = f"{outcome.lost} {row.message}"
            if acting and workflow:
                self._cluster.tell(row, None, "ResubmissionLost", message, warning=True)
            with self._database.write() as connection:
                ledger.move(connection, row, State.LOST, message=message)
            log.warning("the deleted pod was not replaced", pod=row.target, cause=outcome.lost)
            return True
        if acting:
            self._announce(row, pod if pod and pod["metadata"]["uid"] == outcome.new_uid else None)
        with self._database.write() as connection:
            ledger.move(connection, row, State.DONE, result_uid=outcome.new_uid)
        log.info("Argo replaced the deleted pod", pod=row.target, task=row.task)
        return True

    def _announce(self, row: Action, pod: Obj | None) -> None:
        inputs = load(row.inputs)
        attempt = sum(inputs["counts"].values()) + 2
        cause = str(Failure(**inputs["failure"]))[:_CAUSE_LENGTH]
        if pod:
            notes = {ATTEMPT: str(attempt), CAUSE: f"{row.reason}: {cause}", PREVIOUS_HOST: row.host or ""}
            with optional("annotate the new pod"):
                self._cluster.client.patch_metadata(pod, annotations=notes)
        how = "Replaced" if row.unaided else "Resubmitted by caulk"
        message = f"{how} as attempt {attempt}. The last pod failed on {row.host} before main started: {cause}"
        self._cluster.tell(row, pod["metadata"]["uid"] if pod else None, "Resubmitted", message)

    def _complete_result(self, row: Action, workflow: Obj, last: Attempt) -> bool:
        """Argo 3.5.3 and later wait for ever on a result that a deleted pod began and no later pod finished.

        False if the result changed after it was judged.
        """
        pod = self._cluster.read(argo.POD, row.namespace, row.target)
        result = self._cluster.read(argo.TASK_RESULT, row.namespace, row.node_id)
        stuck = aftercare.result_is_stuck(row.node_id, workflow, pod, result)
        with self._database.read() as connection:
            earlier = ledger.find(connection, plan.RESUBMIT, plan.COMPLETE_RESULT, last.uid)
            paused = pauses.covering(connection, row.rule, row.namespace)
        if stuck and (paused or not self._cluster.may_act(row.rule, row.namespace)):
            return True
        if not (earlier.state == State.INTENDED if earlier else stuck):
            return True
        now = time.time()
        mend = replace(
            row,
            action=plan.COMPLETE_RESULT,
            target_uid=last.uid,
            target=row.node_id,
            budget="",
            state=State.INTENDED.value,
            reason=Reason.RESULT_INCOMPLETE.value,
            message="A deleted pod left its task result incomplete, and Argo would have waited for it for ever.",
            host_fault=False,
            relapse=False,
            intended_at=None,
            inputs=dump({"result": result}),
            log=None,
            at=now,
            updated_at=now,
            acted_at=None,
            result_uid=None,
        )
        with self._database.write(ledger.LOCK) as connection:
            ledger.record(connection, mend)
        try:
            if stuck and not self._mark_complete(row, workflow, result):
                return False
        except ApiError as error:
            if is_brief(error):
                raise
            with self._database.write() as connection:
                ledger.move(connection, mend, State.FAILED, message=f"It could not be completed, as {error}.")
            log.error("cannot complete a task result; grant `patch` and `create` on them", cause=str(error))
            return True
        with self._database.write() as connection:
            ledger.move(connection, mend, State.DONE, acted_at=time.time())
        log.info("marked an abandoned task result complete", node=row.node_id)
        return True

    def _mark_complete(self, row: Action, workflow: Obj, result: Obj | None) -> bool:
        client, labels = self._cluster.client, {argo.RESULT_COMPLETE_LABEL: "true"}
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
