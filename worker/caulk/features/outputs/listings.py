"""Workflows, their attempts and their outputs, from the store."""

import re

from caulk.domain import views
from caulk.domain.derive import outputs as kinds
from caulk.domain.derive.rows import Workflow
from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.errors import BadCursorError
from caulk.store import progress, runs
from caulk_events.models import Obj

_DIGITS = re.compile(r"\d+")
_METADATA_NOTE = (
    "This is a KFP v2 run: its parameter values and artifacts live in ML Metadata, where KFP's UI shows them. "
    "Argo, and so caulk, sees only logs and exit codes."
)


def workflows(
    reader: Reader,
    phase: str | None = None,
    search: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Listing:
    created, separator, uid = (cursor or "").partition("_")
    if cursor and not separator:
        raise BadCursorError
    with reader.database.read() as connection:
        after = (created, uid) if cursor else None
        found = runs.page(connection, reader.namespaces, limit and limit + 1, phase=phase, search=search, after=after)
    more = f"{found[-2].created_at}_{found[-2].uid}" if limit and len(found) > limit else None
    return Listing([views.workflow_row(row) for row in found[:limit]], [], more)


def workflow(reader: Reader, workflow: str) -> Obj:
    return views.workflow_row(reader.find(workflow))


def _lacks(reader: Reader, row: Workflow) -> list[str]:
    with reader.database.read() as connection:
        return views.lacks(row) + views.unwatched(progress.gaps_in_life(connection, row))


def tasks(reader: Reader, workflow: str, task: str | None = None) -> Listing:
    row, run, selected = reader.run(workflow, task)
    chosen = [t for t in run.tasks.values() if selected is None or t.node_id in selected]
    ordered = sorted((pair for each in chosen for pair in views.attempt_rows(run, each)), key=lambda pair: pair[0])
    notes = _lacks(reader, row)
    if memoized := sorted({each.name for each in chosen if each.has_pod and each.is_memoized}):
        notes.append(f"Memoized, so no pod ran: {', '.join(memoized)}.")
    return Listing([attempt for _, attempt in ordered], notes)


def timeline(reader: Reader, wanted: str) -> Listing:
    """Every attempt and memoized step. Those of one second are in the order of their names."""
    workflow, run, _ = reader.run(wanted, None)
    tasks = run.tasks.values()
    rows = [row for task in tasks for _, row in views.attempt_rows(run, task)]
    rows += (views.memoized_row(run, t) for t in tasks if t.has_pod and t.is_memoized and not t.attempts)
    rows.sort(key=lambda row: (row["created_at"] or "", _natural(row["task"]), row["attempt"], row["node_id"]))
    return Listing(rows, _lacks(reader, workflow))


def outputs(reader: Reader, workflow: str, task: str | None = None) -> Listing:
    row, run, selected = reader.run(workflow, task)
    with reader.database.read() as connection:
        found = [o for o in runs.latest_outputs(connection, row.uid) if selected is None or o.node_id in selected]
    tasks = {o.node_id: run.tasks.get(o.node_id) or run.task(o.node_id) for o in found}
    found.sort(key=lambda o: (tasks[o.node_id].began, o.node_id, kinds.KINDS.index(o.kind), o.name))
    notes = _lacks(reader, row)
    if any(each.kfp_v2 for each in run.tasks.values()):
        notes.append(_METADATA_NOTE)
    return Listing([views.output_row(run, tasks[output.node_id], output) for output in found], notes)


def _natural(name: str) -> str:
    return _DIGITS.sub(lambda found: found[0].zfill(12), name)
