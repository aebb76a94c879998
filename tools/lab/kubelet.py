"""How a kubelet reports its pods' statuses, after Kubernetes' pkg/kubelet/status/status_manager.go."""

import random
import threading
import time
from enum import StrEnum
from typing import NamedTuple

from urllib3.exceptions import HTTPError

from tools.lab.servers.cluster import ApiError, resource_path, writable_status

TICK_SECONDS = 10


class Outcome(StrEnum):
    STORED = "stored"
    #: The pod has been deleted, or its name is another's.
    GONE = "gone"
    #: By caulk's hold. A kubelet treats it as any other failure.
    REFUSED = "refused"
    FAILED = "failed"


class Report(NamedTuple):
    namespace: str
    name: str
    uid: str
    status: dict


class StatusManager:
    """One host's. It sends one report at a time, and of each pod only the newest.

    All that are not yet stored are sent at each tick, and whenever any pod has news. The first tick comes at a random
    moment. `on_answer(report, outcome)` is called after each try. Use it as a context manager.
    """

    def __init__(self, cluster, on_answer=lambda report, outcome: None, tick=TICK_SECONDS):
        self._cluster, self._on_answer, self._tick = cluster, on_answer, tick
        self._newest, self._unsent, self._outcomes = {}, {}, {}
        self._lock, self._sending, self._news = threading.Lock(), threading.Lock(), threading.Event()
        self._restarts, self._closed = 0, False
        self._thread = threading.Thread(target=self._run, daemon=True)
        #: Why a report last had the outcome FAILED.
        self.last_error = None

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closed = True
        self._news.set()
        self._thread.join()

    def set(self, meta, status):
        """The status that a pod already has is no news."""
        report = Report(meta["namespace"], meta["name"], meta["uid"], status)
        with self._lock:
            if self._newest.get(report.uid) != report:
                self._newest[report.uid] = self._unsent[report.uid] = report
                self._outcomes.pop(report.uid, None)
                self._news.set()

    def outcome(self, uid):
        """Of the last try with the pod's newest status. None before the first."""
        return self._outcomes.get(uid)

    def forget(self, uid):
        """As when the kubelet learns that the pod has been deleted."""
        with self._lock:
            self._newest.pop(uid, None)
            self._unsent.pop(uid, None)

    def restart(self):
        """Forget every report. It returns once the one under way, if any, has been answered."""
        with self._lock:
            self._restarts += 1
            self._newest.clear()
            self._unsent.clear()
        with self._sending:
            self._outcomes.clear()

    def _run(self):
        tick_at = time.monotonic() + random.uniform(0, self._tick)
        while not self._closed:
            self._news.wait(max(tick_at - time.monotonic(), 0))
            while tick_at <= time.monotonic():
                tick_at += self._tick
            with self._lock:
                self._news.clear()
                batch, restarts = list(self._unsent.values()), self._restarts
            random.shuffle(batch)  # a Go map has no order
            for report in batch:
                with self._sending:
                    if self._closed or restarts != self._restarts:
                        break
                    self._note(report, outcome := self._send(report))
                self._on_answer(report, outcome)

    def _note(self, report, outcome):
        with self._lock:
            if self._unsent.get(report.uid) is report:
                self._outcomes[report.uid] = outcome
                if outcome in (Outcome.STORED, Outcome.GONE):
                    del self._unsent[report.uid]

    def _send(self, report):
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": report.uid},
            {"op": "replace", "path": "/status", "value": writable_status(report.status)},
        ]
        path = resource_path("Pod", report.namespace, report.name)
        try:
            if self._cluster.request("GET", path)["metadata"]["uid"] != report.uid:
                return Outcome.GONE
            self._cluster.request("PATCH", f"{path}/status", patch, "application/json-patch+json")
        except (ApiError, HTTPError) as error:
            code = error.code if isinstance(error, ApiError) else None
            if code == 404:
                return Outcome.GONE
            if code and error.is_held:
                return Outcome.REFUSED
            self.last_error = error
            return Outcome.FAILED
        return Outcome.STORED
