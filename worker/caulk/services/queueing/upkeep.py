"""Which workflows need queueing's pass, by their events or by the live cluster."""

from collections.abc import Iterable, Iterator, Sequence

from sqlalchemy import Connection

from caulk.core import plan, pods
from caulk.core.objects import annotations, labels
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.queueing import marks, steps, workloads
from caulk.core.rules.queueing.scene import Scene, is_held
from caulk.effects.cluster import Cluster
from caulk.effects.queueing import follow, gather
from caulk.settings import Settings
from caulk.store import ledger
from caulk.workqueue import Key
from caulk_events import argo, kueue
from caulk_events.models import Event, EventType, Obj

#: The live sweep lists from the API server, so it comes this many times less often than the sweep of SQL.
RARER = 10
_FIRST_SIGHT = (EventType.ADDED, EventType.LISTED)


def key_of(obj: Obj) -> Key | None:
    """That of a Workflow, or of the Workflow of a pod or Workload."""
    if obj["kind"] == argo.WORKFLOW:
        return Key.of(obj)
    uid = labels(obj).get(kueue.OWNER_LABEL) if obj["kind"] == kueue.WORKLOAD else pods.owner_uid(obj, argo.WORKFLOW)
    name = labels(obj).get(argo.WORKFLOW_LABEL)
    return Key(obj["metadata"]["namespace"], name, uid) if uid and name else None


def _concerns(event: Event) -> bool:
    if event.kind == argo.POD:
        by = labels(event.object).get(marks.QUEUED)
        # Once Kueue has let a pod of its own go, caulk has no more to do with it.
        return bool(by or marks.QUEUE in labels(event.object)) and (
            by != marks.TASK or pods.phase(event.object) == "Pending"
        )
    return event.kind == kueue.WORKLOAD or (event.kind == argo.WORKFLOW and marks.QUEUE in labels(event.object))


def after(connection: Connection, settings: Settings, events: Sequence[Event]) -> set[Key]:
    """Write the ledger rows of the marks that the events show, and return the workflows to look at."""
    if not settings.acts(plan.QUEUEING):
        return {Key.of(e.object) for e in events if e.kind == argo.WORKFLOW and e.type in _FIRST_SIGHT}
    concerned = [(key, event) for event in events if _concerns(event) and (key := key_of(event.object))]
    for key, event in concerned:
        meta, said = event.object["metadata"], None
        if event.kind == argo.WORKFLOW and (released := Scene(0, event.object)).is_released:
            said = steps.RELEASE, Reason.RELEASED, f"{released.marked(marks.RELEASED)} released the workflow."
        elif event.type in _FIRST_SIGHT and (held := _held(event.object)):
            said = steps.HOLD, Reason.QUEUED, f"{held} for queue {labels(event.object).get(marks.QUEUE)}."
        if said:
            ledger.record(connection, follow.row(key, said[0], meta["uid"], meta["name"], State.DONE, *said[1:]))
    return {key for key, _ in concerned}


def _held(obj: Obj) -> str | None:
    if marks.QUEUED in labels(obj):
        return "Handed to Kueue" if labels(obj)[marks.QUEUED] == marks.TASK else "Gated"
    return "Suspended" if marks.SUSPENDED in annotations(obj) else None


def holdings(cluster: Cluster, settings: Settings) -> Iterator[Obj]:
    """Every live Workflow, pod and Workload that waits in a queue or holds quota through caulk."""
    instance = f",{argo.INSTANCE_LABEL}={settings.instance_id}" if settings.instance_id else ""
    for namespace in settings.namespaces or (None,):
        running = f"{marks.QUEUE},{argo.COMPLETED_LABEL}!=true{instance}"
        for workflow in cluster.each(argo.WORKFLOW, namespace, running):
            if {marks.SUSPENDED, marks.WAITING} & annotations(workflow).keys():
                yield workflow
        pending = cluster.each(argo.POD, namespace, marks.QUEUED + instance, "status.phase=Pending")
        yield from filter(is_held, pending)
        made = gather.list_workloads(cluster, namespace, kueue.OWNER_LABEL + instance)
        yield from (each for each in made if workloads.state(each) != workloads.State.FINISHED)


def keys(found: Iterable[Obj]) -> list[Key]:
    return sorted(set(filter(None, map(key_of, found))))
