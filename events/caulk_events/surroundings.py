"""The Kubernetes Events, the hosts' Leases and Kueue's Workloads in a file. They are never stored."""

from collections import defaultdict
from typing import Any, TypedDict

import msgspec

from caulk_events import kueue
from caulk_events.keeplist import Pod, Time, Workload
from caulk_events.models import Obj

KINDS = ("Event", "Lease", kueue.WORKLOAD)
_HOST_LEASES = "kube-node-lease"
#: The fields of events.k8s.io, by their names in the core API.
_RENAMED = {
    "regarding": "involvedObject",
    "note": "message",
    "deprecatedFirstTimestamp": "firstTimestamp",
    "deprecatedLastTimestamp": "lastTimestamp",
}


class _Reference(TypedDict, total=False):
    kind: str
    namespace: str
    name: str
    uid: str
    fieldPath: str


class _Series(TypedDict, total=False):
    lastObservedTime: Time


class _Event(TypedDict, total=False):
    metadata: _Reference
    involvedObject: _Reference
    reason: str
    message: str
    firstTimestamp: Time
    lastTimestamp: Time
    eventTime: Time
    series: _Series


class _LeaseSpec(TypedDict, total=False):
    renewTime: Time
    leaseDurationSeconds: int


class _Lease(TypedDict, total=False):
    metadata: _Reference
    spec: _LeaseSpec


class Surroundings:
    def __init__(self) -> None:
        self._events: dict[tuple[str, str], list[Obj]] = defaultdict(list)
        self._leases: dict[str, Obj] = {}
        self._workloads: dict[tuple[str, str], Obj] = {}
        #: When each was last written, which is no later than the file was made.
        self.times: list[str] = []

    def add(self, kind: str, obj: Obj) -> None:
        """Raises ValueError if a field has another type."""
        given = {_RENAMED.get(name, name): value for name, value in obj.items() if value is not None}
        kept: Any = msgspec.convert(given, {"Event": _Event, "Lease": _Lease}.get(kind, Workload), strict=False)
        meta = kept.get("metadata", {})
        if kind == kueue.WORKLOAD:
            self._workloads[meta.setdefault("namespace", "default"), meta["name"]] = kept
            return
        if kind == "Event":
            about = kept.get("involvedObject", {})
            if about.get("kind", "Pod") == "Pod":
                namespace = meta.get("namespace") or about.get("namespace") or "default"
                self._events[namespace, about.get("name", "")].append(kept)
            written = (
                kept.get("series", {}).get("lastObservedTime") or kept.get("lastTimestamp") or kept.get("eventTime")
            )
        else:
            if meta.get("namespace", _HOST_LEASES) == _HOST_LEASES:
                self._leases[meta.get("name", "")] = kept
            written = kept.get("spec", {}).get("renewTime")
        self.times += [written] if written else []

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    def events_named(self, namespace: str, pod: str) -> list[Obj]:
        return self._events.get((namespace, pod), [])

    def events_of(self, pod: Pod) -> list[Obj]:
        """Without those of an earlier pod that had its name."""
        meta = pod["metadata"]
        named = self.events_named(meta["namespace"], meta["name"])
        return [event for event in named if event["involvedObject"].get("uid", meta["uid"]) == meta["uid"]]

    def workloads_in(self, namespace: str) -> list[Obj]:
        return [workload for (its, _), workload in self._workloads.items() if its == namespace]

    def lease_of(self, host: str | None) -> Obj | None:
        return self._leases.get(host) if host else None
