"""Kueue's part, played from statuses that the real one wrote."""

import copy
import json

from caulk_events import kueue
from tools.lab.recordings import FOLDER
from tools.lab.servers.cluster import resource_path

QUEUE, FLAVOR, URGENT = "gpus", "a100", "urgent"
GPU_HOSTS = {"accelerator": "a100"}
TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
_KUEUES = ("QuotaReserved", "Admitted", "Evicted", "Preempted")


def install(cluster):
    cluster.install_crds([kueue.WORKLOAD, kueue.LOCAL_QUEUE], status=True)
    cluster.install_crds([kueue.FLAVOR, kueue.PRIORITY_CLASS], scope="Cluster")
    for kind, name, body in (
        (kueue.FLAVOR, FLAVOR, {"spec": {"nodeLabels": GPU_HOSTS, "tolerations": [TOLERATION]}}),
        (kueue.FLAVOR, "plain", {"spec": {}}),
        (kueue.PRIORITY_CLASS, URGENT, {"value": 1000}),
    ):
        made = {"apiVersion": kueue.API_VERSION, "kind": kind, "metadata": {"name": name}, **body}
        cluster.request("POST", resource_path(kind), made, ok=[409])


def add_queue(cluster, namespace, name=QUEUE):
    cluster.create({"kind": kueue.LOCAL_QUEUE, "metadata": {"name": name, "namespace": namespace}})


def recorded():
    return json.loads((FOLDER / "kueue-workloads.json").read_text())


def play(cluster, workload, state):
    """Give a Workload the recorded one's verdict. What its owner wrote stays, and its own pod sets are admitted."""
    source = copy.deepcopy(recorded()[state] if isinstance(state, str) else state)
    meta, said = workload["metadata"], source.get("status", {})
    live = cluster.get(kueue.WORKLOAD, meta["namespace"], meta["name"])
    if live["spec"].get("active", True) != source["spec"]["active"]:
        change = {"spec": {"active": source["spec"]["active"]}}
        live = cluster.patch(kueue.WORKLOAD, meta["namespace"], meta["name"], change)
    status = live.setdefault("status", {})
    owners = [each for each in status.get("conditions", ()) if each["type"] not in _KUEUES]
    status["conditions"] = [*owners, *(each for each in said.get("conditions", ()) if each["type"] in _KUEUES)]
    if admission := said.get("admission"):
        granted = admission["podSetAssignments"][0] | {"flavors": {"nvidia.com/gpu": FLAVOR, "cpu": "plain"}}
        own = [granted | {"name": each["name"], "count": each["count"]} for each in live["spec"]["podSets"]]
        status["admission"] = admission | {"podSetAssignments": own}
    for check in status.setdefault("admissionChecks", said.get("admissionChecks", [])):
        for update in check.get("podSetUpdates", ()):
            update["name"] = live["spec"]["podSets"][0]["name"]
    return cluster.request("PUT", resource_path(kueue.WORKLOAD, meta["namespace"], meta["name"], "status"), live)


def holds(workload, kind):
    conditions = workload.get("status", {}).get("conditions", ())
    return any(each["type"] == kind and each["status"] == "True" for each in conditions)
