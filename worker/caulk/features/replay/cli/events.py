"""`events`."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from caulk.engine.query import Row
from caulk.errors import CaulkError
from caulk.features.replay import queries
from caulk.features.replay.cli import selecting
from caulk.terminal import invocation, options, printing

if TYPE_CHECKING:
    from caulk.terminal.remote import Remote

_COLUMNS = {name.upper(): name for name in ("id", "at", "kind", "type", "namespace", "name", "phase")}
_FOLLOWED = 10
_POLL_SECONDS = 0.5


@click.group(invoke_without_command=True)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new events. With -o json, one object a line.")
@options.limit
@selecting.flags
@options.server
def events(follow: bool, limit: int | None) -> None:
    """List the stored events, oldest first.

    \b
    Examples:
      caulk events --since 2h --workflow train-x7k2p
      caulk events --kind pod -n team-a --follow
      caulk events show 4711
      caulk events export --since 7d | gzip > week.jsonl.gz
    """
    if click.get_current_context().invoked_subcommand:
        return
    if limit is None and not selecting.is_given():
        limit = _FOLLOWED if follow else invocation.row_limit(None)
    remote = invocation.remote()
    rows = _asked(remote, limit, follow) if remote else _stored(limit, follow)
    if not follow:
        printing.stream(rows, _COLUMNS, wide={"UID": "uid"}, empty="No stored event matches.")
        return
    if invocation.is_table():
        click.echo(_line({name: name.upper() for name in _COLUMNS.values()}))
    with suppress(KeyboardInterrupt):
        for row in rows:
            _print_one(row)


def _stored(limit: int | None, follow: bool) -> Iterator[Row]:
    from caulk.features.replay.listings import event_row
    from caulk.store import history

    reader = invocation.reader()
    database, selection = reader.database, selecting.selection(reader)
    with database.read() as connection:
        after = history.start_of_last(connection, selection, limit) if limit else 0
    if not follow:
        if after:
            printing.note(f"Showing the newest {limit}; --all shows everything.")
        selecting.note_pruned(reader, selection, "")
    while True:
        with database.read() as connection:
            newest = history.last_id(connection)
        for identifier, record in history.records(database, selection, after):
            yield event_row(after := identifier, record)
        if not follow:
            return
        after = max(after, newest)  # a narrow selection would otherwise search the same events again
        reader.wiring.clock.sleep(_POLL_SECONDS)


def _asked(remote: "Remote", limit: int | None, follow: bool) -> Iterator[Row]:
    given, clock = invocation.flags(), invocation.app().wire(invocation.settings()).clock
    query = {name: given.get(name) for name in ("since", "until", "from_id", "to_id")}
    query |= {"workflow": given.get("of_workflow"), "kind": given.get("kinds"), "last": limit or None}
    while True:
        for page in remote.pages(queries.EVENTS, **query):
            yield from page.rows
            query["cursor"] = page.rows[-1]["id"] if page.rows else query.get("cursor")
        if not follow:
            return
        clock.sleep(_POLL_SECONDS)


def _line(row: Row) -> str:
    start = "{id:<9} {at:<21} {kind:<19} {type:<10} {namespace:<16} {name:<40}".format_map(row)
    return printing.plain(f"{start} {row['phase'] or '-'}")


def _print_one(row: Row) -> None:
    if invocation.is_table():
        click.echo(_line(row))
    elif invocation.flags()["output"] == "json":
        click.echo(json.dumps(row))
    else:
        printing.data([row])


@events.command()
@click.argument("identifier", metavar="ID", type=click.IntRange(1, 2**62))
@options.asking
def show(identifier: int) -> None:
    """Show one event with its whole object.

    \b
    Example:
      caulk events show 4711 -o yaml
    """
    printing.data(invocation.ask(queries.EVENT, identifier=identifier))


@events.command()
@selecting.flags
def export() -> None:
    """Write events to stdout as JSON Lines, which `caulk import` reads back to the same rows.

    \b
    Example:
      caulk events export --workflow train-x7k2p > train.jsonl
    """
    from caulk.store import history

    reader = invocation.reader()
    selection, events = selecting.selection(reader), history.Events(reader.database)
    out, broken = sys.stdout.buffer, 0
    with printing.progress("Exporting") as advance:
        for _, record in history.records(reader.database, selection):
            try:
                line = events.of(record).encode()
            except history.BrokenHistoryError:
                broken += 1
                continue
            # JSON may hold C1 control codes raw, which a terminal would obey.
            out.write((json.dumps(json.loads(line)).encode() if out.isatty() else line) + b"\n")
            advance(1)
    out.flush()
    selecting.note_pruned(reader, selection, "")
    if broken:
        raise CaulkError(f"{broken} events were left out, as they are damaged or build on events that are gone.")
