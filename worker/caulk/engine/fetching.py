"""Add to a run what only another server knows of it, and store that as events like any other."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from sqlalchemy import Connection

from caulk.config.settings import S
from caulk.domain.derive.rows import Workflow
from caulk.engine.owed import RunByRun
from caulk.store import derived, first_sight, todo
from caulk.store.database import Database
from caulk_events import argo
from caulk_events.models import Event


class Fetcher(RunByRun[S]):
    #: Between two reads for one run, at least.
    rest: ClassVar[float]

    def fetch(self, workflow: Workflow) -> Iterable[Sequence[Event]]:
        """Each batch is stored in a transaction of its own."""
        raise NotImplementedError

    def work(self, workflow: Workflow, token: str) -> None:
        for events in self.fetch(workflow):
            store(self.database, events, lambda connection: todo.is_held(connection, self.job, workflow.uid, token))

    def finish(self, connection: Connection, uid: str, token: str, found: Sequence[Workflow], spent: float) -> None:
        todo.finish(connection, self.job, uid, token, max(self.rest, 10 * spent))


def store(
    database: Database, events: Sequence[Event], is_wanted: Callable[[Connection], bool] = lambda _connection: True
) -> list[Event]:
    """`is_wanted` is false once the run has been purged. Returns the events whose UID another namespace has."""
    impostors: list[Event] = []
    for event in (each for each in events if each.kind == argo.WORKFLOW):
        list(first_sight.store_nodes(database, event.object, is_wanted))
    with database.write(derived.LOCK) as connection:
        if is_wanted(connection):
            derived.ingest(connection, events, impostors=impostors)
    return impostors
