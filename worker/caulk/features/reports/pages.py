"""The console's pages of failures, hosts and GPU-hours. Every figure links to the runs behind it."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from caulk.domain import times
from caulk.features.reports import failures, usage
from caulk.web import charts
from caulk.web.context import Asked, Context, Text
from caulk.web.pages import PAGE, SHORT_PAGE
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)

Range = Literal["24h", "7d", "30d"]
Moment = Annotated[int | None, Query(ge=1, le=10**11)]
#: In the order of the colours.
BLAMES = ("capacity", "host", "service", "person", "task", "spec", "unknown")
_COLOURS = 6


@dataclass(frozen=True)
class _Period:
    name: str
    since: int
    now: float

    @classmethod
    def of(cls, asked: Context, name: str) -> "_Period":
        now = asked.wiring.clock.now()
        return cls(name, math.ceil(now - charts.RANGES[name]), now)

    @property
    def per(self) -> str:
        return "hour" if self.name == "24h" else "day"

    def _number(self, at: float) -> int:
        step = 3600 if self.per == "hour" else 86400
        return int(at // step - self.since // step)

    def part(self, row: Obj, kind: str, value: float, what: str, **behind: object) -> charts.Part:
        at, since, until = (int(times.to_seconds(row[field]) or 0) for field in ("at", "since", "until"))
        title = f"{charts.figure(value)} {what} in the {self.per} from {row['at']}"
        return charts.Part(self._number(at), kind, value, title, behind | {"since": since, "until": until})

    def values(self, parts: Sequence[charts.Part], rows: Sequence[Obj]) -> Obj:
        bars, top = charts.stacked(parts, self._number(self.now) + 1)
        shown = {"bars": bars, "top": top, "rows": rows[:PAGE], "left_out": len(rows[PAGE:])}
        return shown | {"range": self.name, "ranges": list(charts.RANGES)[1:], "since": self.since}


@router.get("/failures")
def failures_page(
    asked: Asked, range: Range = "7d", by: Literal["cause", "blame", "template", "namespace"] = "cause"
) -> HTMLResponse:
    reader, period = asked.reader(), _Period.of(asked, range)
    rows, notes, _ = failures.failures(reader, by=by, since=period.since)
    series = failures.failures(reader, by="blame", since=period.since, per=period.per).rows
    kinds = {blame: f"series-{number}" for number, blame in enumerate(BLAMES)}
    parts = [
        period.part(row, kinds[row["key"]], row["attempts"], f"blamed on {row['key']}", blame=row["key"])
        for row in sorted(series, key=lambda row: kinds[row["key"]])
    ]
    legend = {blame: kind for blame, kind in kinds.items() if any(part.kind == kind for part in parts)}
    return asked.render("failures.html", "failures", by=by, notes=notes, legend=legend, **period.values(parts, rows))


@router.get("/hosts")
def hosts_page(asked: Asked, range: Range = "7d") -> HTMLResponse:
    reader, period = asked.reader(), _Period.of(asked, range)
    rows, notes, _ = failures.failures(reader, by="host", since=period.since)
    kinds = {row["key"]: f"series-{number}" for number, row in enumerate(rows[:_COLOURS])}
    parts = [
        period.part(row, kinds.get(host, f"series-{_COLOURS}"), row["attempts"], f"on {host}", host=host)
        for row in failures.failures(reader, by="host", since=period.since, per=period.per).rows
        if (host := row["key"])
    ]
    legend = kinds | ({"other hosts": f"series-{_COLOURS}"} if len(rows) > _COLOURS else {})
    values = period.values(sorted(parts, key=lambda part: part.kind), rows)
    return asked.render("failures.html", "hosts", by="host", notes=notes, legend=legend, **values)


@router.get("/failures/attempts")
def attempts_page(
    asked: Asked,
    since: Moment = None,
    until: Moment = None,
    cause: Text = "",
    blame: Text = "",
    host: Text = "",
    template: Text = "",
    cursor: Text = "",
) -> HTMLResponse:
    given = {"cause": cause, "blame": blame, "host": host, "template": template}
    narrowed = {name: value for name, value in given.items() if value}
    listing = failures.attempts(
        asked.reader(), since=since, until=until, limit=SHORT_PAGE, cursor=cursor or None, **narrowed
    )
    return asked.render(
        "failed-attempts.html",
        "hosts" if host else "failures",
        listing=listing,
        narrowed=narrowed,
        since=since,
        until=until,
    )


@router.get("/usage")
def usage_page(asked: Asked, range: Range = "30d", by: Literal["namespace", "template"] = "namespace") -> HTMLResponse:
    reader, period = asked.reader(), _Period.of(asked, range)
    rows, notes, _ = usage.usage(reader, by=by, since=period.since)
    steps, used, lost = dict[str, Obj](), Counter[str](), Counter[str]()
    for row in usage.usage(reader, since=period.since, per=period.per).rows:
        steps[row["at"]] = row
        used[row["at"]] += row["gpu_hours"]
        lost[row["at"]] += row["lost_gpu_hours"]
    parts = [
        period.part(
            row, "running", used[at] - lost[at], f"not lost of {charts.figure(used[at])} GPU-hours", figure="used"
        )
        for at, row in steps.items()
    ]
    parts += [period.part(row, "failed", lost[at], "GPU-hours lost", figure="lost") for at, row in steps.items()]
    totals = {field: sum(row[field] for row in rows) for field in ("gpu_hours", "lost_gpu_hours", "saved_gpu_hours")}
    return asked.render("usage.html", "usage", by=by, notes=notes, totals=totals, **period.values(parts, rows))


@router.get("/usage/runs")
def using_runs_page(
    asked: Asked,
    since: Moment = None,
    until: Moment = None,
    template: Text = "",
    figure: Literal["used", "lost", "saved"] = "used",
    cursor: Text = "",
) -> HTMLResponse:
    listing = usage.runs(
        asked.reader(),
        since=since,
        until=until,
        template=template or None,
        figure=figure,
        limit=SHORT_PAGE,
        cursor=cursor or None,
    )
    narrowed = {"template": template} if template else {}
    return asked.render(
        "using-runs.html", "usage", listing=listing, figure=figure, narrowed=narrowed, since=since, until=until
    )
