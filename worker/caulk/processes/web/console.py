"""The console's pages."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from caulk.clients.kfp_cache import CacheUnavailableError
from caulk.core import times
from caulk.core.logs import NoLogError
from caulk.processes.web import charts, pages
from caulk.processes.web.api import Named
from caulk.processes.web.context import Asked, Context
from caulk.services.cache.commands import Cache
from caulk.services.operations import mending
from caulk.services.reading import views
from caulk.services.reading.listing import Log, LogRequest
from caulk.services.reading.queries import OneLook
from caulk.store import jobs, overview, pauses
from caulk_events import argo
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)

RANGES = {"1h": 3600, "24h": 86400, "7d": 7 * 86400, "30d": 30 * 86400}
PHASES = ("Running", "Succeeded", "Failed", "Error", "Pending")
PAGE, SHORT_PAGE = 200, 50
LOG_LINES, LOG_BYTES = 2000, 2 << 20
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ONLY: dict[str, Callable[[Obj], bool]] = {
    "": lambda row: True,
    "failed": lambda row: row["phase"] in argo.FAILED_PHASES,
    "unstarted": lambda row: row["failed_start"],
    "cached": lambda row: bool(row["cache"]),
}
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
    listing = asked.reader().workflows(
        phase if phase in PHASES else None, q.strip() or None, SHORT_PAGE, cursor or None
    )
    return _render(asked, "runs.html", "runs", listing=listing, phases=PHASES)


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
    run = views.workflow_row(reader.queries.find(workflow))
    with reader.queries.database.read() as connection:
        values: Obj = {"decisions": overview.decisions(connection, run["namespace"], run["uid"])}
        values["rescued"] = overview.resubmitted(connection, run["namespace"], run["uid"])
    if tab == "decisions":
        rows, notes = reader.actions(run["uid"]).rows[::-1], list[str]()
    else:
        rows, notes, _ = reader.outputs(run["uid"]) if tab == "outputs" else reader.queries.timeline(run["uid"])
    values["has_drivers"] = any(row.get("driver") for row in rows)
    rows = [row for row in rows if drivers or not row.get("driver")]
    if tab == "timeline":
        values["span"] = charts.timeline(rows, times.to_seconds(run["finished_at"]) or time.time())
        values["phases"] = Counter(row["phase"] for row in rows)
        rows = list(filter(_ONLY[only], rows))
    if words := q.strip().lower():
        rows = [row for row in rows if _matches(row, words)]
    return _render(asked, "run.html", "runs", run=run, tab=tab, notes=notes, **values, **_paged(rows, page))


def _matches(row: Obj, words: str) -> bool:
    """A pod matches only by its whole name, since every one starts with the workflow's."""
    texts = (row["task"] or row.get("target"), row.get("name"), row.get("host"))
    return words in (row.get("pod"), row.get("target")) or any(words in text.lower() for text in texts if text)


def _paged(rows: Sequence[Obj], page: int) -> Obj:
    last = max(-(-len(rows) // PAGE), 1)
    page = min(page, last)
    return {"rows": rows[(page - 1) * PAGE : page * PAGE], "page": page, "last_page": last, "total": len(rows)}


@router.get("/runs/{workflow}/log")
def log_page(
    asked: Asked, workflow: Named, task: Text, attempt: Number | None = None, container: Text = ""
) -> HTMLResponse:
    reader = asked.reader(logs=True)
    reader = replace(reader, queries=OneLook(reader.queries.database, reader.queries.namespaces))
    run = views.workflow_row(reader.queries.find(workflow))
    attempts = reader.queries.attempts_of_task(run["uid"], task)
    own = [row for row in attempts if row["node_id"] == task] or attempts
    shown = attempt or max((row["attempt"] for row in own), default=None)
    values: Obj = {"task": task, "attempt": attempt, "container": container, "attempts": attempts, "shown": shown}
    try:
        log = reader.log(run["uid"], task, LogRequest(attempt, False, container.strip() or None, LOG_LINES))
        text, cut = _end_of(log)
        values |= {"found": True, "about": log.about, "text": text, "cut": cut}
    except NoLogError as error:
        values |= {"found": False, "about": str(error)}
    return _render(asked, "log.html", "runs", run=run, **values)


def _end_of(log: Log) -> tuple[str, bool]:
    """As a terminal would leave it, with a progress bar drawn once; and whether more may have come before."""
    data = bytearray()
    with closing(log):
        for chunk in log.chunks:
            data += chunk
            del data[:-LOG_BYTES]
    lines = _ANSI.sub("", data.decode(errors="replace")).split("\n")
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return text, len(lines) >= LOG_LINES or len(data) == LOG_BYTES


@router.get("/operations")
def operations_page(
    asked: Asked, tab: Literal["ledger", "cache", "dead-letters", "replays", "pauses"] = "ledger", cursor: Text = ""
) -> HTMLResponse:
    reader, everywhere = asked.reader(), asked.viewer.sees_runs()
    database, values = reader.queries.database, dict[str, Any](next=None, problem=None, rows=[])
    if tab == "ledger":
        values["rows"], _, values["next"] = reader.actions(limit=SHORT_PAGE, cursor=cursor or None)
    elif tab == "cache":
        cache = Cache(reader.queries, None if asked.namespaces else asked.wiring.cache_table)
        values["statistics"] = cache.statistics(None)
        values["most"] = SHORT_PAGE
        try:
            values["rows"].extend(cache.listing(SHORT_PAGE))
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
