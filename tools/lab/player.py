"""Plays a recording into a real API server, in the parts of Argo, the scheduler and the kubelet."""

import json
import re
import time

from tools.lab.servers.cluster import ApiError, resource_path, writable_status
from tools.lab.waiting import eventually

UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class NotDeletedError(AssertionError):
    """caulk left a pod that the recording has deleted after a failed start."""


def play(cluster, events, namespace, *, await_deletion=True, timeout=20, before=None, pause=0):
    """Play `events` into `namespace`, and return the live UID of each recorded UID.

    Where a pod fails to start and is then deleted by force, that deletion is caulk's part: the player waits
    `timeout` seconds for it, or without `await_deletion` does it itself. Any other pod that somebody deletes
    early is simply no longer updated. `before(index, event)` is called ahead of each event, and `pause`
    seconds pass after it.
    """
    events = list(events)
    player = _Player(cluster, events, namespace, timeout if await_deletion else None)
    for index, event in enumerate(events):
        if before:
            before(index, event)
        player.apply(event)
        time.sleep(pause)
    return player.uids


def failed_to_start(obj):
    """Whether a pod's status shows an init container that failed, or a container that could not start."""
    status = obj.get("status", {})

    def endings(field):
        return [end for each in status.get(field, []) if (end := each.get("state", {}).get("terminated"))]

    return any(end["exitCode"] for end in endings("initContainerStatuses")) or any(
        end.get("reason") == "StartError" for end in endings("containerStatuses")
    )


def _host(obj):
    return obj.get("spec", {}).get("nodeName")


class _Player:
    def __init__(self, cluster, events, namespace, patience):
        self.cluster = cluster
        self.namespace = namespace
        self.patience = patience
        self.uids = {}
        self.first = {event["object"]["metadata"]["uid"]: event["object"] for event in reversed(events)}
        self.played = {}
        self.terminating = set()

    def apply(self, event):
        recorded = event["object"]
        uid = recorded["metadata"]["uid"]
        grace = 0 if event["type"] == "DELETED" else recorded["metadata"].get("deletionGracePeriodSeconds")
        if uid not in self.uids:
            self.create(recorded)
        self.update(recorded)
        if grace is not None:
            self.delete(recorded, grace)

    def create(self, recorded):
        # The three watches are not ordered among themselves, so an owner's first event can come late.
        for owner in recorded["metadata"].get("ownerReferences", []):
            if owner["uid"] in self.first and owner["uid"] not in self.uids:
                self.create(self.first[owner["uid"]])
        uid = recorded["metadata"]["uid"]
        self.uids[uid] = self.cluster.create(self.translate(recorded))["metadata"]["uid"]
        self.played[uid] = recorded

    def update(self, recorded):
        uid = recorded["metadata"]["uid"]
        previous, wanted = self.translate({"metadata": self.played[uid]["metadata"]}), self.translate(recorded)
        self.played[uid] = recorded
        for _ in range(400):
            if not (live := self.live(recorded)):
                return
            try:
                if _host(wanted) and not _host(live):
                    self.bind(wanted)
                else:
                    self.write(live, previous, wanted)
                    return
            except ApiError as error:
                if error.is_held:  # as a kubelet does, send it again
                    time.sleep(0.2)
                elif error.code not in (404, 409):
                    raise
        raise RuntimeError(f"every write to {wanted['kind']} {wanted['metadata']['name']} met a conflict")

    def bind(self, pod):
        name = pod["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": _host(pod)}}
        self.cluster.request("POST", resource_path("Pod", self.namespace, name, "binding"), binding)

    def write(self, live, previous, wanted):
        kind, name = wanted["kind"], wanted["metadata"]["name"]
        metadata = dict(live["metadata"])
        for field in ("labels", "annotations"):
            # Only what changed in the recording is written, so that a webhook's or caulk's changes stay.
            old, new = (each["metadata"].get(field, {}) for each in (previous, wanted))
            kept = {key: value for key, value in metadata.get(field, {}).items() if key in new or key not in old}
            metadata[field] = kept | dict(new.items() - old.items())
        if kind != "Pod":
            self.cluster.request("PUT", resource_path(kind, self.namespace, name), {**wanted, "metadata": metadata})
            return
        # The status subresource also takes labels and annotations, so one recorded event stays one write.
        pod = {**live, "metadata": metadata, "status": writable_status(wanted.get("status", {}))}
        self.cluster.request("PUT", resource_path(kind, self.namespace, name, "status"), pod)

    def delete(self, recorded, grace):
        uid, name = recorded["metadata"]["uid"], recorded["metadata"]["name"]
        if grace:
            self.terminating.add(uid)
        if self.patience is not None and uid not in self.terminating and failed_to_start(recorded):
            try:
                eventually(lambda: not self.live(recorded), self.patience)
            except TimeoutError:
                raise NotDeletedError(
                    f"pod {self.namespace}/{name} failed to start, and caulk did not delete it within {self.patience} s"
                ) from None
        elif self.live(recorded):
            self.cluster.delete(recorded["kind"], self.namespace, name, grace)

    def live(self, recorded):
        """The object that stands for `recorded`, or None if it is gone or a namesake has taken its place."""
        found = self.cluster.get(recorded["kind"], self.namespace, recorded["metadata"]["name"])
        return found if found and found["metadata"]["uid"] == self.uids[recorded["metadata"]["uid"]] else None

    def translate(self, recorded):
        obj = json.loads(UID.sub(lambda match: self.uids.get(match[0], match[0]), json.dumps(recorded)))
        obj["metadata"]["namespace"] = self.namespace
        return obj
