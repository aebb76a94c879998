"""The rows of KFP's `execution_caches`, and what to do about the bad ones."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Required, TypedDict

import msgspec

from caulk.domain import cache_labels
from caulk.features.cache.logic.products import Product
from caulk.features.cache.logic.reasons import Reason
from caulk_events import argo
from caulk_events.models import Obj

MEND, DELETE = "mend-row", "delete-row"
#: How many different rows of one key are remembered. A task that is never reused adds one with each run.
_REMEMBERED = 1000


class _Named(TypedDict, total=False):
    name: Required[str]


class _Outputs(TypedDict, total=False):
    """As much of the shape as Argo and caulk rely on."""

    parameters: list[_Named] | None
    artifacts: list[_Named] | None
    result: str | None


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
            outputs: Obj = json.loads(text)
            msgspec.convert(outputs, _Outputs)
        except (ValueError, msgspec.ValidationError, LookupError, TypeError, RecursionError):
            return None
        return outputs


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
    execution = cache_labels.label(product.attempt.pod, cache_labels.EXECUTION_ID) or ""
    outputs = json.dumps(product.outputs, separators=(",", ":"), sort_keys=True)
    fields = {cache_labels.EXECUTION_ID: execution, argo.OUTPUTS: outputs}
    return json.dumps(fields, separators=(",", ":"))


def checksum(ascii_output: str) -> str:
    return hashlib.sha256(ascii_output.encode()).hexdigest()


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
    good: dict[tuple[str, int], Row] = {}
    bad = None
    for row in rows:
        if row.outputs is None:
            if bad:
                older, row = sorted((bad, row), key=_age)
                yield Change(older, Reason.POISONED_ROW, "It has no outputs, and a newer row has the same key.")
            bad = row
            continue
        if same := good.pop((row.checksum, row.staleness), None):
            older, row = sorted((same, row), key=_age)
            yield Change(older, Reason.DUPLICATE_ROW, f"Row {row.id} says the same.")
        good[row.checksum, row.staleness] = row
        if len(good) > _REMEMBERED:
            del good[next(iter(good))]
    if bad is None:
        return
    if not (product := source(bad)):
        yield Change(bad, Reason.POISONED_ROW, "It has no outputs, and caulk has none for it: the task runs again.")
    elif same := good.get((checksum(output := encode(product)), bad.staleness)):
        yield Change(bad, Reason.POISONED_ROW, f"It has no outputs, and row {same.id} has the right ones.")
    else:
        yield Change(bad, Reason.POISONED_ROW, f"It gets the outputs of pod {product.attempt.name}.", output)


def _age(row: Row) -> tuple[int, int]:
    return row.started, row.id
