"""What the ledger says of a workflow's retries."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from caulk.engine.explaining import Explainer, has_left, said
from caulk.features.retry.settings import RetrySettings
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk.store.ledger import Action


class Retries(Explainer[RetrySettings]):
    def workflow(self, live: Obj | None, rows: Sequence["Action"]) -> Iterable[Obj]:
        return (said("leave" if has_left(row) else "retry", row.reason, row.message, state=row.state) for row in rows)
