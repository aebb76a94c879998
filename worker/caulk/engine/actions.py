"""The one way to change anything, and the only writer of the ledger.

No transaction spans SQL and Kubernetes. So an act is recorded as intended, is carried out on the condition that its
target is as it was judged, and is then concluded. Whoever finds an intent open looks before repeating it.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import structlog
from sqlalchemy import Connection

from caulk import metrics
from caulk.clients.kubernetes import is_brief, reference
from caulk.clock import Clock
from caulk.domain.encoding import dump
from caulk.domain.keys import Key
from caulk.domain.reasons import Reason
from caulk.domain.starts import guard
from caulk.domain.verdicts import NEXT, State, Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.cluster import optional
from caulk.engine.outages import report
from caulk.engine.wiring import Wiring
from caulk.errors import ChangedError
from caulk.store import ledger, pauses, tallies
from caulk.store import ledger_writes as writes
from caulk.store.database import on_commit
from caulk.store.ledger import Action
from caulk.store.pauses import Pause
from caulk_events import argo
from caulk_events.faults import ApiError
from caulk_events.models import Obj

log = structlog.get_logger()

_SELECTOR_SECONDS = 5
#: How long `seems_free` trusts a look, and waits for a new one.
_LOOK_SECONDS, _LOOK_WAIT_SECONDS = 0.5, 0.15
#: How long `last_known_pause` waits for SQL.
_PAUSE_WAIT_SECONDS = 2

_T = TypeVar("_T")
#: Of a rule's rows, by action and target.
States = Mapping[tuple[str, str], str]


class _LastKnown(Generic[_T]):
    """For a webhook, which must answer in time: while a source is slow or down, what it last said stands."""

    def __init__(self, clock: Clock, job: str, read: Callable[[], _T]) -> None:
        self._clock, self._job, self._read = clock, job, read
        self._value: _T | None = None
        self._reader: threading.Thread | None = None
        self._lock, self._began, self._said = threading.Lock(), 0.0, ""

    def get(self, age: float, wait: float) -> _T | None:
        """One read at a time renews what is `age` old, and is awaited until `wait` after its start."""
        with self._lock:
            now = self._clock.monotonic()
            if self._reader is None or (now - self._began >= age and not self._reader.is_alive()):
                self._began, self._reader = now, threading.Thread(target=self._renew, name=self._job, daemon=True)
                self._reader.start()
            reader, left = self._reader, self._began + wait - now
        reader.join(max(left, 0))
        return self._value

    def _renew(self) -> None:
        try:
            self._value, self._said = self._read(), ""
        except Exception as error:
            self._said = report(self._job, error, self._said)


class Mode(NamedTuple):
    #: False where the rule only observes.
    acting: bool
    pause: Pause | None

    @property
    def is_free(self) -> bool:
        return self.acting and not self.pause

    @property
    def is_paused(self) -> bool:
        return self.acting and self.pause is not None


class Actions:
    """Those of one rule."""

    def __init__(self, wiring: Wiring, rule: str) -> None:
        self._wiring, self._rule, self._clock = wiring, rule, wiring.clock
        self._selected: dict[str, tuple[float, bool]] = {}
        self._told: deque[tuple[Key, str]] = deque(maxlen=256)
        self._stormy_until = 0.0
        self._pauses = _LastKnown(self._clock, "read_pauses", self._every_pause)
        self._choices: dict[str, _LastKnown[bool]] = {}

    # Whether the rule may act

    def may_act(self, namespace: str) -> bool:
        """An empty namespace stands for what belongs to none."""
        settings = self._wiring.settings
        if not settings.acts(self._rule) or (namespace and namespace not in (settings.namespaces or [namespace])):
            return False
        if not (namespace and settings.act_namespace_selector):
            return True
        until, selected = self._selected.get(namespace, (0, False))
        if self._clock.monotonic() >= until:
            selected = self._wiring.cluster.client.namespace_matches(namespace, settings.act_namespace_selector)
            self._selected[namespace] = self._clock.monotonic() + _SELECTOR_SECONDS, selected
        return selected

    def pause(self, namespace: str, connection: Connection | None = None) -> Pause | None:
        with nullcontext(connection) if connection else self._wiring.database.read() as opened:
            return pauses.covering(opened, self._rule, namespace)

    def _every_pause(self) -> list[Pause]:
        with self._wiring.database.read() as connection:
            return pauses.every(connection)

    def last_known_pause(self, namespace: str, age: float = 0, wait: float = _PAUSE_WAIT_SECONDS) -> Pause | None:
        return next((each for each in self._pauses.get(age, wait) or () if each.covers(self._rule, namespace)), None)

    def seems_free(self, namespace: str) -> bool | None:
        """As last known, and promptly. None until it is known whether the selector chooses the namespace."""
        if self.last_known_pause(namespace, _LOOK_SECONDS, _LOOK_WAIT_SECONDS):
            return False
        if not self._wiring.settings.act_namespace_selector:
            return self.may_act(namespace)
        choice = _LastKnown(self._clock, "read_mode", partial(self.may_act, namespace))
        return self._choices.setdefault(namespace, choice).get(_LOOK_SECONDS, _LOOK_WAIT_SECONDS)

    def mode(self, namespace: str) -> Mode:
        return Mode(self.may_act(namespace), self.pause(namespace))

    def standing(self, action: str, namespace: str, target_uid: str) -> tuple[Action | None, Mode]:
        """What the ledger says so far, and what the rule may do now."""
        with self._wiring.database.read() as connection:
            row, pause = ledger.find(connection, self._rule, action, target_uid), self.pause(namespace, connection)
        return row, Mode(self.may_act(namespace), pause)

    # Acts outside the store

    def perform(
        self,
        wish: Wish,
        act: Callable[[], bool | Obj],
        happened: Callable[[], bool] = lambda: False,
        *,
        failure: str = "It could not be done",
    ) -> State | None:
        """Carry a wish out if it may be, once. None if the ledger already has the last word on it.

        `act` returns False if its target has changed, and may return more columns for the row. `happened` tells
        whether an earlier try took effect although its end was not recorded.
        """
        earlier, mode = self.standing(wish.action, wish.target.workflow.namespace, wish.target.uid)
        resumed = earlier if earlier and earlier.state == State.INTENDED and happened() else None
        row = resumed or self.propose(wish, mode.acting, earlier)
        if row is None or row.state != State.INTENDED:
            return State(row.state) if row else None
        try:
            done = bool(resumed) or act()
        except ApiError as error:
            if is_brief(error):
                raise
            self.conclude(row, State.FAILED, message=f"{failure}, as {error}.")
            log.error("the API server refused an act; see docs/rights.md", action=wish.action, cause=str(error))
            return State.FAILED
        if done is False:
            raise ChangedError
        self.conclude(row, State.DONE, acted_at=self._clock.now(), **({} if done is True else done))
        return State.DONE

    def propose(self, wish: Wish, acting: bool, earlier: Action | None = None) -> Action | None:
        """Record what becomes of a wish. Only a row that comes back as `intended` may be acted on.

        An intent in `earlier` is the caller's own to resume. None if another worker has one, or the last word is in.
        Pauses and limits are read under the same lock as the write, so two workers cannot both take the last turn.
        """
        resuming = earlier is not None and earlier.state == State.INTENDED
        # An intent that still stands needs no write, so a second try does not wait for a slow database again.
        if resuming and acting:
            with self._wiring.database.read() as connection:
                stored, verdict = self._find(connection, wish), self._permitted(connection, wish, limited=False)
            stands = stored is not None and stored.state == State.INTENDED and not stored.acted_at
            if stands and verdict.upholds_intent(acting=True):
                return self._row(wish, verdict, verdict.state(acting=True), stored)
        with self.transaction() as connection:
            stored = self._find(connection, wish)
            stands = stored is not None and stored.state == State.INTENDED
            if stored and (stored.acted_at or (stands and not resuming)):
                return None
            verdict = self._permitted(connection, wish, limited=not stands) if acting else wish.verdict
            if stands and verdict.upholds_intent(acting=acting):
                return self._row(wish, verdict, verdict.state(acting=acting), stored)
            row = self._row(wish, verdict, State.LEFT if stands else verdict.state(acting=acting), stored)
            return row if self._write(connection, row, stored) else None

    @property
    def in_a_storm(self) -> bool:
        """Whether a limit has lately stopped a wish, so that `turn_away` is worth its counts."""
        return self._clock.monotonic() < self._stormy_until

    def turn_away(self, wish: Wish) -> Action | None:
        """Leave a wish that a limit stops, before the costly reads that it would need. None if no limit does."""
        with self._wiring.database.read() as connection:
            verdict = self._limited(connection, wish)
        return None if verdict == wish.verdict else self.propose(replace(wish, verdict=verdict), acting=True)

    def _permitted(self, connection: Connection, wish: Wish, *, limited: bool) -> Verdict:
        verdict = wish.verdict
        if not verdict.act:
            return verdict
        if wish.counts is not None and wish.counts != ledger.counts(connection, wish.budget, wish.target.uid):
            raise ChangedError
        if pause := self.pause(wish.target.workflow.namespace, connection):
            return _deferred(verdict, Reason.PAUSED, f"{pause}.")
        return self._limited(connection, wish) if limited else verdict

    def _limited(self, connection: Connection, wish: Wish) -> Verdict:
        now, namespace, verdict = self._clock.now(), wish.target.workflow.namespace, wish.verdict
        if wish.limits is None or not verdict.act:
            return verdict
        if not wish.rationed:
            breakers = tallies.breakers(connection, now, wish.limits, [namespace])
            return _deferred(verdict, Reason.BREAKER, str(breakers[0])) if breakers else verdict
        used = tallies.load(connection, now, wish.limits, namespace, wish.target.host, wish.budget)
        if not (verdict := guard.apply(verdict, used, wish.limits)).act:
            self._stormy_until = self._clock.monotonic() + guard.RATE_SECONDS
        return verdict

    def intend(
        self, wishes: Iterable[Wish], *, acting: bool = True, at: float | None = None, known: States | None = None
    ) -> list[Action]:
        """Record acts that no pause holds back: an operator's, or letting go. Each can be needed more than once.

        `known` is the workflow's ledger from before the caller looked. After an act done since, it must look again.
        """
        with self.transaction() as connection:
            state = State.INTENDED if acting else State.WOULD
            return [self._again(connection, self._row(wish, wish.verdict, state, at=at), known) for wish in wishes]

    def intend_in(self, connection: Connection, wish: Wish) -> Action:
        """For a caller that has read the pauses itself, in this `transaction`."""
        return self._again(connection, self._row(wish, wish.verdict, State.INTENDED))

    def acted(self, row: Action) -> None:
        """The act is carried out, and its effect is yet to be seen."""
        with self.transaction() as connection:
            stored = ledger.find(connection, row.rule, row.action, row.target_uid)
            if stored and stored.state == State.LEFT:
                self._write(connection, row, stored)  # this worker's lease ran out, and another gave its intent up
            writes.note(connection, row, {"acted_at": self._clock.now()})

    def conclude(self, row: Action, state: State, connection: Connection | None = None, **columns: Any) -> bool:
        """False if another worker has."""
        # Taking an intent back must not cross `acted`.
        lock = ledger.LOCK if state in (State.LEFT, State.FAILED) else None
        with nullcontext(connection) if connection else self._wiring.database.write(lock) as opened:
            return self._move(opened, row, state, columns)

    def conclude_all(self, outcomes: Iterable[tuple[Action, State, Obj]]) -> None:
        """Two workers can share such an intent. Whichever carried it out has the last word."""
        with self.transaction() as connection:
            for row, state, columns in outcomes:
                if not self._move(connection, row, state, columns) and state == State.DONE:
                    self._settle(connection, msgspec.structs.replace(row, state=state.value, **columns))

    def note(self, row: Action, **columns: Any) -> None:
        with self._wiring.database.write() as connection:
            writes.note(connection, row, columns)

    # What needs no intent: it has happened, only informs, or changes the store in the same transaction

    def transaction(self) -> AbstractContextManager[Connection]:
        return self._wiring.database.write(ledger.LOCK)

    def record(self, connection: Connection, wish: Wish, *, acting: bool = True, again_at: float | None = None) -> bool:
        """As `done`, `would` or `left`. With `again_at`, what was done before is done anew, at that time."""
        state = wish.verdict.state(acting=acting)
        row = self._row(wish, wish.verdict, State.DONE if state == State.INTENDED else state, at=again_at)
        return bool(self._again(connection, row)) if again_at else self._settle(connection, row)

    def settle(self, wish: Wish, *, acting: bool = True) -> bool:
        with self.transaction() as connection:
            return self.record(connection, wish, acting=acting)

    # Kubernetes Events

    def tell(self, about: Target, pod_uid: str | None, reason: str, message: str, *, warning: bool = False) -> None:
        """Post an Event on the Workflow, and on the pod of the target's name that has `pod_uid`."""
        identity = f"{about.uid}/{reason}"
        if pod_uid:
            pod = Key(about.workflow.namespace, about.name, pod_uid)
            self.post(argo.POD, pod, identity, reason, message, warning=warning)
        message = f"Task {about.task}: {message}" if about.task else message
        self.post(argo.WORKFLOW, about.workflow, identity, reason, message, warning=warning)

    def warn_once(self, workflow: Key, reason: str, message: str) -> None:
        """In a storm, one warning for each Workflow: an Event for each pod would be a storm of its own."""
        if (workflow, reason) not in self._told:
            self.post(argo.WORKFLOW, workflow, reason, reason, message, warning=True)
            self._told.append((workflow, reason))

    def post(self, kind: str, key: Key, identity: str, reason: str, message: str, *, warning: bool) -> None:
        """Once for each `identity`."""
        with optional("post an Event"):
            self._wiring.cluster.client.post_event(reference(kind, *key), identity, reason, message, warning=warning)

    # Rows

    def _find(self, connection: Connection, wish: Wish) -> Action | None:
        return ledger.find(connection, self._rule, wish.action, wish.target.uid)

    def _row(
        self, wish: Wish, verdict: Verdict, state: State, stored: Action | None = None, at: float | None = None
    ) -> Action:
        target, now = wish.target, self._clock.now()
        return Action(
            rule=self._rule,
            action=str(wish.action),
            target_uid=target.uid,
            target=target.name,
            namespace=target.workflow.namespace,
            workflow_uid=target.workflow.uid,
            workflow=target.workflow.name,
            node_id=target.node_id,
            task=target.task,
            budget=wish.budget,
            host=target.host,
            state=state.value,
            reason=str(verdict.reason),
            message=verdict.message,
            host_fault=verdict.host_fault,
            free=verdict.free,
            first_try=wish.first_try,
            relapse=verdict.relapse,
            unaided=wish.unaided,
            inputs=dump(wish.inputs),
            at=stored.at if stored else at or now,
            updated_at=now,
            intended_at=now if wish.rationed and state == State.INTENDED else None,
        )

    def _write(self, connection: Connection, row: Action, stored: Action | None) -> bool:
        """The whole row, unless the stored one is in a state that cannot become this one."""
        if stored is None:
            writes.insert(connection, row)
        elif not writes.move(connection, row, State(row.state), writes.columns(row, "id", "at", "state")):
            return False
        if stored is None or (stored.state, stored.reason) != (row.state, row.reason):
            _count(connection, row, row.state, row.reason)
        return True

    def _settle(self, connection: Connection, row: Action) -> bool:
        """Like `_write`, by way of another state where the table has no direct step."""
        stored = ledger.find(connection, row.rule, row.action, row.target_uid)
        if stored and row.state not in (stored.state, *NEXT[State(stored.state)]):
            between = State.LEFT if stored.state == State.INTENDED else State.INTENDED
            if row.state in NEXT[between]:
                writes.move(connection, row, between, {})
        return self._write(connection, row, stored)

    def _again(self, connection: Connection, first: Action, known: States | None = None) -> Action:
        """Each time that it is done has a target of its own."""
        for time_over in itertools.count():
            row = msgspec.structs.replace(first, target_uid=f"{first.target_uid}#{time_over}") if time_over else first
            stored = ledger.find(connection, row.rule, row.action, row.target_uid)
            if stored is None or stored.state != State.DONE:
                break
            # A Workload's target is its name, which another workflow can have had.
            is_its_own = stored.about.workflow == row.about.workflow
            if known is not None and is_its_own and known.get((row.action, row.target_uid)) != State.DONE:
                raise ChangedError
        written = self._settle(connection, row) if row.state == State.DONE else self._write(connection, row, stored)
        if written and stored:
            writes.note(connection, row, {"at": row.at})
        return row

    def _move(self, connection: Connection, row: Action, state: State, columns: Mapping[str, Any]) -> bool:
        if moved := writes.move(connection, row, state, {**columns, "updated_at": self._clock.now()}):
            _count(connection, row, state, columns.get("reason", row.reason))
        return moved


def _deferred(verdict: Verdict, reason: Reason, why: str) -> Verdict:
    return replace(verdict, act=False, reason=reason, message=f"{why} Otherwise: {verdict.message}", wait=True)


def _count(connection: Connection, row: Action, state: str, reason: str) -> None:
    """A row counts once in a transaction, in the state that is committed."""
    on_commit(
        connection, (row.rule, row.action, row.target_uid), partial(metrics.count_action, row.rule, state, reason)
    )
