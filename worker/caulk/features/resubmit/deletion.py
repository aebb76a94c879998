"""The reads behind a verdict on a pod, and its deletion."""

import math
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

import msgspec

from caulk.domain import cleaning, names, pods, times, workflows
from caulk.domain.derive.rows import Attempt
from caulk.domain.keys import Key
from caulk.domain.reasons import Reason
from caulk.domain.snapshot import Seen, Snapshot
from caulk.domain.starts.judge import Config
from caulk.engine import sightings
from caulk.engine.cluster import optional
from caulk.engine.wiring import Wiring
from caulk.errors import ChangedError
from caulk.features.resubmit.holds import Report
from caulk.features.resubmit.lag import Lag
from caulk.features.resubmit.logic import rule
from caulk.features.resubmit.owners import Workflows
from caulk.features.resubmit.settings import ResubmitSettings
from caulk.store import derived, runs
from caulk_events import argo
from caulk_events.faults import ApiError, ApiUnreachableError
from caulk_events.keeplist import Pod

#: The watcher is moments behind, which is quicker to wait out here than through a timer.
_CATCH_UP = (0.02, 0.04, 0.08)
#: How long a deletion may take on evidence that does not grow old.
_LONGEST_SECONDS = 15
#: Between tries on evidence that is still good, while the API server is too slow for it.
_RETRY_SECONDS = 0.1
#: Its value is the time in whole seconds, so that a pass which repeats in a loop changes the pod only once in each.
CALLED_OFF = "caulk/deletion-called-off"


class FinalizerKeptError(Exception):
    """The pod is as it was read, so an admission policy must have refused the patch."""

    def __str__(self) -> str:
        return "the API server refused to remove Argo's or Kueue's finalizer"


class Live(NamedTuple):
    """One read of a pod."""

    #: Trimmed, and with the status of a held report if that speaks for it.
    alone: Snapshot
    #: As it came. None if it is the copy that came with a report.
    whole: bytes | None
    #: When this evidence grows too old to delete by, on the monotonic clock.
    until: float
    #: By when it had come about, on the same clock.
    since: float
    #: Whether the failure is a held report's, which Argo has not seen.
    reported: bool = False

    def tells(self, config: Config) -> bool:
        """Whether there is anything to judge."""
        pod = self.alone.pod
        return bool(pods.failure(pod) or pods.main_started(pod) or config.may_be_stuck(pod, self.alone.now))


