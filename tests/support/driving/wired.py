"""The whole application in the test's own process, on servers of the test's choosing."""

from caulk.app import APP
from caulk.clock import Clock

Settings = APP.settings


class Later(Clock):
    """Ahead of the real time by `seconds`."""

    def __init__(self, seconds=0):
        self.seconds = seconds

    def now(self):
        return super().now() + self.seconds


class Still(Clock):
    """Its monotonic time is `seconds`."""

    seconds = 0

    def monotonic(self):
        return self.seconds


def wired(database=None, stream=None, *, clock=None, woken=None, **settings):
    """`woken` is a list that gets each lane and key that is woken."""
    wiring = APP.wire(Settings(**settings))
    vars(wiring).update(
        {name: given for name, given in (("database", database), ("stream", stream), ("clock", clock)) if given}
    )
    if woken is not None:
        wiring.wake = lambda lane, keys: woken.extend((lane, key) for key in keys)
    return wiring


def rights_of(settings, process):
    return {right for need in APP.needs(settings, process) for right in need.rights(settings)}
