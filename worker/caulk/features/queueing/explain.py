"""Why a pod or a workflow waits."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from caulk.domain.queue_labels import why_waiting
from caulk.domain.snapshot import Snapshot
from caulk.engine.explaining import Explainer, said
from caulk.features.queueing.logic import rule
from caulk.features.queueing.settings import QueueSettings
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk.store.ledger import Action


class Waiting(Explainer[QueueSettings]):
    def pod(self, snapshot: Snapshot) -> Obj | None:
        told = rule.describe(snapshot.pod, snapshot.workflow) if self.is_asked else None
        return said(*told) if told else None

    def workflow(self, live: Obj | None, rows: Sequence["Action"]) -> Iterable[Obj]:
        return [said("wait", *why)] if (why := why_waiting(live)) else ()
