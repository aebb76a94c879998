"""One pass over one workflow."""

from collections.abc import Callable, Mapping
from functools import partial

from caulk.services.loop.outages import is_outage
from caulk.services.loop.passes import Result, attempt
from caulk.workqueue import Key

#: One rule's part of a pass. Returns None when it is done, or the seconds after which to look again.
Step = Callable[[Key], float | None]


class Reconcile:
    def __init__(self, steps: Mapping[str, Step]) -> None:
        self._steps = steps

    def __call__(self, text: str) -> dict[str, Result]:
        """The result of each rule. One's failure leaves the others running."""
        key = Key.parse(text)
        return {rule: attempt(partial(step, key)) for rule, step in self._steps.items()}

    def or_raise(self, text: str) -> None:
        """For a caller that keeps no timers. A bug goes before an outage, which would hide it."""
        if errors := [result for result in self(text).values() if isinstance(result, Exception)]:
            raise min(errors, key=is_outage)
