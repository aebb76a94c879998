"""What was kept of a pod on request: the last lines of its failed container, or its Warning Events."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection

from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import load
from caulk.store.schema import evidence as table
from caulk.store.schema import unindexed
from caulk.store.statements import fetch
from caulk_events.models import Obj

LOG, EVENTS = "log", "events"


class Row(msgspec.Struct, frozen=True):
    pod_uid: str
    kind: str
    namespace: str
    workflow_uid: str
    at: float
    #: JSON: `container` and `text`, or `events`.
    body: str


class Kept(NamedTuple):
    """By pod UID."""

    logs: dict[str, str]
    events: dict[str, Sequence[Obj]]


def of_run(connection: Connection, workflow: Workflow) -> Kept:
    """The logs are for those alone who may read logs."""
    kept = Kept({}, {})
    own = (table.c.workflow_uid == workflow.uid, unindexed(table.c.namespace) == workflow.namespace)
    for row in fetch(connection, Row, table, *own):
        if row.kind == LOG:
            kept.logs[row.pod_uid] = load(row.body)["text"]
        elif row.kind == EVENTS:
            kept.events[row.pod_uid] = load(row.body)["events"]
    return kept
