"""The verdict on each repeatable task's pod that failed after its start."""

from typing import TYPE_CHECKING

from caulk.config.starts import StartSettings
from caulk.domain import recovery
from caulk.domain.snapshot import Snapshot
from caulk.domain.verdicts import State
from caulk.engine.explaining import Explainer, has_left, said
from caulk.features.recover.logic.rule import MARK
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk.store.ledger import Action

_ALONE = " Judged from the pod alone: its Workflow was not given."


class Verdicts(Explainer[StartSettings]):
    def pod(self, snapshot: Snapshot) -> Obj | None:
        if not (self.is_asked and (judged := recovery.decide(snapshot, self.settings.catalogue))):
            return None
        verdict = judged.verdict
        message = verdict.message if snapshot.workflow else f"{verdict.message.rstrip('.')}.{_ALONE}"
        return said("recover" if verdict.act else "leave", verdict.reason, message, host_fault=verdict.host_fault)

    def recorded(self, row: "Action") -> Obj | None:
        if row.action != MARK:
            return None
        observing = "caulk would have marked the pod, but was only observing. " * (row.state == State.WOULD)
        verdict = "leave" if has_left(row) else "recover"
        return said(verdict, row.reason, observing + row.message, host_fault=row.host_fault)
