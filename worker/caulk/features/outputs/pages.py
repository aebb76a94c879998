"""The console's pages of runs."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from caulk.domain import views
from caulk.domain.derive.rows import Workflow
from caulk.engine.reader import Reader
from caulk.features.outputs import history, listings, openings, store
from caulk.features.outputs.finding import RunFilter
from caulk.features.outputs.timeline import Timeline, matches, paged
from caulk.web.api import Named
from caulk.web.context import Asked, Number, Text
from caulk.web.pages import SHORT_PAGE
from caulk_events import argo
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)
router.include_router(history.router)

#: To those who ask what failed, a run in Error has.
PHASES = {
    "Running": ["Running"],
    "Succeeded": ["Succeeded"],
    "Failed": argo.FAILED_PHASES,
    "Error": ["Error"],
    "Pending": ["Pending"],
}


@router.get("/runs")
def runs_page(
    asked: Asked,
    q: Text = "",
    phase: Literal["", "Running", "Succeeded", "Failed", "Error", "Pending"] = "",
    template: Text = "",
    cursor: Text = "",
) -> HTMLResponse:
    among = RunFilter(template.strip() or None, phases=PHASES.get(phase, ()), search=q.strip() or None)
    listing = listings.matching(asked.reader(), among, SHORT_PAGE, cursor or None)
    return asked.render("runs.html", "runs", listing=listing, phases=PHASES)


@router.get("/runs/{workflow}")
def run_page(
    asked: Asked,
    workflow: Named,
    tab: Literal["timeline", "outputs", "decisions"] = "timeline",
    q: Text = "",
    only: Literal["", "failed", "stuck", "attempts", "unstarted", "cached"] = "",
    drivers: bool = False,
    page: Number = 1,
    fresh: bool = False,
) -> HTMLResponse:
    (reader, row), words = asked.reader_of(workflow), q.strip()
    with reader.database.read() as connection:
        values: Obj = {"decisions": store.decisions(connection, row.namespace, row.uid), "as_of": None}
        values["rescued"] = store.resubmitted(connection, row.namespace, row.uid)
    is_an_opening = tab != "timeline" or (only in openings.KEPT and not (words or drivers or page > 1))
    if is_an_opening and not fresh and (stored := openings.stored(reader, row)):
        values |= stored["causes"] | stored["pages"].get(only, {}) | {"as_of": stored["as_of"]}
    else:
        timeline = Timeline(reader, row)
        values |= timeline.causes() | timeline.page(only, words, drivers, page)
    if tab == "outputs":
        values |= _outputs(reader, row, words, drivers, page)
    elif tab == "decisions":
        rows = reader.ask("/actions", workflow=row.uid).rows[::-1]
        values |= paged([each for each in rows if matches(each, words)], page) | {"has_drivers": False}
    return asked.render("run.html", "runs", run=listings.workflow(reader, row.uid), tab=tab, **values)


def _outputs(reader: Reader, workflow: Workflow, words: str, drivers: bool, page: int) -> Obj:
    """The words are an output's name or a task's if one has it, else a part of names, else of tasks."""
    rows, notes, _ = listings.outputs(reader, workflow.uid, level="all")
    shown, wanted = [row for row in rows if drivers or not views.only_prepares(row)], words.casefold()
    found = (
        [row for row in shown if row["name"].casefold() == wanted]
        or [row for row in shown if wanted in (row["task"].casefold(), row["path"].casefold())]
        or [row for row in shown if wanted in row["name"].casefold()]
        or [row for row in shown if matches(row, words)]
    )
    return paged(found, page) | {"notes": notes, "has_drivers": any(map(views.only_prepares, rows))}
