"""Fold events into workflow, node, attempt, report and execution rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from msgspec.structs import replace

from caulk.domain import cache_labels, names, pods, times, workflows
from caulk.domain.derive import walls
from caulk.domain.derive.outputs import ANNOTATION, TASK_RESULT, says_something
from caulk.domain.derive.parts import Parts
from caulk.domain.derive.rows import Attempt, Execution, Record, Report, Workflow
from caulk.domain.encoding import digest, dump, load
from caulk.domain.snapshot import Seen
from caulk_events import argo, kueue
from caulk_events.keeplist import Outputs, Pod, Stage, TaskResult
from caulk_events.models import GONE, AnyObject, Event, EventType, Obj
from caulk_events.trim import OMITTED, derived_uid, is_task_pod

#: Below every real version, for a row made from an event that shows no stored state.
_NO_VERSION = -1
_LISTED = (EventType.LISTED, EventType.RESYNCED)


def _supersedes(new: int | None, old: int | None) -> bool:
    """Where a version is missing, the later event wins."""
    return new != _NO_VERSION if new is None or old is None else new >= old


def written_at(result: TaskResult) -> str:
    meta = result["metadata"]
    writes = (write.get("time") or "" for write in meta.get("managedFields", ()))
    return max(*writes, meta.get("creationTimestamp") or "", "")


@dataclass
class Fold:
    """Holds the rows that the events touch. A store fills it first, and saves what differs afterwards."""

    #: Whether lists come straight from the cluster, and so override a higher stored version.
    live: bool = False
    workflows: dict[str, Workflow] = field(default_factory=dict)
    #: JSON by workflow UID, and for nodes by node ID within it. Specs are never filled in by the store.
    specs: dict[str, str] = field(default_factory=dict)
    nodes: dict[str, dict[str, str]] = field(default_factory=dict)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    reports: dict[tuple[str, str], Report] = field(default_factory=dict)
    #: By namespace and UID.
    executions: dict[tuple[str, str], Execution] = field(default_factory=dict)
    history: list[Record] = field(default_factory=list)
    #: Workflow UIDs by namespace and name, for pods and results that have no owner.
    named: dict[tuple[str, str], str] = field(default_factory=dict)
    #: For one workflow's history, which has already decided that its events belong here.
    filed_under: str | None = None
    #: Events whose object has the UID of one in another namespace, as only an edited file can. They are passed over.
    impostors: list[Event] = field(default_factory=list)
    #: The newest state of each pod, until `add` ends. Only the last of a pod's events needs reading into its row.
    _newest: dict[str, Pod] = field(default_factory=dict, init=False)

    def add(self, events: Iterable[Event]) -> None:
        events = list(events)
        for meta in (event.object["metadata"] for event in events if event.kind == argo.WORKFLOW):
            row = self.workflows.setdefault(meta["uid"], Workflow(meta["uid"], meta["namespace"], meta["name"]))
            if row.namespace == meta["namespace"]:
                self.named[meta["namespace"], meta["name"]] = meta["uid"]
        for event in events:
            if event.kind == argo.EXECUTION:
                self._execution(event)
            elif event.kind not in argo.KINDS:
                self._other(event)
            elif self._is_impostor(event):
                self.impostors.append(event)
            elif event.kind == argo.WORKFLOW:
                self._workflow(event)
            elif event.kind == argo.TASK_RESULT:
                self._result(event)
            elif is_task_pod(event.object):
                self._pod(event)
        while self._newest:
            uid, pod = self._newest.popitem()
            self.attempts[uid] = _showing(self.attempts[uid], pod)

    def workflow(self, uid: str) -> Obj | None:
        """The newest state of a Workflow, if all of its parts are here."""
        row = self.workflows.get(uid)
        if row is None or row.header is None:
            return None
        return Parts(row.header, self.specs[uid], self.nodes.get(uid, {})).whole()

    def _is_impostor(self, event: Event) -> bool:
        meta = event.object["metadata"]
        known: Workflow | Attempt | Report | None
        if event.kind == argo.WORKFLOW:
            known = self.workflows[meta["uid"]]
        elif event.kind == argo.POD:
            known = self.attempts.get(meta["uid"])
        else:
            known = self.reports.get((meta["uid"], written_at(event.result)))
        return known is not None and known.namespace != meta["namespace"]

    def _how(self, event: Event, stored: int | None) -> tuple[EventType, int | None, bool]:
        """The event's type for the history, its version, and whether it replaces the stored state."""
        if event.type in (EventType.VANISHED, EventType.REPORTED):
            return event.type, _NO_VERSION, False
        version = pods.version(event.object)
        newer = _supersedes(version, stored)
        if event.type == EventType.RESTORED or (self.live and event.type in _LISTED and not newer):
            return EventType.RESTORED, version, True
        return event.type, version, newer

    def _workflow(self, event: Event) -> None:
        obj = event.object
        uid = obj["metadata"]["uid"]
        old = row = self.workflows[uid]
        how, version, newer = self._how(event, old.version)
        parts, missing = Parts.of(obj), workflows.why_no_nodes(obj)
        if version != _NO_VERSION and how != EventType.RESTORED and self._is_only_an_entry(old, obj, missing):
            self._record(event, how, uid, dump(obj), parts.digest())
            self.workflows[uid] = replace(self._listed(old, obj), deleted=old.deleted or how in GONE)
            return
        has_them = bool(missing and old.header and not old.nodes_missing and _same_nodes(old, obj))
        newer = newer and not (has_them and version == old.version)
        whole, spec_digest = parts.digest(), digest([parts.spec])
        if newer and old.digest and not old.nodes_missing and not missing:
            body = parts.difference(self.nodes.get(uid, {}), same_spec=spec_digest == old.spec_digest)
            self._record(event, how, uid, body, whole, base=old.digest)
        else:
            self._record(event, how, uid, dump(obj), whole)
        if newer:
            row = _headed(row, obj, parts.header)
            row = replace(row, version=version, digest=whole, spec_digest=spec_digest, nodes_missing=missing)
            if spec_digest != old.spec_digest:
                self.specs[uid] = parts.spec
        if not missing and version != _NO_VERSION and (newer or _supersedes(version, old.nodes_version)):
            self.nodes[uid] = dict(parts.nodes)
            row = replace(row, nodes_version=version)
            has_them = _same_nodes(row, obj)
        if has_them and row.nodes_missing:
            # No event has both this header and the nodes, so the next cannot be stored as a difference.
            row = replace(row, nodes_missing=None, digest=None)
        if newer and _ended_later(old, obj):
            row = self._listed(row, load(old.header))
        self.workflows[uid] = replace(row, deleted=old.deleted or how in GONE)

    def _is_only_an_entry(self, old: Workflow, workflow: Obj, missing: str | None) -> bool:
        """Whether it comes from a list, and has less than is stored. A retry removes no root that has others in it."""
        stored, version = self.nodes.get(old.uid, {}), pods.version(workflow)
        if missing:
            return missing == workflows.LISTED and bool(stored or not workflows.has_a_spec(workflow))
        if workflows.nodes(workflow) or not (stored and workflow.get("status", {}).get("phase")):
            return False
        return version in (None, old.version) or load(stored.get(old.name)).get("type") in ("DAG", "Steps")

    def _listed(self, old: Workflow, entry: Obj) -> Workflow:
        """An entry of a list tells of a workflow that is unknown, and of how far one that is known has got. No more."""
        parts = Parts.of(entry)
        if old.header is None:
            self.specs[old.uid] = parts.spec
            row = _headed(old, entry, parts.header)
            return replace(row, spec_digest=digest([parts.spec]), nodes_missing=workflows.LISTED)
        status, version = load(parts.header)["status"], pods.version(entry)
        is_over = status.get("phase") in argo.FINISHED_PHASES and old.phase not in argo.FINISHED_PHASES
        is_later = version is not None and old.version is not None and version > old.version
        has_news = is_over or (status.get("finishedAt") or "") > (old.finished_at or "")
        if not (has_news or (is_later and not status.get("finishedAt"))) or not _supersedes(version, old.version):
            return old
        header = load(old.header)
        header["status"] |= {"finishedAt": None} | status
        row = _headed(old, header, dump(header))
        return replace(row, version=version or old.version, digest=None, nodes_missing=workflows.LISTED)

    def _pod(self, event: Event) -> None:
        pod = event.pod
        uid = pod["metadata"]["uid"]
        old = self.attempts.get(uid)
        how, version, newer = self._how(event, old.version if old else None)
        workflow_uid = old.workflow_uid if old and not pods.owner_uid(pod, argo.WORKFLOW) else self._home(pod)
        body = dump(pod)
        self._record(event, how, workflow_uid, body)
        self.mention(workflow_uid, pod)
        row = old or Attempt(uid)
        if newer or old is None:
            self._newest[uid] = pod
            row = replace(
                row, namespace=pod["metadata"]["namespace"], workflow_uid=workflow_uid, version=version, body=body
            )
        self.attempts[uid] = _remembering(row, pod, how)
        outputs = pod["metadata"].get("annotations", {}).get(argo.OUTPUTS)
        if outputs and outputs != OMITTED and says_something(cast(Outputs, load(outputs))):
            node_id = names.node_of(self._newest[uid])[0] if uid in self._newest else row.node_id
            report = Report(uid, "", ANNOTATION, row.namespace, workflow_uid, node_id, uid, version, True, outputs)
            self._report(report, how)

    def _result(self, event: Event) -> None:
        result = event.result
        meta = result["metadata"]
        if pod_uid := pods.owner_uid(result, argo.POD):
            pod = self.attempts.get(pod_uid)
            workflow_uid = pod.workflow_uid if pod and pod.namespace == meta["namespace"] else ""
        else:
            self.mention(workflow_uid := self._home(result), result)
        self._record(event, event.type, workflow_uid, dump(result))
        if says_something(outputs := result.get("outputs", {})):
            report = Report(
                uid=meta["uid"],
                written_at=written_at(result),
                source=TASK_RESULT,
                namespace=meta["namespace"],
                workflow_uid=workflow_uid,
                node_id=meta["name"],
                pod_uid=pod_uid,
                version=pods.version(result),
                complete=meta.get("labels", {}).get(argo.RESULT_COMPLETE_LABEL) != "false",
                outputs=dump(outputs),
            )
            self._report(report, event.type)

    def _report(self, report: Report, how: EventType) -> None:
        old = self.reports.get(key := (report.uid, report.written_at))
        if old is None or how == EventType.RESTORED or _supersedes(report.version, old.version):
            self.reports[key] = report

    def _execution(self, event: Event) -> None:
        obj, meta = event.object, event.object["metadata"]
        self.mention(workflow_uid := self._home(obj), obj)
        row = Execution(meta["namespace"], meta["uid"], workflow_uid, pods.version(obj), dump(obj))
        self._record(event, event.type, workflow_uid, row.body)
        old = self.executions.get(key := (row.namespace, row.uid))
        if old is None or _supersedes(row.version, old.version):
            self.executions[key] = row

    def _other(self, event: Event) -> None:
        obj, workflow_uid = event.object, ""
        if event.kind == kueue.WORKLOAD and "namespace" in obj["metadata"] and pods.owner_uid(obj, argo.WORKFLOW):
            self.mention(workflow_uid := self._home(obj), obj)
        self._record(event, event.type, workflow_uid, dump(obj))

    def _home(self, child: AnyObject) -> str:
        meta = child["metadata"]
        key = meta["namespace"], meta.get("labels", {}).get(argo.WORKFLOW_LABEL, "")
        claimed = pods.owner_uid(child, argo.WORKFLOW) or self.named.get(key) or derived_uid(argo.WORKFLOW, *key)
        return self.filed_under or walls.home(claimed, meta["namespace"], self.workflows)

    def mention(self, uid: str, child: AnyObject) -> None:
        """Until a Workflow is seen, its row says what its pods and results do."""
        row = self.workflows.get(uid)
        if row and row.header:
            return
        meta = child["metadata"]
        labels = meta.get("labels", {})
        row = row or Workflow(uid, meta["namespace"], "")
        known_as = walls.spellings(uid, meta["namespace"])
        owners = (owner.get("name") for owner in meta.get("ownerReferences", ()) if owner.get("uid") in known_as)
        name = row.name or next(owners, None) or labels.get(argo.WORKFLOW_LABEL, "")
        created = min(filter(None, (row.created_at, meta.get("creationTimestamp"))), default="")
        run_id = max(filter(None, (row.run_id, labels.get(argo.KFP_RUN_LABEL))), default=None)
        self.workflows[uid] = replace(row, name=name, created_at=created, run_id=run_id)

    def _record(
        self,
        event: Event,
        how: EventType,
        workflow_uid: str,
        body: str,
        whole: str = "",
        base: str | None = None,
    ) -> None:
        meta = event.object.get("metadata", {})
        identity = (meta.get("namespace", ""), meta.get("name", ""), meta.get("uid", ""))
        whole = whole or digest([body])
        self.history.append(Record(event.at, event.kind, how.value, *identity, workflow_uid, whole, base, body))


