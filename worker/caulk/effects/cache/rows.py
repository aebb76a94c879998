"""Change KFP's table, with a ledger row for each change that holds what is needed to undo it."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from caulk.clients.kfp_cache import KfpCache
from caulk.core import plan, times
from caulk.core.derive.rows import Attempt
from caulk.core.encoding import dump, load
from caulk.core.plan import State
from caulk.core.rules.cache import marks, table
from caulk.core.rules.cache.products import Product
from caulk.core.rules.cache.table import Change, Row, checksum
from caulk.store import cache, ledger
from caulk.store.database import Database
from caulk.store.ledger import Action
from caulk.store.statements import chunks

STORE_ROW = "store-row"
BATCH = 200
#: KFP stores a row seconds after its pod has ended, unless it is down.
_STORED_WITHIN_SECONDS = 3600
#: An intent that is older belongs to a worker that died.
_ABANDONED_SECONDS = 120


class Table:
    def __init__(self, client: KfpCache, database: Database, argo_version: str | None) -> None:
        self.client, self._database, self._argo_version = client, database, argo_version

    def is_harmful(self) -> bool:
        with self._database.read() as connection:
            return marks.hits_lose_outputs(self._argo_version or cache.argo_version(connection))

    def repairs(self, rows: Iterable[Row]) -> Iterator[Change]:
        return table.repairs(rows, self._source, harmful=self.is_harmful())

    def repair_key(self, key: str, *, acting: bool) -> bool:
        """Returns whether a row got its outputs."""
        at, mended = time.time(), False
        for changes in chunks(self.repairs(self.client.rows(key)), BATCH):
            outcomes = zip(changes, self.apply(changes, at, acting=acting), strict=True)
            mended |= any(change.output and outcome != State.LEFT for change, outcome in outcomes)
        return mended

    def _source(self, row: Row) -> Product | None:
        with self._database.read() as connection:
            maker = _maker(row, cache.makers(connection, row.key))
            product = maker and next(cache.products_of(connection, [maker]))
        return product if isinstance(product, Product) else None

    def apply(self, changes: Sequence[Change], at: float, *, acting: bool = True) -> list[State]:
        """Changes with the same `at` are undone together. A row that has changed since it was read is left."""
        if not changes:
            return []
        copies = self.client.copies([change.row.id for change in changes]) if acting else {}
        state = State.INTENDED if acting else State.WOULD
        rows = [_row(change, copies.get(change.row.id), state, at) for change in changes]
        with self._database.write(ledger.LOCK) as connection:
            rows = [ledger.record_again(connection, row) for row in rows]
        if not acting:
            return [State.WOULD] * len(rows)
        outcomes: list[State] = []
        try:
            for change in changes:
                outcomes.append(State.DONE if change.row.id in copies and self._change(change) else State.LEFT)
        finally:
            self._conclude(rows, outcomes)
        return outcomes

    def _conclude(self, rows: Sequence[Action], outcomes: Sequence[State]) -> None:
        """Two workers can share an intent. Whichever changed the row has the last word."""
        with self._database.write(ledger.LOCK) as connection:
            for row, outcome in zip(rows, outcomes, strict=False):
                if outcome == State.LEFT:
                    ledger.move(connection, row, outcome)
                elif not ledger.move(connection, row, outcome, at=row.at, acted_at=time.time()):
                    ledger.conclude(connection, replace(row, state=outcome.value, acted_at=time.time()))

    def _change(self, change: Change) -> bool:
        return (
            self.client.delete(change.row) if change.output is None else self.client.update(change.row, change.output)
        )

    def store(self, product: Product, key: str, staleness: int) -> tuple[int, str]:
        """Insert the task's row, unless a try whose answer was lost has. Returns its ID and checksum."""
        output, at = table.encode(product), int(product.made_at(time.time()))
        for row in self.client.rows(key):
            if (row.output, row.staleness) == (output, staleness) and row.started >= at:
                return row.id, row.checksum
        # KFP only logs the template, and caulk keeps none, since it holds commands and the environment.
        template = json.dumps({"writtenBy": "caulk", "pod": product.attempt.name})
        return self.client.insert(key, template, output, staleness, at), checksum(output)

    def settle_abandoned(self) -> None:
        """After a crash, look at the table to see what became of each intent."""
        with self._database.read() as connection:
            rows = ledger.in_state(connection, plan.CACHE, (table.MEND, table.DELETE), State.INTENDED)
        for row in rows:
            if time.time() - row.updated_at > _ABANDONED_SECONDS:
                inputs = load(row.inputs)
                now = self.client.row(inputs["id"])
                done = (now and now.checksum) == inputs["checksum"]
                with self._database.write() as connection:
                    ledger.move(
                        connection, row, State.DONE if done else State.LEFT, acted_at=row.updated_at if done else None
                    )

    def undo(self, row: Action) -> bool:
        """False if the table's row is no longer as the change left it."""
        inputs = load(row.inputs)
        if row.action == table.DELETE:
            return self.client.restore(inputs["before"])
        now = self.client.row(inputs["id"])
        if now is None or now.checksum != inputs["checksum"]:
            return False
        if row.action == STORE_ROW:
            return self.client.delete(now)
        return self.client.restore_output(now, inputs["before"]["ExecutionOutput"])


def _maker(row: Row, makers: Sequence[Attempt]) -> Attempt | None:
    """The pod that made the row. An earlier run's outputs may be stale, or invalidated, so they never stand in."""
    if labelled := [each for each in makers if marks.label(load(each.body), marks.ROW_ID) == str(row.id)]:
        return labelled[0]
    # Multi-user KFP fails to label the pod, and stores its row again for as long as the pod exists.
    newest = next((each for each in makers if each.phase != "Failed"), None)
    if newest and newest.deleted:
        ended = times.to_seconds(newest.main_ended_at) or 0
        return newest if abs(row.started - ended) < _STORED_WITHIN_SECONDS else None
    return newest


def _row(change: Change, copy: dict[str, object] | None, state: State, at: float) -> Action:
    if copy and change.output is not None:
        copy = {"ExecutionOutput": copy["ExecutionOutput"]}
    after = change.output and checksum(change.output)
    return Action(
        rule=plan.CACHE,
        action=change.action,
        target_uid=f"row/{change.row.id}/{change.row.checksum}",
        target=f"row {change.row.id}",
        state=state.value,
        reason=change.reason.value,
        message=change.message,
        inputs=dump({"id": change.row.id, "key": change.row.key, "before": copy, "checksum": after}),
        at=at,
        updated_at=time.time(),
    )
