"""Keep the runs' summaries up to date."""

from collections.abc import Iterable
from functools import partial

from caulk.config.settings import Settings
from caulk.engine import outages
from caulk.engine.controller import Controller, Job
from caulk.engine.summaries import Summaries
from caulk.store import pruning, summaries

#: A backlog takes half of one thread.
_STEP_SECONDS = 1
_RECHECK_SECONDS = 600


class Indexer(Controller[Settings]):
    def jobs(self) -> Iterable[Job]:
        return [
            Job("summaries", self._refresh, summaries.SOON_SECONDS),
            Job("recheck", self._recheck, _RECHECK_SECONDS),
        ]

    def _refresh(self) -> None:
        self.wiring.once(Summaries).refresh(_STEP_SECONDS, on_fault=partial(outages.report, "summaries"))

    def _recheck(self) -> None:
        self.wiring.once(Summaries).recheck()
        pruning.erase_orphans(self.database)
