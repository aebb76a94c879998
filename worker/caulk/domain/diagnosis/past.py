"""What a workflow's history knows and its newest state has lost.

`argo retry` removes failed nodes, and an ending overwrites what a task was waiting for.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, cast

from caulk.domain import pods, workflows
from caulk.domain.derive.rows import Record
from caulk.domain.diagnosis import header, messages, queues, waits
from caulk.domain.diagnosis.signs import Sign
from caulk.domain.encoding import load
from caulk_events import argo, kueue
from caulk_events.keeplist import NodeStatus, Pod
from caulk_events.models import GONE, EventType, Obj


class Former(NamedTuple):
    """A failed node that a retry has removed or reset, and its Workflow's header and stop at the time."""

    node: NodeStatus
    workflow: Obj
    waited: list[Sign]


class Past:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        """`records` are of one workflow, in order of arrival. Any kind or pod may be left out."""
        self.former: dict[str, list[Former]] = defaultdict(list)
        #: By node ID, by pod UID, and under "" the Workflow's own.
        self.waited: dict[str, list[Sign]] = {}
        self.workloads: dict[str, Obj] = {}
        self._failed: dict[str, NodeStatus] = {}
        self._workflow: Obj = {"metadata": {}, "spec": {}, "status": {}}
        self._versions: dict[str, int] = {}
        for record in records:
            self._add(record)

    def _add(self, record: Record) -> None:
        if record.kind == kueue.WORKLOAD and record.type in GONE:
            self.workloads.pop(record.uid, None)
        if record.type == EventType.VANISHED or record.kind not in (argo.WORKFLOW, argo.POD, kueue.WORKLOAD):
            return
        body = load(record.body)
        version = pods.version(body if record.base is None else body["header"])
        if version is not None:
            if version < self._versions.get(record.uid, 0) and record.type != EventType.RESTORED:
                return
            self._versions[record.uid] = version
        if record.kind == argo.POD:
            self._pod(cast(Pod, body))
        elif record.kind == argo.WORKFLOW and record.base is None:
            shown = workflows.nodes(body)
            removed = [] if workflows.why_no_nodes(body) else [each for each in self._failed if each not in shown]
            self._change(body, body.get("spec", {}), shown, removed)
        elif record.kind == argo.WORKFLOW:
            spec = body["spec"].get("spec", {}) if "spec" in body else self._workflow["spec"]
            self._change(body["header"], spec, body["nodes"], body["removed"])
        elif record.type not in GONE:
            self.workloads[record.uid] = body

    def _change(self, obj: Obj, spec: Obj, nodes: dict[str, NodeStatus], removed: list[str]) -> None:
        # A retry can fail again between two sightings.
        reset = [
            node_id
            for node_id, node in nodes.items()
            if node_id in self._failed
            and (node.get("phase") not in argo.FAILED_PHASES or _began(node) != _began(self._failed[node_id]))
        ]
        for node_id in (*removed, *reset):
            if failed := self._failed.pop(node_id, None):
                self.former[node_id].append(Former(failed, self._workflow, self.waited.pop(node_id, [])))
        for node_id, node in nodes.items():
            if node.get("phase") in argo.FAILED_PHASES:
                self._failed[node_id] = node
            else:
                self._note(node_id, messages.of_unfinished(node))
        status = {name: obj.get("status", {}).get(name) for name in ("phase", "message", "startedAt")}
        self._workflow = {"metadata": obj["metadata"], "spec": spec, "status": status}
        if status["phase"] not in argo.FINISHED_PHASES and not workflows.was_stopped(self._workflow):
            self._note("", header.of_waiting(self._workflow))

    def _pod(self, pod: Pod) -> None:
        is_cut_off = pods.phase(pod) == "Failed" or pod["metadata"].get("deletionTimestamp")
        if not is_cut_off or pods.main_started(pod):
            self._note(pod["metadata"]["uid"], [*queues.of_gates(pod, None, None), *waits.of_status(pod)])

    def _note(self, key: str, signs: list[Sign]) -> None:
        """A back-off takes turns with the failed pull, and before Kubernetes 1.32 only that says what is wrong."""
        if signs and signs[0].reason == "ImagePullBackOff":
            signs += [sign for sign in self.waited.get(key, ()) if sign.reason == "ErrImagePull"][:1]
        if signs:
            self.waited[key] = signs
        else:
            self.waited.pop(key, None)


def _began(node: NodeStatus) -> str | None:
    return node.get("startedAt")
