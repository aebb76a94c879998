"""The geometry of the console's charts, as percentages for SVG."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from caulk.domain import times
from caulk_events.models import Obj

RANGES = {"1h": 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
_THINNEST = 0.4


class Part(NamedTuple):
    """Of a column."""

    step: int
    #: Its colour's class.
    kind: str
    value: float
    title: str
    #: The query of the page that has what is behind it.
    behind: Obj | None = None


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    part: Part


def stacked(parts: Iterable[Part], steps: int) -> tuple[list[Bar], float]:
    """The bars, of which the first of a step is the lowest, and the value that fills the height."""
    shown, totals, bars = [part for part in parts if part.value > 0], defaultdict[int, float](float), []
    for part in shown:
        totals[part.step] += part.value
    top, width, below = max(totals.values(), default=0), 100 / steps, defaultdict[int, float](float)
    for part in shown:
        below[part.step] += (height := 100 * part.value / top)
        bars.append(Bar((part.step + 0.1) * width, 100 - below[part.step], width * 0.8, height, part))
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


class Point(NamedTuple):
    x: float
    y: float
    row: Obj


def figure(number: float) -> str:
    """A count or a number of hours."""
    return f"{number:,.0f}" if number >= 100 else "<0.01" if 0 < number < 0.01 else f"{round(number, 2):g}"


def lines(series: Mapping[str, Sequence[tuple[int, float, Obj]]]) -> tuple[dict[str, list[Point]], float, float]:
    """Each series has the place, the number and the row of its points. Returns them placed, the least and the most."""
    every = [point for points in series.values() for point in points]
    places, numbers = ([point[0] for point in every], [point[1] for point in every])
    across, up = (min(places), max(places)), (min(numbers), max(numbers))

    def scaled(value: float, ends: tuple[float, float]) -> float:
        return round(3 + 94 * (value - ends[0]) / (ends[1] - ends[0]), 2) if ends[1] > ends[0] else 50

    placed = {
        name: [Point(scaled(place, across), round(100 - scaled(number, up), 2), row) for place, number, row in points]
        for name, points in series.items()
    }
    return placed, *up
