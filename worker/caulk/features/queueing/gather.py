"""Read what is queued from the API server. Nothing of it comes from Redis or SQL."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from caulk.config.settings import Settings
from caulk.domain import pods, queue_labels
from caulk.domain.keys import Key
from caulk.domain.objects import annotations, labels
from caulk.engine.cluster import Cluster
from caulk.features.queueing.logic import priority, waiting, workloads
from caulk.features.queueing.logic import rule as queueing
from caulk.features.queueing.logic.observed import Observed, is_held
from caulk.store.statements import chunks
from caulk_events import argo, kueue
from caulk_events.faults import ApiError
from caulk_events.models import AnyObject, Obj
from caulk_events.trim import is_task_pod

_IN_A_SELECTOR = 100


def list_workloads(cluster: Cluster, namespace: str | None, selector: str) -> Iterator[Obj]:
    """Whole, since they are written back."""
    return map(msgspec.json.decode, cluster.client.items(kueue.WORKLOAD, namespace, selector))


def objects(cluster: Cluster, key: Key) -> Observed:
    """In this order. A started pod's Workload is then never missed, nor the release that deleted a Workload."""
    listed = cluster.pods(key.namespace, f"{argo.WORKFLOW_LABEL}={key.name}")
    own = [pod for pod in listed if is_task_pod(pod) and pods.owner_uid(pod, argo.WORKFLOW) == key.uid]
    made = sorted(list_workloads(cluster, key.namespace, f"{kueue.OWNER_LABEL}={key.uid}"), key=workloads.number)
    workflow = cluster.read(argo.WORKFLOW, *key)
    return Observed(cluster.clock.now(), workflow, own, made)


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


def everything(cluster: Cluster, key: Key, *, every_task: bool = False) -> Observed:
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
    for shape in {labels(each)[queue_labels.SHAPE] for each in overdue}:
        alike = list_workloads(cluster, key.namespace, f"{queue_labels.SHAPE}={shape}")
        judged = (each for each in alike if workloads.state(each) == workloads.State.WAITING and workloads.words(each))
        if twin := next(judged, None):
            twins[shape] = twin
    return replace(found, referred=referred, of_tasks=of_tasks, twins=twins)


def key_of(obj: AnyObject) -> Key | None:
    """That of a Workflow, or of the Workflow of a pod or Workload."""
    if obj["kind"] == argo.WORKFLOW:
        return Key.of(obj)
    uid = labels(obj).get(kueue.OWNER_LABEL) if obj["kind"] == kueue.WORKLOAD else pods.owner_uid(obj, argo.WORKFLOW)
    name = labels(obj).get(argo.WORKFLOW_LABEL)
    return Key(obj["metadata"]["namespace"], name, uid) if uid and name else None


def holdings(cluster: Cluster, settings: Settings) -> Iterator[AnyObject]:
    """Every live Workflow, pod and Workload that waits in a queue or holds quota through caulk."""
    instance = f",{argo.INSTANCE_LABEL}={settings.instance_id}" if settings.instance_id else ""
    for namespace in settings.listed_namespaces:
        running = f"{queue_labels.QUEUE},{argo.COMPLETED_LABEL}!=true{instance}"
        for workflow in cluster.each(argo.WORKFLOW, namespace, running):
            if {queue_labels.SUSPENDED, queue_labels.WAITING} & annotations(workflow).keys():
                yield workflow
        pending = cluster.pods(namespace, queue_labels.QUEUED + instance, "status.phase=Pending")
        yield from filter(is_held, pending)
        made = list_workloads(cluster, namespace, kueue.OWNER_LABEL + instance)
        yield from (each for each in made if workloads.state(each) != workloads.State.FINISHED)


def keys(found: Iterable[AnyObject]) -> list[Key]:
    return sorted(set(filter(None, map(key_of, found))))
