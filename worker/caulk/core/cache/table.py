"""The rows of KFP's `execution_caches`, and what to do about the bad ones."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from caulk.core.cache import marks
from caulk.core.cache.products import Product
from caulk.core.derive.rows import load
from caulk.core.reasons import Reason
from caulk_events import argo
from caulk_events.models import Obj

MEND, DELETE = "mend-row", "delete-row"


class Row(NamedTuple):
    id: int
    key: str
    output: str | None
    #: Of the output's stored bytes, computed by the server, so that no character set or collation blurs it.
    checksum: str
    staleness: int
    started: int

    @property
    def outputs(self) -> Obj | None:
        """Argo's Outputs, or None if the row is poisoned."""
        try:
            text = json.loads(self.output or "")[argo.OUTPUTS]
            outputs = json.loads(text)
        except (ValueError, LookupError, TypeError, RecursionError):
            return None
        return outputs if isinstance(outputs, dict) else None


@dataclass(frozen=True)
class Change:
    row: Row
    reason: Reason
    message: str
    #: What the row's output becomes. None deletes the row.
    output: str | None = None

    @property
    def action(self) -> str:
        return DELETE if self.output is None else MEND


def encode(product: Product) -> str:
    """ASCII only, since the table takes the server's character set, which may be latin1."""
    execution = marks.label(load(product.attempt.body), marks.EXECUTION_ID) or ""
    fields = {marks.EXECUTION_ID: execution, argo.OUTPUTS: json.dumps(product.outputs, separators=(",", ":"))}
    return json.dumps(fields, separators=(",", ":"))


def repairs(rows: Iterable[Row], source: Callable[[Row], Product | None], *, harmful: bool = False) -> Iterator[Change]:
    """`rows` come sorted by key. With `harmful`, every row breaks the runs that hit it."""
    if harmful:
        why = "Argo 3.5.11 to 3.5.15 ignore a hit's outputs, so even a valid row breaks its consumers."
        yield from (Change(row, Reason.HARMFUL_ROW, why) for row in rows)
        return
    for _, same_key in itertools.groupby(rows, lambda row: row.key):
        yield from _repair_key(same_key, source)


def _repair_key(rows: Iterable[Row], source: Callable[[Row], Product | None]) -> Iterator[Change]:
    """Of equal rows the newest stays, which is the one that KFP picks. A good row beside a bad one is not enough."""
    kept: dict[tuple[str | None, int], Row] = {}
    for row in rows:
        signature = (None, 0) if row.outputs is None else (row.checksum, row.staleness)
        *older, kept[signature] = sorted((kept.get(signature, row), row), key=lambda each: (each.started, each.id))
        if older[0] is not kept[signature]:
            if signature[0] is None:
                yield Change(older[0], Reason.POISONED_ROW, "It has no outputs, and a newer row has the same key.")
            else:
                yield Change(older[0], Reason.DUPLICATE_ROW, f"Row {kept[signature].id} says the same.")
    if bad := kept.get((None, 0)):
        if product := source(bad):
            yield Change(
                bad, Reason.POISONED_ROW, f"It gets the outputs of pod {product.attempt.name}.", encode(product)
            )
        else:
            yield Change(bad, Reason.POISONED_ROW, "It has no outputs, and caulk has none for it: the task runs again.")
