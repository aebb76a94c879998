"""Version 1 of the JSON API. It only reads."""

import itertools
import json
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPBearer

from caulk.core import times
from caulk.processes.web import ignored, models
from caulk.processes.web.context import Asked
from caulk.processes.web.models import Page, Row
from caulk.services.cache.commands import Cache
from caulk.services.operations import mending
from caulk.services.reading import views
from caulk.services.reading.listing import Listing, LogRequest, cursor_number
from caulk.services.reading.remote import MAX_PAGE
from caulk.store import history, jobs, pauses
from caulk_events.models import Obj

router = APIRouter(prefix="/api/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])

Named = Annotated[str, Path(max_length=300, description="A name (the newest with it), a UID or a KFP run ID.")]
Text = Annotated[str | None, Query(max_length=4000)]
When = Annotated[datetime | None, Query(description="An RFC 3339 or Unix time.")]
Id = Annotated[int | None, Query(ge=0, le=2**62)]


@dataclass(frozen=True)
class _Paging:
    request: Request
    limit: Annotated[int, Query(ge=1, description=f"Larger values count as {MAX_PAGE}.")] = 100
    cursor: Annotated[str | None, Query(max_length=500)] = None

    @property
    def size(self) -> int:
        return min(self.limit, MAX_PAGE)

    @property
    def number(self) -> int:
        return cursor_number(self.cursor)

    def cut(self, listing: Listing) -> Obj:
        end = self.number + self.size
        return self.page(
            listing._replace(rows=listing.rows[self.number : end], next=str(end) if end < len(listing.rows) else None)
        )

    def page(self, listing: Listing) -> Obj:
        notes = [*ignored.notes(self.request.scope), *listing.notes]
        return {"items": listing.rows, "next": listing.next, "notes": notes}


Paging = Annotated[_Paging, Depends()]


def _seconds(moment: datetime | None) -> float | None:
    """Never 0, which some filters take for none."""
    return max(times.to_seconds(moment.isoformat()) or 0, 1) if moment else None


@router.get("/workflows", response_model=Page[models.Workflow])
def workflows(
    asked: Asked,
    paging: Paging,
    phase: Literal["Pending", "Running", "Succeeded", "Failed", "Error"] | None = None,
    search: Text = None,
) -> Any:
    """Newest first. `search` is part of a name, a UID or a KFP run ID."""
    return paging.page(asked.reader().workflows(phase, search, paging.size, paging.cursor))


@router.get("/workflows/{workflow}", response_model=models.Workflow)
def workflow(asked: Asked, workflow: Named) -> Any:
    return views.workflow_row(asked.reader().queries.find(workflow))


@router.get("/workflows/{workflow}/tasks", response_model=Page[models.Attempt])
def tasks(asked: Asked, paging: Paging, workflow: Named, task: Text = None) -> Any:
    """One item for each attempt, oldest first."""
    return paging.cut(asked.reader().tasks(workflow, task))


@router.get("/workflows/{workflow}/outputs", response_model=Page[models.Output])
def outputs(asked: Asked, paging: Paging, workflow: Named, task: Text = None) -> Any:
    return paging.cut(asked.reader().outputs(workflow, task))


@router.get("/workflows/{workflow}/verdicts", response_model=Page[models.Verdict])
def verdicts(asked: Asked, paging: Paging, workflow: Named, task: Text = None) -> Any:
    """Why caulk did or did not act, as `caulk explain` says it."""
    return paging.cut(asked.reader().explain(workflow, task))


@router.get(
    "/workflows/{workflow}/log", response_class=StreamingResponse, responses={200: {"content": {"text/plain": {}}}}
)
def log(
    asked: Asked,
    workflow: Named,
    task: Annotated[str, Query(max_length=4000)],
    attempt: Annotated[int | None, Query(ge=1)] = None,
    all_attempts: bool = False,
    container: Text = None,
    tail: Annotated[int | None, Query(ge=0, le=10**9)] = None,
    follow: bool = False,
) -> StreamingResponse:
    """The header `X-Caulk-Log-Source` says where it came from. A node with no log gets 404 and the reason."""
    request = LogRequest(attempt, all_attempts, container, tail, follow)
    return asked.stream(asked.reader(logs=True).log(workflow, task, request))


@router.get("/actions", response_model=Page[models.Action])
def actions(asked: Asked, paging: Paging, workflow: Text = None, rule: Text = None, since: When = None) -> Any:
    """The ledger, newest first. Saved log lines need the right to read logs."""
    return paging.page(asked.reader().actions(workflow, _seconds(since), rule, paging.size, paging.cursor))


@router.get("/summary", response_model=Page[Row])
def summary(asked: Asked, paging: Paging, workflow: Text = None, since: When = None) -> Any:
    """What was rescued, or would have been."""
    return paging.cut(asked.reader().summary(workflow, _seconds(since)))


@router.get("/hosts", response_model=Page[Row])
def hosts(asked: Asked, paging: Paging, since: When = None) -> Any:
    """The hosts that failed starts, worst first."""
    return paging.cut(asked.reader().hosts(_seconds(since)))


@router.get("/events", response_model=Page[models.Event])
def events(
    asked: Asked,
    paging: Paging,
    workflow: Text = None,
    kind: Annotated[list[str] | None, Query(max_length=5)] = None,
    since: When = None,
    until: When = None,
    from_id: Id = None,
    to_id: Id = None,
    last: Annotated[int | None, Query(ge=1, le=10**6, description="Begin so many before the end.")] = None,
) -> Any:
    """The history, oldest first."""
    queries = asked.reader().queries
    uid = None if workflow is None else queries.find(workflow).uid
    selection = history.Selection(
        _seconds(since), _seconds(until), asked.namespaces, uid, tuple(kind or ()), from_id, to_id
    )
    with queries.database.read() as connection:
        after = paging.number or (history.start_of_last(connection, selection, last) if last else 0)
    found = list(itertools.islice(history.records(queries.database, selection, after), paging.size + 1))
    rows = [views.event_row(*stored) for stored in found[: paging.size]]
    return paging.page(Listing(rows, [], str(rows[-1]["id"]) if len(found) > paging.size else None))


@router.get("/events/{identifier}", response_model=Row)
def event(asked: Asked, identifier: Annotated[int, Path(ge=1, le=2**62)]) -> Any:
    """One event with its whole object."""
    database = asked.reader().queries.database
    for _, record in history.records(
        database, history.Selection(namespaces=asked.namespaces, first_id=identifier, last_id=identifier)
    ):
        return {"id": identifier, **json.loads(history.Events(database).of(record).encode())}
    raise HTTPException(404, "No such event is stored.")


@router.get("/cache", response_model=Page[Row])
def cache(asked: Asked, paging: Paging) -> Any:
    """caulk's entries and then, across all namespaces, KFP's rows, which belong to none."""
    found = Cache(asked.reader().queries, None if asked.namespaces else asked.wiring.cache_table)
    return paging.cut(Listing(list(found.listing(min(paging.number, 100_000) + paging.size + 1)), []))


@router.get("/cache/stats", response_model=Row)
def cache_stats(asked: Asked, since: When = None) -> Any:
    return Cache(asked.reader().queries, None).statistics(_seconds(since))


@router.get("/pauses", response_model=Page[Row])
def list_pauses(asked: Asked, paging: Paging) -> Any:
    with asked.reader().queries.database.read() as connection:
        return paging.cut(Listing(list(map(views.pause_row, pauses.every(connection, asked.namespaces))), []))


@router.get("/dead-letters", response_model=Page[Row])
def dead_letters(asked: Asked, paging: Paging, cause: Text = None) -> Any:
    """Needs a cluster-wide right."""
    return paging.cut(Listing(list(map(mending.row, mending.choose(asked.everywhere().database, cause=cause))), []))


@router.get("/replays", response_model=Page[Row])
def replays(asked: Asked, paging: Paging) -> Any:
    """Newest first. Needs a cluster-wide right."""
    with asked.everywhere().database.read() as connection:
        return paging.cut(Listing([views.job_row(job) for job in reversed(jobs.every(connection))], []))


@router.get("/status", response_model=Row)
def status(asked: Asked) -> Any:
    """Needs a cluster-wide right."""
    return asked.health()
