"""Read one workflow's scene from the API server. Nothing of it comes from Redis or SQL."""

import time
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from caulk.core import pods
from caulk.core.objects import labels
from caulk.core.rules.queueing import marks, priority, waiting, workloads
from caulk.core.rules.queueing import rule as queueing
from caulk.core.rules.queueing.scene import Scene
from caulk.effects.cluster import Cluster
from caulk.store.statements import chunks
from caulk.workqueue import Key
from caulk_events import argo, kueue
from caulk_events.faults import ApiError
from caulk_events.models import Obj
from caulk_events.trim import is_task_pod

_IN_A_SELECTOR = 100


def list_workloads(cluster: Cluster, namespace: str | None, selector: str) -> Iterator[Obj]:
    """Whole, since they are written back."""
    return map(msgspec.json.decode, cluster.client.items(kueue.WORKLOAD, namespace, selector))


def objects(cluster: Cluster, key: Key) -> Scene:
    """In this order. A started pod's Workload is then never missed, nor the release that deleted a Workload."""
    listed = cluster.each(argo.POD, key.namespace, f"{argo.WORKFLOW_LABEL}={key.name}")
    own = [pod for pod in listed if is_task_pod(pod) and pods.owner_uid(pod, argo.WORKFLOW) == key.uid]
    made = sorted(list_workloads(cluster, key.namespace, f"{kueue.OWNER_LABEL}={key.uid}"), key=workloads.number)
    workflow = cluster.read(argo.WORKFLOW, *key)
    return Scene(time.time(), workflow, own, made)


def _referred(cluster: Cluster, key: Key, kind: str, name: str) -> Obj | None:
    if (kind, name) != priority.DEFAULT:
        return cluster.lookup(kind, key.namespace if kind == kueue.LOCAL_QUEUE else None, name)
    try:
        listed = msgspec.json.decode(cluster.client.get(kind, None, "") or b"{}")
    except ApiError as error:
        if error.status != 403:  # listing them is the operator's to grant
            raise
        return None
    defaults = (
        each | {"apiVersion": listed["apiVersion"]} for each in listed.get("items") or () if each.get("globalDefault")
    )
    return min(defaults, key=lambda each: each.get("value", 0), default=None)


def scene(cluster: Cluster, key: Key, *, every_task: bool = False) -> Scene:
    """The objects, and what they refer to."""
    found = objects(cluster, key)
    if every_task:
        found = replace(found, most_tasks=None)
    referred = {each: _referred(cluster, key, *each) for each in set(queueing.references(found))}
    of_tasks: dict[str, Obj] = {}
    twins = {}
    for held in chunks((pod["metadata"]["uid"] for pod in waiting.held_by_kueue(found)), _IN_A_SELECTOR):
        listed = list_workloads(cluster, key.namespace, f"{kueue.JOB_UID_LABEL} in ({','.join(held)})")
        of_tasks |= {labels(each)[kueue.JOB_UID_LABEL]: each for each in listed}
    silent = (each for each in found.open if not workloads.words(each))
    overdue = (each for each in silent if found.now >= workloads.waiting_since(each) + waiting.SILENT_SECONDS)
    for shape in {labels(each)[marks.SHAPE] for each in overdue}:
        alike = list_workloads(cluster, key.namespace, f"{marks.SHAPE}={shape}")
        if twin := next(
            (w for w in alike if workloads.state(w) == workloads.State.WAITING and workloads.words(w)), None
        ):
            twins[shape] = twin
    return replace(found, referred=referred, of_tasks=of_tasks, twins=twins)
