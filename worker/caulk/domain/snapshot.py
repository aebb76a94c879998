"""Everything that a rule may know."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

from caulk.domain import pods
from caulk_events.keeplist import Pod
from caulk_events.models import EventType, Obj


@dataclass(frozen=True)
class Seen:
    """How far a pod was ever seen to get. A kubelet can erase its statuses, so these are never unset."""

    init_finished: bool = False
    main_started: bool = False
    #: Part of the pod's time on its host went unwatched.
    gap: bool = False
    #: Its kubelet erased the statuses, and may have gone on to run it again from the start.
    erased: bool = False

    @classmethod
    def of(cls, pod: Pod, how: EventType = EventType.MODIFIED) -> Self:
        unwatched = how in (EventType.LISTED, EventType.RESTORED) and pods.host(pod) is not None
        gap = unwatched or how == EventType.UNREADABLE
        return cls(pods.init_finished(pod), pods.main_started(pod), gap, pods.was_reset(pod))

    @classmethod
    def from_facts(cls, uid: str, facts: set[str]) -> Self:
        return cls(*(f"{uid}:{name}" in facts for name in _FACTS))

    def facts(self, uid: str) -> list[str]:
        return [f"{uid}:{name}" for name in _FACTS if getattr(self, name)]

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(*(getattr(self, name) or getattr(other, name) for name in _FACTS))


_FACTS = tuple(field.name for field in fields(Seen))
EVERYTHING = Seen(*(True for _ in _FACTS))


@dataclass(frozen=True)
class Counts:
    """Earlier resubmissions of the same task."""

    #: Of pods that a kubelet refused before any container ran.
    refusals: int = 0
    others: int = 0


@dataclass(frozen=True)
class Snapshot:
    now: float
    pod: Pod
    seen: Seen = Seen()
    #: None if it was not given; the pod is then judged alone.
    workflow: Obj | None = None
    workflow_gone: bool = False
    pod_gone: bool = False
    #: False while the watcher has not yet published every step up to this version of the pod.
    watched: bool = True
    #: When the node's task result was last written, which only a `wait` container does.
    result_written_at: str | None = None
    counts: Counts = Counts()
    #: The pod's Kubernetes Events and its host's Lease. Read only for a pod that may be stuck.
    events: Sequence[Obj] = ()
    lease: Obj | None = None
