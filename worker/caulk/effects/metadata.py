"""The reads behind the metadata rule, and the late patch of a pod that the webhook missed."""

import time
from collections.abc import Collection, Iterator
from typing import Any, TypedDict, cast

import msgspec
import structlog
from sqlalchemy import Connection

from caulk.clients.kubernetes import is_brief, reference
from caulk.core import names, plan, pods
from caulk.core.derive.parts import Parts
from caulk.core.encoding import dump, load
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.metadata import rule as metadata
from caulk.core.rules.metadata.pipeline import Pipeline
from caulk.core.rules.metadata.rule import Changes, Correction
from caulk.effects.cluster import Cluster, optional
from caulk.store import candidates, ledger, pauses
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.workqueue import Key
from caulk_events import argo, keeplist
from caulk_events.faults import ApiError
from caulk_events.models import Obj
from caulk_events.trim import Trimmer

log = structlog.get_logger()

#: Pods in one pass, so that a wide loop does not keep a worker from other workflows.
BATCH = 50
PAUSED_SECONDS = 10
EVENT = "MetadataPatchedLate"


class _Pod(TypedDict):
    metadata: keeplist.Meta


class _Status(TypedDict, total=False):
    storedWorkflowTemplateSpec: keeplist.WorkflowSpec


class _Workflow(_Pod, total=False):
    spec: keeplist.WorkflowSpec
    status: _Status


# Unlike the trimmer, these keep every annotation's value, and skip the nodes.
_POD, _WORKFLOW = msgspec.json.Decoder(_Pod), msgspec.json.Decoder(_Workflow)
_TRIM = Trimmer()


def whole_metadata(pod: bytes | msgspec.Raw) -> Obj:
    return dict(_POD.decode(pod))


def live_pipeline(cluster: Cluster, key: Key) -> Pipeline | None:
    data = cluster.client.get(argo.WORKFLOW, key.namespace, key.name)
    workflow: Obj | None = dict(_WORKFLOW.decode(data)) if data else None
    return Pipeline(workflow) if workflow and workflow["metadata"].get("uid") == key.uid else None


def stored_pipelines(connection: Connection, uids: Collection[str]) -> Iterator[tuple[Key, Pipeline]]:
    """Those of these workflows in which KFP mixes up the metadata."""
    for header, spec in candidates.specs_with_pod_metadata(connection, uids):
        workflow = Parts(header, spec, {}).whole()
        if (found := Pipeline(workflow)).is_affected:
            yield Key.of(workflow), found


def wrong_pods(connection: Connection, key: Key, found: Pipeline, *, acting: bool) -> Iterator[tuple[Obj, Correction]]:
    """The stored pods that need a patch, and for which the ledger has no last word."""
    for body in candidates.executors_to_judge(connection, key.namespace, key.uid, acting=acting):
        if (correction := metadata.decide(pod := load(body), found)).changes:
            yield pod, correction


def row_for(pod: Obj, state: State, reason: Reason, message: str, changes: Changes) -> Action:
    meta, now = pod["metadata"], time.time()
    workflow, (node_id, node_name) = meta["labels"][argo.WORKFLOW_LABEL], names.node_of(pod)
    return Action(
        rule=plan.METADATA,
        action=metadata.PATCH,
        target_uid=meta["uid"],
        target=meta["name"],
        namespace=meta["namespace"],
        workflow_uid=pods.owner_uid(pod, argo.WORKFLOW) or "",
        workflow=workflow,
        node_id=node_id,
        task=names.task_name(workflow, node_name, kfp_v2=True),
        state=state.value,
        reason=reason.value,
        message=message,
        inputs=dump({"patch": _trimmed(changes)}),
        at=now,
        updated_at=now,
    )


def _trimmed(changes: Changes) -> Obj:
    """The ledger holds no value that a stored pod would not."""
    patch = metadata.as_merge_patch(changes)
    written = {key: value for key, value in patch["annotations"].items() if value is not None}
    kept = _TRIM(argo.POD, dump({"metadata": {"name": "", "annotations": written}}))["metadata"]["annotations"]
    return patch | {"annotations": patch["annotations"] | kept}


