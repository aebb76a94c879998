"""The console's page of an output across runs."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from caulk.engine.query import MAX_PAGE
from caulk.features.outputs import across, notes
from caulk.features.outputs.summary import number_of
from caulk.web import charts
from caulk.web.context import Asked, Text
from caulk.web.pages import PAGE
from caulk_events.models import Obj

router = APIRouter(include_in_schema=False)

LAST = (20, 50, 200)
_MOST_LINES = 7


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
    narrowed = {field: text.strip() or None for field, text in given.items()}
    size = max(PAGE, last)
    listing = across.outputs(
        asked.reader(), **narrowed, selector=None, since=None, last=last, level=level, limit=size, cursor=cursor or None
    )
    csv = narrowed | {"level": level, "last": last, "limit": MAX_PAGE, "format": "csv"}
    chart = _chart(listing.rows) if narrowed["name"] else None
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


def _chart(rows: Sequence[Obj]) -> Obj | None:
    """A line for each task, through its runs from the oldest to the newest."""
    places = {uid: place for place, uid in enumerate(dict.fromkeys(row["workflow_uid"] for row in reversed(rows)))}
    series: dict[str, dict[int, tuple[int, float, Obj]]] = {}
    for row in rows:
        if (number := number_of(row)) is not None:
            name = "workflow" if row["path"] == row["workflow"] else row["path"]
            place = places[row["workflow_uid"]]
            series.setdefault(" / ".join(filter(None, (name, row["artifact"]))), {})[place] = place, number, row
    if not series:
        return None
    drawn = {name: [points[place] for place in sorted(points)] for name, points in list(series.items())[:_MOST_LINES]}
    lines, least, most = charts.lines(drawn)
    return {"lines": lines, "least": least, "most": most, "left_out": len(series) - len(drawn)}
