"""What waits in a queue or holds quota through caulk, by the live cluster."""

from collections.abc import Iterable, Iterator

from caulk.config.settings import Settings
from caulk.domain import pods, queue_labels
from caulk.domain.keys import Key
from caulk.domain.objects import annotations, labels
from caulk.engine.cluster import Cluster
from caulk.features.queueing import gather
from caulk.features.queueing.logic import workloads
from caulk.features.queueing.logic.observed import is_held
from caulk_events import argo, kueue
from caulk_events.models import EventType, Obj

FIRST_SIGHT = (EventType.ADDED, EventType.LISTED)


def key_of(obj: Obj) -> Key | None:
    """That of a Workflow, or of the Workflow of a pod or Workload."""
    if obj["kind"] == argo.WORKFLOW:
        return Key.of(obj)
    uid = labels(obj).get(kueue.OWNER_LABEL) if obj["kind"] == kueue.WORKLOAD else pods.owner_uid(obj, argo.WORKFLOW)
    name = labels(obj).get(argo.WORKFLOW_LABEL)
    return Key(obj["metadata"]["namespace"], name, uid) if uid and name else None


def holdings(cluster: Cluster, settings: Settings) -> Iterator[Obj]:
    """Every live Workflow, pod and Workload that waits in a queue or holds quota through caulk."""
    instance = f",{argo.INSTANCE_LABEL}={settings.instance_id}" if settings.instance_id else ""
    for namespace in settings.namespaces or (None,):
        running = f"{queue_labels.QUEUE},{argo.COMPLETED_LABEL}!=true{instance}"
        for workflow in cluster.each(argo.WORKFLOW, namespace, running):
            if {queue_labels.SUSPENDED, queue_labels.WAITING} & annotations(workflow).keys():
                yield workflow
        pending = cluster.each(argo.POD, namespace, queue_labels.QUEUED + instance, "status.phase=Pending")
        yield from filter(is_held, pending)
        made = gather.list_workloads(cluster, namespace, kueue.OWNER_LABEL + instance)
        yield from (each for each in made if workloads.state(each) != workloads.State.FINISHED)


def keys(found: Iterable[Obj]) -> list[Key]:
    return sorted(set(filter(None, map(key_of, found))))