def _headed(row: Workflow, workflow: Obj, header: str) -> Workflow:
    meta, status = workflow["metadata"], workflow.get("status", {})
    return replace(
        row,
        name=meta["name"],
        run_id=meta.get("labels", {}).get(argo.KFP_RUN_LABEL),
        created_at=meta.get("creationTimestamp") or "",
        phase=status.get("phase") or "Pending",
        started_at=status.get("startedAt"),
        finished_at=status.get("finishedAt"),
        header=header,
    )


def _ended_later(row: Workflow, workflow: Obj) -> bool:
    """Whether a list has told of the end of what this copy shows under way."""
    status = workflow.get("status", {})
    if row.nodes_missing != workflows.LISTED or not row.finished_at or status.get("finishedAt"):
        return False
    listed, version = pods.version(load(row.header)), pods.version(workflow)
    return listed > version if listed and version else row.started_at == status.get("startedAt")


def _same_nodes(row: Workflow, workflow: Obj) -> bool:
    """As when Argo Server has added the nodes that a watch lacks. Once a workflow has ended, they stay as they are."""
    ended = row.finished_at and row.finished_at == workflow.get("status", {}).get("finishedAt")
    return bool(ended) or (row.version is not None and row.version == pods.version(workflow))


def _seconds(ending: Stage) -> float:
    """A container that could not start has the epoch as its start."""
    start, end = times.to_seconds(ending.get("startedAt")), times.to_seconds(ending.get("finishedAt"))
    return max(end - start, 0) if start and end else 0


