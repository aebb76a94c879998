"""Diagnose a whole run: what failed it or keeps it waiting, first cause first, and last what it got over."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from caulk.domain import cache_labels, names, pods, times
from caulk.domain.derive.rows import Attempt
from caulk.domain.diagnosis import header, queues
from caulk.domain.diagnosis.attempt import DEADLINE, DELETED, STOPPED, Observed, diagnose, unless_without_kfp
from caulk.domain.diagnosis.catalogue import UNKNOWN, Catalogue
from caulk.domain.diagnosis.graph import Graph
from caulk.domain.diagnosis.past import Former, Past
from caulk.domain.diagnosis.terms import Diagnosis, State
from caulk.domain.tasks import Run, Task
from caulk_events import argo
from caulk_events.models import Obj

_WORKFLOW_DELETED = "WorkflowDeleted"
#: In place of `Suspend`, for a step that waits for nobody.
_SLEEP = "Sleep"
_PRODUCER = re.compile(r"(?:tasks|steps)\.([\w-]{1,253})\.outputs")
_STOPS = (STOPPED, DELETED, _WORKFLOW_DELETED)


@dataclass(frozen=True)
class Extras:
    """What is known beside the run's newest state. All of it is optional."""

    past: Past = field(default_factory=Past)
    #: By pod UID, or by node ID for a pod that was never seen. A pod that is missing was not looked at.
    logs: Mapping[str, str] = field(default_factory=dict)
    events: Mapping[str, Sequence[Obj]] = field(default_factory=dict)
    workloads: Sequence[Obj] = ()
    #: The Workflow no longer exists.
    deleted: bool = False


@dataclass(frozen=True)
class Finding:
    diagnosis: Diagnosis
    #: None for what concerns the whole workflow.
    task: Task | None = None
    #: None if the task had no pod, or that was never seen.
    attempt: Attempt | None = None

    @property
    def state(self) -> State:
        return self.diagnosis.state

    @property
    def host(self) -> str | None:
        if self.attempt:
            return self.attempt.host
        return self.task.node.get("hostNodeName") if self.task else None

    def in_state(self, state: State) -> "Finding":
        return replace(self, diagnosis=replace(self.diagnosis, state=state))


def findings(
    run: Run, catalogue: Catalogue, now: float, extras: Extras | None = None, *, everything: bool = False
) -> list[Finding]:
    """With `everything`, also the attempts whose failure merely followed from another."""
    found = _Inquiry(run, catalogue, now, extras or Extras()).findings()
    if not everything and any(each.state != State.RECOVERED and not each.diagnosis.follows for each in found):
        found = [each for each in found if not each.diagnosis.follows]
    is_stopped = any(each.diagnosis.cause in _STOPS and each.state == State.FAILED for each in found)

    def order(each: Finding) -> tuple[object, ...]:
        told, name = each.diagnosis, each.task.node_name if each.task else ""
        first = is_stopped and each.state == State.STUCK
        late = each.state == State.RECOVERED, not first, told.follows, told.cause in _STOPS
        return *late, told.at or "~", name, each.attempt.uid if each.attempt else ""

    return sorted(found, key=order)


def _before(time: str | None) -> str:
    return "~" if (seconds := times.to_seconds(time)) is None else times.to_text(seconds - 1)


