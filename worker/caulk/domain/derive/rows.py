"""The derived rows. Fields whose comment says JSON hold encoded objects, to be compared without parsing."""

from typing import cast

import msgspec

from caulk.domain import pods
from caulk.domain.encoding import load
from caulk.domain.snapshot import Seen
from caulk_events import keeplist
from caulk_events.keeplist import NodeStatus, Pod, PodStatus


class Workflow(msgspec.Struct, frozen=True):
    uid: str
    namespace: str
    name: str
    run_id: str | None = None
    created_at: str = ""
    phase: str | None = None
    started_at: str | None = None
    finished_at: str | None = None
    deleted: bool = False
    version: int | None = None
    #: JSON: the object without its nodes and spec. None while only its pods or results have been seen.
    header: str | None = None
    digest: str | None = None
    spec_digest: str | None = None
    #: Why the newest version shows no nodes. The stored nodes are then those of an older version.
    nodes_missing: str | None = None
    nodes_version: int | None = None


class Node(msgspec.Struct, frozen=True):
    workflow_uid: str
    node_id: str
    namespace: str
    #: JSON
    body: str

    @property
    def status(self) -> NodeStatus:
        return cast(NodeStatus, load(self.body))


class Attempt(msgspec.Struct, frozen=True):
    uid: str
    namespace: str = ""
    name: str = ""
    workflow_uid: str = ""
    node_id: str = ""
    node_name: str = ""
    created_at: str = ""
    version: int | None = None
    phase: str = ""
    host: str | None = None
    gpus: float = 0
    exit_code: int | None = None
    #: When the last of the user's containers ended; empty if they have, at an unknown time.
    main_ended_at: str | None = None
    gpu_seconds: float = 0
    #: For KFP's v1 cache: the key, whether the pod was a `hit` or a `poisoned` one, and whose outputs it got.
    cache_key: str | None = None
    cache_hit: str | None = None
    cached_from: str | None = None
    #: JSON: the newest version of the pod.
    body: str = ""
    init_finished: bool = False
    main_started: bool = False
    gap: bool = False
    erased: bool = False
    deleted: bool = False
    #: JSON: the newest status that reported a failed start.
    failure: str | None = None
    #: Twice the pod's version, and one more if that status was only reported.
    failure_version: int | None = None

    @property
    def pod(self) -> Pod:
        return cast(Pod, load(self.body))

    @property
    def seen(self) -> Seen:
        return Seen(self.init_finished, self.main_started, self.gap, self.erased)

    @property
    def has_failed(self) -> bool:
        """False if the failure was only reported, and a restarted kubelet then ran the pod."""
        if (self.failure_version or 0) % 2:
            pod = self.pod
            was_refused = not any(pods.statuses(self._with_failure()))
            ran_since = 2 * (self.version or 0) > (self.failure_version or 0) and any(
                map(pods.has_record, pods.statuses(pod))
            )
            return not (pods.main_started(pod) or (was_refused and ran_since))
        return self.failure is not None

    @property
    def was_stored_as_failed(self) -> bool:
        return self.failure is not None and not (self.failure_version or 0) % 2

    def as_it_failed(self) -> Pod:
        """The pod, with its failed status even if that was never stored or was erased later."""
        return self._with_failure() if self.has_failed else self.pod

    def _with_failure(self) -> Pod:
        return self.pod | {"status": cast(PodStatus, load(self.failure))}

    @property
    def age_order(self) -> tuple[str, int, bool, str]:
        """Oldest first. Namesakes never exist together, so any of their versions breaks a tie in time."""
        return self.created_at, self.version or 0, not self.deleted, self.uid


class Report(msgspec.Struct, frozen=True):
    """What a task result or a pod's annotation said, as of one second."""

    uid: str
    written_at: str
    source: str
    namespace: str
    #: Empty while it is owned by a pod that has not been seen.
    workflow_uid: str
    node_id: str
    pod_uid: str | None
    version: int | None
    complete: bool
    #: JSON
    outputs: str


class Output(msgspec.Struct, frozen=True):
    workflow_uid: str
    node_id: str
    #: Empty for a memoized node, or one whose pod was never seen.
    pod_uid: str
    kind: str
    name: str
    #: For an artifact, JSON of its location.
    value: str
    source: str
    masked: bool
    provisional: bool
    #: Whether it belongs to the node's last attempt.
    latest: bool
    #: For an archived log, the end of its key, by which others that name the same object are found.
    log_key: str | None = None


class Execution(msgspec.Struct, frozen=True):
    """What ML Metadata last held of one task of a KFP v2 run."""

    namespace: str
    uid: str
    workflow_uid: str
    version: int | None
    #: JSON
    body: str

    @property
    def content(self) -> keeplist.Execution:
        return cast(keeplist.Execution, load(self.body))


class Record(msgspec.Struct, frozen=True):
    """One event in the history."""

    at: float | None
    kind: str
    type: str
    namespace: str
    name: str
    uid: str
    workflow_uid: str
    #: Of the whole object, also where the body is a difference.
    digest: str
    #: The digest of the object from which the body differs, or None if it is whole.
    base: str | None
    #: JSON
    body: str
