"""Change KFP's table, with a ledger row for each change that holds what is needed to undo it."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence

from caulk import metrics
from caulk.clients.kfp_cache import KfpCache
from caulk.core import plan
from caulk.core.cache import marks, table
from caulk.core.cache.products import Product
from caulk.core.cache.table import Change, Row
from caulk.core.derive.rows import dump, load
from caulk.core.plan import State
from caulk.store import cache, ledger
from caulk.store.database import Database
from caulk.store.ledger import Action

STORE_ROW = "store-row"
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

    def _source(self, row: Row) -> Product | None:
        """The outputs of the pod that made the row, or else of the last that ran the same task."""
        with self._database.read() as connection:
            makers = cache.makers(connection, row.key)
            found = [each for each in cache.products_of(connection, makers) if isinstance(each, Product)]
        return min(
            found, key=lambda each: marks.label(load(each.attempt.body), marks.ROW_ID) != str(row.id), default=None
        )

    def apply(self, changes: Sequence[Change], at: float, *, acting: bool = True) -> list[State]:
        """Changes with the same `at` are undone together. A row that has changed since it was read is left."""
        if not changes:
            return []
        copies = self.client.copies([change.row.id for change in changes]) if acting else {}
        state = State.INTENDED if acting else State.WOULD
        with self._database.write(ledger.LOCK) as connection:
            rows = [_row(change, copies.get(change.row.id), state, at) for change in changes]
            rows = [ledger.record_again(connection, row) for row in rows]
        if not acting:
            return [State.WOULD] * len(rows)
        outcomes = [State.DONE if self._change(change) else State.LEFT for change in changes]
        with self._database.write() as connection:
            for row, outcome in zip(rows, outcomes, strict=True):
                ledger.move(connection, row, outcome, acted_at=time.time() if outcome == State.DONE else None)
                metrics.count_action(plan.CACHE, outcome, row.reason)
        return outcomes

    def _change(self, change: Change) -> bool:
        return (
            self.client.delete(change.row) if change.output is None else self.client.update(change.row, change.output)
        )

    def store(self, product: Product, key: str, staleness: int) -> tuple[int, str]:
        """Insert the task's row, unless a try whose answer was lost has. Returns its ID and checksum."""
        output = table.encode(product)
        same = (row.id for row in self.client.with_key(key) if (row.output, row.staleness) == (output, staleness))
        fresh = (i for i in same if (row := self.client.row(i)) and time.time() - row.started < _ABANDONED_SECONDS)
        # KFP only logs the template, and caulk keeps none, since it holds commands and the environment.
        template = json.dumps({"writtenBy": "caulk", "pod": product.attempt.name})
        return next(fresh, None) or self.client.insert(key, template, output, staleness, int(time.time())), checksum(
            output
        )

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


def checksum(ascii_output: str) -> str:
    return hashlib.md5(ascii_output.encode(), usedforsecurity=False).hexdigest()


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
