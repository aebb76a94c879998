"""The reads behind the resubmit rule's snapshot, and the deletion."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import msgspec

from caulk.core import names, pods, snapshot
from caulk.core.derive.fold import written_at
from caulk.core.rules.resubmit import evidence, stuck
from caulk.core.rules.resubmit.rule import FINALIZERS, statuses_erased
from caulk.core.snapshot import Seen, Snapshot
from caulk.effects.cluster import Cluster, optional
from caulk.effects.resubmit.rows import workflow_of
from caulk.settings import Settings
from caulk.store import progress, runs
from caulk.store.database import Database
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.faults import ApiError, ApiUnreachableError
from caulk_events.models import Obj
from caulk_events.scopes import Scope
from caulk_events.stream import Stream


class ChangedError(Exception):
    """The pod changed between the verdict and the act, or may have, and must be judged again."""


class FinalizerKeptError(Exception):
    """The pod is as it was read, so an admission policy must have refused the patch."""

    def __str__(self) -> str:
        return "the API server refused to remove Argo's or Kueue's finalizer"


class Resubmitter:
    def __init__(self, cluster: Cluster, database: Database, stream: Stream, settings: Settings) -> None:
        self._cluster, self._database, self._stream, self._settings = cluster, database, stream, settings
        self._logs = ThreadPoolExecutor(16, "log")

    def live_pod(self, key: Key) -> tuple[Obj, bytes] | None:
        """The pod with this very UID, trimmed and as it came."""
        data = self._cluster.client.get(argo.POD, key.namespace, key.name)
        if data and (pod := self._cluster.trim(argo.POD, data))["metadata"]["uid"] == key.uid:
            return pod, data
        return None

    def gather(self, pod: Obj, *, gone: bool = False) -> Snapshot:
        """The Workflow is read last, since the phase of its node is what must be freshest."""
        found = self.history(pod, gone=gone)
        if not gone and self._settings.resubmit.may_be_stuck(pod, found.now):
            client = self._cluster.client
            with optional("tell whether a pod is stuck; grant `list` on events and `get` on node leases"):
                found = replace(found, events=client.events_of(pod), lease=client.lease_of(pods.host(pod) or ""))
            if not stuck.failure(found, self._settings.resubmit_stuck_seconds):
                return found
        owner = workflow_of(pod)
        workflow = self._cluster.read(argo.WORKFLOW, *owner) if owner.uid else None
        return replace(found, workflow=workflow, workflow_gone=workflow is None)

    def history(self, pod: Obj, *, gone: bool = False) -> Snapshot:
        """Everything that was seen of the pod."""
        key = Key.of(pod)
        scope = self._scope(key)
        # Intake removes a mark only after SQL has the fact, so the marks must be read first.
        cursor, marks = self._stream.progress(scope, snapshot.EVERYTHING.marks(key.uid))
        with self._database.read() as connection:
            cursor = cursor or progress.cursors(connection).get(scope, "")
            stored = runs.attempt(connection, key.uid)
        found = Snapshot(
            now=time.time(),
            pod=pod,
            pod_gone=gone,
            seen=Seen.from_marks(key.uid, marks) | (stored.seen if stored else Seen()),
            watched=_has_reached(cursor, pod),
        )
        if (statuses_erased(pod) or found.seen.erased) and (
            result := self._cluster.read(argo.TASK_RESULT, key.namespace, names.node_of(pod)[0])
        ):
            found = replace(found, result_written_at=written_at(result))
        return found

    def is_watched(self, pod: Obj) -> bool:
        """A quick look at whether the watcher has caught up. Only `history` gives what a verdict may rest on."""
        return _has_reached(self._stream.cursors().get(self._scope(Key.of(pod)), ""), pod)

    def _scope(self, key: Key) -> str:
        return str(Scope(argo.POD, key.namespace if self._settings.namespaces else None, self._settings.instance_id))

    def read_log(self, pod: Obj, whole: bytes) -> Future[str | None]:
        """Start reading the log of the init container that failed, or else of the last that ran."""
        name = pods.logged_init(pod)

        def read() -> str | None:
            if not name:
                return None
            try:
                log = self._cluster.client.log_tail(pod, name, evidence.LINES, evidence.BYTES)
            except (ApiError, ApiUnreachableError):
                return None
            return evidence.clean(log, msgspec.json.decode(whole))

        return self._logs.submit(read)

    def delete(self, pod: Obj, until: float) -> bool:
        """Delete the pod as it was judged, or raise ChangedError. False if it had gone by itself.

        `until` is when the verdict's evidence grows too old, on the monotonic clock.
        """
        client, meta = self._cluster.client, pod["metadata"]
        if finalized := not set(FINALIZERS).isdisjoint(meta.get("finalizers", ())):
            _in_time(until)
            if not (version := client.remove_finalizers(pod, FINALIZERS)):
                if not (live := self.live_pod(Key.of(pod))):
                    return False
                raise FinalizerKeptError if pods.version(live[0]) == pods.version(pod) else ChangedError
            pod = pod | {"metadata": meta | {"resourceVersion": version}}
        _in_time(until)
        deleted = client.delete_pod(pod)
        if not deleted and self.live_pod(Key.of(pod)):
            raise ChangedError
        # A pod that was already terminating goes with its last finalizer.
        return deleted or finalized


def _in_time(until: float) -> None:
    if time.monotonic() >= until:
        raise ChangedError


def _has_reached(cursor: str, pod: Obj) -> bool:
    return cursor.isdecimal() and int(cursor) >= (pods.version(pod) or 0)
