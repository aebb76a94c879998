"""What the cache meant for a pod."""

from typing import TYPE_CHECKING

from caulk.domain.snapshot import Snapshot
from caulk.domain.verdicts import State
from caulk.engine.explaining import Explainer, said
from caulk.features.cache.logic import rule
from caulk.features.cache.logic.reasons import Reason
from caulk.features.cache.settings import CacheSettings
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk.store.ledger import Action


class Caching(Explainer[CacheSettings]):
    def pod(self, snapshot: Snapshot) -> Obj | None:
        told = rule.describe(snapshot.pod) if self.is_asked else None
        return said(*told) if told else None

    def recorded(self, row: "Action") -> Obj | None:
        verdict = {"verdict": "leave"} if row.state == State.LEFT else {}
        return None if row.reason == Reason.CLAIMED else {"reason": row.reason, "message": row.message} | verdict
