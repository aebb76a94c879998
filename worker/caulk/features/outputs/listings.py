"""Workflows, their attempts and their outputs, from the store."""

from collections.abc import Sequence

from caulk.domain import views
from caulk.domain.derive.rows import Workflow
from caulk.domain.outputs.values import TASK
from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.features.outputs import finding, notes
from caulk.features.outputs.logic import locations
from caulk.features.outputs.logic.wanted import Wanted
from caulk.store import progress, summaries
from caulk_events.models import Obj


def workflows(
    reader: Reader,
    phase: str | None = None,
    search: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
    *,
    template: str | None = None,
    selector: Sequence[str] | None = None,
    since: float | None = None,
) -> Listing:
    return matching(
        reader, finding.RunFilter(template, selector, since, [phase] if phase else [], search), limit, cursor
    )


def matching(reader: Reader, among: finding.RunFilter, limit: int | None, cursor: str | None) -> Listing:
    found, more = list[Workflow](), None
    said = reader.summarized() if among.needs_summaries else []
    for examined, (row, matches) in enumerate(among.walk(reader, cursor, first=limit and limit + 1), 1):
        if matches and len(found) == limit:
            more = finding.cursor_of(found[-1])
            break
        found += [row] if matches else []
        if reader.served and examined - len(found) >= finding.MOST_EXAMINED:
            more = finding.cursor_of(row)
            break
    return Listing(_described(reader, found), said, more)


def _described(reader: Reader, found: Sequence[Workflow]) -> list[Obj]:
    """Only a summary knows the pipeline of a recurring KFP run."""
    with reader.database.read() as connection:
        known = summaries.of(connection, [row.uid for row in found])
    return [
        views.workflow_row(row) | {"template": known[row.uid].template if row.uid in known else None} for row in found
    ]


def workflow(reader: Reader, workflow: str) -> Obj:
    return _described(reader, [reader.find(workflow)])[0]


def lacks(reader: Reader, row: Workflow) -> list[str]:
    with reader.database.read() as connection:
        return views.lacks(row) + views.unwatched(progress.gaps_in_life(connection, row))


def tasks(reader: Reader, workflow: str, task: str | None = None) -> Listing:
    row, run, selected = reader.run(workflow, task)
    chosen = [t for t in run.tasks.values() if selected is None or t.node_id in selected]
    ordered = sorted((pair for each in chosen for pair in views.attempt_rows(run, each)), key=lambda pair: pair[0])
    said = lacks(reader, row)
    if memoized := notes.listed(each.name for each in chosen if each.has_pod and each.is_memoized):
        said.append(f"Memoized, so no pod ran: {memoized}.")
    if omitted := notes.listed(each.path for each in chosen if each.node.get("phase") == "Omitted"):
        said.append(f"Omitted, since what they depend on did not end as they need: {omitted}.")
    return Listing([attempt for _, attempt in ordered], said)


def outputs(
    reader: Reader,
    workflow: str,
    task: str | None = None,
    name: str | None = None,
    artifact: str | None = None,
    level: str | None = None,
) -> Listing:
    row, _, selected = reader.run(workflow, task)
    of_run, wanted = reader.outputs(row), Wanted(name, level=level or TASK)
    chosen = [each | notes.of_run(row) for each in of_run.rows if selected is None or each["node_id"] in selected]
    meant = [wanted] if artifact is None else [wanted._replace(location=each) for each in locations.meanings(artifact)]
    found = next(filter(None, (list(filter(each.at_any_level, chosen)) for each in meant)), list[Obj]())
    shown = list(filter(wanted.at_its_level, found))
    said = lacks(reader, row) + notes.on_metadata(reader, row, of_run, selected) + notes.on_rows(shown)
    said += [notes.MORE_LEVELS] * (len(shown) < len(found) and wanted.level == TASK)
    return Listing(notes.with_makers(reader, shown), said)