class _Inquiry:
    def __init__(self, run: Run, catalogue: Catalogue, now: float, extras: Extras) -> None:
        self.run, self.catalogue, self.now, self.extras = run, catalogue, now, extras
        self.graph, self.workflow = Graph(run), run.workflow or None
        self.phase = run.workflow.get("status", {}).get("phase")
        self.namespace = run.workflow.get("metadata", {}).get("namespace", "")
        self.workloads = [*extras.past.workloads.values(), *extras.workloads]
        is_going = extras.deleted or run.workflow.get("metadata", {}).get("deletionTimestamp")
        abandoned = bool(is_going) and self.phase not in argo.FINISHED_PHASES
        self.stop = header.of_stop(run.workflow, abandoned) if run.workflow and self.phase != "Succeeded" else []

    def findings(self) -> list[Finding]:
        tasks = dict(self.run.tasks)
        for node_id, formers in self.extras.past.former.items():
            if not (node_id in tasks and tasks[node_id].node):
                gone = self.run.task(node_id, formers[-1].node, tasks[node_id].attempts if node_id in tasks else ())
                tasks[node_id] = replace(gone, node={})
        tries, groups = defaultdict(list), []
        for task in tasks.values():
            former = self.extras.past.former.get(task.node_id)
            shown = replace(task, node=former[-1].node) if former and not task.node else task
            if self.graph.is_group(shown):
                groups.append(task)
            elif shown.node.get("type") != "Container":
                tries[task.retry_key].append(task)
        found = [each for nodes in tries.values() for each in self._of_task(nodes)]
        found += self._of_groups(groups, found)
        found = self._with_workflows_own(found)
        has_failure = any(each.task and each.state == State.FAILED for each in found)
        return [each for finding in found for each in self._settled(finding, has_failure)]

    def _of_task(self, nodes: list[Task]) -> Iterator[Finding]:
        """Every try at one task. An earlier failure still counts only if the last try has the same cause."""
        nodes.sort(key=lambda task: names.retry_numbers(task.node_name))
        shares = [(task, self._attempts(task)) for task in nodes]
        tries = [each for task, attempts in shares for each in self._formerly(task, attempts[:-1])]
        tries += [each for task, attempts in shares for each in self._at_present(task, attempts[-1])] or [None]
        last = tries[-1]
        if last and last.task and (self.phase == "Succeeded" or self.graph.is_inside_success(last.task)):
            tries[-1] = last = last.in_state(State.RECOVERED) if last.state == State.FAILED else None
        for each in filter(None, tries[:-1]):
            repeats = last and last.state != State.RECOVERED and last.diagnosis.cause == each.diagnosis.cause
            yield each.in_state(State.FAILED if repeats else State.RECOVERED)
        if last:
            yield last

    def _attempts(self, task: Task) -> list[list[Attempt]]:
        """Those of each former node with the task's ID, and last those of the present one."""
        nodes = [*(former.node for former in self.extras.past.former.get(task.node_id, ())), task.node]
        # Argo gives no end time to a node that failed with its task result incomplete. The next one's start bounds it.
        ends = [node.get("finishedAt") or _before(following.get("startedAt")) for node, following in pairwise(nodes)]
        shares: list[list[Attempt]] = [[] for _ in range(len(ends) + 1)]
        for attempt in task.attempts:
            shares[next((n for n, end in enumerate(ends) if attempt.created_at <= end), -1)].append(attempt)
        return shares

    def _formerly(self, task: Task, shares: list[list[Attempt]]) -> Iterator[Finding | None]:
        for former, attempts in zip(self.extras.past.former.get(task.node_id, ()), shares, strict=True):
            yield from self._of_node(replace(task, node=former.node), attempts, former)

    def _at_present(self, task: Task, attempts: list[Attempt]) -> Iterator[Finding | None]:
        if task.node or attempts:
            waited = self.extras.past.waited.get(task.node_id, [])
            then = Former(self.graph.with_member(task.node), self.run.workflow, waited)
            yield from self._of_node(task, attempts, then)

    def _of_node(self, task: Task, attempts: list[Attempt], then: Former) -> Iterator[Finding | None]:
        """One for each pod, which is None if nothing is wrong with it. The node speaks only of its last."""
        if self.graph.only_sleeps(then.node):
            then = Former(then.node | {"type": _SLEEP}, then.workflow, [])
        last = attempts[-1] if attempts else None
        began = then.node.get("startedAt") or ""
        if last and last.deleted and (last.main_ended_at or "~") < began:
            last = None  # it is from before a retry that the history does not show
        for attempt in attempts:
            if attempt is not last:
                told = diagnose(self._observed(attempt, Observed()), self.catalogue)
                yield Finding(told, task, attempt) if told else None
        observed = Observed(node=then.node, workflow=then.workflow or None, waited=then.waited, driver=task.is_driver)
        events, log = self.extras.events.get(task.node_id), self.extras.logs.get(task.node_id)
        observed = replace(observed, events=events, log=log, now=self.now)
        if then.node.get("phase") == "Succeeded" or (last and last.phase == "Succeeded" and not observed.node_failed):
            yield None
            return
        told = diagnose(self._observed(last, observed) if last else observed, self.catalogue)
        if told and told.state == State.STUCK and last and last.deleted and not self.stop:
            # Its pod is gone, so only the node can say what it waits for now.
            told, last = diagnose(observed, self.catalogue) if self.workflow else None, None
        yield Finding(self._with_cache(told, last), task, last) if told else None

    def _observed(self, attempt: Attempt, base: Observed) -> Observed:
        pod, extras = attempt.as_it_failed(), self.extras
        has_gates = pod.get("spec", {}).get("schedulingGates")
        return replace(
            base,
            pod=pod,
            seen=attempt.seen,
            gone=attempt.deleted,
            events=extras.events.get(attempt.uid),
            log=extras.logs.get(attempt.uid),
            workload=self._by_pod.of(pod) if has_gates else None,
            waited=extras.past.waited.get(attempt.uid, ()),
            now=self.now,
        )

    def _with_cache(self, told: Diagnosis, attempt: Attempt | None) -> Diagnosis:
        """A bad cache hit succeeds, and fails the task that needs its outputs."""
        name = None
        if told.cause == "UnresolvedReference":
            name = "PoisonedCache" if self._poisoned.intersection(_PRODUCER.findall(told.message)) else None
        elif told.cause == "MissingInput" and attempt and (lost := cache_labels.lost_artifact(attempt.as_it_failed())):
            name = "StaleCache" if lost in self._cached_artifacts else None
        if not name:
            return told
        cause = self.catalogue.causes[name]
        return replace(told, cause=name, blame=cause.blame, summary=cause.summary, advice=cause.advice)

    @cached_property
    def _by_pod(self) -> queues.Workloads:
        return queues.Workloads(self.workloads)

    @cached_property
    def _poisoned(self) -> set[str]:
        bad = (each for each in self.run.attempts if each.cache_hit == cache_labels.POISONED)
        return {self.run.tasks[each.node_id].name for each in bad}

    @cached_property
    def _cached_artifacts(self) -> set[str]:
        hits = (self.run.tasks[each.node_id].node for each in self.run.attempts if each.cache_hit)
        return {artifact["name"] for node in hits for artifact in node.get("outputs", {}).get("artifacts", ())}

    def _of_groups(self, groups: list[Task], found: list[Finding]) -> Iterator[Finding]:
        """A group has a cause of its own only if nothing inside it has."""
        tasks = (each.task for each in found if each.task and each.state != State.RECOVERED)
        explained = {outer for task in tasks for outer in names.enclosing(task.node_name)}
        for task in sorted(groups, key=lambda task: len(task.node_name), reverse=True):
            if task.node_name in explained or self.phase == "Succeeded":
                continue
            told = diagnose(Observed(node=task.node, workflow=self.workflow), self.catalogue)
            if told and not told.follows and (told.cause != UNKNOWN or told.evidence):
                finding = Finding(self._with_cache(told, None), task)
                explained.update(names.enclosing(task.node_name))
                yield finding.in_state(State.RECOVERED) if self.graph.is_inside_success(task) else finding

    def _with_workflows_own(self, found: list[Finding]) -> list[Finding]:
        if not self.workflow or self.phase == "Succeeded":
            return found
        tolerated = [
            each.in_state(State.RECOVERED)
            if each.state == State.FAILED and each.task and self.graph.is_tolerated(each.task)
            else each
            for each in found
        ]
        own = list(self._of_workflow(tolerated))
        if self.phase not in argo.FAILED_PHASES or own or any(each.state == State.FAILED for each in tolerated):
            return tolerated + own
        if any(each.state == State.FAILED for each in found):
            return found  # the run has failed, so it did not get over them after all
        unknown = self.catalogue.named(UNKNOWN, header.of_failed(self.workflow)[0])
        return [*found, Finding(replace(unknown.diagnosis(State.FAILED), lacks=None))]

    def _of_workflow(self, found: list[Finding]) -> Iterator[Finding]:
        """What the Workflow says, unless a task has said it already."""
        workflow, find = self.run.workflow, self.catalogue.find
        current = [each for each in found if each.state != State.RECOVERED]
        causes = {each.diagnosis.cause for each in current}
        causes |= {each.diagnosis.stuck_on.cause for each in current if each.diagnosis.stuck_on}
        is_over = self.phase in argo.FINISHED_PHASES
        waited = self.extras.past.waited.get("", []) if self.stop or not current else []
        signs = waited if is_over else [*header.of_waiting(workflow), *header.of_neglect(workflow, self.now), *waited]
        if not is_over and not current:
            uid = workflow["metadata"].get("uid", "")
            own = (each for each in self.workloads if pods.owner_uid(each, argo.WORKFLOW) == uid)
            signs = [*(sign for each in own for sign in queues.of_workload(each)), *signs]
        if (hit := find(signs, self.namespace)) and hit.cause.name not in causes and not hit.cause.follows:
            causes.add(hit.cause.name)
            yield Finding(hit.diagnosis(State.FAILED if hit.cause.name in (STOPPED, DEADLINE) else State.STUCK))
        if (hit := find(self.stop, self.namespace)) and hit.cause.name not in causes:
            yield Finding(hit.diagnosis(State.FAILED))
        elif is_over and not self.stop and (hit := find(header.of_failed(workflow), self.namespace)):
            hit = unless_without_kfp(hit, self.catalogue, workflow)
            has_failure = any(each.state == State.FAILED and not each.diagnosis.follows for each in current)
            is_news = hit.cause.name == STOPPED and STOPPED not in causes
            if is_news or not (has_failure or hit.cause.follows):
                yield Finding(hit.diagnosis(State.FAILED))

    def _settled(self, finding: Finding, has_failure: bool) -> Iterator[Finding]:
        told = finding.diagnosis
        if told.stuck_on and finding.state != State.RECOVERED:
            yield replace(finding, diagnosis=told.stuck_on)
        # In a run that was stopped or deleted, it is Argo or Kubernetes that deletes the pods.
        is_cleanup = self.stop and told.cause in (DELETED, "PodVanished") and finding.state == State.FAILED
        # A run that a task has failed was not kept waiting by what was still pending.
        is_leftover = finding.state == State.STUCK and self.phase in argo.FINISHED_PHASES and not self.stop
        if is_cleanup or (is_leftover and has_failure):
            finding = replace(finding, diagnosis=replace(told, follows=True))
        if not (is_leftover and self.phase == "Succeeded"):
            yield finding
