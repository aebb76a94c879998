"""Copies of all the recordings, running side by side, and a quick way to make an API server tell of them.

They go straight into etcd. The API server takes writes far more slowly, and would replace their `managedFields`.
"""

import base64
import itertools
import json
import re
import time
import uuid
from functools import cache
from typing import NamedTuple

import urllib3

from tools.lab import recordings
from tools.lab.player import UID
from tools.lab.servers.cluster import resource_path

#: The copies start so far apart that together they bring this many events a second.
PER_SECOND = 100
_FOLDERS = {"Pod": "pods", "Workflow": "argoproj.io/workflows", "WorkflowTaskResult": "argoproj.io/workflowtaskresults"}
#: Every copy's namespace is as long as this one, so that it can be replaced inside protobuf.
_NAMESPACE = "copy-00000"
_UID = re.compile(UID.pattern.encode())


class Change(NamedTuple):
    at: float
    key: bytes
    #: The object as etcd holds it, or None for its deletion.
    value: bytes | None
    #: Of its JSON.
    size: int


class Traffic:
    """Make it before anything watches the cluster."""

    def __init__(self, cluster):
        self._server, self._etcd = cluster.server, cluster.etcd
        self._pool = urllib3.PoolManager(ca_certs=str(cluster.server.certificate), retries=False, timeout=60)
        self._copies = itertools.count(1)
        self._recordings = [self._recorded(recordings.load(name)) for name in recordings.NAMES]
        self.per_round = sum(map(len, self._recordings))

    def rounds(self, count):
        """In each round every recording runs once, with UIDs and a namespace of its own."""
        found = []
        for recording in self._recordings * count:
            namespace, start = f"copy-{next(self._copies):05}", len(found) / PER_SECOND
            found += (_copied(change, namespace, start) for change in recording)
        return sorted(found, key=lambda change: change.at)

    def write(self, changes, per_second=None):
        began = time.monotonic()
        for number, change in enumerate(changes):
            if per_second:
                time.sleep(max(began + number / per_second - time.monotonic(), 0))
            fields = {"key": change.key, "value": change.value}
            body = {name: base64.b64encode(data).decode() for name, data in fields.items() if data}
            method = "put" if change.value else "deleterange"
            answer = self._pool.request("POST", f"{self._etcd.url}/v3/kv/{method}", json=body)
            if answer.status != 200:
                raise RuntimeError(f"etcd answered {answer.status}: {answer.data.decode()}")

    def _recorded(self, events):
        found = []
        for event in events:
            obj = event["object"]
            meta = obj["metadata"]
            meta["namespace"] = _NAMESPACE
            del meta["resourceVersion"]
            key = f"/registry/{_FOLDERS[obj['kind']]}/{_NAMESPACE}/{meta['name']}".encode()
            value = json.dumps(obj, separators=(",", ":")).encode()
            change = Change(event["at"] - events[0]["at"], key, value, len(value))
            if event["type"] == "DELETED":
                change = change._replace(value=None)
            elif obj["kind"] == "Pod":
                change = change._replace(value=self._as_protobuf(change, meta["name"]))
            found.append(change)
        return found

    def _as_protobuf(self, pod, name):
        """As the API server stores a pod. It reads JSON too, but several times more slowly."""
        self.write([pod])
        path = self._server.url + resource_path("Pod", _NAMESPACE, name)
        token = self._server.tokens["admin"]
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/vnd.kubernetes.protobuf"}
        answer = self._pool.request("GET", path, headers=headers)
        if answer.status != 200:
            raise RuntimeError(f"GET {path} gave {answer.status}")
        self.write([pod._replace(value=None)])
        return answer.data


def _copied(change, namespace, start):
    key = change.key.replace(_NAMESPACE.encode(), namespace.encode())
    value = change.value and change.value.replace(_NAMESPACE.encode(), namespace.encode())
    value = value and _UID.sub(lambda uid: _uid_in(namespace, uid[0]), value)
    return change._replace(at=start + change.at, key=key, value=value)


@cache
def _uid_in(namespace, recorded):
    return str(uuid.uuid5(uuid.UUID(recorded.decode()), namespace)).encode()
