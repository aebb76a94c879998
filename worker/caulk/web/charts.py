"""The geometry of the console's charts, as percentages for SVG."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from caulk.domain import times
from caulk.domain.verdicts import State
from caulk_events.models import Obj

BUCKETS = 48
OUTCOMES = {
    "rescued": (State.DONE, State.INTENDED),
    "would": (State.WOULD,),
    "not": (State.LEFT, State.LOST, State.FAILED, State.DEFERRED),
}
_THINNEST = 0.4


class Bar(NamedTuple):
    kind: str
    x: float
    y: float
    width: float
    height: float
    starts: int
    at: float


def stacked(counts: Iterable[tuple[int, str, int]], since: float, step: float) -> tuple[list[Bar], int]:
    """The bars, and the count that fills the height."""
    cells: dict[int, dict[str, int]] = {}
    for index, state, count in counts:
        kind = next(name for name, states in OUTCOMES.items() if state in states)
        cell = cells.setdefault(min(index, BUCKETS - 1), dict.fromkeys(OUTCOMES, 0))
        cell[kind] += count
    top = max((sum(cell.values()) for cell in cells.values()), default=0)
    bars, width = [], 100 / BUCKETS
    for index, cell in cells.items():
        y = 100.0
        for kind, count in cell.items():
            if count:
                y -= (height := 100 * count / top)
                bars.append(Bar(kind, index * width + width * 0.1, y, width * 0.8, height, count, since + index * step))
    return bars, top


def timeline(rows: Sequence[Obj], now: float) -> float:
    """Give each attempt its `wait` and `run` as a start and a width, and its `seconds`. Returns the whole span.

    An unfinished attempt lasts until `now`, which for a run that has ended is its end.
    """
    spans = []
    for row in rows:
        created, started, finished = (
            times.to_seconds(row[name]) for name in ("created_at", "started_at", "finished_at")
        )
        begin = min(filter(None, (created, started, finished)), default=None)
        end = finished or (now if row["phase"] in ("Pending", "Running") else started or begin)
        spans.append((begin, started or end, end) if begin and end else None)
    known = [span for span in spans if span]
    first = min((span[0] for span in known), default=0)
    whole = max(max((span[2] for span in known), default=0) - first, 1)

    def place(start: float, end: float) -> tuple[float, float]:
        width = max(100 * (end - start) / whole, _THINNEST)
        return min(100 * (start - first) / whole, 100 - width), width

    for row, span in zip(rows, spans, strict=True):
        row["seconds"] = span and max(span[2] - span[0], 0)
        row["wait"] = span and place(span[0], span[1] or span[2])
        row["run"] = span and row["started_at"] and place(span[1] or span[0], span[2])
    return whole
