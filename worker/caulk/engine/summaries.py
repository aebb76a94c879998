"""Make each run's summary again once its rows have changed. Workers do that, and readers what no worker has done."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from sqlalchemy import Connection, Table

from caulk.domain.derive.rows import Workflow
from caulk.domain.tasks import Run
from caulk.engine.wiring import Wiring
from caulk.errors import StoreUnavailableError
from caulk.store import derived, runs, summaries, todo
from caulk.store.database import is_outage
from caulk.store.statements import Difference, apply, chunks, compare, fetch_in

_RUNS_AT_ONCE, _ROWS_AT_ONCE = 20, 2000
#: Work that has been due for this long has no worker.
_OVERDUE_SECONDS = 10
_AFTER_A_FAULT_SECONDS = 3600
#: Workers recheck every run, and a reader the newest.
_RECHECKED = 200


class Summarizer:
    """A feature's part of the summary. Its tables are among `schema.SUMMARY`."""

    tables: ClassVar[Mapping[Table, type[msgspec.Struct]]]

    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring

    def rows(self, connection: Connection, workflow: Workflow, run: Run) -> Iterable[msgspec.Struct]:
        raise NotImplementedError


class Summaries:
    def __init__(self, wiring: Wiring) -> None:
        self._database, self._clock = wiring.database, wiring.clock
        self._parts: list[Summarizer] = [kind(wiring) for _, kind in wiring.app.parts(lambda each: each.summarizers)]

    def refresh(
        self,
        seconds: float = math.inf,
        namespaces: Sequence[str] = (),
        *,
        overdue: float = 0,
        advance: Callable[[int], None] = lambda _runs: None,
        on_fault: Callable[[Exception], object] = lambda _error: None,
    ) -> None:
        """A run that meets a fault is tried again much later."""
        until, before = self._clock.monotonic() + seconds, self._clock.now() - overdue
        while True:
            with self._database.read() as connection:
                uids = todo.latest(connection, todo.SUMMARY, before, namespaces, _RUNS_AT_ONCE)
            for uid in uids:
                if self._clock.monotonic() > until:
                    return
                self._summarize(uid, on_fault)
                advance(1)
            if not uids:
                return

    def recheck(self, newest: int | None = None) -> None:
        """Find what an earlier release has changed, as during an upgrade or after a rollback."""
        with self._database.read() as connection:
            found = summaries.overlooked(connection, newest)
        for some in chunks(found):
            with self._database.write(derived.LOCK) as connection:
                summaries.outdate(connection, runs.workflows(connection, some))

    def catch_up(self, seconds: float, namespaces: Sequence[str]) -> list[str]:
        """Before a question across runs. Returns what its reader should know."""
        with suppress(StoreUnavailableError):  # one who may only read can still be answered
            self.recheck(_RECHECKED)
            self.refresh(seconds, namespaces, overdue=_OVERDUE_SECONDS)
        with self._database.read() as connection:
            left = todo.count_late(connection, todo.SUMMARY, self._clock.now() - _OVERDUE_SECONDS, namespaces)
        return [f"Runs that caulk's workers have yet to index, and that may be missing here: {left}."] if left else []

    def _summarize(self, uid: str, on_fault: Callable[[Exception], object]) -> None:
        with self._database.write(derived.LOCK) as connection:
            token = todo.claim(connection, todo.SUMMARY, [uid])
        try:
            self._write(uid, token)
        except Exception as error:
            if is_outage(error):
                raise
            on_fault(error)
            with self._database.write(derived.LOCK) as connection:
                todo.postpone(connection, todo.SUMMARY, uid, token, _AFTER_A_FAULT_SECONDS, type(error).__name__)

    def _write(self, uid: str, token: str) -> None:
        """A run that keeps changing takes a tenth of the time at most."""
        began = self._clock.monotonic()
        with self._database.read() as connection:
            last_event = summaries.last_event(connection, uid)
            found = [each for row in runs.workflows(connection, [uid]) for each in self._changes(connection, row)]
        pieces = list(chunks(found, _ROWS_AT_ONCE)) or [[]]
        for piece in pieces:
            with self._database.write(derived.LOCK) as connection:
                if not todo.is_held(connection, todo.SUMMARY, uid, token):
                    return
                apply(connection, piece)
                if piece is pieces[-1]:
                    summaries.note_last_event(connection, uid, last_event)
                    rest = max(summaries.LATER_SECONDS, 10 * (self._clock.monotonic() - began))
                    todo.finish(connection, todo.SUMMARY, uid, token, rest)

    def _changes(self, connection: Connection, workflow: Workflow) -> Iterator[Difference]:
        run = runs.load(connection, workflow)
        for part in self._parts:
            rows: list[Any] = list(part.rows(connection, workflow, run))
            for table, kind in part.tables.items():
                stored = fetch_in(connection, kind, table.c.workflow_uid, [workflow.uid])
                yield from compare(table, stored, (row for row in rows if type(row) is kind))
