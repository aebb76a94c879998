"""A controller for work that runs are owed, which `store/todo.py` keeps."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import structlog
from sqlalchemy import Connection

from caulk.clients.rest import RefusedError, UnavailableError
from caulk.config.settings import S
from caulk.domain.derive.rows import Workflow
from caulk.domain.keys import Key
from caulk.engine import outages
from caulk.engine.controller import Change, Controller, Result
from caulk.store import derived, runs, todo

log = structlog.get_logger()

_AFTER_AN_OUTAGE_SECONDS, _AFTER_A_FAULT_SECONDS = 5, 300


class TodoController(Controller[S]):
    """All runs share one key, so work that is slow keeps one worker's slot, and no run's other rules."""

    job: ClassVar[str]

    @property
    def key(self) -> Key:
        return Key("", self.job, "")

    def ask_for(self, change: Change) -> bool:
        """Add to `todo` the runs that the change calls for. Returns whether any is due soon."""
        raise NotImplementedError

    def on_stored(self, change: Change) -> Iterable[Key]:
        return [self.key] if self.ask_for(change) else ()

    def resync(self, connection: Connection) -> Iterable[Key]:
        return () if todo.next_due(connection, self.job) is None else [self.key]

    def takes(self, key: Key) -> bool:
        return key == self.key


class RunByRun(TodoController[S]):
    """Works in its slot of the lane, and serves namespaces in turn."""

    #: After this long it gives the slot back.
    step_seconds: ClassVar[float] = 2

    def work(self, workflow: Workflow, token: str) -> None:
        """What it writes must depend on `todo.is_held`, since a purge takes the claim away."""
        raise NotImplementedError

    def finish(self, connection: Connection, uid: str, token: str, found: Sequence[Workflow], spent: float) -> None:
        """End the claim after `spent` seconds of work. `found` is the run, unless it was purged."""
        raise NotImplementedError

    def reconcile(self, key: Key) -> Result:
        until = self.clock.monotonic() + self.step_seconds
        while self.clock.monotonic() < until:
            with self.database.read() as connection:
                uids, idle = todo.turn(connection, self.job, self.clock.now())
            if not uids:
                return idle
            answered = [self._try(uid) for uid in uids if self.clock.monotonic() < until + self.step_seconds]
            if not any(answered):
                return _AFTER_AN_OUTAGE_SECONDS
        return 0

    def _try(self, uid: str) -> bool:
        """False if a server that the work asks gave no answer."""
        began = self.clock.monotonic()
        with self.database.write(derived.LOCK) as connection:
            token, found = todo.claim(connection, self.job, [uid]), runs.workflows(connection, [uid])
        try:
            for workflow in found:
                self.work(workflow, token)
        except Exception as error:
            if outages.is_outage(error):
                raise
            is_down = isinstance(error, UnavailableError)
            if is_down or isinstance(error, RefusedError):
                log.warning("a read waits", job=self.job, workflow_uid=uid, cause=(cause := str(error)))
            else:
                with structlog.contextvars.bound_contextvars(workflow_uid=uid):
                    cause = outages.report(self.job, error)
            with self.database.write(derived.LOCK) as connection:
                wait = _AFTER_AN_OUTAGE_SECONDS if is_down else _AFTER_A_FAULT_SECONDS
                todo.postpone(connection, self.job, uid, token, wait + 10 * (self.clock.monotonic() - began), cause)
            return not is_down
        with self.database.write(derived.LOCK) as connection:
            self.finish(connection, uid, token, found, self.clock.monotonic() - began)
        return True
