"""The console's page of a log."""

import re
from contextlib import closing

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from caulk.domain import views
from caulk.engine.query import Log
from caulk.engine.reader import Reader
from caulk.features.logs import kfp
from caulk.features.logs.finder import Finder
from caulk.features.logs.logic.targets import LogRequest, NoLogError
from caulk.web.api import Named
from caulk.web.context import Asked, Number, Text
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)
router.include_router(kfp.router)

LOG_LINES, LOG_BYTES = 2000, 2 << 20
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@router.get("/runs/{workflow}/log")
def log_page(
    asked: Asked, workflow: Named, task: Text, attempt: Number | None = None, container: Text = ""
) -> HTMLResponse:
    reader, stored = asked.reader_of(workflow, logs=True)
    run = views.workflow_row(stored)
    attempts = _attempts_of_task(reader, run["uid"], task)
    own = [row for row in attempts if row["node_id"] == task] or attempts
    shown = attempt or max((row["attempt"] for row in own), default=None)
    values: Obj = {"task": task, "attempt": attempt, "container": container, "attempts": attempts, "shown": shown}
    chosen = [row for row in attempts if row["attempt"] == shown]
    found = (
        reader.ask("/workflows/{workflow}/why", workflow=run["uid"], task=chosen[0]["node_id"]).rows if chosen else []
    )
    values["causes"] = [each for each in found if each["pod_uid"] == chosen[0]["pod_uid"]]
    try:
        log = Finder(reader).open(run["uid"], task, LogRequest(attempt, False, container.strip() or None, LOG_LINES))
        text, cut = _end_of(log)
        values |= {"found": True, "about": log.about, "text": text, "cut": cut}
    except NoLogError as error:
        values |= {"found": False, "about": str(error)}
    return asked.render("log.html", "runs", run=run, **values)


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


def _attempts_of_task(reader: Reader, wanted: str, node_id: str) -> list[Obj]:
    """Those of a Pod node and of Argo's other retries of it. Any name that selects one task will do."""
    _, run, selected = reader.run(wanted, node_id)
    chosen = [task for each in selected or () if (task := run.tasks.get(each)) and task.has_pod]
    tasks = run.retries_of(chosen[0]) if chosen else []
    if not {task.node_id for task in chosen} <= {task.node_id for task in tasks}:
        return []
    return [row for task in tasks for _, row in views.attempt_rows(run, task)]
