"""Verdicts, and the states through which the ledger carries them out."""

from dataclasses import dataclass
from enum import StrEnum

from caulk.domain.pods import Failure


class State(StrEnum):
    LEFT = "left"
    WOULD = "would"
    DEFERRED = "deferred"
    INTENDED = "intended"
    DONE = "done"
    LOST = "lost"
    FAILED = "failed"


@dataclass(frozen=True)
class Verdict:
    act: bool
    reason: str
    message: str
    failure: Failure | None = None
    #: The policy blames the host and `main` never started, whether or not something else stands in the way.
    host_fault: bool = False
    #: No container ran, so the try cost nothing.
    free: bool = False
    #: The verdict may change in a moment, so ask again.
    wait: bool = False
    #: The pod was itself a replacement, and resubmitting is not curing its task.
    relapse: bool = False
    #: `main` can still start, so the pod is not to be deleted, but stopped and then judged. Never with `act`.
    stop: bool = False

    def state(self, *, acting: bool) -> State:
        if self.act:
            return State.INTENDED if acting else State.WOULD
        return State.DEFERRED if self.wait else State.LEFT

    def upholds_intent(self, *, acting: bool) -> bool:
        """Otherwise an intent that an earlier verdict led to is taken back."""
        return acting and (self.act or self.wait)


#: The states that each state may become. An intent goes back to `left` only if nothing was changed.
NEXT: dict[State, frozenset[State]] = {
    State.DEFERRED: frozenset({State.DEFERRED, State.LEFT, State.WOULD, State.INTENDED}),
    State.LEFT: frozenset({State.WOULD, State.INTENDED}),
    State.WOULD: frozenset({State.INTENDED}),
    State.INTENDED: frozenset({State.DONE, State.LOST, State.FAILED, State.LEFT}),
    State.DONE: frozenset(),
    State.LOST: frozenset(),
    State.FAILED: frozenset(),
}
OPEN = (State.DEFERRED, State.INTENDED)
#: The states in which a pod was deleted, or is about to be.
ACTED = (State.INTENDED, State.DONE, State.LOST)
