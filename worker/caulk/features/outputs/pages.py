"""The console's pages of runs."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from caulk.domain import times, views
from caulk.features.outputs import listings, store
from caulk.web import charts
from caulk.web.api import Named
from caulk.web.context import Asked, Number, Text
from caulk.web.pages import PAGE, SHORT_PAGE
from caulk_events import argo
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)

PHASES = ("Running", "Succeeded", "Failed", "Error", "Pending")
_ONLY: dict[str, Callable[[Obj], bool]] = {
    "": lambda row: True,
    "failed": lambda row: row["phase"] in argo.FAILED_PHASES,
    "unstarted": lambda row: row["failed_start"],
    "cached": lambda row: bool(row["cache"]),
}


@router.get("/runs")
def runs_page(asked: Asked, q: Text = "", phase: Text = "", cursor: Text = "") -> HTMLResponse:
    listing = listings.workflows(
        asked.reader(), phase if phase in PHASES else None, q.strip() or None, SHORT_PAGE, cursor or None
    )
    return asked.render("runs.html", "runs", listing=listing, phases=PHASES)


@router.get("/runs/{workflow}")
def run_page(
    asked: Asked,
    workflow: Named,
    tab: Literal["timeline", "outputs", "decisions"] = "timeline",
    q: Text = "",
    only: Literal["", "failed", "unstarted", "cached"] = "",
    drivers: bool = False,
    page: Number = 1,
) -> HTMLResponse:
    reader = asked.reader()
    run = views.workflow_row(reader.find(workflow))
    with reader.database.read() as connection:
        values: Obj = {"decisions": store.decisions(connection, run["namespace"], run["uid"])}
        values["rescued"] = store.resubmitted(connection, run["namespace"], run["uid"])
    if tab == "decisions":
        rows, notes = reader.ask("/actions", workflow=run["uid"]).rows[::-1], list[str]()
    else:
        rows, notes, _ = (
            listings.outputs(reader, run["uid"]) if tab == "outputs" else listings.timeline(reader, run["uid"])
        )
    values["has_drivers"] = any(row.get("driver") for row in rows)
    rows = [row for row in rows if drivers or not row.get("driver")]
    if tab == "timeline":
        values["span"] = charts.timeline(rows, times.to_seconds(run["finished_at"]) or asked.wiring.clock.now())
        values["phases"] = Counter(row["phase"] for row in rows)
        rows = list(filter(_ONLY[only], rows))
    if words := q.strip().lower():
        rows = [row for row in rows if _matches(row, words)]
    return asked.render("run.html", "runs", run=run, tab=tab, notes=notes, **values, **_paged(rows, page))


def _matches(row: Obj, words: str) -> bool:
    """A pod matches only by its whole name, since every one starts with the workflow's."""
    texts = (row["task"] or row.get("target"), row.get("name"), row.get("host"))
    return words in (row.get("pod"), row.get("target")) or any(words in text.lower() for text in texts if text)


def _paged(rows: Sequence[Obj], page: int) -> Obj:
    last = max(-(-len(rows) // PAGE), 1)
    page = min(page, last)
    return {"rows": rows[(page - 1) * PAGE : page * PAGE], "page": page, "last_page": last, "total": len(rows)}
