"""How long a request takes through the API server and each of caulk's webhooks, against one that does nothing."""

import json
import time
from contextlib import ExitStack

from caulk.domain import cache_labels, queue_labels
from caulk.features.cache import store as cache
from tests.bench import latency, report
from tests.bench.admission.rig import WARM_UP, Rig
from tests.support.driving.cached import produced, task_pod
from tools.lab.builders import Workflow
from tools.lab.servers.cluster import resource_path, writable_status

_TIMES_NOTHING = 3
#: For each kind of request, its heats: a title, the outcome to expect of each route, and whether the target applies.
_HEATS = {
    "v2": [
        ("place", {"place": "passed"}, True),
        ("metadata", {"metadata": "patched"}, True),
        ("queue-pod", {"queue-pod": "patched"}, True),
        ("those three together", {"metadata": "patched", "place": "passed", "queue-pod": "patched"}, True),
    ],
    "v1": [("cache, a miss", {"cache": "miss"}, True), ("cache, a hit", {"cache": "hit"}, False)],
    "status": [("hold", {"hold": "held"}, False)],
}
_TITLES = {"v2": "a KFP v2 pod", "v1": "a KFP v1 pod", "status": "a failed status"}


def add_arguments(group):
    group.add_argument("--admission-seconds", type=float, default=10, help="of each heat; default: %(default)s")
    group.add_argument("--admission-rate", type=float, default=50, help="pods a second; default: %(default)s")
    group.add_argument("--admission-hold-rate", type=float, default=10, help="failures a second; default: %(default)s")
    group.add_argument("--admission-of", action="append", choices=list(_HEATS), help="repeatable; default: all")


def run(options):
    rows, missed = [], []
    with ExitStack() as stack:
        rig = Rig(stack)
        # The holds come last, since their workers would take CPU from the other heats.
        for kind in filter((options.admission_of or _HEATS).__contains__, _HEATS):
            report.progress(f"admission: {_TITLES[kind]}")
            nothing = _heat(rig, options, kind, "nothing", _HEATS[kind][0][1])
            rows.append(_row(f"nothing, on {_TITLES[kind]}", nothing, None))
            for title, outcomes, has_target in _HEATS[kind]:
                heat = _heat(rig, options, kind, "caulk", outcomes)
                rows.append(_row(title, heat, ratio := latency.ratio(heat.seconds, nothing.seconds)))
                if has_target and ratio > _TIMES_NOTHING:
                    missed.append(f"{title} must stay within {_TIMES_NOTHING} times a webhook that does nothing")
                if heat.as_expected < 0.9999:
                    missed.append(f"{title}: only {heat.as_expected:.1%} of the answers were {outcomes}")
    report.table(["Webhook", "p50", "p99", "p99 against nothing", "Mean wait for it", "Its CPU"], rows)
    return missed


def _row(title, heat, ratio):
    means = (f"{seconds * 1000:.1f} ms" for seconds in (heat.waited, heat.cpu))
    return [title, *latency.spread(heat.seconds), f"{ratio:.1f}" if ratio else "-", *means]


def _heat(rig, options, kind, server, outcomes):
    cluster, namespace = rig.cluster, rig.cluster.new_namespace()
    rate = options.admission_hold_rate if kind == "status" else options.admission_rate
    count = 1 + WARM_UP + round(rate * options.admission_seconds)
    probe, *requests = {"v2": _v2_pods, "v1": _v1_pods, "status": _statuses}[kind](cluster, namespace, count)

    def send(request, query=""):
        method, path, body, form = request
        answer = cluster.server.send(method, path + query, body, form)
        # A held report is refused, since its pod has gone.
        if answer.status >= 300 and not (kind == "status" and answer.status in (404, 409)):
            raise RuntimeError(f"{method} {path} gave {answer.status}: {answer.data.decode()}")
        return answer

    if outcomes == {"hold": "held"} and server == "caulk":
        rig.start_workers(namespace)
    rig.register(server, outcomes, namespace, lambda: send(probe, "?dryRun=All"))
    if outcomes == {"cache": "hit"}:
        _remember(rig.database, send(probe).json())
    return rig.heat(server, outcomes, namespace, send, requests, rate)


def _creation(pod):
    meta = {key: pod["metadata"][key] for key in ("name", "namespace", "labels", "annotations", "ownerReferences")}
    body = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": pod["spec"]}).encode()
    return "POST", resource_path("Pod", meta["namespace"]), body, "application/json"


def _v2_pods(cluster, namespace, count):
    """As recorded, with the labels of another task, and asking for a queue."""
    workflow = latency.recorded("kfp-2.2-metadata", "Workflow")
    workflow["metadata"]["namespace"] = namespace
    pod = latency.recorded("kfp-2.2-metadata", "Pod", "train.executor")
    meta = pod["metadata"] | {"namespace": namespace}
    meta["ownerReferences"][0]["uid"] = cluster.create(workflow)["metadata"]["uid"]
    meta["labels"] |= {queue_labels.QUEUE: "gpus", queue_labels.BY: queue_labels.STAGE}
    return [_creation(pod | {"metadata": meta | {"name": f"pod-{number}"}}) for number in range(count)]


def _v1_pods(cluster, namespace, count):
    workflow = Workflow("run", namespace).create(cluster)
    return [_creation(task_pod(workflow, task=f"task-{number}").obj) for number in range(count)]


def _statuses(cluster, namespace, count):
    pods = latency.gpu_pods(cluster, namespace, count)
    patch = [{"op": "replace", "path": "/status", "value": writable_status(pods[0].lost_in_init().obj["status"])}]
    paths = (resource_path("Pod", namespace, pod.name, "status") for pod in pods)
    return [("PATCH", path, patch, "application/json-patch+json") for path in paths]


def _remember(database, pod):
    """Make an entry, as if this pod had run."""
    meta = pod["metadata"]
    names = {"workflow_uid": "", "workflow": "run", "task": "train", "execution_id": ""}
    keys = {"key": meta["annotations"][cache_labels.KEY], "fingerprint": meta["annotations"][cache_labels.FINGERPRINT]}
    kept = {"outputs": json.dumps(produced()), "staleness": cache_labels.UNLIMITED, "at": time.time()}
    with database.write() as connection:
        cache.add(connection, cache.Entry(meta["uid"], meta["namespace"], **names, **keys, **kept))