def _remembering(row: Attempt, pod: Pod, how: EventType) -> Attempt:
    """With the facts that no later state unsets."""
    now = Seen.of(pod, how)
    if not now.main_started and pods.failure(pod):
        # A reported status is newer than the stored version that it carries.
        rank = pods.version(pod)
        rank = None if rank is None else 2 * rank + (how == EventType.REPORTED)
        if _supersedes(rank, row.failure_version):
            row = replace(row, failure=dump(pod["status"]), failure_version=rank)
    return replace(
        row,
        init_finished=row.init_finished or now.init_finished,
        main_started=row.main_started or now.main_started,
        gap=row.gap or now.gap,
        erased=row.erased or now.erased,
        deleted=row.deleted or how in GONE,
    )


def _showing(row: Attempt, pod: Pod) -> Attempt:
    """With what the pod's newest state says."""
    meta = pod["metadata"]
    node_id, node_name = names.node_of(pod)
    endings = [pods.ending(status) for status in pods.mains(pod)]
    ended, gpus = bool(endings) and all(endings), float(pods.gpus(pod))
    main = pods.ending(pods.status_of(pod, argo.MAIN))
    return replace(
        row,
        name=meta["name"],
        node_id=node_id,
        node_name=node_name,
        created_at=meta.get("creationTimestamp") or "",
        phase=pods.phase(pod),
        host=pods.host(pod),
        gpus=gpus,
        exit_code=main.get("exitCode"),
        main_ended_at=max(ending.get("finishedAt") or "" for ending in endings) if ended else None,
        gpu_seconds=gpus * _seconds(main) if gpus else 0.0,
        cache_key=cache_labels.key(pod),
        cache_hit=cache_labels.hit(pod),
        cached_from=cache_labels.annotation(pod, cache_labels.SOURCE),
    )
