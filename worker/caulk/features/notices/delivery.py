"""Send each receiver what waits for it, as one message.

Each try is a ledger row, whose intent keeps other workers from sending and whose end says when the next is due. A
thread of its own does the sending, so a receiver that hangs keeps no slot of the lane.
"""

import threading
import uuid
from collections.abc import Iterable, Sequence

import structlog

from caulk.domain.encoding import load
from caulk.domain.keys import Key
from caulk.domain.verdicts import State, Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine import outages
from caulk.engine.controller import Controller, Result
from caulk.errors import ChangedError
from caulk.features.notices import sending, store
from caulk.features.notices.logic import timing, wording
from caulk.features.notices.logic.wording import Notice
from caulk.features.notices.outbox import PREFIX, key_for
from caulk.features.notices.settings import NoticeSettings, Receiver
from caulk.store import ledger, pauses
from caulk.store.ledger import Action
from caulk.store.statements import chunks

log = structlog.get_logger()

_PAUSED_SECONDS = 5
#: A rescue waits for the ledger's lock, so a storm's rows are closed a few at a time.
_AT_ONCE = 25


class Delivery(Controller[NoticeSettings]):
    @property
    def runs(self) -> bool:
        """Also once notices are turned off, to close what still waits. An open row keeps its run from being pruned."""
        return True

    def takes(self, key: Key) -> bool:
        return not key.namespace and key.name.startswith(PREFIX)

    def key_of(self, row: Action) -> Key | None:
        return key_for(row.target)

    def on_replay(self, *_: object) -> tuple[()]:
        return ()

    def reconcile(self, key: Key) -> Result:
        name, now = key.name.removeprefix(PREFIX), self.clock.now()
        with self.database.read() as connection:
            last = store.last_message(connection, self.rule, name, now - timing.FRESH_SECONDS)
        if last and last.state == State.INTENDED:
            return self._resume(last)
        if last and (wait := last.updated_at + self._rest(last) - now) > 0:
            return wait
        with self.database.read() as connection:
            rows, paused = store.waiting(connection, self.rule, name), pauses.every(connection)
        receiver = self.settings.receiver(name)
        rows = self._still_wanted(rows, receiver, last)
        free = [row for row in rows if not any(pause.covers(self.rule, row.namespace) for pause in paused)]
        if not (receiver and free):
            return _PAUSED_SECONDS if rows else None
        inputs = {"notices": [row.id for row in free], "failures": _failures(last)}
        verdict = Verdict(True, "Message", f"Notices in it: {len(free)}.")
        wish = Wish(store.SEND, Target(uuid.uuid4().hex, name), verdict, inputs)
        with self.actions.transaction() as connection:
            newest = store.last_message(connection, self.rule, name, now - timing.FRESH_SECONDS)
            if newest != last or pauses.every(connection) != paused:
                raise ChangedError
            message = self.actions.intend_in(connection, wish)
        threading.Thread(target=self._in_background, args=(receiver, message, free), name="notice", daemon=True).start()
        return timing.SENDING_SECONDS

    def _rest(self, last: Action) -> float:
        return timing.backoff(_failures(last)) if _failures(last) else self.settings.notify_quiet_seconds

    def _resume(self, message: Action) -> Result:
        if message.acted_at:
            self._close(message)
        elif (wait := message.at + timing.SENDING_SECONDS - self.clock.now()) > 0:
            return wait
        else:
            said = "Its worker ended, or the receiver never finished its answer. It may have arrived."
            self.actions.conclude(message, State.FAILED, reason="Undelivered", message=said)
        return 0

    def _still_wanted(self, rows: Sequence[Action], receiver: Receiver | None, last: Action | None) -> list[Action]:
        """Closes the others. The settings may have changed since a row was written."""
        wanted, unwanted, stale = list[Action](), list[Action](), list[Action]()
        for row in rows:
            if not (receiver and receiver.wants(row.action, row.namespace) and self.actions.may_act(row.namespace)):
                unwanted.append(row)
            else:
                (stale if self.clock.now() - row.at > timing.FRESH_SECONDS else wanted).append(row)
        self._give_up(unwanted, [State.LEFT], "NotWanted")
        if _failures(last):
            self._give_up(stale, [State.INTENDED, State.FAILED], "Undelivered")
        else:
            self._give_up(stale, [State.LEFT], "TooOld")
        return wanted

    def _give_up(self, rows: Iterable[Action], steps: Sequence[State], reason: str) -> None:
        for some in chunks(rows, _AT_ONCE):
            self._conclude((row, state, {"reason": reason}) for row in some for state in steps)

    def _conclude(self, outcomes: Iterable[tuple[Action, State, dict[str, object]]]) -> None:
        began = self.clock.monotonic()
        with self.actions.transaction() as connection:
            for row, state, columns in outcomes:
                self.actions.conclude(row, state, connection, **columns)
        self.clock.sleep(self.clock.monotonic() - began)

    def _in_background(self, receiver: Receiver, message: Action, rows: Sequence[Action]) -> None:
        try:
            self._send(receiver, message, rows)
            self.wiring.wake(self.lane, [str(key_for(receiver.name))])
        except Exception as error:
            outages.report("send_notice", error)

    def _send(self, receiver: Receiver, message: Action, rows: Sequence[Action]) -> None:
        try:
            sending.send(receiver, *wording.collapsed([Notice(**load(row.inputs)) for row in rows]))
        except sending.UnsentError as error:
            log.warning("a notice waits for its receiver", receiver=receiver.name, cause=str(error))
            self.actions.conclude(message, State.FAILED, reason="Undelivered", message=f"Not sent, as {error}.")
        else:
            self.actions.acted(message)
            self._close(message)

    def _close(self, message: Action) -> None:
        """Of a message that has arrived. Whoever finds this cut short goes on with it."""
        for ids in chunks(load(message.inputs)["notices"], _AT_ONCE):
            with self.database.read() as connection:
                rows = [row for row in ledger.by_ids(connection, ids) if row.state == State.DEFERRED]
            self._conclude((row, state, {}) for row in rows for state in (State.INTENDED, State.DONE))
        self.actions.conclude(message, State.DONE)


def _failures(last: Action | None) -> int:
    """In a row."""
    return load(last.inputs)["failures"] + 1 if last and last.state == State.FAILED else 0
