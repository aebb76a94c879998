"""What `caulk cache` reads and changes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from caulk.domain.cache_labels import RULE
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import load
from caulk.domain.verdicts import State, Verdict
from caulk.domain.wishes import Wish
from caulk.engine.actions import Actions
from caulk.engine.reader import Reader
from caulk.errors import CaulkError, InputError
from caulk.features.cache import entries, listings, store
from caulk.features.cache.kfp_table import BATCH, STORE_ROW, Table, table_of
from caulk.features.cache.logic import table as rows
from caulk.features.cache.logic.reasons import Reason
from caulk.features.cache.logic.table import Change, Row
from caulk.store import ledger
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


class Cache:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.clock, self.actions = reader, reader.wiring.clock, reader.wiring.once(Actions, RULE)
        #: None if KFP's database was not given.
        self.kfp = reader.wiring.once(table_of)

    def table(self) -> Table:
        if self.kfp is None:
            raise InputError("give KFP's database with --kfp-cache-url mysql://USER@HOST:3306/cachedb.")
        return self.kfp

    def show(self, wanted: str) -> list[Obj]:
        """`wanted` is a row's ID, an entry's, or the start of a key."""
        row = self.kfp.client.row(int(wanted)) if self.kfp and wanted.isdecimal() and len(wanted) < 19 else None
        with self.reader.database.read() as connection:
            served = store.served(connection, self.reader.namespaces, pod_uids=[wanted])
        found = [listings.kfp_row(row)] if row else list(map(listings.entry_row, served))
        if not found and len(wanted) >= 8 and not wanted.strip("0123456789abcdef"):
            found = list(listings.rows(self.reader, None, wanted))
        if not found:
            raise CaulkError(f"the cache has no ID or key {wanted!r}. `caulk cache list` shows what it holds.")
        return found

    def repair(self, *, apply: bool) -> Iterator[Obj]:
        table = self.table()
        return self._change(table.repairs(table.client.rows()), self.clock.now(), apply)

    def _change(self, changes: Iterable[Change], at: float, apply: bool) -> Iterator[Obj]:
        for batch in chunks(changes, BATCH):
            states = self.table().apply(batch, at) if apply else [State.WOULD] * len(batch)
            for change, state in zip(batch, states, strict=True):
                row = change.row
                yield _change_row("kfp", row.id, row.key, change.action, change.reason, change.message, state)

    def invalidate(self, selection: Selection, who: str, *, apply: bool) -> Iterator[Obj]:
        at, why = self.clock.now(), f"{who} invalidated it."
        attempts = self._attempts(selection)
        # A hit stands for the entry that it was served.
        uids = None if attempts is None else {attempt.cached_from or attempt.uid for attempt in attempts}
        with self.reader.database.read() as connection:
            served = store.served(
                connection, self.reader.namespaces, key=selection.key, pod_uids=uids, before=selection.before
            )
            if attempts is not None:
                served = [entry for entry in served if entry.namespace == attempts[0].namespace]
            if attempts is not None and selection.before is None:
                served = store.alike(connection, served)
        if attempts is None and selection.task:
            served = [entry for entry in served if entry.task == selection.task]
        kfp_rows = self._kfp_rows(selection, attempts)
        if apply:
            entries.drop(self.actions, served, Reason.INVALIDATED, why, at)
        for entry in served:
            state = State.DONE if apply else State.WOULD
            yield _change_row("caulk", entry.pod_uid, entry.key, entries.DROP_ENTRY, Reason.INVALIDATED, why, state)
        yield from self._change((Change(row, Reason.INVALIDATED, why) for row in kfp_rows), at, apply)

    def _attempts(self, selection: Selection) -> Sequence[Attempt] | None:
        if selection.workflow is None:
            return None
        _, run, selected = self.reader.run(selection.workflow, selection.task)
        return [attempt for attempt in run.attempts if selected is None or attempt.node_id in selected]

    def _kfp_rows(self, selection: Selection, attempts: Sequence[Attempt] | None) -> Iterable[Row]:
        if not self.kfp:
            return ()
        client, namespaces = self.kfp.client, self.reader.namespaces
        if attempts is not None:
            keys = {attempt.cache_key for attempt in attempts if attempt.cache_key}
        elif selection.task or namespaces:
            # KFP's rows name no task or namespace, so the stored pods must tell.
            with self.reader.database.read() as connection:
                keys = store.keys_used(connection, namespaces, selection.task)
        else:
            keys = {selection.key}
        found = (row for key in sorted(keys) if key.startswith(selection.key) for row in client.rows(key))
        return (row for row in found if selection.before is None or row.started < selection.before)

    def undo(self, ids: Sequence[int], who: str, *, apply: bool) -> Iterator[Obj]:
        """With no IDs, undo the last command or sweep that changed anything."""
        if self.kfp:
            self.kfp.settle_abandoned()
        for row in self._undoable(ids):
            inputs, state = load(row.inputs), self._undo(row, who) if apply else State.WOULD
            message = "It has changed since, and stays as it is." if state == State.LEFT else f"Undoes: {row.message}"
            store, target = ("caulk", inputs["entry"]) if "entry" in inputs else ("kfp", inputs["id"])
            yield _change_row(store, target, inputs["key"], f"{UNDO} {row.action}", row.reason, message, state)

    def _undoable(self, ids: Sequence[int]) -> Iterator[Action]:
        with self.reader.database.read() as connection:
            found = ledger.not_undone(connection, RULE, _UNDOABLE if ids else _CHANGES, UNDO, ids)
        if missing := set(ids).difference(found):
            raise CaulkError(
                f"ledger row {min(missing)} is no change to undo. See `caulk actions --rule cache -o wide`."
            )
        for batch in chunks(found, BATCH):
            with self.reader.database.read() as connection:
                rows = ledger.by_ids(connection, batch)
            yield from reversed(rows)

    def _undo(self, row: Action, who: str) -> State:
        table = None if row.action == entries.DROP_ENTRY else self.table()
        verdict = Verdict(True, Reason.UNDONE, f"{who} undid ledger row {row.id}.")
        (undoing,) = self.actions.intend([Wish(UNDO, row.about._replace(uid=str(row.id)), verdict)])
        done = table.undo(row) if table else None
        with self.actions.transaction() as connection:
            done = done if table else store.drop(connection, load(row.inputs)["entry"], None)
            self.actions.conclude(undoing, state := State.DONE if done else State.LEFT, connection)
        return state


def _change_row(store: str, target: object, key: str, action: str, reason: str, message: str, state: State) -> Obj:
    where = {"store": store, "id": target, "key": key}
    return where | {"action": action, "reason": str(reason), "message": message, "state": state.value}
