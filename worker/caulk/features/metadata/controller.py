"""Patch, late, the pods that the webhook missed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import structlog
from sqlalchemy import Connection

from caulk.clients.kubernetes import is_brief
from caulk.config.settings import Settings
from caulk.domain import times
from caulk.domain.encoding import dump, load
from caulk.domain.keys import Key
from caulk.domain.verdicts import State, Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.controller import Change, Controller, Result
from caulk.features.metadata import store
from caulk.features.metadata.logic import rule as metadata
from caulk.features.metadata.logic.pipeline import Pipeline
from caulk.features.metadata.logic.reasons import Reason
from caulk.features.metadata.logic.rule import Changes, Correction
from caulk.features.metadata.reading import live_pipeline, whole_metadata
from caulk.store import ledger
from caulk.store.ledger import Action
from caulk_events import argo
from caulk_events.faults import ApiError
from caulk_events.keeplist import Pod
from caulk_events.models import EventType, Obj
from caulk_events.trim import Trimmer, is_task_pod

log = structlog.get_logger()

#: Pods in one reconcile, so that a wide loop does not keep a worker from other workflows.
BATCH = 50
PAUSED_SECONDS = 10
EVENT = "MetadataPatchedLate"
#: How long after its end a resync still looks at a workflow.
_RECENT_SECONDS = 3600
_NOT_NEW = (EventType.MODIFIED, EventType.DELETED, EventType.VANISHED, EventType.REPORTED)
_GONE = Correction(Reason.POD_GONE, "The pod was gone before it could be patched.")
_TRIM = Trimmer()


class LatePatcher(Controller[Settings]):
    def record(self, change: Change) -> None:
        for pod in _new_pods(change):
            if (stamp := metadata.stamped(pod)) and stamp[0] == metadata.AT_CREATION:
                message = f"The pod was corrected as it was created. {metadata.describe(stamp[1])}"
                self.actions.record(change.connection, _wish(Target.of_pod(pod), Reason.CORRECTED, message, stamp[1]))

    def on_stored(self, change: Change) -> Iterable[Key]:
        """Either a pod that needs a patch or its Workflow may be the later to arrive."""
        new: dict[str, list[Pod]] = {}
        for pod in filter(metadata.may_need, _new_pods(change)):
            new.setdefault(Key.workflow_of(pod).uid, []).append(pod)
        arrived = [
            workflow["metadata"]["uid"]
            for workflow in _new(change, argo.WORKFLOW)
            if argo.KFP_V2_LABEL in workflow.get("spec", {}).get("podMetadata", {}).get("labels", ())
        ]
        yield from self._with_wrong_pods(change.connection, arrived)
        for key, found in store.stored_pipelines(change.connection, new):
            if any(metadata.decide(pod, found).changes for pod in new[key.uid]):
                yield key

    def resync(self, connection: Connection) -> Iterable[Key]:
        since, acting = times.to_text(self.clock.now() - _RECENT_SECONDS), self.actions.may_act("")
        return self._with_wrong_pods(connection, store.workflows_to_judge(connection, since, acting=acting))

    def _with_wrong_pods(self, connection: Connection, uids: Sequence[str]) -> Iterator[Key]:
        for key, found in store.stored_pipelines(connection, uids):
            if any(store.wrong_pods(connection, key, found, acting=self.actions.may_act(""))):
                yield key

    def reconcile(self, key: Key) -> Result:
        with self.database.read() as connection:
            stored = dict(store.stored_pipelines(connection, [key.uid])).get(key)
        if stored is None:
            return None
        mode = self.actions.mode(key.namespace)
        with self.database.read() as connection:
            found = store.wrong_pods(connection, key, stored, acting=mode.is_free)
            wrong = [_wish(Target.of_pod(pod), each.reason, each.message, each.changes) for pod, each in found]
            unfinished = [row for row in ledger.still_open(connection, self.rule) if row.about.workflow == key]
        if not mode.is_free:
            for wish in wrong:
                self.actions.propose(wish, mode.acting)
            for row in () if mode.acting else unfinished:
                self._give_up(row)
            return PAUSED_SECONDS if mode.is_paused and (wrong or unfinished) else None
        due: list[Action | Wish] = [*unfinished, *wrong]
        live = live_pipeline(self.cluster, key) if due else None
        for each in due[:BATCH]:
            self._patch(each, live)
        return 0 if len(due) > BATCH else None

    def _live(self, target: Target) -> Pod | None:
        data = self.cluster.client.get(argo.POD, target.workflow.namespace, target.name)
        pod = whole_metadata(data) if data else None
        return pod if pod and pod["metadata"]["uid"] == target.uid else None

    def _give_up(self, row: Action) -> None:
        """caulk was told to observe while the row was open."""
        if not self._was_patched(row, self._live(row.about) if row.state == State.INTENDED else None):
            wish = Wish(metadata.PATCH, row.about, Verdict(True, row.reason, row.message), load(row.inputs))
            self.actions.settle(wish, acting=False)

    def _was_patched(self, row: Action | None, pod: Pod | None) -> bool:
        """A worker may have died between the patch and the ledger."""
        if not (row and pod and row.state == State.INTENDED and metadata.stamped(pod)):
            return False
        self._finish(row)
        return True

    def _patch(self, due: Action | Wish, live: Pipeline | None) -> None:
        """The stored objects only raised the suspicion. The live ones, which are not trimmed, decide."""
        target, row = (due.target, None) if isinstance(due, Wish) else (due.about, due)
        pod = self._live(target)
        if isinstance(due, Wish) and pod and metadata.stamped(pod):
            row = self.actions.propose(due, True)  # it was patched, and the ledger has lost the row
        if self._was_patched(row, pod):
            return
        found = metadata.decide(pod, live) if pod else _GONE
        for attempt in (found, *([rest] if (rest := found.without_kueue()) != found else [])):
            if not (pod and attempt.changes):
                self._leave(target, attempt)
                return
            wish = _wish(target, Reason.PATCHED_LATE, attempt.late_message, attempt.changes)
            if not (row := self.actions.propose(wish, True, row)) or row.state != State.INTENDED:
                return
            if (refusal := self._send(pod, attempt.changes)) is None:
                self._finish(row)
                return
            if not self._live(target):
                self._leave(target, _GONE)
                return
        if row:
            message = f"The API server refused the patch: {refusal}. {found.message}"
            self.actions.conclude(
                row, State.FAILED, reason=Reason.PATCH_REFUSED.value, message=message, inputs=row.inputs
            )
            log.error("cannot patch a pod's metadata", pod=target.name, cause=refusal)

    def _send(self, pod: Pod, changes: Changes) -> str | None:
        """Why the patch was refused, or None."""
        patch = cast(Any, metadata.as_merge_patch(metadata.with_stamp(changes, metadata.LATE)))
        try:
            taken = self.cluster.client.patch_metadata(pod | {"kind": argo.POD}, **patch)
        except ApiError as error:
            if is_brief(error):
                raise
            return str(error)
        return None if taken else "it, or an admission policy, found the result invalid"

    def _finish(self, row: Action) -> None:
        self.actions.post(
            argo.POD, Key(row.namespace, row.target, row.target_uid), EVENT, EVENT, row.message, warning=True
        )
        self.actions.warn_once(row.about.workflow, EVENT, f"Task {row.task}, and perhaps others: {row.message}")
        self.actions.conclude(
            row, State.DONE, acted_at=self.clock.now(), reason=row.reason, message=row.message, inputs=row.inputs
        )
        log.info("patched a pod's metadata after its creation", pod=row.target, task=row.task)

    def _leave(self, target: Target, found: Correction) -> None:
        verdict = Verdict(False, found.reason, found.message)
        self.actions.settle(Wish(metadata.PATCH, target, verdict, {"patch": found.merge_patch}))


def _new(change: Change, kind: str) -> Iterator[Obj]:
    return (event.object for event in change.events if event.kind == kind and event.type not in _NOT_NEW)


def _new_pods(change: Change) -> Iterator[Pod]:
    return (cast(Pod, pod) for pod in _new(change, argo.POD) if is_task_pod(pod))


def _wish(target: Target, reason: Reason, message: str, changes: Changes) -> Wish:
    return Wish(metadata.PATCH, target, Verdict(True, reason, message), {"patch": _trimmed(changes)})


def _trimmed(changes: Changes) -> Obj:
    """The ledger holds no value that a stored pod would not."""
    patch = metadata.as_merge_patch(changes)
    written = {key: value for key, value in patch["annotations"].items() if value is not None}
    kept = _TRIM(argo.POD, dump({"metadata": {"name": "", "annotations": written}}))["metadata"]["annotations"]
    return patch | {"annotations": patch["annotations"] | kept}
