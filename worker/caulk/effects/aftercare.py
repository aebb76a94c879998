"""What follows a deletion: confirm the new pod, and mend what the old one left behind."""

import time
from collections.abc import Sequence

import structlog
from msgspec.structs import replace

from caulk.clients.kubernetes import reference
from caulk.core import plan
from caulk.core.derive.rows import Attempt, dump, load
from caulk.core.plan import State
from caulk.core.pods import Failure
from caulk.core.reasons import Reason
from caulk.core.rules import aftercare
from caulk.effects.cluster import Cluster, optional
from caulk.store import ledger, pauses
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk_events import argo
from caulk_events.models import Obj

log = structlog.get_logger()

COMPLETE_RESULT = "complete-result"
ATTEMPT, CAUSE, PREVIOUS_HOST = "caulk/attempt", "caulk/cause", "caulk/previous-host"
_CAUSE_LENGTH = 500


class Aftercare:
    def __init__(self, cluster: Cluster, database: Database) -> None:
        self._cluster, self._database = cluster, database

    def confirm(self, row: Action, workflow: Obj | None, attempts: Sequence[Attempt]) -> bool:
        """Close the row if its outcome is known. `workflow` was read before now, and `attempts` are stored."""
        pod = self._cluster.read(argo.POD, row.namespace, row.target)
        outcome = aftercare.outcome(load(row.inputs)["pod"], pod, attempts, workflow)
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

    def complete_result(self, row: Action, workflow: Obj, last: Attempt) -> None:
        """Argo 3.5.3 and later wait for ever on a result that a deleted pod began and no later pod finished."""
        pod = self._cluster.read(argo.POD, row.namespace, row.target)
        result = self._cluster.read(argo.TASK_RESULT, row.namespace, row.node_id)
        stuck = aftercare.result_is_stuck(row.node_id, workflow, pod, result)
        with self._database.read() as connection:
            earlier = ledger.find(connection, plan.RESUBMIT, COMPLETE_RESULT, last.uid)
            paused = pauses.covering(connection, row.rule, row.namespace)
        stuck = stuck and not paused and self._cluster.may_act(row.rule, row.namespace)
        if not (earlier.state == State.INTENDED if earlier else stuck):
            return
        now = time.time()
        mend = replace(
            row,
            action=COMPLETE_RESULT,
            target_uid=last.uid,
            target=row.node_id,
            budget="",
            state=State.INTENDED.value,
            reason=Reason.RESULT_INCOMPLETE.value,
            message="A deleted pod left its task result incomplete, and Argo would have waited for it for ever.",
            host_fault=False,
            inputs=dump({"result": result}),
            log=None,
            at=now,
            updated_at=now,
            acted_at=None,
            result_uid=None,
        )
        with self._database.write(ledger.LOCK) as connection:
            ledger.record(connection, mend)
        if stuck:
            self._mark_complete(row, workflow, result)
        with self._database.write() as connection:
            ledger.move(connection, mend, State.DONE, acted_at=time.time())
        log.info("marked an abandoned task result complete", node=row.node_id)

    def _mark_complete(self, row: Action, workflow: Obj, result: Obj | None) -> None:
        client, labels = self._cluster.client, {argo.RESULT_COMPLETE_LABEL: "true"}
        if result and client.patch_metadata(result, labels=labels):
            return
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
        client.create({"apiVersion": argo.API_VERSION, "kind": argo.TASK_RESULT, "metadata": meta})
