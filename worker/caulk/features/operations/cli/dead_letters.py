"""`dead-letters`."""

from typing import TYPE_CHECKING

import click

from caulk.engine.query import Columns, Row
from caulk.features.operations import queries
from caulk.terminal import invocation, options, printing

if TYPE_CHECKING:
    from caulk.engine.wiring import Wiring
    from caulk.store.dead_letters import Letter

_ID = click.IntRange(1, 2**62)
_cause = click.option("--cause", metavar="TEXT", help="Those whose cause contains this.")
_choosing = options.combined(
    click.argument("ids", metavar="[ID]...", nargs=-1, type=_ID),
    click.option("--all", "everything", is_flag=True, help="Every dead letter."),
    _cause,
    options.output,
    options.store,
)


@click.group("dead-letters", invoke_without_command=True)
@options.output
@options.store
@options.server
def dead_letters() -> None:
    """List, retry and discard events that could not be stored, and work that kept failing.

    \b
    Examples:
      caulk dead-letters
      caulk dead-letters show 12
      caulk dead-letters retry --cause "version 1"
      caulk dead-letters discard 12 13
    """
    context = click.get_current_context()
    if not context.invoked_subcommand:
        context.invoke(list_)


@dead_letters.command("list")
@_cause
@options.output
@options.store
@options.server
def list_(cause: str | None) -> None:
    """List them. The table has a line for each cause; -o wide and -o json have one for each letter.

    \b
    Example:
      caulk dead-letters list --cause timeout -o wide
    """
    from caulk.features.operations import letters

    found = invocation.ask(queries.LETTERS, cause=cause).rows
    empty = "There are no dead letters."
    if invocation.flags().get("output", "table") == "table":
        columns: Columns = {"COUNT": "count", "LANE": "lane", "LAST": "at", "IDS": _some_ids, "CAUSE": "cause"}
        printing.stream(letters.grouped(found), columns, empty=empty)
    else:
        columns = {name.upper(): name for name in ("id", "at", "lane", "key", "cause")}
        printing.stream(found, columns, empty=empty)


def _some_ids(row: Row) -> str:
    return ",".join(map(str, row["ids"][:5])) + (",..." if row["count"] > 5 else "")


@dead_letters.command()
@click.argument("identifier", metavar="ID", type=_ID)
@options.output
@options.store
def show(identifier: int) -> None:
    """Show one with the event that it holds.

    \b
    Example:
      caulk dead-letters show 12
    """
    from caulk.features.operations import letters

    (letter,) = letters.choose(invocation.wiring().database, [identifier])
    body = letter.body.decode(errors="backslashreplace") if letter.body else None
    printing.data(letters.row(letter) | {"body": body})


@dead_letters.command()
@_choosing
def retry(ids: tuple[int, ...], everything: bool, cause: str | None) -> None:
    """Store events now, and let the next sweep reconcile keys again. Exits with 1 if one still fails.

    \b
    Example:
      caulk dead-letters retry --all
    """
    from caulk.features.operations import letters

    wiring, chosen = _chosen(ids, everything, cause)
    rows = []
    with printing.progress("Retrying", len(chosen)) as advance:
        for letter in chosen:
            rows.append(letters.row(letter) | {"error": letters.retry(wiring, letter)})
            advance(1)
    failed = [row for row in rows if row["error"]]
    printing.stream(failed if invocation.is_table() else rows, {"ID": "id", "STILL FAILS": "error"})
    printing.note(f"Retried: {len(rows) - len(failed)}. Still dead: {len(failed)}.")
    click.get_current_context().exit(1 if failed else 0)


@dead_letters.command()
@options.yes
@_choosing
def discard(yes: bool, ids: tuple[int, ...], everything: bool, cause: str | None) -> None:
    """Give up on them for good. With --all or --cause it needs --yes.

    \b
    Example:
      caulk dead-letters discard --cause "not an event" --yes
    """
    from caulk.store import dead_letters as store

    wiring, chosen = _chosen(ids, everything, cause)
    if chosen and not (ids or yes):
        raise click.UsageError(
            f"this would discard {printing.counted(len(chosen), 'dead letter')} for good. Add --yes."
        )
    with wiring.database.write() as connection:
        store.discard(connection, [letter.id for letter in chosen])
    printing.note(f"Discarded: {len(chosen)}.")


def _chosen(ids: tuple[int, ...], everything: bool, cause: str | None) -> tuple["Wiring", list["Letter"]]:
    from caulk.features.operations import letters

    if not (ids or everything or cause):
        raise click.UsageError("give IDs, --cause or --all.")
    wiring = invocation.wiring()
    return wiring, letters.choose(wiring.database, ids, cause)
