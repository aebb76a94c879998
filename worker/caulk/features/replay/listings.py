"""Stored events and replay jobs, as they are shown."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from caulk.domain import times
from caulk.domain.derive.rows import Record
from caulk.domain.encoding import load
from caulk.engine.query import Listing, cursor_number
from caulk.engine.reader import Reader
from caulk.errors import NotFoundError
from caulk.store import history, jobs
from caulk.store.jobs import Job
from caulk_events.models import Obj


def events(
    reader: Reader,
    limit: int,
    cursor: str | None,
    workflow: str | None,
    kind: Sequence[str] | None,
    last: int | None,
    **span: Any,
) -> Listing:
    uid, namespaces = None if workflow is None else reader.find(workflow).uid, tuple(reader.namespaces)
    selection = history.Selection(
        span["since"], span["until"], namespaces, uid, tuple(kind or ()), span["from_id"], span["to_id"]
    )
    with reader.database.read() as connection:
        after = cursor_number(cursor) or (history.start_of_last(connection, selection, last) if last else 0)
    found = list(itertools.islice(history.records(reader.database, selection, after), limit + 1))
    rows = [event_row(*stored) for stored in found[:limit]]
    return Listing(rows, [], str(rows[-1]["id"]) if len(found) > limit else None)


def event(reader: Reader, identifier: int) -> Obj:
    selection = history.Selection(namespaces=tuple(reader.namespaces), first_id=identifier, last_id=identifier)
    for _, record in history.records(reader.database, selection):
        return {"id": identifier, **json.loads(history.Events(reader.database).of(record).encode())}
    if reader.served:
        raise NotFoundError("No such event is stored.")
    raise NotFoundError(
        f"no event {identifier} is stored; it may have been pruned. `caulk events` lists those that are."
    )


def replays(reader: Reader) -> Listing:
    with reader.database.read() as connection:
        return Listing([job_row(job) for job in reversed(jobs.every(connection))], [])


def event_row(identifier: int, record: Record) -> Obj:
    body = load(record.body)
    status = (body if record.base is None else body["header"]).get("status")
    return {
        "id": identifier,
        "at": times.to_text(record.at or 0),
        **{name: getattr(record, name) for name in ("kind", "type", "namespace", "name", "uid")},
        "workflow_uid": record.workflow_uid or None,
        "phase": status.get("phase") if isinstance(status, dict) else None,
    }


def job_row(job: Job) -> Obj:
    same = ("id", "state", "who", "reason", "total", "workflows", "events", "changed", "skipped")
    return {name: getattr(job, name) for name in same} | {"at": times.to_text(job.at), "request": load(job.request)}
