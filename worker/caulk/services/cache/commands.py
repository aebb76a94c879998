"""What `caulk cache` reads and changes."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from caulk.core import plan, times
from caulk.core.derive.rows import Attempt
from caulk.core.encoding import load
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.core.rules.cache import table as rows
from caulk.core.rules.cache.table import Change, Row
from caulk.effects.cache import entries
from caulk.effects.cache.rows import BATCH, STORE_ROW, Table
from caulk.errors import CaulkError, InputError
from caulk.services.reading.queries import Queries
from caulk.store import cache, ledger
from caulk.store.ledger import Action
from caulk.store.statements import chunks
from caulk_events.models import Obj

UNDO = "undo"
_CHANGES = (rows.MEND, rows.DELETE, entries.DROP_ENTRY)
_UNDOABLE = (*_CHANGES, STORE_ROW)


@dataclass(frozen=True)
class Selection:
    """Every part that is given must match."""

    key: str = ""
    workflow: str | None = None
    task: str | None = None
    before: float | None = None


@dataclass(frozen=True)
class Cache:
    queries: Queries
    #: None if KFP's database was not given.
    kfp: Table | None

    def table(self) -> Table:
        if self.kfp is None:
            raise InputError("give KFP's database with --kfp-cache-url mysql://USER@HOST:3306/cachedb.")
        return self.kfp

    def listing(self, limit: int | None, key: str = "") -> Iterator[Obj]:
        with self.queries.database.read() as connection:
            served = cache.served(connection, self.queries.namespaces, key=key, limit=limit)
        yield from map(_entry_row, served)
        if self.kfp:
            client = self.kfp.client
            yield from map(_kfp_row, client.newest(limit) if limit and not key else client.rows(key))

    def show(self, wanted: str) -> list[Obj]:
        """`wanted` is a row's ID, an entry's, or the start of a key."""
        row = self.kfp.client.row(int(wanted)) if self.kfp and wanted.isdecimal() and len(wanted) < 19 else None
        with self.queries.database.read() as connection:
            served = cache.served(connection, self.queries.namespaces, pod_uids=[wanted])
        found = [_kfp_row(row)] if row else list(map(_entry_row, served))
        if not found and len(wanted) >= 8 and not wanted.strip("0123456789abcdef"):
            found = list(self.listing(None, wanted))
        if not found:
            raise CaulkError(f"the cache has no ID or key {wanted!r}. `caulk cache list` shows what it holds.")
        return found

    def repair(self, *, apply: bool) -> Iterator[Obj]:
        table = self.table()
        return self._change(table.repairs(table.client.rows()), time.time(), apply)

    def _change(self, changes: Iterable[Change], at: float, apply: bool) -> Iterator[Obj]:
        for batch in chunks(changes, BATCH):
            states = self.table().apply(batch, at) if apply else [State.WOULD] * len(batch)
            for change, state in zip(batch, states, strict=True):
                yield _change_row(
                    "kfp", change.row.id, change.row.key, change.action, change.reason, change.message, state
                )

    def invalidate(self, selection: Selection, who: str, *, apply: bool) -> Iterator[Obj]:
        at, why = time.time(), f"{who} invalidated it."
        attempts = self._attempts(selection)
        # A hit stands for the entry that it was served.
        uids = None if attempts is None else {attempt.cached_from or attempt.uid for attempt in attempts}
        with self.queries.database.read() as connection:
            served = cache.served(
                connection, self.queries.namespaces, key=selection.key, pod_uids=uids, before=selection.before
            )
            if attempts is not None:
                served = [entry for entry in served if entry.namespace == attempts[0].namespace]
            if attempts is not None and selection.before is None:
                served = cache.alike(connection, served)
        if attempts is None and selection.task:
            served = [entry for entry in served if entry.task == selection.task]
        kfp_rows = self._kfp_rows(selection, attempts)
        if apply:
            entries.drop(self.queries.database, served, Reason.INVALIDATED, why, at)
        for entry in served:
            state = State.DONE if apply else State.WOULD
            yield _change_row("caulk", entry.pod_uid, entry.key, entries.DROP_ENTRY, Reason.INVALIDATED, why, state)
        yield from self._change((Change(row, Reason.INVALIDATED, why) for row in kfp_rows), at, apply)

    def _attempts(self, selection: Selection) -> Sequence[Attempt] | None:
        if selection.workflow is None:
            return None
        _, run, selected = self.queries.run(selection.workflow, selection.task)
        return [attempt for attempt in run.attempts if selected is None or attempt.node_id in selected]

    def _kfp_rows(self, selection: Selection, attempts: Sequence[Attempt] | None) -> Iterable[Row]:
        if not self.kfp:
            return ()
        client, namespaces = self.kfp.client, self.queries.namespaces
        if attempts is not None:
            keys = {attempt.cache_key for attempt in attempts if attempt.cache_key}
        elif selection.task or namespaces:
            # KFP's rows name no task or namespace, so the stored pods must tell.
            with self.queries.database.read() as connection:
                keys = cache.keys_used(connection, namespaces, selection.task)
        else:
            keys = {selection.key}
        found = (row for key in sorted(keys) if key.startswith(selection.key) for row in client.rows(key))
        return (row for row in found if selection.before is None or row.started < selection.before)

    def undo(self, ids: Sequence[int], who: str, *, apply: bool) -> Iterator[Obj]:
        """With no IDs, undo the last command or sweep that changed anything."""
        if self.kfp:
            self.kfp.settle_abandoned()
        for row in self._undoable(ids):
            inputs, state = load(row.inputs), State.WOULD
            if apply:
                state = self._undo(row, who)
            message = "It has changed since, and stays as it is." if state == State.LEFT else f"Undoes: {row.message}"
            store, target = ("caulk", inputs["entry"]) if "entry" in inputs else ("kfp", inputs["id"])
            yield _change_row(store, target, inputs["key"], f"{UNDO} {row.action}", row.reason, message, state)

    def _undoable(self, ids: Sequence[int]) -> Iterator[Action]:
        with self.queries.database.read() as connection:
            found = ledger.not_undone(connection, plan.CACHE, _UNDOABLE if ids else _CHANGES, UNDO, ids)
        if missing := set(ids).difference(found):
            raise CaulkError(
                f"ledger row {min(missing)} is no change to undo. See `caulk actions --rule cache -o wide`."
            )
        for batch in chunks(found, BATCH):
            with self.queries.database.read() as connection:
                rows = ledger.by_ids(connection, batch)
            yield from reversed(rows)

    def _undo(self, row: Action, who: str) -> State:
        database, now = self.queries.database, time.time()
        table = None if row.action == entries.DROP_ENTRY else self.table()
        undoing = replace(
            row,
            action=UNDO,
            target_uid=str(row.id),
            state=State.INTENDED.value,
            reason=Reason.UNDONE.value,
            message=f"{who} undid ledger row {row.id}.",
            inputs="{}",
            at=now,
            updated_at=now,
        )
        with database.write(ledger.LOCK) as connection:
            ledger.record(connection, undoing)
        done = table.undo(row) if table else None
        with database.write() as connection:
            done = done if table else cache.drop(connection, load(row.inputs)["entry"], None)
            ledger.move(connection, undoing, state := State.DONE if done else State.LEFT)
        return state

    def statistics(self, since: float | None) -> Obj:
        with self.queries.database.read() as connection:
            return cache.statistics(connection, self.queries.namespaces, times.to_text(since) if since else "")


def _entry_row(entry: cache.Entry) -> Obj:
    return {
        "store": "caulk",
        "id": entry.pod_uid,
        "key": entry.key,
        "status": "ok",
        "stored_at": times.to_text(entry.at),
        "max_staleness": entry.staleness,
        "namespace": entry.namespace,
        "workflow": entry.workflow,
        "task": entry.task,
        "outputs": load(entry.outputs),
    }


def _kfp_row(row: Row) -> Obj:
    outputs = row.outputs
    return {
        "store": "kfp",
        "id": row.id,
        "key": row.key,
        "status": "poisoned" if outputs is None else "ok",
        "stored_at": times.to_text(min(max(row.started, 0), 2**37)),
        "max_staleness": row.staleness,
        "namespace": None,
        "workflow": None,
        "task": None,
        "outputs": outputs,
    }


def _change_row(store: str, target: object, key: str, action: str, reason: str, message: str, state: State) -> Obj:
    return {
        "store": store,
        "id": target,
        "key": key,
        "action": action,
        "reason": str(reason),
        "message": message,
        "state": state.value,
    }
