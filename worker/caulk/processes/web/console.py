"""The console's pages."""

import codecs
import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from caulk.clients.kfp_cache import CacheUnavailableError
from caulk.core.logs import NoLogError
from caulk.processes.web import charts, pages
from caulk.processes.web.api import Named
from caulk.processes.web.context import Asked, Context
from caulk.services import mending, views
from caulk.services.cache.commands import Cache
from caulk.services.listing import LogRequest
from caulk.store import jobs, overview, pauses
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)

RANGES = {"1h": 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
PHASES = ("Running", "Succeeded", "Failed", "Error", "Pending")
PAGE = 200
LOG_LINES, LOG_BYTES = 2000, 2 << 20
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
Text = Annotated[str, Query(max_length=4000)]
Number = Annotated[int, Query(ge=1, le=10**6)]


def _render(asked: Context, template: str, section: str, **values: Any) -> HTMLResponse:
    user = asked.viewer.user
    return pages.render(asked.request, template, section=section, user=user and user.name, **values)


@router.get("/")
def overview_page(asked: Asked, range: Literal["1h", "24h", "7d", "30d"] = "24h") -> HTMLResponse:
    reader, span = asked.reader(), RANGES[range]
    since, step = time.time() - span, span / charts.BUCKETS
    with reader.queries.database.read() as connection:
        rescued = overview.runs_rescued(connection, asked.namespaces, since)
        counts = overview.failed_starts(connection, asked.namespaces, since, step)
    bars, top = charts.stacked(counts, since, step)
    return _render(
        asked,
        "overview.html",
        "overview",
        range=range,
        ranges=RANGES,
        health=asked.health() if asked.viewer.sees_runs() else None,
        warnings=reader.warnings(),
        rescued=rescued,
        cache=Cache(reader.queries, None).statistics(since),
        failed=sum(count for *_, count in counts),
        bars=bars,
        top=top,
        hosts=reader.hosts(since).rows[:8],
        runs=reader.workflows(limit=6).rows,
    )


@router.get("/runs")
def runs_page(asked: Asked, q: Text = "", phase: Text = "", cursor: Text = "") -> HTMLResponse:
    listing = asked.reader().workflows(phase if phase in PHASES else None, q.strip() or None, 50, cursor or None)
    return _render(asked, "runs.html", "runs", listing=listing, phases=PHASES)


@router.get("/runs/{workflow}")
def run_page(
    asked: Asked,
    workflow: Named,
    tab: Literal["timeline", "outputs", "decisions"] = "timeline",
    q: Text = "",
    only: Literal["", "failed", "cached"] = "",
    drivers: bool = False,
    page: Number = 1,
) -> HTMLResponse:
    reader = asked.reader()
    run = views.workflow_row(reader.queries.find(workflow))
    decisions = reader.actions(run["uid"]).rows[::-1]
    values: Obj = {"decisions": len(decisions), "span": 0}
    if tab == "decisions":
        rows, notes = decisions, list[str]()
    else:
        rows, notes, _ = reader.outputs(run["uid"]) if tab == "outputs" else reader.tasks(run["uid"])
    values["has_drivers"] = any(row.get("driver") for row in rows)
    rows = [row for row in rows if drivers or not row.get("driver")]
    if tab == "timeline":
        values["span"] = charts.timeline(rows, time.time())
        values["rescued"] = {
            row["target_uid"] for row in decisions if row["action"] == "delete" and row["state"] == "done"
        }
        values["phases"] = Counter(row["phase"] for row in rows)
        wanted = {
            "": lambda row: True,
            "failed": lambda row: row["phase"] in ("Failed", "Error"),
            "cached": lambda row: row["cache"],
        }
        rows = list(filter(wanted[only], rows))
    rows = [row for row in rows if q.lower() in f"{row['task']} {row.get('name', '')} {row.get('pod') or ''}".lower()]
    return _render(asked, "run.html", "runs", run=run, tab=tab, notes=notes, **values, **_paged(rows, page))


def _paged(rows: Sequence[Obj], page: int) -> Obj:
    last = max(-(-len(rows) // PAGE), 1)
    page = min(page, last)
    return {"rows": rows[(page - 1) * PAGE : page * PAGE], "page": page, "last_page": last, "total": len(rows)}


@router.get("/runs/{workflow}/log")
def log_page(
    asked: Asked, workflow: Named, task: Text, attempt: Number | None = None, container: Text = ""
) -> HTMLResponse:
    reader = asked.reader(logs=True)
    run = views.workflow_row(reader.queries.find(workflow))
    text, about, found = "", "", True
    try:
        log = reader.log(run["uid"], task, LogRequest(attempt, False, container or None, LOG_LINES))
        about, data = log.about, bytearray()
        with closing(log):
            for chunk in log.chunks:
                data += chunk
                del data[:-LOG_BYTES]
        text = _ANSI.sub("", codecs.decode(data, "utf-8", "replace"))
    except NoLogError as error:
        about, found = str(error), False
    attempts = reader.queries.attempts_of_task(run["uid"], task)
    shown = attempt or max((row["attempt"] for row in attempts if row["node_id"] == task), default=None)
    values = {"text": text, "about": about, "found": found, "attempts": attempts, "shown": shown, "task": task}
    return _render(asked, "log.html", "runs", run=run, lines=LOG_LINES, container=container, attempt=attempt, **values)


@router.get("/operations")
def operations_page(
    asked: Asked, tab: Literal["ledger", "cache", "dead-letters", "replays", "pauses"] = "ledger", cursor: Text = ""
) -> HTMLResponse:
    reader, everywhere = asked.reader(), asked.viewer.sees_runs()
    database, values = reader.queries.database, dict[str, Any](next=None, problem=None, rows=[])
    if tab == "ledger":
        values["rows"], _, values["next"] = reader.actions(limit=50, cursor=cursor or None)
    elif tab == "cache":
        cache = Cache(reader.queries, None if asked.namespaces else asked.wiring.cache_table)
        values["statistics"] = cache.statistics(None)
        try:
            values["rows"].extend(cache.listing(50))
        except CacheUnavailableError:
            values["problem"] = "KFP's cache database does not answer, so its rows are missing here."
    elif tab == "pauses":
        with database.read() as connection:
            values["rows"] = list(map(views.pause_row, pauses.every(connection, asked.namespaces)))
    elif not everywhere:
        values["problem"] = "These belong to no one namespace, so they need the right to see runs in all of them."
    elif tab == "dead-letters":
        values["rows"] = mending.by_cause(mending.choose(database))[:PAGE]
    else:
        with database.read() as connection:
            values["rows"] = [views.job_row(job) for job in reversed(jobs.every(connection))][:PAGE]
    return _render(asked, "operations.html", "operations", tab=tab, **values)
