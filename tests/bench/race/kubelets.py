"""The scheduler's and the kubelets' part."""

import json
import sched
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.bench.race import script
from tools.lab.builders import ARGO
from tools.lab.kubelet import Outcome, StatusManager
from tools.lab.servers.cluster import ApiError, resource_path


class Kubelets:
    """Use as a context manager. A task's first pod waits until `play`; a later one waits for `finish`."""

    def __init__(self, cluster, namespace, tasks):
        self._cluster, self._namespace = cluster, namespace
        self._tasks = {task.node_name: task for task in tasks}
        self._hosts, self._faults, self._closed = {}, [], False
        self._pool, self._agenda, self._planned = ThreadPoolExecutor(8), sched.scheduler(), threading.Event()
        self._placed, self._counting = set(), threading.Lock()
        #: By pod UID: a status, the outcomes to wait for, and what then happens.
        self._awaited = {}
        #: The metadata of each task's pods, oldest first.
        self.pods = defaultdict(list)
        #: The UIDs of the pods that wait for `play`, of those whose story is over, and of those run after a restart.
        self.ready, self._told, self.admitted = set(), set(), set()
        #: By pod UID: when its story began, and when a watch showed it deleted.
        self.failed_at, self.deleted_at = {}, {}
        #: How the tries to report ended, since `play`.
        self.outcomes = Counter()

    def __enter__(self):
        with ExitStack() as stack:
            for host in {task.host for task in self._tasks.values()}:
                node = {"metadata": {"name": self._host_name(host)}, "spec": {"unschedulable": True}}
                self._cluster.create({"kind": "Node", **node})
                stack.callback(self._cluster.delete, "Node", None, self._host_name(host))
                self._hosts[host] = stack.enter_context(StatusManager(self._cluster.apart(), self._answered))
            self._events = self._cluster.watch(resource_path("Pod", self._namespace))
            self._stack = stack.pop_all()
        for loop in (self._follow, self._keep_time):
            threading.Thread(target=self._guarded, args=(loop,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed = True
        self._planned.set()
        self._events.shutdown()
        self._pool.shutdown(cancel_futures=True)
        self._stack.close()

    def check(self):
        if self._faults:
            raise self._faults[0]
        for host in self._hosts.values():
            error = host.last_error
            if isinstance(error, ApiError) and error.code == 422 and "is invalid" in str(error):
                raise error

    def play(self):
        self.outcomes.clear()
        for task in self._tasks.values():
            self._after(task.moment, self._begin, task, self.pods[task][0])

    def untold(self):
        """The tasks whose first pod exists, and has a report that is yet to be stored."""
        uids = ((task, self.pods[task][0]["uid"]) for task in self._tasks.values())
        return [task for task, uid in uids if uid not in self._told and uid not in self.deleted_at]

    def finish(self):
        """Let the replacements that exist by now succeed, and the pods that were admitted after a restart."""
        for task, (first, *later) in list(self.pods.items()):
            for meta in later:
                self._place(task, meta, script.SUCCEEDED)
            if first["uid"] in self.admitted and first["uid"] in self._told:
                self._hosts[task.host].set(first, script.SUCCEEDED)

    def _host_name(self, number):
        return f"{self._namespace}-{number}"

    def _guarded(self, function, *arguments):
        try:
            function(*arguments)
        except Exception as error:
            if not self._closed:
                self._faults.append(error)

    def _aside(self, function, *arguments):
        if not self._closed:
            self._pool.submit(self._guarded, function, *arguments)

    def _after(self, seconds, function, *arguments):
        """`function` must not block."""
        self._agenda.enter(seconds, 0, function, arguments)
        self._planned.set()

    def _keep_time(self):
        while not self._closed:
            self._planned.wait(self._agenda.run(blocking=False))
            self._planned.clear()

    def _follow(self):
        rest = b""
        for chunk in self._events.stream():
            now = time.monotonic()
            *lines, rest = (rest + chunk).split(b"\n")
            for event in (json.loads(line) for line in lines if not line.startswith(b'{"type":"MODIFIED"')):
                if event["type"] not in ("ADDED", "DELETED"):
                    raise RuntimeError(f"the watch on pods failed: {event}")
                whole = event["object"]["metadata"]
                task = self._tasks[whole["annotations"][ARGO + "node-name"]]
                meta = {key: whole[key] for key in ("namespace", "name", "uid")}
                if event["type"] == "DELETED":
                    self.deleted_at[meta["uid"]] = now
                    self._hosts[task.host].forget(meta["uid"])
                else:
                    self.pods[task].append(meta)
                    if len(self.pods[task]) == 1:
                        self._place(task, meta, task.story.before)
        raise RuntimeError("the API server ended the watch on pods")

    def _place(self, task, meta, status):
        if meta["uid"] not in self._placed:
            self._placed.add(meta["uid"])
            self._aside(self._bind, task, meta, status)

    def _bind(self, task, meta, status):
        binding = {"metadata": {"name": meta["name"]}, "target": {"kind": "Node", "name": self._host_name(task.host)}}
        self._cluster.request("POST", resource_path("Pod", self._namespace, meta["name"], "binding"), binding)
        if status:
            self._report(task, meta, status, {Outcome.STORED: lambda: self.ready.add(meta["uid"])})
        else:
            self.ready.add(meta["uid"])

    def _report(self, task, meta, status, then):
        """`then` has what happens once, after the first try that ends in one of its outcomes."""
        if meta["uid"] not in self.deleted_at:
            self._awaited[meta["uid"]] = status, then
            self._hosts[task.host].set(meta, status)

    def _answered(self, report, outcome):
        with self._counting:
            self.outcomes[outcome.value] += 1
        status, then = self._awaited.get(report.uid, (None, {}))
        if status is report.status and (follow := then.get(outcome)):
            then.clear()
            self._guarded(follow)

    def _begin(self, task, meta):
        self.failed_at[meta["uid"]] = time.monotonic()
        self._tell(task, meta, task.story.steps, restarts=task.story.admitted_for is not None)

    def _tell(self, task, meta, steps, restarts=False):
        (_, status), *rest = steps
        then = {}

        def go_on():
            self._after(rest[0][0], self._tell, task, meta, rest)

        if not rest:
            then[Outcome.STORED] = lambda: self._told.add(meta["uid"])
        elif task.story.main_ran:  # no later status may replace the only one that shows how far the pod got
            then[Outcome.STORED] = go_on
        else:
            go_on()
        if restarts:
            then[Outcome.REFUSED] = lambda: self._aside(self._restart, task, meta)
        self._report(task, meta, status, then)

    def _restart(self, task, meta):
        self._hosts[task.host].restart()
        self._after(script.RESTART_SECONDS, self._aside, self._admit, task, meta)

    def _admit(self, task, meta):
        """A restarted kubelet runs any pod that is not stored as ended."""
        stored = self._cluster.get("Pod", self._namespace, meta["name"])
        lives = stored and stored["metadata"]["uid"] == meta["uid"] and "deletionTimestamp" not in stored["metadata"]
        if lives and stored["status"]["phase"] == "Pending":
            self.admitted.add(meta["uid"])
            self._after(task.story.admitted_for, self._tell, task, meta, [(0, script.RUNNING)])
        else:
            self._told.add(meta["uid"])
