"""The scheduler's and the kubelets' part. Like a real kubelet, each host sends its reports one at a time."""

import json
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.bench.race import script
from tools.lab.builders import ARGO
from tools.lab.servers.cluster import resource_path

_GONE = (404, 409, 422)


class Kubelets:
    """Use as a context manager. A task's first pod waits in init until `play`; a later one waits for `finish`."""

    def __init__(self, cluster, namespace, tasks):
        self._cluster, self._namespace = cluster, namespace
        self._tasks = {task.node_name: task for task in tasks}
        self._hosts = [ThreadPoolExecutor(1) for _ in range(script.HOSTS)]
        self._timers, self._faults, self._closed = [], [], False
        #: The metadata of each task's pods, oldest first.
        self.pods = defaultdict(list)
        #: The UIDs of the pods that were given a host, and of those whose first report is stored.
        self._placed, self.started = set(), set()
        #: By pod UID: when its failure was first sent, and when a watch showed it deleted.
        self.failed_at, self.deleted_at = {}, {}

    def __enter__(self):
        for host in range(script.HOSTS):
            node = {"metadata": {"name": self._host_name(host)}, "spec": {"unschedulable": True}}
            self._cluster.create({"kind": "Node", **node})
        self._events = self._cluster.watch(resource_path("Pod", self._namespace))
        threading.Thread(target=self._guarded, args=(self._follow,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed = True
        self._events.shutdown()
        for timer in self._timers:
            timer.cancel()
        for number, host in enumerate(self._hosts):
            host.shutdown(cancel_futures=True)
            self._cluster.delete("Node", None, self._host_name(number))

    def check(self):
        if self._faults:
            raise self._faults[0]

    def play(self):
        for task in self._tasks.values():
            self._tell(task, self.pods[task][0], task.story, task.moment)

    def finish(self):
        """Let the replacements that exist by now succeed."""
        for task, (_first, *later) in list(self.pods.items()):
            for meta in later:
                self._place(task, meta, script.SUCCEEDED)

    def _place(self, task, meta, status):
        if meta["uid"] not in self._placed:
            self._placed.add(meta["uid"])
            self._on_host(task, self._start, task, meta, status)

    def _host_name(self, number):
        return f"{self._namespace}-{number}"

    def _guarded(self, function, *arguments):
        try:
            function(*arguments)
        except Exception as error:
            if not self._closed:
                self._faults.append(error)

    def _on_host(self, task, function, *arguments):
        if not self._closed:
            self._hosts[task.host].submit(self._guarded, function, *arguments)

    def _follow(self):
        rest = b""
        for chunk in self._events.stream():
            now = time.monotonic()
            *lines, rest = (rest + chunk).split(b"\n")
            for event in map(json.loads, lines):
                meta = event["object"]["metadata"]
                if event["type"] == "DELETED":
                    self.deleted_at[meta["uid"]] = now
                elif event["type"] == "ADDED":
                    task = self._tasks[meta["annotations"][ARGO + "node-name"]]
                    self.pods[task].append(meta)
                    if len(self.pods[task]) == 1:
                        self._place(task, meta, script.IN_INIT)
        raise RuntimeError("the API server ended the watch on pods")

    def _start(self, task, meta, status):
        binding = {"metadata": {"name": meta["name"]}, "target": {"kind": "Node", "name": self._host_name(task.host)}}
        self._cluster.request("POST", resource_path("Pod", self._namespace, meta["name"], "binding"), binding)
        self._report(meta, status)
        self.started.add(meta["uid"])

    def _tell(self, task, meta, story, delay):
        """A report is timed from the one before it, so that none overtakes another."""
        (at, pod), *rest = story

        def send():
            if story is script.FAILED_START:
                self.failed_at[meta["uid"]] = time.monotonic()
            if self._report(meta, pod.obj["status"]) and rest:
                self._tell(task, meta, rest, rest[0][0] - at)

        timer = threading.Timer(delay, self._on_host, (task, send))
        self._timers.append(timer)
        timer.start()

    def _report(self, meta, status):
        """False if the pod has gone."""
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": meta["uid"]},
            {"op": "replace", "path": "/status", "value": status},
        ]
        path = resource_path("Pod", self._namespace, meta["name"], "status")
        answer = self._cluster.request("PATCH", path, patch, "application/json-patch+json", ok=_GONE)
        if answer.get("code") not in _GONE:
            return True
        live = self._cluster.get("Pod", self._namespace, meta["name"])
        if live and live["metadata"]["uid"] == meta["uid"]:
            raise RuntimeError(f"the API server refused a status: {answer['message']}")
        return False
