"""All features' controllers. One's failure leaves the others running."""

from functools import partial
from typing import Any

from caulk.domain.derive.rows import Workflow
from caulk.domain.keys import Key, Lane
from caulk.engine.controller import Change, Controller
from caulk.engine.outages import is_outage
from caulk.engine.runner import Outcome, attempt
from caulk.engine.wiring import Wake, Wiring
from caulk.store import dead_letters, ledger
from caulk_events.models import Event

#: How often a replay judges again what keeps changing, since no timer would bring it back.
_TRIES = 3


class Manager:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        kinds = wiring.app.parts(lambda feature: feature.controllers)
        self._all: list[Controller[Any]] = [wiring.once(kind, rule) for rule, kind in kinds]
        self.controllers = [each for each in self._all if each.runs]
        self._watching = [each for each in self.controllers if type(each).on_event is not Controller.on_event]

    def on_event(self, event: Event) -> list[tuple[Lane, Key]]:
        return [(each.lane, key) for each in self._watching for key in each.on_event(event)]

    def on_stored(self, change: Change) -> set[tuple[Lane, Key]]:
        for each in self._all:
            each.record(change)
        return {(each.lane, key) for each in self.controllers for key in each.on_stored(change)}

    def reconcile(self, lane: Lane, text: str) -> dict[str, Outcome]:
        """The outcome by rule where rules share the lane's keys, and else under the empty name."""
        key = Key.parse(text)
        taking = (each for each in self.controllers if each.lane == lane and each.takes(key))
        return {_part(each): attempt(partial(each.run, key)) for each in taking}

    def resync(self, wake: Wake) -> None:
        """Fill the queue from SQL, so that neither a lost message nor a wiped Redis leaves work undone."""
        bugs = []
        for controller in self.controllers:
            try:
                wake(controller.lane, self._unfinished(controller))
            except Exception as error:
                if is_outage(error):
                    raise
                bugs.append(error)
        if bugs:
            raise ExceptionGroup("; ".join(map(str, bugs)), bugs)

    def _unfinished(self, controller: Controller[Any]) -> set[str]:
        covered = self._wiring.settings.namespaces
        with self._wiring.database.read() as connection:
            dead = dead_letters.keys(connection, controller.lane)
            rows = ledger.still_open(connection, controller.rule) if controller.rule else ()
            keys = {*filter(None, map(controller.key_of, rows)), *controller.resync(connection)}
        wanted = (str(key) for key in keys if not covered or key.namespace in ("", *covered))
        return {key for key in wanted if dead.isdisjoint((key, dead_letters.of_rule(key, _part(controller))))}

    def replay(self, workflow: Workflow) -> None:
        """Reconcile a workflow here and now. A bug is raised before an outage, which would hide it."""
        outcomes = []
        for each in sorted(self.controllers, key=lambda each: each.lane != Lane.RESCUE):
            with self._wiring.database.read() as connection:
                keys = list(each.on_replay(connection, workflow))
            for key in keys:
                for _ in range(_TRIES):
                    outcomes.append(attempt(partial(each.run, key)))
                    if outcomes[-1] != 0:
                        break
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            raise min(errors, key=is_outage)


def _part(controller: Controller[Any]) -> str:
    return controller.rule if controller.lane == Lane.RECONCILE else ""
