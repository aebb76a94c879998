"""Everything that happened in the cluster, read from etcd itself, where no fault of the API server reaches."""

import base64
import bisect
import json
import threading
import time
from collections import defaultdict
from typing import NamedTuple

import urllib3

from caulk_events import argo, kueue
from caulk_events.models import Event
from caulk_events.trim import Trimmer
from tools.lab.waiting import eventually

_KINDS = {
    "/registry/pods": argo.POD,
    "/registry/argoproj.io/workflows": argo.WORKFLOW,
    "/registry/argoproj.io/workflowtaskresults": argo.TASK_RESULT,
    "/registry/kueue.x-k8s.io/workloads": kueue.WORKLOAD,
}
_EVERY_KEY = base64.b64encode(b"\0").decode()


class Sighting(NamedTuple):
    """The write happened between `not_before` and the event's `at`."""

    event: Event
    revision: int
    not_before: float
    untrimmed: dict


class Witness:
    """The API server must store JSON."""

    def __init__(self, etcd):
        self.sightings = []
        #: The last state of each deleted object, by UID.
        self.gone = {}
        self._etcd, self._trim, self._revision = etcd, Trimmer(), 0
        self._past = defaultdict(dict)
        self._clock, self._over = [(0, time.time())], threading.Event()

    def __enter__(self):
        watch = {"key": _EVERY_KEY, "range_end": _EVERY_KEY, "start_revision": self._etcd.touch()}
        url, timeout = f"{self._etcd.url}/v3/watch", urllib3.Timeout(connect=30, read=None)
        answer = urllib3.request("POST", url, json={"create_request": watch}, preload_content=False, timeout=timeout)
        self._threads = [threading.Thread(target=self._read, args=(answer,)), threading.Thread(target=self._tick)]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._etcd.touch()
        for thread in self._threads:
            thread.join()

    def catch_up(self):
        revision = self._etcd.touch()
        eventually(lambda: self._revision >= revision, 600, what="the witness to catch up")

    def names(self, kind, namespace):
        """Of all that ever existed."""
        return list(self._past[kind, namespace])

    def versions(self, kind, namespace, name):
        """Each revision that wrote this name, with the object, or with None for a deletion."""
        return list(self._past[kind, namespace].get(name, ()))

    def live(self, kind, namespace, name):
        return next((obj for _, obj in reversed(self._past[kind, namespace].get(name, ()))), None)

    def _tick(self):
        """Whatever has a higher revision was written after this moment, however late it is read here."""
        while not self._over.wait(0.5):
            now = time.time()
            self._clock.append((self._etcd.touch(), now))

    def _read(self, answer):
        with answer:
            for line in answer:
                for change in json.loads(line)["result"].get("events", ()):
                    self._note(change["kv"], deleted=change.get("type") == "DELETE")
                if self._over.is_set():
                    return

    def _note(self, stored, deleted):
        key, revision = base64.b64decode(stored["key"]).decode(), int(stored["mod_revision"])
        if kind := _KINDS.get(key.rsplit("/", 2)[0]):
            namespace, name = key.split("/")[-2:]
            before = self.live(kind, namespace, name)
            how = "DELETED" if deleted else "MODIFIED" if before else "ADDED"
            obj = before if deleted else json.loads(base64.b64decode(stored["value"]))
            self._past[kind, namespace].setdefault(name, []).append((revision, None if deleted else obj))
            obj = obj | {"metadata": _versioned(kind, obj["metadata"], revision)}
            event = Event(kind=kind, type=how, at=time.time(), object=self._trim(kind, json.dumps(obj)))
            _, not_before = self._clock[bisect.bisect(self._clock, (revision, 0)) - 1]
            self.sightings.append(Sighting(event, revision, not_before, obj))
            if deleted:
                self.gone[obj["metadata"]["uid"]] = obj
        self._revision = revision


def _versioned(kind, meta, revision):
    """etcd's copy has no version. It goes where the API server puts it, since rows hold JSON as text."""
    fields, version = list(meta.items()), ("resourceVersion", str(revision))
    if kind != argo.POD:
        return dict(sorted([*fields, version], key=lambda field: field[0]))
    fields.insert(list(meta).index("uid") + 1, version)
    return dict(fields)
