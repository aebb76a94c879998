"""Replay jobs: who asked, why, and how far each has got."""

from typing import Any

import msgspec
from sqlalchemy import Connection

from caulk.store.database import now_of
from caulk.store.history import Selection
from caulk.store.schema import replays as table
from caulk.store.statements import fetch

RUNNING, DONE, CANCELLED = "running", "done", "cancelled"


class Job(msgspec.Struct, frozen=True):
    id: int
    who: str
    reason: str
    at: float
    #: JSON of what was asked for.
    request: str
    state: str
    updated_at: float
    #: The UID of the last workflow that is finished, while the job runs.
    position: str | None
    total: int
    workflows: int
    events: int
    changed: int
    #: Workflows left alone, since their history is no longer whole.
    skipped: int


def add(connection: Connection, who: str, reason: str, request: str, total: int) -> Job:
    now = now_of(connection)
    values = {"who": who, "reason": reason, "at": now, "request": request, "state": RUNNING, "updated_at": now}
    counts = {"total": total, "workflows": 0, "events": 0, "changed": 0, "skipped": 0}
    identifier = connection.scalar(table.insert().values(values | counts).returning(table.c.id))
    return fetch(connection, Job, table, table.c.id == identifier)[0]


def find(connection: Connection, identifier: int) -> Job | None:
    return next(iter(fetch(connection, Job, table, table.c.id == identifier)), None)


def every(connection: Connection, state: str | None = None) -> list[Job]:
    return sorted(fetch(connection, Job, table, *([table.c.state == state] if state else [])), key=lambda job: job.id)


def change(connection: Connection, job: Job, **values: Any) -> bool:
    """False if the job was cancelled, or another worker has moved it on."""
    same = (table.c.id == job.id, table.c.state == RUNNING, table.c.workflows == job.workflows)
    return connection.execute(table.update().where(*same).values(updated_at=now_of(connection), **values)).rowcount == 1


def cancel(connection: Connection, identifier: int) -> bool:
    running = table.update().where(table.c.id == identifier, table.c.state == RUNNING)
    return (
        connection.execute(running.values(state=CANCELLED, position=None, updated_at=now_of(connection))).rowcount == 1
    )


def delete(connection: Connection, identifier: int) -> None:
    connection.execute(table.delete().where(table.c.id == identifier))


class Request(msgspec.Struct, frozen=True):
    selection: Selection
    masks: tuple[str, ...]
    act: tuple[str, ...]
    #: Events per second.
    rate: int


def request_of(job: Job) -> Request:
    return msgspec.json.decode(job.request, type=Request)
