"""Outputs across runs, from their summaries."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from caulk.domain import names
from caulk.domain.derive.outputs import ARTIFACT
from caulk.domain.derive.rows import Workflow
from caulk.domain.outputs.values import KINDS, LEVELS, TASK
from caulk.engine.query import Listing, cursor_number
from caulk.engine.reader import Reader
from caulk.features.outputs import finding, notes
from caulk.features.outputs.finding import RunFilter
from caulk.features.outputs.logic import locations
from caulk.features.outputs.logic.wanted import ALL, Wanted
from caulk.features.outputs.summary import as_row
from caulk.store import schema, summaries
from caulk.store.statements import fetch
from caulk.store.summaries import RunOutput, key
from caulk_events.models import Obj


class _Position(NamedTuple):
    #: The runs that have matched, and the rows of the next that have been given.
    runs: int
    rows: int
    #: The last run that is done with.
    after: str

    @classmethod
    def parse(cls, cursor: str | None) -> "_Position":
        runs, rows, after = [*(cursor or "").split("_", 2), "", ""][:3]
        return cls(cursor_number(runs), cursor_number(rows), after)

    def __str__(self) -> str:
        return "_".join(map(str, self))


def outputs(
    reader: Reader,
    *,
    template: str | None = None,
    task: str | None = None,
    name: str | None = None,
    selector: Sequence[str] | None = None,
    since: float | None = None,
    last: int | None = None,
    artifact: str | None = None,
    level: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Listing:
    among, wanted = RunFilter(template, selector, since), Wanted(name, task, None, level or TASK)
    said = reader.summarized()
    if artifact is not None:
        meant = (wanted._replace(location=each) for each in locations.meanings(artifact))
        if not (first := next((each for each in meant if _exists(reader, among, each)), None)):
            return Listing([], said)
        wanted = first
        said += notes.on_location(artifact, first.location)
    rows, has_more_levels, following = _page(reader, among, wanted, _Position.parse(cursor), last, limit)
    if not (rows or cursor or following) and name is not None and wanted.level == TASK:
        has_more_levels = _exists(reader, among, wanted)
    said += [notes.MORE_LEVELS] * (has_more_levels and wanted.level == TASK) + notes.on_rows(rows)
    return Listing(notes.with_makers(reader, rows), said, following and str(following))


def _page(
    reader: Reader, among: RunFilter, wanted: Wanted, at: _Position, last: int | None, limit: int | None
) -> tuple[list[Obj], bool, _Position | None]:
    """The rows, whether their runs have more at other levels, and where to go on."""
    rows: list[Obj] = []
    has_more_levels = False
    for examined, (run, found) in enumerate(_runs(reader, among, wanted, at.after), 1):
        shown = [each for each in found if wanted.level in (ALL, each.level)]
        has_more_levels |= len(shown) < len(found)
        end = at.rows + limit - len(rows) if limit else len(shown)
        rows += (notes.of_run(run) | as_row(each) for each in shown[at.rows : end])
        if end < len(shown):
            return rows, has_more_levels, at._replace(rows=end)
        at = _Position(at.runs + bool(shown), 0, finding.cursor_of(run))
        if last and at.runs >= last:
            break
        if reader.served and examined >= finding.MOST_EXAMINED:
            return rows, has_more_levels, at
    return rows, has_more_levels, None


def _exists(reader: Reader, among: RunFilter, wanted: Wanted) -> bool:
    walked = _runs(reader, among, wanted._replace(level=ALL), None)
    return any(found for _, found in itertools.islice(walked, finding.MOST_EXAMINED))


def _runs(
    reader: Reader, among: RunFilter, wanted: Wanted, after: str | None
) -> Iterator[tuple[Workflow, list[RunOutput]]]:
    """Each with its wanted rows, of any level."""
    rarest = [key(summaries.ARTIFACT, wanted.location.key)] if wanted.location else []
    keys = [] if wanted.name is None else [key(summaries.OUTPUT, wanted.name, TASK if wanted.level == TASK else ALL)]
    keys += [] if wanted.task is None else [key(summaries.TASK, names.in_any_iteration(wanted.task))]
    for run, matches in among.walk(reader, after, rarest=rarest, keys=keys):
        yield run, _rows(reader, run, wanted) if matches else []


def _rows(reader: Reader, run: Workflow, wanted: Wanted) -> list[RunOutput]:
    c = schema.run_outputs.c
    narrower = [] if wanted.name is None else [c.name_key == key(summaries.OUTPUT, wanted.name)]
    if wanted.location:
        narrower += [c.kind == ARTIFACT, c.value.contains(wanted.location.key.rpartition("/")[2], autoescape=True)]
    with reader.database.read() as connection:
        found = fetch(connection, RunOutput, schema.run_outputs, c.workflow_uid == run.uid, *narrower)
    found.sort(key=lambda o: (LEVELS.index(o.level), o.place, o.node_id, KINDS.index(o.kind), o.name, o.id))
    is_narrowed = wanted.task is not None or wanted.location
    return [each for each in found if not is_narrowed or wanted.at_any_level(as_row(each))]
