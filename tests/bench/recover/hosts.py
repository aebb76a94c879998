"""The part of the scheduler, the kubelets and Argo's executor. A task's first pod runs until it is struck."""

import json
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from caulk.domain import markers, names
from tools.lab.builders import ARGO, Pod
from tools.lab.servers.cluster import resource_path

_RUNNING, _SUCCEEDED = (pod.obj["status"] for pod in (Pod().main_running(), Pod().main_ended()))
_HOSTS = 20


class Hosts:
    """Use as a context manager. No Node objects exist, so every host counts as deleted."""

    def __init__(self, cluster, namespace, *, has_placeholders):
        self._cluster, self._namespace, self._has_placeholders = cluster, namespace, has_placeholders
        self._pool, self._jobs, self._closed = ThreadPoolExecutor(8), [], False
        #: By task: the metadata of its pods, oldest first. Then the tasks that run, and those that were marked.
        self.pods, self.running, self.marked = defaultdict(list), set(), set()
        self.last_made = time.monotonic()

    def __enter__(self):
        self._events = self._cluster.watch(resource_path("Pod", self._namespace))
        self._watcher = threading.Thread(target=self._follow, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._closed = True
        self._events.shutdown()
        self._pool.shutdown(cancel_futures=True)

    def check(self):
        """Raises what went wrong. Returns whether nothing is left to do."""
        if not self._watcher.is_alive():
            raise RuntimeError("the watch on pods has ended")
        jobs = list(self._jobs)
        for job in filter(lambda job: job.done(), jobs):
            job.result()
        return all(job.done() for job in jobs)

    def strike(self, task, fault):
        self._jobs.append(self._pool.submit(self._strike, self.pods[task][0], fault))

    def _follow(self):
        rest = b""
        try:
            for chunk in self._events.stream():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b'{"type":"ADDED"') or markers.MARKER.encode() in line:
                        self._see(**json.loads(line))
        except Exception:
            if not self._closed:
                raise

    def _see(self, type, object):
        task = names.without_retries(names.node_of(object)[1])
        if markers.of_pod(object):
            self.marked.add(task)
        if type == "ADDED":
            self.pods[task].append(object["metadata"])
            self.last_made = time.monotonic()
            self._jobs.append(self._pool.submit(self._start, task, object["metadata"], len(self.pods[task]) == 1))

    def _start(self, task, meta, is_first):
        host = f"{self._namespace}-{int(meta['uid'][:8], 16) % _HOSTS}"
        binding = {"metadata": {"name": meta["name"]}, "target": {"kind": "Node", "name": host}}
        self._cluster.request("POST", self._path(meta, "binding"), binding)
        self._write_result(meta, complete=not is_first)
        self._report(meta, _RUNNING if is_first else _SUCCEEDED)
        self.running.add(task)

    def _strike(self, meta, fault):
        if fault.stops_the_run:
            name = meta["labels"][ARGO + "workflow"]
            self._cluster.patch("Workflow", self._namespace, name, {"spec": {"shutdown": "Terminate"}})
        if fault.grace:
            self._report(meta, _RUNNING | {"conditions": fault.status["conditions"]})
            self._delete(meta, fault.grace)
        if fault.completes_its_result:
            self._write_result(meta, complete=True)
        self._report(meta, fault.status)
        if fault.grace is not None:
            self._delete(meta, 0)

    def _path(self, meta, *subresource):
        return resource_path("Pod", self._namespace, meta["name"], *subresource)

    def _report(self, meta, status):
        self._cluster.set_status(self._namespace, meta["name"], status)

    def _delete(self, meta, grace):
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": meta["uid"]}}
        self._cluster.request("DELETE", self._path(meta), options, ok=[404, 409])

    def _write_result(self, meta, *, complete):
        if not self._has_placeholders:
            return
        labels = {name: meta["labels"][name] for name in (ARGO + "workflow", ARGO + "controller-instanceid")}
        labels[ARGO + "report-outputs-completed"] = str(complete).lower()
        name, kind = meta["annotations"][ARGO + "node-id"], "WorkflowTaskResult"
        own = {"name": name, "labels": labels, "ownerReferences": meta["ownerReferences"]}
        result = {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": own}
        if self._cluster.request("POST", resource_path(kind, self._namespace), result, ok=[409])["kind"] != kind:
            path, patch = resource_path(kind, self._namespace, name), {"metadata": {"labels": labels}}
            self._cluster.request("PATCH", path, patch, "application/merge-patch+json", ok=[404])
