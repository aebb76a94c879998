"""A large run takes seconds to load, so its summary has the pages that it opens with."""

from collections.abc import Iterator
from typing import ClassVar

import msgspec
from sqlalchemy import Connection, Table

from caulk.domain import times
from caulk.domain.derive.rows import Workflow
from caulk.domain.encoding import dump, load
from caulk.domain.tasks import Run
from caulk.engine.reader import Reader
from caulk.engine.summaries import Summarizer
from caulk.features.outputs.store import has_logs
from caulk.store import schema, todo
from caulk.store.statements import fetch
from caulk_events.models import Obj

#: With more nodes and pods than this, a run is large.
LARGE = 600
KEPT = ("", "failed")
#: A change that has waited this long has no worker to summarize it.
_OVERDUE_SECONDS = 60


class Opening(msgspec.Struct, frozen=True):
    workflow_uid: str
    #: `logs` if it rests on lines of logs, which not everyone may read.
    needs: str
    at: float
    #: JSON: the causes, and the first page of each timeline in `KEPT`.
    body: str


class OpeningSummarizer(Summarizer):
    tables: ClassVar[dict[Table, type[msgspec.Struct]]] = {schema.openings: Opening}

    def rows(self, connection: Connection, workflow: Workflow, run: Run) -> Iterator[Opening]:
        if len(run.tasks) + len(run.attempts) <= LARGE:
            return
        yield self._opening(workflow, run, "")
        if has_logs(connection, workflow):
            yield self._opening(workflow, run, "logs")

    def _opening(self, workflow: Workflow, run: Run, needs: str) -> Opening:
        from caulk.features.outputs.timeline import Timeline

        reader = Reader(self.wiring, [workflow.namespace], sees_logs=lambda: bool(needs), sees_all_logs=lambda: False)
        reader.remember(workflow, run)
        timeline = Timeline(reader, workflow)
        body = dump({"causes": timeline.causes(), "pages": {only: timeline.page(only) for only in KEPT}})
        return Opening(workflow.uid, needs, self.wiring.clock.now(), body)


def stored(reader: Reader, workflow: Workflow) -> Obj | None:
    """With `as_of`, unless it is final."""
    c, needs = schema.openings.c, "logs" * reader.sees_logs()
    with reader.database.read() as connection:
        found = fetch(connection, Opening, schema.openings, c.workflow_uid == workflow.uid, c.needs.in_((needs, "")))
        owed = todo.find(connection, todo.SUMMARY, workflow.uid) if found else None
    if not found or (owed and (owed.cause or owed.due < reader.wiring.clock.now() - _OVERDUE_SECONDS)):
        return None
    best = max(found, key=lambda each: each.needs)
    return load(best.body) | {"as_of": times.to_text(best.at) if owed or not workflow.finished_at else None}
