"""The console's overview, and its page of operations."""

from collections import Counter
from typing import Any, Literal

from fastapi import APIRouter, HTTPException
from fastapi.responses import HTMLResponse, Response

from caulk.domain import times
from caulk.domain.verdicts import State
from caulk.features.operations import ledger, letters, overview
from caulk.features.operations.status import status
from caulk.web import charts
from caulk.web.context import Asked, Context, Text
from caulk.web.pages import PAGE, SHORT_PAGE
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)

_STEPS = 48
_OUTCOMES = {State.DONE: "rescued", State.INTENDED: "rescued", State.WOULD: "would"}


@router.get("/")
def overview_page(asked: Asked, range: Literal["1h", "24h", "7d", "30d"] = "24h") -> Response:
    if elsewhere := asked.elsewhere():
        return elsewhere
    reader, span = asked.reader(), charts.RANGES[range]
    since, step = asked.wiring.clock.now() - span, span / _STEPS
    with reader.database.read() as connection:
        rescued = overview.runs_rescued(connection, asked.namespaces, since)
        counts = Counter[tuple[int, str]]()
        for index, state, count in overview.failed_starts(connection, asked.namespaces, since, step):
            counts[min(index, _STEPS - 1), _OUTCOMES.get(State(state), "not")] += count
    parts = (
        charts.Part(index, kind, count, f"{count} failed since {times.to_text(since + index * step)}")
        for (index, kind), count in sorted(counts.items(), reverse=True)
    )
    bars, top = charts.stacked(parts, _STEPS)
    return asked.render(
        "overview.html",
        "overview",
        range=range,
        ranges=charts.RANGES,
        health=status(asked.reader(everywhere=True)) if asked.viewer.sees_runs() else None,
        warnings=ledger.warnings(reader),
        rescued=rescued,
        cache=reader.ask("/cache/stats", since=since),
        failed=counts.total(),
        bars=bars,
        top=top,
        hosts=ledger.hosts(reader, since).rows,
        runs=reader.ask("/workflows", limit=6).rows,
    )


@router.get("/operations")
def operations_page(asked: Asked, tab: Text = "ledger", cursor: Text = "") -> HTMLResponse:
    pairs = ((feature, each) for feature in asked.wiring.app.features for each in feature.tabs)
    tabs = {each.name: (feature, each) for feature, each in sorted(pairs, key=lambda pair: pair[1].order)}
    if tab not in tabs:
        raise HTTPException(422, f"tab: Input should be one of {', '.join(tabs)}")
    asked.viewer.require(asked.namespaces)
    (feature, chosen), values = tabs[tab], dict[str, Any](next=None, problem=None, rows=[])
    if chosen.everywhere and not asked.viewer.sees_runs():
        values["problem"] = "These belong to no one namespace, so they need the right to see runs in all of them."
    else:
        values |= feature.load(chosen.values)(asked, cursor)
    return asked.render("operations.html", "operations", tab=tab, tabs=list(tabs), commands=chosen.commands, **values)


def ledger_tab(asked: Context, cursor: str) -> Obj:
    rows, _, more = ledger.actions(asked.reader(), limit=SHORT_PAGE, cursor=cursor or None)
    return {"rows": rows, "next": more}


def letters_tab(asked: Context, _cursor: str) -> Obj:
    return {"rows": letters.grouped(letters.dead_letters(asked.reader(everywhere=True)).rows)[:PAGE]}


def pauses_tab(asked: Context, _cursor: str) -> Obj:
    return {"rows": ledger.list_pauses(asked.reader()).rows}
