"""Keep the runs' summaries up to date."""

from collections.abc import Iterable
from functools import partial

from caulk.config.settings import Settings
from caulk.engine import outages
from caulk.engine.controller import Controller, Job
from caulk.engine.summaries import Summaries
from caulk.engine.wiring import Wiring
from caulk.store import pruning, summaries

#: A backlog takes half of one thread.
_STEP_SECONDS = 1
_FIRST_RECHECK_SECONDS, _RECHECK_SECONDS = 15, 600


class Indexer(Controller[Settings]):
    def __init__(self, wiring: Wiring, rule: str) -> None:
        super().__init__(wiring, rule)
        self._began, self._early = self.clock.monotonic(), float(_FIRST_RECHECK_SECONDS)

    def jobs(self) -> Iterable[Job]:
        return [
            Job("summaries", self._refresh, summaries.SOON_SECONDS, gives_way=True),
            Job("recheck", self._recheck, _RECHECK_SECONDS),
            Job("early-recheck", self.recheck_early, _FIRST_RECHECK_SECONDS, in_turn=False),
        ]

    def _refresh(self) -> None:
        self.wiring.once(Summaries).refresh(_STEP_SECONDS, on_fault=partial(outages.report, "summaries"))

    def recheck_early(self) -> None:
        """A new worker may have an earlier release beside it, which notes no change. It looks ever less often."""
        if self._early <= (age := self.clock.monotonic() - self._began) and self._early < _RECHECK_SECONDS:
            self.wiring.once(Summaries).recheck()
            self._early = 2 * age

    def _recheck(self) -> None:
        self.wiring.once(Summaries).recheck()
        pruning.erase_orphans(self.database)
