"""`caulk queue`. It needs only the API server."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from caulk.domain import queue_labels, times
from caulk.domain.keys import Key
from caulk.domain.objects import labels
from caulk.domain.queue_labels import Reason
from caulk.engine.cluster import Cluster
from caulk.errors import CaulkError, NotFoundError
from caulk.features.queueing import gather
from caulk.features.queueing.logic import resources, waiting, workloads
from caulk.features.queueing.logic import rule as queueing
from caulk.features.queueing.logic.observed import Observed, created_at, is_gated
from caulk.features.queueing.logic.steps import Plan
from caulk.features.queueing.perform import perform
from caulk.features.queueing.settings import QueueSettings
from caulk_events import argo, kueue
from caulk_events.faults import ApiError
from caulk_events.models import AnyObject, Obj

_ROUNDS = 20
#: A pod that the webhook had gated before it was unregistered can be stored a moment after.
_IN_FLIGHT_SECONDS = 2


class Queue:
    def __init__(self, cluster: Cluster, settings: QueueSettings, wanted: str | None) -> None:
        self._cluster, self._settings, self._wanted = cluster, settings, wanted

    def _keys(self) -> list[Key]:
        found = gather.holdings(self._cluster, self._settings)
        return gather.keys(each for each in found if self._wanted in (None, *_names(each)))

    def _required_keys(self) -> list[Key]:
        if not (found := self._keys()) and self._wanted:
            raise NotFoundError(f"no workflow {self._wanted!r} is queued. `caulk queue list` shows those that are.")
        return found

    def rows(self) -> list[Obj]:
        observations = ((key, gather.everything(self._cluster, key, every_task=True)) for key in self._required_keys())
        return [row for key, observed in observations for row in self._rows(key, observed)]

    def _rows(self, key: Key, observed: Observed) -> Iterator[Obj]:
        """One for each open Workload and each pod that Kueue holds, or else one for the workflow."""
        said = Plan()
        waiting.report(observed, said)
        notices = {notice.waiter: notice for notice in said.notices}
        common = {"namespace": key.namespace, "workflow": key.name, "workflow_uid": key.uid}

        def row(workload: Obj | None, subject: str, by: str, queue: str | None, count: int, since: float) -> Obj:
            notice = notices.get(subject)
            state = workloads.state(workload) if workload else workloads.State.WAITING
            words = workloads.words(workload) if workload and state == workloads.State.EVICTED else None
            return common | {
                "by": by,
                "queue": queue,
                "workload": workload and workloads.name(workload),
                "state": state.name.lower() if not workload or workloads.is_active(workload) else "deactivated",
                "pods": count,
                "requests": _requests(workload) if workload else {},
                "priority": workload and workload["spec"].get("priority"),
                "since": times.to_text(since),
                "reason": str(notice.reason) if notice else str(Reason.EVICTED) if words else None,
                "message": notice.words if notice else words and words[1],
            }

        for each in observed.open:
            name, is_peak = workloads.name(each), workloads.is_peak(each)
            left = sum(workloads.counts(each).values()) - sum(workloads.reclaimed(each).values())
            count = len(observed.running.get(name, ())) if is_peak else left
            by = queue_labels.WORKFLOW if is_peak else queue_labels.STAGE
            yield row(each, f"Workload {name}", by, each["spec"]["queueName"], count, created_at(each))
        for pod in (held := waiting.held_by_kueue(observed)):
            meta, queue = pod["metadata"], labels(pod).get(kueue.QUEUE_LABEL)
            its = observed.of_tasks.get(meta["uid"])
            yield row(its, f"Pod {meta['name']}", queue_labels.TASK, queue, 1, created_at(pod))
        gated = [pod for pod in observed.pods if is_gated(pod)]
        why = queue_labels.why_waiting(observed.workflow)
        is_told = why and any(notice.reason == why[0] for notice in said.notices)
        if observed.workflow and ((why and not is_told and why[0] != Reason.QUEUED) or not (observed.open or held)):
            first = (*gated, observed.workflow)[0]
            by = labels(first).get(queue_labels.QUEUED, queue_labels.WORKFLOW)
            found = row(None, "", by, labels(first).get(queue_labels.QUEUE), len(gated), created_at(first))
            yield found | {
                "reason": why and str(why[0]),
                "message": why[1] if why else "caulk has not asked for quota yet",
            }

    def held(self) -> list[Obj]:
        """What `release` would free."""
        observations = ((key, gather.objects(self._cluster, key)) for key in self._required_keys())
        return [
            {"namespace": key.namespace, "workflow": key.name, "workflow_uid": key.uid, **counted}
            for key, observed in observations
            if any((counted := _held(observed)).values())
        ]

    def unregister(self, name: str) -> bool:
        if removed := self._cluster.client.delete_registration(name):
            self._cluster.clock.sleep(_IN_FLIGHT_SECONDS)
        return removed

    def release(self, who: str) -> None:
        """Until nothing is left. The annotation comes first, or caulk would stop the pods whose Workload went."""
        refusals: dict[Key, str] = {}
        for _ in range(_ROUNDS):
            busy = False
            for key in set(self._keys()) - refusals.keys():
                try:
                    busy |= self._release(key, who)
                except ApiError as error:
                    refusals[key] = f"{key.namespace}/{key.name}: {error}"
            if not busy:
                break
        else:
            raise CaulkError("pods are still being gated. Remove the webhook too, with --unregister.")
        if refusals:
            first = next(iter(refusals.values()))
            raise CaulkError(f"{len(refusals)} workflows are not free yet; run this again. The first is {first}")

    def _release(self, key: Key, who: str) -> bool:
        observed = gather.objects(self._cluster, key)
        if observed.workflow and not observed.annotation(queue_labels.RELEASED):
            if not any(_held(observed).values()):
                return False
            self._cluster.client.patch_metadata(
                observed.workflow, annotations={queue_labels.RELEASED: who, queue_labels.WAITING: None}
            )
            observed = gather.objects(self._cluster, key)
        steps = queueing.decide(replace(observed, releasing=True), self._settings.queueing).steps
        for step in steps:
            perform(self._cluster.client, step)
        return bool(steps)


def _names(obj: AnyObject) -> tuple[str | None, ...]:
    """The KFP run ID, name and UID of its workflow."""
    return labels(obj).get(argo.KFP_RUN_LABEL), *(gather.key_of(obj) or ())[1:]


def _held(observed: Observed) -> Obj:
    gated = sum(is_gated(pod) and "deletionTimestamp" not in pod["metadata"] for pod in observed.pods)
    return {
        "suspended": observed.is_suspended,
        "gated_pods": gated,
        "workloads": len(observed.open),
    }


def _requests(workload: Obj) -> dict[str, str]:
    reclaimed, asked = workloads.reclaimed(workload), Counter[str]()
    for each in workload["spec"]["podSets"]:
        for name, amount in resources.of_pod(each["template"]["spec"]).items():
            asked[name] += amount * (each["count"] - reclaimed[each["name"]])
    return {name: resources.show(amount) for name, amount in sorted(asked.items()) if amount}