class Pods:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring, self._cluster, self._clock = wiring, wiring.cluster, wiring.clock
        self._config, self._logs = wiring.settings.of(ResubmitSettings).judging, ThreadPoolExecutor(16, "log")
        self._workflows = Workflows(wiring)

    def lag(self, namespace: str) -> Lag:
        return self._wiring.once(_lag_of, namespace)

    def read(self, key: Key, report: Report | None, *, repeat: bool) -> Live | None:
        """None if it is gone. `repeat` says that caulk may have begun to delete it."""
        with self.lag(key.namespace).timing():
            began, whole = self._clock.monotonic(), self._cluster.client.get(argo.POD, key.namespace, key.name)
        if not whole or (stored := self._cluster.trim.pod(whole))["metadata"]["uid"] != key.uid:
            return None
        pod = _before_deletion(stored) if repeat else stored
        alone, now = Snapshot(self._clock.now(), pod, Seen.of(stored)), self._clock.monotonic()
        live = Live(alone, whole, math.inf, now)
        if pods.failure(stored):
            return live
        if report and report.speaks_for(stored, now):
            alone = replace(alone, pod=pod | {"status": report.status})
            return live._replace(alone=alone, until=report.until, since=report.sent, reported=True)
        return live._replace(until=began + rule.unstored_seconds(None))

    def as_reported(self, report: Report) -> Live:
        """It saves a read when the API server is slowest. A pod that has changed since fails the deletion's check."""
        alone = Snapshot(self._clock.now(), report.before | {"status": report.status}, Seen.of(report.before))
        return Live(alone, None, report.until, report.sent, reported=True)

    def was_stored_as_failed(self, key: Key, report: Report | None) -> bool:
        if report and pods.failure(report.before):
            return True
        with self._wiring.database.read() as connection:
            attempt = runs.attempt(connection, key.uid)
        return attempt is not None and attempt.was_stored_as_failed

    def gather(self, alone: Snapshot, live: Live | None = None) -> Snapshot:
        found = self._gather(alone, live)
        if not found.watched and rule.decide(found, self._config).reason == Reason.NOT_WATCHED_YET:
            for pause in _CATCH_UP:
                self._clock.sleep(pause)
                if sightings.is_watched(self._wiring, alone.pod):
                    return self._gather(alone, live)
        return found

    def _gather(self, alone: Snapshot, live: Live | None) -> Snapshot:
        """The Workflow is read last, since the phase of its node is what must be freshest."""
        pod, client = alone.pod, self._cluster.client
        found = sightings.of_pod(self._wiring, pod, gone=alone.pod_gone)
        found = replace(found, seen=found.seen | alone.seen)
        if not alone.pod_gone and self._config.may_be_stuck(pod, found.now):
            with optional("tell whether a pod is stuck; grant `list` on events and `get` on node leases"):
                found = replace(found, events=client.events_of(pod), lease=client.lease_of(pods.host(pod) or ""))
            if not self._config.stuck(found):
                return found
        if live and live.reported:
            workflow = self._workflows.of(pod, live.since)
        else:
            workflow = self._workflows.of(pod, self._clock.monotonic(), stored=not alone.pod_gone)
        found = replace(found, workflow=workflow, workflow_gone=workflow is None)
        if workflow and workflows.nodes_are_hidden(workflow) and live and live.until < math.inf:
            return replace(found, first_of_its_node=self._is_first(pod))
        return found

    def _is_first(self, pod: Pod) -> bool:
        """Of the pods that Argo can have seen for its node. An earlier one's deletion is in the ledger at once."""
        key, node = Key.of(pod), (Key.workflow_of(pod).uid, names.node_of(pod)[0])
        with self._wiring.database.read() as connection:
            stored = derived.of_nodes(connection, Attempt, [node])[node]
        return all(each.uid == key.uid and not each.was_stored_as_failed for each in stored)

    def read_log(self, live: Live) -> Future[str | None]:
        """Start reading the log of the init container that failed, or else of the last that ran."""

        def read() -> str | None:
            if not (name := pods.logged_init(live.alone.pod)):
                return None
            client, key = self._cluster.client, Key.of(live.alone.pod)
            try:
                whole = msgspec.json.decode(live.whole or client.get(argo.POD, key.namespace, key.name) or b"null")
                if not whole or whole["metadata"]["uid"] != key.uid:
                    return None
                return cleaning.clean(client.log_tail(live.alone.pod, name, cleaning.LINES, cleaning.BYTES), whole)
            except (ApiError, ApiUnreachableError):
                return None

        return self._logs.submit(read)

    def delete(self, live: Live) -> bool:
        """Delete the pod as it was read, or raise ChangedError. False if it had gone by itself."""
        pod, client = live.alone.pod, self._cluster.client
        if finalized := _is_finalized(pod):
            with self._in_time(live, calls=2):
                version = client.remove_finalizers(pod, rule.FINALIZERS)
            if not version:
                if not (now := self._cluster.pod(*Key.of(pod))):
                    return False
                raise FinalizerKeptError if pods.version(now) == pods.version(pod) else ChangedError
            pod = pod | {"metadata": pod["metadata"] | {"resourceVersion": version}}
        with self._in_time(live, calls=1):
            deleted = client.delete_pod(pod, min(live.until - self._clock.monotonic(), _LONGEST_SECONDS))
        if not deleted and self._cluster.pod(*Key.of(pod)):
            raise ChangedError
        # A pod that was already terminating goes with its last finalizer.
        return deleted or finalized

    def call_off(self, live: Live, *, may_write: bool) -> bool:
        """See to it that no deletion which is under way lands, or raise ChangedError. False if the pod will go anyway.

        A worker that lost its lease may have sent one. That names a version of the pod, so any write makes it fail.
        """
        pod = live.alone.pod
        if _is_marked(pod) and not _is_finalized(pod):
            return False
        if may_write and not pods.main_started(pod):
            patch = {"metadata": {"annotations": {CALLED_OFF: times.to_text(self._clock.now())}}}
            with optional("call a deletion off"):
                if not self._cluster.client.patch_unchanged(pod, patch):
                    raise ChangedError
        return True

    def _in_time(self, live: Live, calls: int) -> AbstractContextManager[None]:
        lag = self.lag(Key.of(live.alone.pod).namespace)
        if not lag.has_time(live.until, calls):
            self._clock.sleep(_RETRY_SECONDS if self._clock.monotonic() < live.until else 0)
            raise ChangedError
        return lag.timing()


def _lag_of(wiring: Wiring, _namespace: str) -> Lag:
    """An admission webhook can slow the calls of one namespace alone."""
    return Lag(wiring.clock)


def _is_finalized(pod: Pod) -> bool:
    return not set(rule.FINALIZERS).isdisjoint(pod["metadata"].get("finalizers", ()))


def _is_marked(pod: Pod) -> bool:
    """The API server marks a pod before it removes it."""
    return pod["metadata"].get("deletionGracePeriodSeconds") == 0


def _before_deletion(pod: Pod) -> Pod:
    """An earlier try that was cut off is not somebody else's."""
    meta = pod["metadata"].copy()
    if _is_marked(pod):
        meta.pop("deletionTimestamp", None)
    return pod | {"metadata": meta}
