"""Running workflows, written straight into an API server's etcd, since creating them would take far longer."""

import base64
import itertools
import time
from collections import deque

import msgspec
import urllib3

from caulk.domain import pods, times
from caulk_events import argo
from tools.lab import recordings
from tools.lab.builders import ENDED, Pod, Result, Workflow, outputs

WIDTH = 100
NAMESPACES = 10
_TASKS = [f"train-{number}" for number in range(WIDTH)]
#: A transaction may have 128 operations.
_TOGETHER = 100
#: On a busy machine etcd gives up on a write after a few seconds. Writing twice does no harm.
_AGAIN = urllib3.Retry(20, allowed_methods=None, status_forcelist=[429, 503], backoff_factor=0.5, backoff_max=10)
_PENDING, _LOST, _RUNNING, _SUCCEEDED = range(4)


def _recorded_states():
    """A real GPU pod, at its full size."""
    seen = [event["object"] for event in recordings.load("argo-4.1-gpu-init-delete")]
    seen = [pod for pod in seen if pod["kind"] == argo.POD and "train" in pod["metadata"]["name"]]
    placed = [pod for pod in seen if pod["status"].get("initContainerStatuses")]
    wanted = {
        _PENDING: lambda pod: "running" in pod["status"]["initContainerStatuses"][0]["state"],
        _LOST: pods.failed_init,
        _RUNNING: lambda pod: pods.phase(pod) == "Running",
        _SUCCEEDED: lambda pod: pods.phase(pod) == "Succeeded",
    }
    return {state: next(filter(is_so, placed)) for state, is_so in wanted.items()}


class _Run:
    def __init__(self, number, states):
        self._states, now = states, times.to_text(time.time())
        self._workflow = Workflow(f"run-{number}", f"team-{number % NAMESPACES}").meta(creationTimestamp=now)
        self._pods = [Pod(self._workflow, task).meta(creationTimestamp=now).obj["metadata"] for task in _TASKS]
        self._results = [Result(self._workflow, task, complete=False).obj for task in _TASKS]

    def _pod(self, number, state):
        recorded, own = self._states[state], self._pods[number]
        meta = (
            recorded["metadata"]
            | own
            | {key: recorded["metadata"][key] | own[key] for key in ("labels", "annotations")}
        )
        del meta["resourceVersion"]
        return recorded | {"metadata": meta}

    def _with_nodes(self, phase, **fields):
        nodes = (self._workflow.node(task, phase, **fields).obj["status"]["nodes"] for task in _TASKS)
        return self._workflow.status(nodes={key: node for one in nodes for key, node in one.items()})

    def objects(self):
        """One pod in ten is still in init."""
        yield self._with_nodes("Running").obj
        for number, result in enumerate(self._results):
            yield from (self._pod(number, _RUNNING), result) if number % 10 else [self._pod(number, _PENDING)]

    def beginning(self):
        """Objects, each with whether it exists from then on. The first pod's start fails."""
        yield self._with_nodes("Pending").obj, True
        yield from ((self._pod(number, _PENDING), True) for number in range(WIDTH))
        yield self._pod(0, _LOST), True
        yield from ((obj, True) for obj in self.objects() if obj["metadata"] != self._pod(0, _PENDING)["metadata"])

    def ending(self):
        for number, task in enumerate(_TASKS):
            self._results[number] = (
                Result(self._workflow, task, loss="0.1").meta(uid=self._results[number]["metadata"]["uid"]).obj
            )
            yield self._results[number], True
            yield self._pod(number, _SUCCEEDED), True
        ended = self._with_nodes("Succeeded", finishedAt=ENDED, outputs=outputs(loss="0.1"))
        yield (workflow := ended.status(phase="Succeeded", finishedAt=times.to_text(time.time())).obj), True
        yield from ((self._pod(number, _SUCCEEDED), False) for number in range(WIDTH))
        yield from ((obj, False) for obj in (*self._results, workflow))


class Fleet:
    def __init__(self, etcd):
        self._etcd, self._runs, self._revision = etcd, deque(), None
        states = _recorded_states()
        self._new = (_Run(number, states) for number in itertools.count())
        self.pod_bytes = len(msgspec.json.encode(states[_RUNNING]))

    def fill(self, pod_count):
        self._runs.extend(itertools.islice(self._new, pod_count // WIDTH))
        objects = (obj for run in self._runs for obj in run.objects())
        while some := list(itertools.islice(objects, _TOGETHER)):
            self._write((obj, True) for obj in some)

    def churn(self):
        """Each step makes one event. The oldest run ends and is deleted, and a new one takes its place."""
        while True:
            self._runs.append(new := next(self._new))
            for change in itertools.chain(new.beginning(), self._runs.popleft().ending()):
                yield self._write([change])

    def compact(self):
        """Up to the previous call, as an API server does, so that etcd stays within its quota."""
        previous, self._revision = self._revision, self._write([])["header"]["revision"]
        if previous:
            self._call("compaction", {"revision": previous})

    def _write(self, changes):
        return self._call("txn", {"success": [_operation(obj, exists) for obj, exists in changes]})

    def _call(self, method, body):
        response = urllib3.request("POST", f"{self._etcd.url}/v3/kv/{method}", json=body, timeout=300, retries=_AGAIN)
        assert response.status == 200, response.data
        return response.json()


def _operation(obj, exists):
    group = "" if obj["kind"] == argo.POD else "/argoproj.io"
    key = "/registry{}/{}s/{namespace}/{name}".format(group, obj["kind"].lower(), **obj["metadata"])
    named = {"key": base64.b64encode(key.encode()).decode()}
    if exists:
        return {"requestPut": named | {"value": base64.b64encode(msgspec.json.encode(obj)).decode()}}
    return {"requestDeleteRange": named}