class LatePatcher:
    def __init__(self, cluster: Cluster, database: Database) -> None:
        self._cluster, self._database = cluster, database

    def __call__(self, key: Key) -> float | None:
        with self._database.read() as connection:
            stored = dict(stored_pipelines(connection, [key.uid])).get(key)
        if stored is None:
            return None
        acting = self._cluster.may_act(plan.METADATA, key.namespace)
        with self._database.read() as connection:
            pause = pauses.covering(connection, plan.METADATA, key.namespace) if acting else None
            wrong = list(wrong_pods(connection, key, stored, acting=acting and not pause))
            unfinished = [
                row
                for state in plan.OPEN
                for row in ledger.in_state(connection, plan.METADATA, [metadata.PATCH], state)
                if row.workflow_uid == key.uid
            ]
        if pause or not acting:
            for pod, found in wrong:
                state, reason = (State.DEFERRED, Reason.PAUSED) if pause else (State.WOULD, found.reason)
                message = f"{pause}. Otherwise: {found.message}" if pause else found.message
                self._record(row_for(pod, state, reason, message, found.changes))
            if not pause:
                for row in unfinished:
                    self._give_up(row)
            return PAUSED_SECONDS if pause and (wrong or unfinished) else None
        rows = unfinished + [row_for(pod, State.INTENDED, c.reason, c.message, c.changes) for pod, c in wrong[:BATCH]]
        live = live_pipeline(self._cluster, key) if rows else None
        for row in rows[:BATCH]:
            self._patch(row, live)
        return 0 if len(unfinished) + len(wrong) > BATCH else None

    def _live(self, row: Action) -> Obj | None:
        data = self._cluster.client.get(argo.POD, row.namespace, row.target)
        pod = whole_metadata(data) if data else None
        return pod if pod and pod["metadata"]["uid"] == row.target_uid else None

    def _give_up(self, row: Action) -> None:
        """caulk was told to observe while the row was open."""
        if not self._was_patched(row, self._live(row) if row.state == State.INTENDED else None):
            self._record(msgspec.structs.replace(row, state=State.LEFT.value), State.WOULD)

    def _was_patched(self, row: Action, pod: Obj | None) -> bool:
        """A worker may have died between the patch and the ledger."""
        if patched := bool(pod and row.state == State.INTENDED and metadata.stamped(pod)):
            self._finish(row)
        return patched

    def _patch(self, row: Action, live: Pipeline | None) -> None:
        """The stored objects only raised the suspicion. The live ones, which are not trimmed, decide."""
        pod = self._live(row)
        if self._was_patched(row, pod):
            return
        found = metadata.decide(pod, live) if pod else _GONE
        if not (pod and found.changes):
            self._leave(row, found)
            return
        for attempt in (found, *([rest] if (rest := found.without_kueue()) != found else [])):
            if not attempt.changes:
                self._leave(row, attempt)
                return
            row = row_for(pod, State.INTENDED, Reason.PATCHED_LATE, attempt.late_message, attempt.changes)
            with self._database.write(ledger.LOCK) as connection:
                ledger.record(connection, row)
            if (refusal := self._send(pod, attempt.changes)) is None:
                self._finish(row)
                return
            if not self._live(row):
                self._leave(row, _GONE)
                return
        message = f"The API server refused the patch: {refusal}. {found.message}"
        self._record(
            msgspec.structs.replace(row, state=State.FAILED.value, reason=Reason.PATCH_REFUSED, message=message)
        )
        log.error("cannot patch a pod's metadata", pod=row.target, cause=refusal)

    def _send(self, pod: Obj, changes: Changes) -> str | None:
        """Why the patch was refused, or None."""
        patch = cast(Any, metadata.as_merge_patch(metadata.with_stamp(changes, metadata.LATE)))
        try:
            taken = self._cluster.client.patch_metadata(pod | {"kind": argo.POD}, **patch)
        except ApiError as error:
            if is_brief(error):
                raise
            return str(error)
        return None if taken else "it, or an admission policy, found the result invalid"

    def _finish(self, row: Action) -> None:
        with optional("post an Event"):
            pod = reference(argo.POD, row.namespace, row.target, row.target_uid)
            self._cluster.client.post_event(pod, EVENT, EVENT, row.message, warning=True)
        self._cluster.tell_once(row, EVENT, f"Task {row.task}, and perhaps others: {row.message}")
        self._record(msgspec.structs.replace(row, state=State.DONE.value, acted_at=time.time()))
        log.info("patched a pod's metadata after its creation", pod=row.target, task=row.task)

    def _leave(self, row: Action, found: Correction) -> None:
        left = {"reason": found.reason.value, "message": found.message, "inputs": dump({"patch": found.merge_patch})}
        # Only an intent can be taken back, so a row that says `would` passes through one.
        self._record(msgspec.structs.replace(row, state=State.INTENDED.value, **left), State.LEFT)

    def _record(self, row: Action, then: State | None = None) -> None:
        with self._database.write(ledger.LOCK) as connection:
            ledger.record(connection, row)
            if then:
                ledger.record(connection, msgspec.structs.replace(row, state=then.value))


_GONE = Correction(Reason.POD_GONE, "The pod was gone before it could be patched.")
