"""How a rule speaks for itself in `explain` and in a replay's preview. Neither needs a server."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from caulk.config.settings import S
from caulk.domain.derive.fold import Fold
from caulk.domain.snapshot import Snapshot
from caulk.domain.verdicts import State
from caulk_events.models import Event, Obj

if TYPE_CHECKING:
    from caulk.store.ledger import Action


def said(verdict: str, reason: str, message: str, **more: Any) -> Obj:
    return {"verdict": verdict, "reason": str(reason), "message": message, **more}


def has_left(row: "Action") -> bool:
    return row.state in (State.LEFT, State.DEFERRED)


class Explainer(Generic[S]):
    """Each method gives fields of a row of `explain`, as `said` makes them."""

    order: ClassVar[int] = 0

    def __init__(self, settings: S, rule: str) -> None:
        self.settings, self.rule = settings, rule

    @property
    def is_asked(self) -> bool:
        """For a rule that needs no setting to explain a pod."""
        return not {"all", self.rule}.isdisjoint(self.settings.rules)

    def pod(self, snapshot: Snapshot) -> Obj | None:
        return None

    def recorded(self, row: "Action") -> Obj | None:
        """What the ledger says of its target pod, in place of `pod`."""
        return None

    def workflow(self, live: Obj | None, rows: Sequence["Action"]) -> Iterable[Obj]:
        """What concerns no one pod, from the Workflow if it exists and from the rule's ledger rows."""
        return ()

    def notes(self, snapshots: Sequence[Snapshot]) -> Iterable[str]:
        return ()


class Rehearsal(Generic[S]):
    """Judges one workflow's past under other settings."""

    def __init__(self, baseline: S, settings: S) -> None:
        self.baseline, self.settings = baseline, settings

    def note(self, event: Event, fold: Fold) -> None:
        """After each event."""

    def changes(self, read: Callable[[], Sequence["Action"]]) -> Iterable[Obj]:
        """The verdicts that would differ. `read` gives the rule's ledger rows."""
        return ()
