"""What a listing of outputs says beside the values."""

from collections.abc import Collection, Iterable, Sequence

from caulk.domain.derive.rows import Workflow
from caulk.domain.lists import first_of
from caulk.domain.outputs import RunOutputs
from caulk.domain.outputs.values import METRIC
from caulk.domain.tasks import Task
from caulk.engine.reader import Reader
from caulk.features.outputs.logic import locations
from caulk.features.outputs.logic.locations import Location
from caulk.store import runs, todo
from caulk_events.models import Obj

MORE_LEVELS = "Groups or the workflow have outputs too, which repeat their tasks'; --level all shows them."
_ROUNDED = "ML Metadata rounds metrics to six decimals."
_UNREAD = (
    "This is a KFP v2 run, and caulk has none of the values that its tasks wrote to ML Metadata. "
    "With kfp_metadata_address it reads those of new runs, and `caulk import --from-kfp` those of stored ones, "
    "if ML Metadata knows the run in this namespace."
)
_NAMED = 10


def listed(words: Iterable[str]) -> str:
    return first_of(sorted(set(words)), _NAMED)


def of_run(run: Workflow) -> Obj:
    """The fields that say which run a row is of."""
    return {"workflow": run.name, "namespace": run.namespace, "workflow_uid": run.uid, "finished_at": run.finished_at}


def with_makers(reader: Reader, rows: Sequence[Obj]) -> list[Obj]:
    """Each cached row also gets the name of the Workflow that made it, if that is stored in its own namespace."""
    made_by = {(row["namespace"], row["cached_from_run"]) for row in rows if row["cached_from_run"]}
    with reader.database.read() as connection:
        found = {pair: each.name for pair in made_by for each in runs.newest(connection, pair[:1], 1, named=pair[1])}
    return [row | {"cached_from_workflow": found.get((row["namespace"], row["cached_from_run"]))} for row in rows]


def on_location(typed: str, found: Location | None) -> list[str]:
    if not found or found in locations.spellings(typed):
        return []
    return [f"No task wrote that very location. These wrote {found.key}, which it would be in."]


def on_rows(rows: Sequence[Obj]) -> list[str]:
    return [_ROUNDED] if any(row["kind"] == METRIC for row in rows) else []


def on_metadata(reader: Reader, run: Workflow, outputs: RunOutputs, selected: Collection[str] | None) -> list[str]:
    """Which of the selected tasks lack their values from ML Metadata, and why."""

    def paths(tasks: Iterable[Task]) -> str:
        return listed(task.path for task in tasks if selected is None or task.node_id in selected)

    binding, said = outputs.binding, []
    if hits := paths(task for task in (*binding.unread, *binding.ambiguous) if task.is_kfp_v2_hit):
        said.append(f"Cached by KFP, so no pod ran: {hits}.")
    if twins := paths(binding.ambiguous):
        said.append(
            f"These tasks cannot be told apart in ML Metadata, so their values are left out: {twins}. "
            "Give each a display name of its own."
        )
    if unread := paths(binding.unread):
        with reader.database.read() as connection:
            owed = todo.find(connection, todo.KFP_METADATA, run.uid)
        if owed:
            said.append(f"Values are pending, as caulk has yet to read them in ML Metadata: {unread}.")
            said += [f"Its last try failed: {owed.cause}"] if owed.cause else []
        else:
            said.append(f"ML Metadata gave no values for: {unread}." if binding.bound or binding.ambiguous else _UNREAD)
    return said
