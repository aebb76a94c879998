"""The flags that select events, for `events` and `replay`."""

from typing import TYPE_CHECKING

import click

from caulk.terminal import invocation, options, printing

if TYPE_CHECKING:
    from caulk.engine.reader import Reader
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


def selection(reader: "Reader") -> "Selection":
    from caulk.store.history import Selection

    given = invocation.flags()
    for low, high in (("since", "until"), ("from_id", "to_id")):
        if low in given and high in given and given[low] > given[high]:
            raise click.UsageError(f"--{low} comes after --{high}, which selects nothing.".replace("_", "-"))
    return Selection(
        since=given.get("since"),
        until=given.get("until"),
        namespaces=tuple(reader.namespaces),
        workflow_uid=reader.uid_of(given["of_workflow"]) if "of_workflow" in given else None,
        kinds=tuple(given.get("kinds", ())),
        first_id=given.get("from_id"),
        last_id=given.get("to_id"),
    )


def note_pruned(reader: "Reader", selection: "Selection", consequence: str) -> None:
    from caulk.store import pruning

    with reader.database.read() as connection:
        if count := pruning.count_pruned(connection, selection):
            whose = printing.counted(count, "workflow")
            printing.note(f"Part of this range has been pruned: the history of {whose}. {consequence}".strip())
