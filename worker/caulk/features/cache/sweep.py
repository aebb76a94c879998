"""Repair all of KFP's table, at intervals."""

import structlog

from caulk.domain.verdicts import State
from caulk.engine.controller import Part
from caulk.features.cache.kfp_table import BATCH, Table
from caulk.features.cache.mysql import CacheUnavailableError
from caulk.features.cache.settings import CacheSettings
from caulk.store.statements import chunks

log = structlog.get_logger()


class TableSweeper(Part[CacheSettings]):
    _owed, _complaint = True, ""

    def sweep(self, table: Table) -> None:
        table.settle_abandoned()
        at, changed = self.clock.now(), 0
        if table.is_harmful():
            log.warning(
                "this Argo ignores the outputs of KFP's cache hits, so the table is kept empty; use cache_serve"
            )
        for changes in chunks(table.repairs(table.client.rows()), BATCH):
            changed += table.apply(changes, at, acting=self.actions.mode("").is_free).count(State.DONE)
        log.info("swept KFP's cache", changed=changed)

    def sweep_in_turn(self, table: Table) -> None:
        """A turn that MySQL cuts short is owed until it is back."""
        self._owed = self.wiring.queue.take_turn(self.rule, self.settings.cache_sweep_seconds) or self._owed
        if self._owed:
            try:
                self.sweep(table)
                self._owed, self._complaint = False, ""
            except CacheUnavailableError as error:
                if str(error) != self._complaint:
                    self._complaint = str(error)
                    log.warning("the cache rule is waiting", cause=self._complaint)
