"""Queue one workflow: observe, decide, act and report."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import structlog

from caulk.domain import pods, queue_labels
from caulk.domain.encoding import digest
from caulk.domain.keys import Key
from caulk.domain.objects import annotations, labels
from caulk.domain.queue_labels import Reason
from caulk.domain.verdicts import State
from caulk.domain.wishes import Wish
from caulk.engine.actions import States
from caulk.engine.cluster import optional
from caulk.engine.controller import Change, Controller, Job, Result
from caulk.engine.wiring import Wiring
from caulk.features.queueing import gather
from caulk.features.queueing.logic import choice, steps, waiting, workloads
from caulk.features.queueing.logic import rule as queueing
from caulk.features.queueing.logic.observed import Observed
from caulk.features.queueing.logic.steps import Act, Notice, Plan, Step
from caulk.features.queueing.perform import is_unchanged, perform
from caulk.features.queueing.settings import QueueSettings
from caulk.store import derived, ledger
from caulk.store.statements import chunks
from caulk_events import argo, kueue
from caulk_events.faults import ApiError
from caulk_events.models import AnyObject, Event, EventType

log = structlog.get_logger()

#: Steps for each transaction, and for each fresh look at the Workload that pods start under.
_AT_ONCE = 20
_OVERTAKEN = "The object changed before caulk could act."
_TIMED_OUT = "The API server timed out."
#: The live resync lists from the API server, so it comes this many times less often than that of SQL.
_RARER = 10
_FIRST_SIGHT = (EventType.ADDED, EventType.LISTED)


class Queuer(Controller[QueueSettings]):
    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._config, self._refused_since = self.settings.queueing, dict[str, float]()

    @property
    def runs(self) -> bool:
        return self.actions.may_act("")

    def on_stored(self, change: Change) -> Iterable[Key]:
        """It also records what the webhooks and `caulk queue release` have done."""
        for event in filter(_concerns, change.events):
            if key := gather.key_of(event.object):
                if wish := _shown(key, event):
                    self.actions.record(change.connection, wish)
                yield key

    def jobs(self) -> Iterable[Job]:
        def live() -> list[Key]:
            return gather.keys(gather.holdings(self.cluster, self.settings))

        return [Job(self.rule, live, _RARER * self.settings.sweep_seconds)]

    def reconcile(self, key: Key) -> Result:
        """Whatever caulk holds back it also lets go, even where it may no longer act."""
        with self.database.read() as connection:
            paused = self.actions.pause(key.namespace, connection) is not None
            states = ledger.states_in(connection, self.rule, key.namespace, key.uid)
        observe = partial(replace, paused=paused, namespace=self.cluster.namespace(key.namespace))
        observed = observe(gather.everything(self.cluster, key))
        if State.INTENDED in states.values():
            self._close_intents(key, observed)
        # Resuming it erases the webhook's mark, which intake may never see if the watch has a gap.
        if (steps.HOLD, key.uid) not in states and observed.workflow and (held := _shown_hold(key, observed.workflow)):
            with self.database.write(derived.LOCK) as connection:  # intake may be recording it too
                self.actions.record(connection, held)
        decided = queueing.decide(observed, self._config)
        self._act(key, decided, states)
        refusals = (each.message for each in decided.notices if each.reason == Reason.WRITE_REFUSED)
        if most := next(filter(None, map(workloads.most_pod_sets, refusals)), None):
            observed = observe(gather.everything(self.cluster, key), most_pod_sets=most)
            decided = queueing.decide(observed, self._config)
            self._act(key, decided, states)
        is_queued = observed.workloads or any(queue_labels.QUEUED in labels(pod) for pod in observed.pods)
        if observed.workflow and (is_queued or self.actions.may_act(key.namespace)):
            self._report(key, observed, decided.notices, states)
        return decided.again

    def _close_intents(self, key: Key, observed: Observed) -> None:
        with self.database.read() as connection:
            left = ledger.intended_in(connection, self.rule, key.namespace, key.uid)
        done = [row for row in left if queueing.has_happened(observed, row.action, row.target, row.target_uid)]
        self.actions.conclude_all((row, State.DONE if row in done else State.LEFT, {}) for row in left)

    def _act(self, key: Key, decided: Plan, states: States) -> None:
        """Steps of one kind are independent. A later kind counts on the earlier, so it waits if they met a change."""
        refusals: list[Notice] = []
        for act, same in itertools.groupby(decided.steps, lambda step: step.act):
            overtaken = not all(self._perform(key, chunk, states, refusals) for chunk in chunks(same, _AT_ONCE))
            if overtaken:
                decided.look_again(0)
            if overtaken or (refusals and act in (Act.STOP, Act.DISCARD)):
                break
        if refusals:
            decided.notices += refusals
            failing = self.clock.monotonic() - self._refused_since.setdefault(key.uid, self.clock.monotonic())
            decided.look_again(min(max(failing / 2, 1), 60))
        else:
            self._refused_since.pop(key.uid, None)

    def _perform(self, key: Key, chunk: Sequence[Step], states: States, refusals: list[Notice]) -> bool:
        """False if an object has changed, so that the workflow must be looked at again."""
        if chunk[0].act == Act.UPDATE:
            return _OVERTAKEN not in self._try(chunk, refusals)
        intents = self.actions.intend((steps.wish_of(key, step) for step in chunk), known=states)
        hindrances = self._try(chunk, refusals)
        self.actions.conclude_all(
            (row, State.LEFT, {"message": f"{why} {row.message}"})
            if why
            else (row, State.DONE, {"acted_at": self.clock.now()})
            for row, why in zip(intents, hindrances, strict=True)
            if not _may_have_landed(why, before=states.get((row.action, row.target_uid)))
        )
        if count := hindrances.count(None):
            log.info("queueing", action=str(chunk[0].act), count=count, why=chunk[0].message)
        return _OVERTAKEN not in hindrances

    def _try(self, chunk: Sequence[Step], refusals: list[Notice]) -> list[str | None]:
        """For each step, why it was not done, or None if it was."""
        admitted = {workloads.name(step.under): step.under for step in chunk if step.under}
        fresh = all(is_unchanged(self.cluster, workload) for workload in admitted.values())
        hindrances: list[str | None] = []
        for step in chunk:
            if any(notice.subject == _gang(step) for notice in refusals):
                hindrances.append("Another pod of its batch could not be started.")
                continue
            try:
                done = fresh and perform(self.cluster.client.exact(), step)
            except ApiError as error:
                refusals.append(notice := _refusal(step, error))
                hindrances.append(_TIMED_OUT if error.status == 504 else notice.message)
                continue
            # Workloads are numbered, so after one conflict the numbers that follow mean nothing.
            fresh = done if step.act == Act.RESERVE else fresh
            hindrances.append(None if done else _OVERTAKEN)
        return hindrances

    def _report(self, key: Key, observed: Observed, notices: Sequence[Notice], states: States) -> None:
        identities = {f"{key.uid}/{digest([each.subject, each.reason])[:12]}": each for each in reversed(notices)}
        new = (item for item in identities.items() if (steps.REPORT, item[0]) not in states)
        for identity, notice in itertools.islice(new, _AT_ONCE):
            self.actions.post(argo.WORKFLOW, key, identity, notice.reason, notice.message, warning=notice.is_warning)
            told = steps.wish(key, steps.REPORT, identity, key.name, notice.reason, notice.message, act=False)
            self.actions.settle(told)
        if observed.workflow and (line := waiting.summary(notices)) != observed.annotation(queue_labels.WAITING):
            with optional("annotate a waiting workflow"):
                self.cluster.client.patch_metadata(observed.workflow, annotations={queue_labels.WAITING: line})


class Observer(Controller[QueueSettings]):
    """In place of the queuer while caulk only observes: it says once how each workflow would be queued."""

    @property
    def runs(self) -> bool:
        return super().runs and not self.actions.may_act("")

    def on_stored(self, change: Change) -> Iterable[Key]:
        return (Key.of(e.object) for e in change.events if e.kind == argo.WORKFLOW and e.type in _FIRST_SIGHT)

    def reconcile(self, key: Key) -> Result:
        earlier, _ = self.actions.standing(steps.HOLD, key.namespace, key.uid)
        if earlier or not (workflow := self.cluster.read(argo.WORKFLOW, *key)):
            return None
        about = partial(steps.wish, key, steps.HOLD, key.uid, key.name)
        try:
            if chosen := choice.of_workflow(workflow, self.cluster.namespace(key.namespace)):
                message = f"It would wait in queue {chosen.queue}, by {chosen.by}."
                self.actions.settle(about(Reason.QUEUED, message), acting=False)
        except choice.UnclearError as error:
            self.actions.settle(about(Reason.WRITE_REFUSED, f"The webhook would refuse it, as {error}.", act=False))
        return None


def _may_have_landed(hindrance: str | None, before: str | None) -> bool:
    """The next look tells. The write of an intent that was found open may be what overtook its repeat."""
    return hindrance == _TIMED_OUT or (hindrance == _OVERTAKEN and before == State.INTENDED)


def _gang(step: Step) -> str | None:
    return workloads.name(step.under) if step.under and not workloads.is_peak(step.under) else None


def _refusal(step: Step, error: ApiError) -> Notice:
    """While Kueue is down its webhooks fail closed, and every such write gets a 500."""
    name = step.target["metadata"]["name"]
    if error.status in (401, 429):
        raise error
    reason = Reason.KUEUE_DOWN if error.status >= 500 else Reason.WRITE_REFUSED
    return Notice(_gang(step) or step.act, reason, f"caulk cannot {step.act} {step.target['kind']} {name}, as {error}.")


def _concerns(event: Event) -> bool:
    if event.kind == argo.POD:
        by = labels(event.object).get(queue_labels.QUEUED)
        # Once Kueue has let a pod of its own go, caulk has no more to do with it.
        return bool(by or queue_labels.QUEUE in labels(event.object)) and (
            by != queue_labels.TASK or pods.phase(event.pod) == "Pending"
        )
    return event.kind == kueue.WORKLOAD or (event.kind == argo.WORKFLOW and queue_labels.QUEUE in labels(event.object))


def _shown(key: Key, event: Event) -> Wish | None:
    """What the object shows was done to it."""
    obj = event.object
    if event.kind == argo.WORKFLOW and Observed(0, obj).is_released:
        message = f"{annotations(obj)[queue_labels.RELEASED]} released the workflow."
        return _about(key, obj, steps.RELEASE, Reason.RELEASED, message)
    return _shown_hold(key, obj) if event.type in _FIRST_SIGHT else None


def _shown_hold(key: Key, obj: AnyObject) -> Wish | None:
    if queue_labels.QUEUED in labels(obj):
        how = "Handed to Kueue" if labels(obj)[queue_labels.QUEUED] == queue_labels.TASK else "Gated"
    elif queue_labels.SUSPENDED in annotations(obj):
        how = "Suspended"
    else:
        return None
    return _about(key, obj, steps.HOLD, Reason.QUEUED, f"{how} for queue {labels(obj).get(queue_labels.QUEUE)}.")


def _about(key: Key, obj: AnyObject, action: str, reason: Reason, message: str) -> Wish:
    return steps.wish(key, action, obj["metadata"]["uid"], obj["metadata"]["name"], reason, message)
