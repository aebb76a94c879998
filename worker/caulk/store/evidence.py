"""What was kept of a pod on request: the last lines of its failed container, or its Warning Events."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection

from caulk.domain.derive.rows import Attempt, Workflow
from caulk.domain.diagnosis import endings
from caulk.domain.encoding import dump, load
from caulk.store import runs, schema, summaries
from caulk.store.database import now_of
from caulk.store.statements import fetch, fetch_in, upsert
from caulk_events.models import Obj

#: The kinds. The last notes a log that could not be read.
LOG, EVENTS, NO_LOG = "log", "events", "no-log"
_table = schema.evidence
_NAMESPACE = schema.unindexed(_table.c.namespace)


class Row(msgspec.Struct, frozen=True):
    pod_uid: str
    kind: str
    namespace: str
    workflow_uid: str
    at: float
    #: JSON, by kind: `container` and `text`; `events`; `tries`.
    body: str


class Kept(NamedTuple):
    """By pod UID."""

    logs: dict[str, str]
    events: dict[str, Sequence[Obj]]


def of_run(connection: Connection, workflow: Workflow) -> Kept:
    """The logs are for those alone who may read logs. One counts only while its container is the one that failed."""
    claimed = fetch_in(connection, Row, _table.c.workflow_uid, [workflow.uid])
    rows = [row for row in claimed if row.namespace == workflow.namespace]
    logs = {row.pod_uid: load(row.body) for row in rows if row.kind == LOG}
    kept = Kept({}, {row.pod_uid: load(row.body)["events"] for row in rows if row.kind == EVENTS})
    for attempt in fetch_in(connection, Attempt, schema.attempts.c.uid, logs):
        culprit, log = endings.culprit(attempt.as_it_failed()), logs[attempt.uid]
        if culprit and culprit["name"] == log["container"]:
            kept.logs[attempt.uid] = log["text"]
    return kept


def _body(connection: Connection, attempt: Attempt, kind: str) -> Obj:
    own = (_table.c.pod_uid == attempt.uid, _table.c.kind == kind, attempt.namespace == _NAMESPACE)
    return next((load(row.body) for row in fetch(connection, Row, _table, *own)), {})


def log_of(connection: Connection, attempt: Attempt) -> dict[str, str]:
    """By container."""
    found = _body(connection, attempt, LOG)
    return {found["container"]: found["text"]} if found else {}


def save(connection: Connection, pod_uid: str, kind: str, body: Obj) -> None:
    """Nothing is written for a pod that has been purged. The caller holds `derived.LOCK`, as a purge does."""
    if attempt := runs.attempt(connection, pod_uid):
        is_news = kind != NO_LOG and _body(connection, attempt, kind) != body
        row = Row(pod_uid, kind, attempt.namespace, attempt.workflow_uid, now_of(connection), dump(body))
        upsert(connection, _table, [row])
        if is_news:
            summaries.outdate(connection, runs.workflows(connection, [attempt.workflow_uid]))
