"""Queued work that makes caulk use each of its rights."""

from caulk.domain import queue_labels
from caulk_events import kueue
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.kueue import QUEUE, URGENT
from tools.lab.waiting import eventually


def peak_workflow(cluster, namespace):
    made = Workflow("peak", namespace).labelled({queue_labels.BY: queue_labels.WORKFLOW, kueue.PRIORITY_LABEL: URGENT})
    return cluster.create(made.annotated({queue_labels.PEAK: "nvidia.com/gpu=1"}).obj)


def stage_pod(cluster, namespace):
    made = Workflow("stage", namespace).labelled({queue_labels.BY: queue_labels.STAGE}).node().create(cluster)
    return Pod(made, host="").spec(priorityClassName="system-cluster-critical").erased().create(cluster)


def left_behind(cluster, namespace):
    """A gated pod and a suspended Workflow with its Workload, as a caulk that has stopped leaves them."""
    labels = {queue_labels.QUEUE: QUEUE, queue_labels.QUEUED: queue_labels.STAGE}
    pod = Pod(Workflow("stage", namespace).node().create(cluster), host="").labelled(labels)
    pod = pod.spec(schedulingGates=[{"name": queue_labels.GATE}]).erased().create(cluster)
    held = Workflow("peak", namespace).labelled({queue_labels.QUEUE: QUEUE, queue_labels.BY: queue_labels.WORKFLOW})
    held = held.annotated({queue_labels.SUSPENDED: "true"}).spec(suspend=True).create(cluster)
    metadata = {key: Pod(held).obj["metadata"][key] for key in ("name", "namespace", "ownerReferences")}
    metadata["labels"] = {kueue.OWNER_LABEL: held.uid}
    cluster.create({"kind": kueue.WORKLOAD, "metadata": metadata, "spec": {"queueName": QUEUE, "podSets": []}})
    return pod, held


def is_gated(cluster, pod):
    return "schedulingGates" in cluster.get("Pod", pod.namespace, pod.name)["spec"]


def workloads_of(cluster, namespace, workflow):
    found = cluster.list(kueue.WORKLOAD, namespace)
    return [each for each in found if each["metadata"]["ownerReferences"][0]["name"] == workflow]


def await_workload(cluster, namespace, workflow):
    return eventually(lambda: workloads_of(cluster, namespace, workflow), 60, what=f"a Workload for {workflow}")[0]
