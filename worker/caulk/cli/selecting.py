"""The flags that select events, for `events` and `replay`."""

from typing import TYPE_CHECKING

import click

from caulk.cli import invocation, options
from caulk.errors import CaulkError

if TYPE_CHECKING:
    from caulk.services.reading.queries import Queries
    from caulk.store.history import Selection

_ID = click.IntRange(0, 2**62)
_KINDS = options.choice("Pod", "Workflow", "WorkflowTaskResult", "Workload")
_NAMES = ("everything", "since", "until", "of_workflow", "kinds", "from_id", "to_id", "namespaces")

flags = options.combined(
    options.setting("--all", "everything", is_flag=True, default=None, help="Everything in the history."),
    options.setting("--since", type=options.MOMENT, help="Received since a time, or a duration ago such as 2h."),
    options.setting("--until", type=options.MOMENT, help="Received up to then."),
    options.setting("--workflow", "of_workflow", metavar="WORKFLOW", help="A name, a UID or a KFP run ID."),
    options.setting("--kind", "kinds", type=_KINDS, multiple=True, help="Repeatable."),
    options.setting("--from-id", type=_ID, metavar="ID", help="From this event on."),
    options.setting("--to-id", type=_ID, metavar="ID", help="Up to and including this event."),
    options.reading,
)


def is_given() -> bool:
    return any(name in invocation.flags() for name in _NAMES)


def selection(queries: "Queries") -> "Selection":
    from caulk.store.history import Selection

    given = invocation.flags()
    for low, high in (("since", "until"), ("from_id", "to_id")):
        if low in given and high in given and given[low] > given[high]:
            raise click.UsageError(f"--{low} comes after --{high}, which selects nothing.".replace("_", "-"))
    return Selection(
        since=given.get("since"),
        until=given.get("until"),
        namespaces=tuple(queries.namespaces),
        workflow_uid=workflow_uid(queries, given["of_workflow"]) if "of_workflow" in given else None,
        kinds=tuple(given.get("kinds", ())),
        first_id=given.get("from_id"),
        last_id=given.get("to_id"),
    )


def workflow_uid(queries: "Queries", wanted: str) -> str:
    """The history still knows a workflow whose derived rows are gone."""
    from caulk.store import history

    try:
        return queries.find(wanted).uid
    except CaulkError:
        with queries.database.read() as connection:
            if (
                wanted.isprintable()
                and wanted
                and (uid := history.workflow_named(connection, wanted, tuple(queries.namespaces)))
            ):
                return uid
        raise


def note_pruned(queries: "Queries", selection: "Selection", consequence: str) -> None:
    from caulk.cli import printing
    from caulk.store import pruning

    with queries.database.read() as connection:
        if count := pruning.count_pruned(connection, selection):
            whose = printing.counted(count, "workflow")
            printing.note(f"Part of this range has been pruned: the history of {whose}. {consequence}".strip())
