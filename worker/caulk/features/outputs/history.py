"""The console's page of an output across runs."""

import itertools
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from caulk.engine.query import MAX_PAGE, Listing
from caulk.engine.reader import Reader
from caulk.features.outputs import across, notes
from caulk.features.outputs.summary import number_of
from caulk.store import summaries
from caulk.web import charts
from caulk.web.context import Asked, Text
from caulk.web.pages import PAGE
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)

LAST = (20, 50, 200)
_MOST_LINES, _MOST_POINTS = 7, 10_000


@router.get("/outputs")
def history_page(
    asked: Asked,
    name: Text = "",
    template: Text = "",
    task: Text = "",
    artifact: Text = "",
    level: Literal["task", "group", "workflow", "all"] = "task",
    last: Annotated[int, Query(ge=1, le=MAX_PAGE)] = LAST[0],
    cursor: Text = "",
) -> HTMLResponse:
    given = {"name": name, "template": template, "task": task, "artifact": artifact}
    narrowed: Obj = {field: text.strip() or None for field, text in given.items()}
    reader = asked.reader()
    ask = partial(across.outputs, reader, **narrowed, selector=None, since=None, last=last, level=level)
    listing = ask(limit=max(PAGE, last), cursor=cursor or None)
    csv = narrowed | {"level": level, "last": last, "limit": MAX_PAGE, "format": "csv"}
    is_whole = not (cursor or listing.next)
    chart = _chart(reader, listing if is_whole else ask(limit=_MOST_POINTS, cursor=None)) if narrowed["name"] else None
    return asked.render(
        "history.html",
        "outputs",
        more_levels=notes.MORE_LEVELS,
        listing=listing,
        chart=chart,
        csv=csv,
        last=last,
        lasts=sorted({*LAST, last}),
    )


def _chart(reader: Reader, listing: Listing) -> Obj | None:
    """A line for each task of each template, through its runs from the oldest to the newest."""
    rows = listing.rows
    places = {uid: place for place, uid in enumerate(dict.fromkeys(row["workflow_uid"] for row in reversed(rows)))}
    with reader.database.read() as connection:
        templates = {uid: each.template for uid, each in summaries.of(connection, places).items()}
    series: dict[tuple[str | None, ...], dict[int, tuple[int, float, Obj]]] = {}
    for row in rows:
        if (number := number_of(row)) is not None:
            task, place = "workflow" if row["path"] == row["workflow"] else row["path"], places[row["workflow_uid"]]
            key = row["namespace"], templates.get(row["workflow_uid"]), task, row["artifact"]
            series.setdefault(key, {})[place] = place, number, row
    if not series:
        return None
    telling = [len(set(part)) > 1 or index == 2 for index, part in enumerate(zip(*series, strict=True))]
    drawn = {
        " / ".join(filter(None, itertools.compress(key, telling))): [points[place] for place in sorted(points)]
        for key, points in itertools.islice(series.items(), _MOST_LINES)
    }
    lines, least, most = charts.lines(drawn)
    span = f"{rows[-1]['workflow']} to {rows[0]['workflow']}" + ", as older runs have too many values" * bool(
        listing.next
    )
    return {"lines": lines, "least": least, "most": most, "left_out": len(series) - len(drawn), "span": span}
