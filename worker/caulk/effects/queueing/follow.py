"""Queueing's part of a pass: decide, record, act and report."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import structlog

from caulk.clients.kubernetes import reference
from caulk.core import names, plan
from caulk.core.encoding import digest, dump
from caulk.core.objects import labels
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.queueing import choice, marks, steps, waiting, workloads
from caulk.core.rules.queueing import rule as queueing
from caulk.core.rules.queueing.scene import Config, Scene
from caulk.core.rules.queueing.steps import Act, Notice, Plan, Step
from caulk.effects.cluster import Cluster, optional
from caulk.effects.queueing import gather
from caulk.effects.queueing.perform import is_unchanged, perform
from caulk.store import ledger, pauses
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.store.statements import chunks
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.faults import ApiError

log = structlog.get_logger()

#: Steps for each transaction, and for each fresh look at the Workload that pods start under.
_AT_ONCE = 20
_OVERTAKEN = "The object changed before caulk could act."
_States = Mapping[tuple[str, str], str]


def row(key: Key, action: str, target_uid: str, target: str, state: State, reason: str, message: str) -> Action:
    now = time.time()
    return Action(
        rule=plan.QUEUEING,
        action=str(action),
        target_uid=target_uid,
        target=target,
        namespace=key.namespace,
        workflow_uid=key.uid,
        workflow=key.name,
        state=state.value,
        reason=str(reason),
        message=message,
        inputs="{}",
        at=now,
        updated_at=now,
    )


def _intent(key: Key, step: Step) -> Action:
    meta = step.target["metadata"]
    found = row(key, step.act, meta.get("uid", meta["name"]), meta["name"], State.INTENDED, step.reason, step.message)
    if step.target["kind"] != argo.POD:
        return found
    node, node_name = names.node_of(step.target)
    task = names.task_name(key.name, node_name, kfp_v2=names.is_kfp_v2(step.target))
    inputs = {"patch": step.patch, "admission": step.under and step.under["status"]["admission"]["clusterQueue"]}
    return msgspec.structs.replace(found, node_id=node, task=task, inputs=dump(inputs))


class Queuer:
    def __init__(self, cluster: Cluster, database: Database, config: Config) -> None:
        self._cluster, self._database, self._config = cluster, database, config
        self._refused_since: dict[str, float] = {}

    def __call__(self, key: Key) -> float | None:
        """Whatever caulk holds back it also lets go, even where it may no longer act."""
        with self._database.read() as connection:
            paused = pauses.covering(connection, plan.QUEUEING, key.namespace) is not None
            states = ledger.states_in(connection, plan.QUEUEING, key.namespace, key.uid)
        namespace = self._cluster.namespace(key.namespace)
        scene = replace(gather.scene(self._cluster, key), paused=paused, namespace=namespace)
        if State.INTENDED in states.values():
            self._close_intents(key, scene)
        decided = queueing.decide(scene, self._config)
        self._act(key, decided)
        refusals = (each.message for each in decided.notices if each.reason == Reason.WRITE_REFUSED)
        if most := next(filter(None, map(workloads.most_pod_sets, refusals)), None):
            scene = replace(gather.scene(self._cluster, key), paused=paused, namespace=namespace, most_pod_sets=most)
            decided = queueing.decide(scene, self._config)
            self._act(key, decided)
        is_queued = scene.workloads or any(marks.QUEUED in labels(pod) for pod in scene.pods)
        if scene.workflow and (is_queued or self._cluster.may_act(plan.QUEUEING, key.namespace)):
            self._report(key, scene, decided.notices, states)
        return decided.again

    def _close_intents(self, key: Key, scene: Scene) -> None:
        with self._database.write(ledger.LOCK) as connection:
            for left in ledger.intended_in(connection, plan.QUEUEING, key.namespace, key.uid):
                happened = queueing.has_happened(scene, left.action, left.target)
                ledger.move(connection, left, State.DONE if happened else State.LEFT)

    def _act(self, key: Key, decided: Plan) -> None:
        """Steps of one kind are independent. A later kind counts on the earlier, so it waits if they met a change."""
        refusals: list[Notice] = []
        for act, same in itertools.groupby(decided.steps, lambda step: step.act):
            overtaken = not all(self._perform(key, chunk, refusals) for chunk in chunks(same, _AT_ONCE))
            if overtaken:
                decided.look_again(0)
            if overtaken or (refusals and act in (Act.STOP, Act.DISCARD)):
                break
        if refusals:
            decided.notices += refusals
            failing = time.monotonic() - self._refused_since.setdefault(key.uid, time.monotonic())
            decided.look_again(min(max(failing / 2, 1), 60))
        else:
            self._refused_since.pop(key.uid, None)

    def _perform(self, key: Key, chunk: Sequence[Step], refusals: list[Notice]) -> bool:
        """False if an object has changed, so that the workflow must be looked at again."""
        if chunk[0].act == Act.UPDATE:
            return _OVERTAKEN not in self._try(chunk, refusals)
        with self._database.write(ledger.LOCK) as connection:
            intents = [ledger.record_again(connection, _intent(key, step)) for step in chunk]
        hindrances = self._try(chunk, refusals)
        with self._database.write(ledger.LOCK) as connection:
            for intent, why in zip(intents, hindrances, strict=True):
                outcome = {"message": f"{why} {intent.message}"} if why else {"acted_at": time.time()}
                ledger.move(connection, intent, State.LEFT if why else State.DONE, **outcome)
        if count := hindrances.count(None):
            log.info("queueing", action=str(chunk[0].act), count=count, why=chunk[0].message)
        return _OVERTAKEN not in hindrances

    def _try(self, chunk: Sequence[Step], refusals: list[Notice]) -> list[str | None]:
        """For each step, why it was not done, or None if it was."""
        admitted = {workloads.name(step.under): step.under for step in chunk if step.under}
        fresh = all(is_unchanged(self._cluster, workload) for workload in admitted.values())
        hindrances: list[str | None] = []
        for step in chunk:
            if any(notice.subject == _gang(step) for notice in refusals):
                hindrances.append("Another pod of its batch could not be started.")
                continue
            try:
                done = fresh and perform(self._cluster.client, step)
            except ApiError as error:
                refusals.append(notice := _refusal(step, error))
                hindrances.append(notice.message)
                continue
            # Workloads are numbered, so after one conflict the numbers that follow mean nothing.
            fresh = done if step.act == Act.RESERVE else fresh
            hindrances.append(None if done else _OVERTAKEN)
        return hindrances

    def _report(self, key: Key, scene: Scene, notices: Sequence[Notice], states: _States) -> None:
        about = reference(argo.WORKFLOW, *key)
        identities = {f"{key.uid}/{digest([each.subject, each.reason])[:12]}": each for each in reversed(notices)}
        new = (item for item in identities.items() if (steps.REPORT, item[0]) not in states)
        for identity, notice in itertools.islice(new, _AT_ONCE):
            with optional("post an Event"):
                self._cluster.client.post_event(
                    about, identity, notice.reason, notice.message, warning=notice.is_warning
                )
            with self._database.write(ledger.LOCK) as connection:
                told = row(key, steps.REPORT, identity, key.name, State.LEFT, notice.reason, notice.message)
                ledger.record(connection, told)
        if scene.workflow and (line := waiting.summary(notices)) != scene.marked(marks.WAITING):
            with optional("annotate a waiting workflow"):
                self._cluster.client.patch_metadata(scene.workflow, annotations={marks.WAITING: line})


def _gang(step: Step) -> str | None:
    return workloads.name(step.under) if step.under and not workloads.is_peak(step.under) else None


def _refusal(step: Step, error: ApiError) -> Notice:
    """While Kueue is down its webhooks fail closed, and every such write gets a 500."""
    name = step.target["metadata"]["name"]
    if error.status in (401, 429):
        raise error
    reason = Reason.KUEUE_DOWN if error.status >= 500 else Reason.WRITE_REFUSED
    return Notice(_gang(step) or step.act, reason, f"caulk cannot {step.act} {step.target['kind']} {name}, as {error}.")


class Observer:
    """In place of `Queuer` while caulk only observes: say once how each workflow would be queued."""

    def __init__(self, cluster: Cluster, database: Database) -> None:
        self._cluster, self._database = cluster, database

    def __call__(self, key: Key) -> None:
        with self._database.read() as connection:
            if ledger.find(connection, plan.QUEUEING, steps.HOLD, key.uid):
                return
        workflow = self._cluster.read(argo.WORKFLOW, *key)
        try:
            if not workflow or not (chosen := choice.of_workflow(workflow, self._cluster.namespace(key.namespace))):
                return
            said = State.WOULD, Reason.QUEUED, f"It would wait in queue {chosen.queue}, by {chosen.by}."
        except choice.UnclearError as error:
            said = State.LEFT, Reason.WRITE_REFUSED, f"The webhook would refuse it, as {error}."
        with self._database.write(ledger.LOCK) as connection:
            ledger.record(connection, row(key, steps.HOLD, key.uid, key.name, *said))
