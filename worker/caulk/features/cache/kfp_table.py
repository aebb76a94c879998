"""Change KFP's table, with a ledger row for each change that holds what is needed to undo it."""

import json
from collections.abc import Iterable, Iterator, Sequence

from caulk.domain import cache_labels, times
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import load
from caulk.domain.verdicts import State, Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.actions import Actions
from caulk.engine.wiring import Wiring
from caulk.features.cache import store
from caulk.features.cache.logic import table
from caulk.features.cache.logic.products import Product
from caulk.features.cache.logic.table import Change, Row, checksum
from caulk.features.cache.mysql import KfpCache, connect
from caulk.store import ledger, runs
from caulk.store.ledger import Action
from caulk.store.statements import chunks

STORE_ROW = "store-row"
BATCH = 200
#: KFP stores a row seconds after its pod has ended, unless it is down.
_STORED_WITHIN_SECONDS = 3600
#: An intent that is older belongs to a worker that died.
_ABANDONED_SECONDS = 120


class Table:
    def __init__(self, client: KfpCache, wiring: Wiring) -> None:
        self.client, self._database, self._argo_version = client, wiring.database, wiring.settings.argo_version
        self._clock, self._actions = wiring.clock, wiring.once(Actions, cache_labels.RULE)

    def is_harmful(self) -> bool:
        with self._database.read() as connection:
            return cache_labels.hits_lose_outputs(self._argo_version or store.argo_version(connection))

    def repairs(self, rows: Iterable[Row]) -> Iterator[Change]:
        return table.repairs(rows, self._source, harmful=self.is_harmful())

    def repair_key(self, key: str, *, acting: bool) -> bool:
        """Returns whether a row got its outputs."""
        at, mended = self._clock.now(), False
        for changes in chunks(self.repairs(self.client.rows(key)), BATCH):
            outcomes = zip(changes, self.apply(changes, at, acting=acting), strict=True)
            mended |= any(change.output and outcome != State.LEFT for change, outcome in outcomes)
        return mended

    def _source(self, row: Row) -> Product | None:
        with self._database.read() as connection:
            maker = _maker(row, runs.makers(connection, row.key))
            product = maker and next(store.products_of(connection, [maker]))
        return product if isinstance(product, Product) else None

    def apply(self, changes: Sequence[Change], at: float, *, acting: bool = True) -> list[State]:
        """Changes with the same `at` are undone together. A row that has changed since it was read is left."""
        if not changes:
            return []
        copies = self.client.copies([change.row.id for change in changes]) if acting else {}
        rows = self._actions.intend((_wish(each, copies.get(each.row.id)) for each in changes), acting=acting, at=at)
        if not acting:
            return [State.WOULD] * len(rows)
        outcomes: list[State] = []
        try:
            for change in changes:
                done = change.row.id in copies and self._change(change.row, change.output)
                outcomes.append(State.DONE if done else State.LEFT)
        finally:
            columns = {State.LEFT: {}, State.DONE: {"at": at, "acted_at": self._clock.now()}}
            self._actions.conclude_all((row, state, columns[state]) for row, state in zip(rows, outcomes, strict=False))
        return outcomes

    def _change(self, row: Row, output: str | None) -> bool:
        return self.client.delete(row) if output is None else self.client.update(row, output)

    def store(self, product: Product, key: str, staleness: int) -> tuple[int, str]:
        """Insert the task's row, unless a try whose answer was lost has. Returns its ID and checksum."""
        output, at = table.encode(product), int(product.made_at(self._clock.now()))
        for row in self.client.rows(key):
            if (row.output, row.staleness) == (output, staleness) and row.started >= at:
                return row.id, row.checksum
        # KFP only logs the template, and caulk keeps none, since it holds commands and the environment.
        template = json.dumps({"writtenBy": "caulk", "pod": product.attempt.name})
        return self.client.insert(key, template, output, staleness, at), checksum(output)

    def settle_abandoned(self) -> None:
        """After a crash, look at the table to see what became of each intent."""
        with self._database.read() as connection:
            rows = ledger.still_open(connection, cache_labels.RULE)
        for row in rows:
            if row.action in (table.MEND, table.DELETE) and self._clock.now() - row.updated_at > _ABANDONED_SECONDS:
                inputs = load(row.inputs)
                now = self.client.row(inputs["id"])
                acted_at = row.updated_at if (now and now.checksum) == inputs["checksum"] else None
                self._actions.conclude(row, State.DONE if acted_at else State.LEFT, acted_at=acted_at)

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
    if labelled := [each for each in makers if cache_labels.label(each.pod, cache_labels.ROW_ID) == str(row.id)]:
        return labelled[0]
    # Multi-user KFP fails to label the pod, and stores its row again for as long as the pod exists.
    newest = next((each for each in makers if each.phase != "Failed"), None)
    if newest and newest.deleted:
        ended = times.to_seconds(newest.main_ended_at) or 0
        return newest if abs(row.started - ended) < _STORED_WITHIN_SECONDS else None
    return newest


def _wish(change: Change, copy: dict[str, object] | None) -> Wish:
    if copy and change.output is not None:
        copy = {"ExecutionOutput": copy["ExecutionOutput"]}
    row, after = change.row, change.output and checksum(change.output)
    target = Target(f"row/{row.id}/{row.checksum}", f"row {row.id}")
    verdict = Verdict(True, change.reason, change.message)
    return Wish(change.action, target, verdict, {"id": row.id, "key": row.key, "before": copy, "checksum": after})


def table_of(wiring: Wiring) -> Table | None:
    client = wiring.once(connect)
    return Table(client, wiring) if client else None
