"""Everything that the queueing rule may know of one workflow, and what follows from it directly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from caulk.domain import names, pods, queue_labels, times, workflows
from caulk.domain.objects import annotations, labels
from caulk.features.queueing.logic import workloads
from caulk.features.queueing.logic.choice import gates
from caulk_events import argo, kueue
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import AnyObject, Obj


@dataclass(frozen=True)
class Config:
    quiet_seconds: float = 2
    gather_seconds: float = 60
    stop_seconds: float = 120
    #: Prefixes of the resources that a peak need not name.
    ignored: tuple[str, ...] = ()


def node_id(pod: Pod) -> str:
    return names.node_of(pod)[0]


def is_alive(pod: Pod) -> bool:
    """A pod that is being deleted still holds its GPUs."""
    return pods.phase(pod) not in ("Succeeded", "Failed")


def is_gated(pod: Pod) -> bool:
    return queue_labels.GATE in gates(pod)


def is_held(pod: Pod) -> bool:
    """By caulk, or by Kueue at caulk's request."""
    return is_alive(pod) and (
        is_gated(pod) or (queue_labels.QUEUED in labels(pod) and kueue.ADMISSION_GATE in gates(pod))
    )


def is_kueues(pod: Pod) -> bool:
    return labels(pod).get(kueue.MANAGED) == "true"


def stopped_at(pod: Pod) -> float | None:
    return times.to_seconds(annotations(pod).get(queue_labels.EVICTED, "").partition(" ")[0])


def created_at(obj: AnyObject) -> float:
    return times.to_seconds(obj["metadata"].get("creationTimestamp")) or 0


@dataclass(frozen=True)
class Observed:
    now: float
    #: None if it is gone.
    workflow: Obj | None
    pods: Sequence[Pod] = ()
    #: caulk's own, by their number.
    workloads: Sequence[Obj] = ()
    paused: bool = False
    #: Someone is running `caulk queue release` on it.
    releasing: bool = False
    namespace: Obj = field(default_factory=lambda: {"metadata": {}})
    #: What the pods and Workloads refer to, by kind and name. None for one that does not exist.
    referred: Mapping[tuple[str, str], Obj | None] = field(default_factory=dict)
    #: How many of the pods that Kueue holds back are asked about, oldest first. None for all.
    most_tasks: int | None = 20
    #: Kueue's own Workloads for pods that it holds back, by the pod's UID.
    of_tasks: Mapping[str, Obj] = field(default_factory=dict)
    #: Kueue says nothing of a Workload like one that it has just turned down. These are those, by shape.
    twins: Mapping[str, Obj] = field(default_factory=dict)
    #: The installed Kueue's limit, once a Workload has been refused for it.
    most_pod_sets: int | None = None

    @cached_property
    def status(self) -> Obj:
        return (self.workflow or {}).get("status") or {}

    @cached_property
    def spec(self) -> Obj:
        return workflows.spec(self.workflow or {})

    @cached_property
    def nodes(self) -> Mapping[str, NodeStatus]:
        """Empty if they are offloaded or unreadable. The pods alone must then do."""
        return workflows.nodes(self.workflow or {})

    @property
    def nodes_are_hidden(self) -> bool:
        return workflows.nodes_are_hidden(self.workflow or {})

    @property
    def is_over(self) -> bool:
        return (
            self.workflow is None
            or "deletionTimestamp" in self.workflow["metadata"]
            or self.status.get("phase") in argo.FINISHED_PHASES
        )

    @property
    def seconds_left(self) -> float | None:
        """Until Argo must end the workflow, since it was stopped or has a deadline."""
        if self.spec.get("shutdown"):
            return 0
        deadline = workflows.deadline(self.workflow or {})
        return None if deadline is None else max(deadline - self.now, 0)

    @property
    def is_released(self) -> bool:
        """Not if the author may have had Argo write the annotation, which it does after the webhook has looked."""
        specs = (self.spec, self.status.get(argo.STORED_SPEC, {}))
        declared = (key for spec in specs for key in spec.get("workflowMetadata", {}).get("annotations", ()))
        forged = any(key == queue_labels.RELEASED or "{{" in key for key in declared)
        return self.releasing or (bool(self.annotation(queue_labels.RELEASED)) and not forged)

    @property
    def is_suspended(self) -> bool:
        """By caulk."""
        return bool(self.annotation(queue_labels.SUSPENDED))

    def annotation(self, key: str) -> str | None:
        return annotations(self.workflow).get(key) if self.workflow else None

    def node_phase(self, identifier: str) -> str | None:
        return self.nodes.get(identifier, {}).get("phase")

    def has_ended(self, pod: Pod) -> bool:
        """Whether Argo is done with the pod's task."""
        if self.seconds_left == 0 and argo.ON_EXIT_LABEL not in labels(pod):
            if self.nodes_are_hidden or self.node_phase(node_id(pod)) in argo.FINISHED_PHASES:
                return True
        return self.is_over or self.is_done(node_id(pod))

    def is_done(self, identifier: str) -> bool:
        """From Argo 3.7.1 a node that failed without its task result can get another pod, if its own is gone."""
        node, pod = self.nodes.get(identifier, {}), self.pod_of.get(identifier)
        may_go_on = node.get("taskResultSynced") is False and (pod is None or is_alive(pod))
        return node.get("phase") in argo.FINISHED_PHASES and not (may_go_on and node["phase"] in argo.FAILED_PHASES)

    def whole_task(self, identifier: str) -> NodeStatus:
        """The Retry node above a node, or else the node itself. Empty if it is not known."""
        node = self.nodes.get(identifier, {})
        if self.workflow and (suffix := names.retry_suffix(node.get("name", ""))):
            parent = names.node_id(self.workflow["metadata"]["name"], node["name"].removesuffix(suffix))
            return self.nodes.get(parent, node)
        return node

    @cached_property
    def pod_of(self) -> Mapping[str, Pod]:
        return {node_id(pod): pod for pod in self.pods}

    @cached_property
    def open(self) -> list[Obj]:
        return [each for each in self.workloads if workloads.state(each) != workloads.State.FINISHED]

    @cached_property
    def reserved(self) -> frozenset[str]:
        """The nodes for which an open Workload was made."""
        return frozenset(node for each in self.open if not workloads.is_peak(each) for node in workloads.members(each))

    @cached_property
    def running(self) -> Mapping[str, list[Pod]]:
        """The pods that caulk let go and that have not ended, by the name of their Workload."""
        found: dict[str, list[Pod]] = {}
        for pod in self.pods:
            if is_alive(pod) and not is_gated(pod) and (under := annotations(pod).get(queue_labels.WORKLOAD)):
                found.setdefault(under, []).append(pod)
        return found

    def gated(self, by: str) -> list[Pod]:
        """The pods that wait for caulk, oldest first. No stage asks beside a peak, for which it would wait."""
        has_peak = self.is_suspended or any(map(workloads.is_peak, self.open))
        found = (
            pod
            for pod in self.pods
            if is_gated(pod) and is_alive(pod) and not is_kueues(pod) and not self.has_ended(pod)
            if "deletionTimestamp" not in pod["metadata"]
            if (has_peak or labels(pod).get(queue_labels.QUEUED) == queue_labels.WORKFLOW)
            == (by == queue_labels.WORKFLOW)
        )
        return sorted(found, key=lambda pod: (created_at(pod), names.node_of(pod)[1]))
