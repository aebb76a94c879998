"""Add to a run what only another server knows of it, and store that as events like any other."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

import structlog
from sqlalchemy import Connection

from caulk.clients.rest import RefusedError, UnavailableError
from caulk.domain.derive.rows import Workflow
from caulk.domain.keys import Key
from caulk.engine import outages
from caulk.engine.controller import Change, Controller, Result, S
from caulk.store import derived, first_sight, runs, todo
from caulk.store.database import Database
from caulk_events import argo
from caulk_events.models import Event

log = structlog.get_logger()

_STEP_SECONDS = 2
_AFTER_AN_OUTAGE_SECONDS, _AFTER_A_REFUSAL_SECONDS = 5, 300


class Fetcher(Controller[S]):
    """All runs share one key, so a server that is slow or down keeps one worker's slot, and no run's other rules."""

    job: ClassVar[str]
    #: Between two reads for one run, at least.
    rest: ClassVar[float]

    def ask_for(self, change: Change) -> bool:
        """Add to `todo` the runs that the change calls for. Returns whether there are any."""
        raise NotImplementedError

    def fetch(self, workflow: Workflow) -> Iterable[Sequence[Event]]:
        """Each batch is stored in a transaction of its own."""
        raise NotImplementedError

    @property
    def _key(self) -> Key:
        return Key("", self.job, "")

    def on_stored(self, change: Change) -> Iterable[Key]:
        return [self._key] if self.ask_for(change) else ()

    def resync(self, connection: Connection) -> Iterable[Key]:
        return () if todo.next_due(connection, self.job) is None else [self._key]

    def takes(self, key: Key) -> bool:
        return key == self._key

    def reconcile(self, key: Key) -> Result:
        until = self.clock.monotonic() + _STEP_SECONDS
        while self.clock.monotonic() < until:
            with self.database.read() as connection:
                uids, idle = todo.turn(connection, self.job, self.clock.now())
            if not uids:
                return idle
            if not any([self._try(uid) for uid in uids if self.clock.monotonic() < until + _STEP_SECONDS]):  # noqa: C419
                return _AFTER_AN_OUTAGE_SECONDS
        return 0

    def _try(self, uid: str) -> bool:
        """False if the server gave no answer."""
        began = self.clock.monotonic()
        with self.database.write(derived.LOCK) as connection:
            token, found = todo.claim(connection, self.job, [uid]), runs.workflows(connection, [uid])
        try:
            for events in (batch for workflow in found for batch in self.fetch(workflow)):
                store(self.database, events, lambda connection: todo.is_held(connection, self.job, uid, token))
        except Exception as error:
            if outages.is_outage(error):
                raise
            is_down = isinstance(error, UnavailableError)
            cause = str(error) if is_down or isinstance(error, RefusedError) else outages.report(self.job, error)
            log.warning("a read waits", job=self.job, workflow_uid=uid, cause=cause)
            with self.database.write(derived.LOCK) as connection:
                wait = _AFTER_AN_OUTAGE_SECONDS if is_down else _AFTER_A_REFUSAL_SECONDS
                todo.postpone(connection, self.job, uid, token, wait + 10 * (self.clock.monotonic() - began), cause)
            return not is_down
        with self.database.write(derived.LOCK) as connection:
            todo.finish(connection, self.job, uid, token, max(self.rest, 10 * (self.clock.monotonic() - began)))
        return True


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
