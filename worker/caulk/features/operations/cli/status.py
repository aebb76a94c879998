"""`status`."""

from collections.abc import Iterator

import click

from caulk.engine.query import Row
from caulk.features.operations import queries
from caulk.terminal import invocation, options, printing

#: An outage leaves one for each kind that is watched.
_GAPS_SHOWN = 8


@click.command()
@options.redis
@options.output
@options.store
@options.server
def status() -> None:
    """Show caulk's health on one screen. Exits with 1 if something needs attention.

    It finds the Redis of a `caulk run` on this machine by itself.

    \b
    Examples:
      caulk status
      caulk status --redis-url redis://redis:6379/0 -o json
    """
    found = invocation.ask(queries.STATUS)
    healthy = found["healthy"]
    if invocation.is_table():
        click.secho("Healthy" if healthy else "Needs attention", fg="green" if healthy else "red", bold=True)
        for text in (*found["problems"], *found["notes"]):
            click.echo(printing.plain(f"  {text}"))
        click.echo()
        for name, value in (*_of_service(found), *_of_store(found)):
            click.echo(printing.plain(f"{name:<16} {value}"))
    else:
        printing.data(found)
    click.get_current_context().exit(0 if healthy else 1)


def _of_service(found: Row) -> Iterator[tuple[str, object]]:
    if "processes" not in found:
        return
    yield "Processes", ", ".join(f"{name} {'up' if up else 'not running'}" for name, up in found["processes"].items())
    yield "Stream", f"{found['backlog']} entries waiting, the oldest for {found['lag_seconds']} s"
    for title, field in (("Until stored", "stored_seconds"), ("Webhook answers", "webhook_seconds")):
        if spread := found[field]:
            yield title, f"{spread['median']} s lately, {spread['max']} s at most"
    missing = found["outputs_missing"]
    yield "Outputs missing", f"in {len(missing)} ended workflows: {', '.join(missing[:3])}" if missing else "none"


def _of_store(found: Row) -> Iterator[tuple[str, object]]:
    if "watches" not in found:
        return
    yield "Watches", len(found["watches"])
    yield "Last event", found["last_event_at"] or "none yet"
    yield "Ledger, 24 h", ", ".join(f"{count} {state}" for state, count in found["actions"].items()) or "empty"
    for row in found["reasons"][:5]:
        yield "", "{count} {state} by {rule}: {reason}".format_map(row)
    yield "Races lost, 24 h", found["races_lost"]
    own = ", ".join(found.get("breaker_open_in", ()))
    yield "Breaker", "open" if found["breaker_open"] else f"open in {own}" if own else "closed"
    yield "Dead letters", found["dead_letters"]
    yield "Replays", "; ".join(found["replays"]) or "none running"
    yield "Gaps, 24 h", len(found["gaps"]) or "none"
    for gap in found["gaps"][:_GAPS_SHOWN]:
        yield "", "{scope}: unwatched from {since} to {until} ({cause})".format_map(gap)
