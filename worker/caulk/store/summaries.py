"""A run's summary: the rows by which it is found among others, and that answer for it without its nodes and pods."""

from collections.abc import Collection, Iterable

import msgspec
from sqlalchemy import Connection, func, select

from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import digest
from caulk.store import schema, todo
from caulk.store.database import now_of
from caulk.store.statements import fetch_in

#: How long a summary may lag: behind a run's beginning or end, and behind any other change.
SOON_SECONDS, LATER_SECONDS = 2, 30
#: What a run can be found by.
TEMPLATE, LABEL, OUTPUT, TASK, ARTIFACT = "template", "label", "output", "task", "artifact"


class Summary(msgspec.Struct, frozen=True):
    workflow_uid: str
    #: Of the Workflow that was summarized.
    version: int | None
    #: When it was created, as a Unix time.
    time: float | None
    template: str | None
    #: Its name in KFP, and the same without case.
    run_name: str | None
    search: str | None
    #: JSON
    labels: str


class RunKey(msgspec.Struct, frozen=True):
    workflow_uid: str
    key: str
    namespace: str
    created_at: str


class RunOutput(msgspec.Struct, frozen=True):
    """A row of `caulk outputs`."""

    workflow_uid: str
    name_key: str
    id: str
    #: Sorts a run's rows.
    place: str
    node_id: str
    task: str
    path: str
    level: str
    kind: str
    name: str
    source: str
    cached: bool
    provisional: bool
    #: The value, if it is one.
    number: float | None
    #: JSON: the row's other fields.
    more: str
    value: str


def key(kind: str, *words: str) -> str:
    """Short enough for any index, whatever the words."""
    return digest((kind, *words))[:20]


def outdate(connection: Connection, runs: Iterable[Workflow]) -> None:
    """For whatever changes rows outside intake. The first who needs the summary makes it."""
    todo.add(connection, todo.SUMMARY, runs, 0, hurry=True)


def outdate_live(connection: Connection, before: dict[str, Workflow], runs: Collection[Workflow]) -> None:
    """A run that keeps changing is summarized now and then, and not at each change."""
    now = now_of(connection)
    turned = {run.uid for run in runs if run.uid not in before or before[run.uid].phase != run.phase}
    soon = [run for run in runs if run.uid in turned or run.finished_at]
    todo.add(connection, todo.SUMMARY, soon, now + SOON_SECONDS, hurry=True)
    later = (run for run in runs if not (run.uid in turned or run.finished_at))
    todo.add(connection, todo.SUMMARY, later, now + LATER_SECONDS)


def last_event(connection: Connection, uid: str) -> int | None:
    """The ID of the run's newest event. Read it before the rows from which the summary is made."""
    h = schema.history.c
    found: int | None = connection.scalar(select(func.max(h.id)).where(h.workflow_uid == uid))
    return found


def note_last_event(connection: Connection, uid: str, identifier: int | None) -> None:
    connection.execute(schema.summaries.update().filter_by(workflow_uid=uid).values(last_event=identifier))


def overlooked(connection: Connection, newest: int | None) -> list[str]:
    """The UIDs of runs that have changed since their summary and are not noted, of the `newest` or of all.

    Of the `newest`, only a change of the Workflow counts. A reader waits for those, and most others alter no summary.
    """
    w, s, t, h = schema.workflows.c, schema.summaries.c, schema.todo.c, schema.history.c
    among = select(w.uid, w.version)
    run = (among.order_by(w.created_at.desc()).limit(newest) if newest else among).subquery().c
    current = select(s.workflow_uid).where(s.workflow_uid == run.uid, s.version.is_not_distinct_from(run.version))
    if not newest:
        current = current.where(~select(h.id).where(h.workflow_uid == s.workflow_uid, h.id > s.last_event).exists())
    noted = select(t.job).where(t.workflow_uid == run.uid, t.job == todo.SUMMARY)
    return list(connection.scalars(select(run.uid).where(~current.exists(), ~noted.exists())))


def of(connection: Connection, uids: Collection[str]) -> dict[str, Summary]:
    return {row.workflow_uid: row for row in fetch_in(connection, Summary, schema.summaries.c.workflow_uid, uids)}
