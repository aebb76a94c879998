"""Carry out one step. Each is conditional on the version of the object from which it was decided."""

from caulk.clients.kubernetes import Kubernetes
from caulk.domain import pods
from caulk.engine.cluster import Cluster
from caulk.features.queueing.logic import workloads
from caulk.features.queueing.logic.steps import Act, Step
from caulk_events import kueue
from caulk_events.models import Obj


def perform(client: Kubernetes, step: Step) -> bool:
    """False if the object has changed since it was read, and nothing was done."""
    if step.patch is not None:
        return client.patch_unchanged(step.target, step.patch)
    if step.act == Act.RESERVE:
        return client.create(step.target)
    if step.act in (Act.DISCARD, Act.REMOVE):
        return client.delete(step.target)
    return client.put_status(step.target)


def is_unchanged(cluster: Cluster, workload: Obj) -> bool:
    live = cluster.lookup(kueue.WORKLOAD, workload["metadata"]["namespace"], workloads.name(workload))
    return live is not None and pods.version(live) == pods.version(workload)
