"""How long ordinary events gather. A batch costs about as much as twenty events, and only an act is in a hurry."""

from typing import NamedTuple

from caulk.engine.wiring import Wiring


class Pace(NamedTuple):
    #: In seconds, before the watcher appends them, and between two of intake's batches.
    watcher: float
    intake: float


def of(wiring: Wiring) -> Pace:
    return Pace(0.05, 0.25) if wiring.acting else Pace(0.25, 1)
