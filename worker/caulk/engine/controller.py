"""A controller finds the keys that need work, and reconciles each from what it then sees."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import ClassVar, Generic, NamedTuple, cast

from sqlalchemy import Connection

from caulk.config.settings import S
from caulk.domain.derive.rows import Workflow
from caulk.domain.keys import Key, Lane
from caulk.domain.verdicts import State
from caulk.engine.actions import Actions
from caulk.engine.cluster import Cluster
from caulk.engine.wiring import Wiring
from caulk.errors import ChangedError
from caulk.store.database import Database
from caulk.store.derived import NodeKey
from caulk.store.ledger import Action
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Event, Obj

#: None when the work is done, or the seconds after which to look again.
Result = float | None


class Change(NamedTuple):
    """What intake is storing, in its open transaction."""

    connection: Connection
    events: Sequence[Event]
    #: The nodes whose status, attempts or reports have changed.
    touched: Collection[NodeKey]

    def pods(self) -> Iterator[Pod]:
        return (event.pod for event in self.events if event.kind == argo.POD)

    def objects(self, kind: str) -> Iterator[Obj]:
        return (event.object for event in self.events if event.kind == kind)


class Job(NamedTuple):
    """Work on a timer, which may return keys to reconcile. Each has a thread of its own."""

    name: str
    run: Callable[[], Iterable[Key] | None]
    seconds: float
    #: One worker runs it each time, rather than every worker.
    in_turn: bool = True
    #: It is put off for a while when many pods wait for a rescue.
    gives_way: bool = False


class Part(Generic[S]):
    """Something of a feature's that runs in the service. Making one reaches no server."""

    def __init__(self, wiring: Wiring, rule: str) -> None:
        self.wiring, self.rule, self.clock, self.settings = wiring, rule, wiring.clock, cast(S, wiring.settings)
        self.actions = wiring.once(Actions, rule)

    @property
    def database(self) -> Database:
        return self.wiring.database

    @property
    def cluster(self) -> Cluster:
        return self.wiring.cluster


class Controller(Part[S]):
    lane: ClassVar[Lane] = Lane.RECONCILE
    #: Controllers of one key run in this order.
    order: ClassVar[int] = 0

    @property
    def runs(self) -> bool:
        """If not, only `record` is called."""
        return not self.rule or self.settings.enables(self.rule)

    def on_event(self, event: Event) -> Iterable[Key]:
        """In the watcher: what cannot wait for intake."""
        return ()

    def record(self, change: Change) -> None:
        """Write the ledger rows of the admission patches that the objects show."""

    def on_stored(self, change: Change) -> Iterable[Key]:
        """What to reconcile once the change has committed."""
        return ()

    def resync(self, connection: Connection) -> Iterable[Key]:
        """What a wiped Redis forgot, beside the rule's open ledger rows."""
        return ()

    def key_of(self, row: Action) -> Key | None:
        """The key that finishes an open row of the rule, if that is this controller's to do."""
        return row.about.workflow if row.workflow_uid else None

    def on_replay(self, connection: Connection, workflow: Workflow) -> Iterable[Key]:
        """What to reconcile when a replay lets the rule act on this workflow."""
        return [Key(workflow.namespace, workflow.name, workflow.uid)] if self.rule else ()

    def jobs(self) -> Iterable[Job]:
        return ()

    def takes(self, key: Key) -> bool:
        return bool(self.rule and key.namespace)

    def reconcile(self, key: Key) -> Result:
        """It may raise ChangedError, to be run again at once."""
        return None

    def run(self, key: Key) -> Result:
        try:
            return self.reconcile(key)
        except ChangedError:
            return 0

    def undecided(self) -> tuple[State | None, ...]:
        """The states of a verdict that a resync takes up."""
        return (None, State.WOULD) if self.settings.acts(self.rule) else (None,)
