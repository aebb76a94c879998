"""What a replay would change. Nothing is written."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import asdict

from caulk.config.settings import Settings
from caulk.domain.derive.rows import Workflow
from caulk.engine.explaining import Rehearsal
from caulk.engine.wiring import Wiring
from caulk.features.replay import differences
from caulk.features.replay.rebuilding import Rebuilding
from caulk.store import history, ledger, pruning
from caulk.store.history import Selection
from caulk.store.ledger import Action
from caulk.store.statements import Difference
from caulk_events.models import Obj

_TRIES = 3


@dataclass
class Preview:
    wiring: Wiring
    #: What judges a pod that the ledger has no verdict on.
    baseline: Settings
    counts: Counter[str] = field(default_factory=Counter)

    def changes(self, selection: Selection, advance: Callable[[int], None]) -> Iterator[Obj]:
        events = history.Events(self.wiring.database)
        for uid in history.workflows(self.wiring.database, selection):
            advance(1)
            with self.wiring.database.read() as connection:
                if pruning.is_pruned(connection, uid):
                    continue
            try:
                work, rehearsals, found = self._compare(uid, selection.namespaces, events)
            except history.BrokenHistoryError:
                self.counts["skipped"] += 1
                continue
            row = work.fold.workflows.get(uid)
            verdicts = [
                change
                for rule, each in rehearsals.items()
                if row
                for change in each.changes(partial(self._recorded, row, rule))
            ]
            self.counts.update(workflows=1, events=work.count, rows=len(found), verdicts=len(verdicts))
            where = {"namespace": row and row.namespace, "workflow": row and row.name, "workflow_uid": uid or None}
            yield from (where | change for change in (*map(_row_change, found), *verdicts))

    def _recorded(self, workflow: Workflow, rule: str) -> list[Action]:
        with self.wiring.database.read() as connection:
            return ledger.newest(connection, (), (workflow.namespace, workflow.uid), rule=rule)

    def _compare(
        self, uid: str, namespaces: tuple[str, ...], events: history.Events
    ) -> tuple[Rebuilding, dict[str, Rehearsal[Any]], list[Difference]]:
        """No lock is held, so what intake stores meanwhile would otherwise show as a difference."""
        for _ in range(_TRIES):
            kinds = self.wiring.app.parts(lambda feature: feature.rehearsal)
            rehearsals = {rule: kind(self.baseline, self.wiring.settings) for rule, kind in kinds}
            seen = [each.note for each in rehearsals.values()]
            work = Rebuilding(uid, namespaces, events, self.wiring.settings.masks, seen)
            work.add(history.records(self.wiring.database, work.selection))
            with self.wiring.database.read() as connection:
                found = list(differences.differences(connection, work))
                if not found or work.is_current(connection):
                    break
        return work, rehearsals, found


def _row_change(difference: Difference) -> Obj:
    before, after = (asdict(row) if row else None for row in (difference.stored, difference.rebuilt))
    if before and after:
        differing = [name for name in before if before[name] != after[name]]
        before, after = ({name: row[name] for name in differing} for row in (before, after))
    change = "changed" if before and after else "added" if after else "removed"
    where = {"table": difference.table.name, "key": list(difference.key)}
    return {"change": change, **where, "before": before, "after": after}
