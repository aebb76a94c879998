"""`status`."""

from collections.abc import Iterator
from typing import Any

import click

from caulk.cli import options, printing
from caulk.errors import StoreUnavailableError


@click.command()
@options.redis
@options.output
@options.store
def status() -> None:
    """Show caulk's health on one screen. Exits with 1 if something needs mending.

    It finds the Redis of a `caulk run` on this machine by itself.

    \b
    Examples:
      caulk status
      caulk status --redis-url redis://redis:6379/0 -o json
    """
    from redis import RedisError

    from caulk.processes import private_redis
    from caulk.services import status as health
    from caulk.telemetry import without_passwords

    wiring = options.wiring()
    settings, faults, notes = wiring.settings, [], []
    store: dict[str, Any] = {}
    service: dict[str, Any] = {}
    try:
        store, notes = health.of_store(wiring.database, settings), health.notes(wiring.database, settings)
    except StoreUnavailableError as error:
        faults.append(str(error))
    try:
        if running := private_redis.of_service(wiring):
            service = health.of_service(running.stream, running.queue)
        else:
            faults.append("No service was found. Start `caulk run`, or give the service's --redis-url.")
    except RedisError as error:
        faults.append(f"Redis does not answer: {error}")
    problems = [without_passwords(text) for text in (*faults, *health.problems(store, service, settings))]
    if options.is_table():
        click.secho("Needs attention" if problems else "Healthy", fg="red" if problems else "green", bold=True)
        for text in (*problems, *notes):
            click.echo(printing.plain(f"  {text}"))
        click.echo()
        for name, value in _lines(store, service):
            click.echo(printing.plain(f"{name:<14} {value}"))
    else:
        printing.data({"healthy": not problems, "problems": problems, "notes": notes, **service, **store})
    click.get_current_context().exit(1 if problems else 0)


def _lines(store: dict[str, Any], service: dict[str, Any]) -> Iterator[tuple[str, object]]:
    if service:
        yield (
            "Processes",
            ", ".join(f"{name} {'up' if up else 'not running'}" for name, up in service["processes"].items()),
        )
        yield "Stream", f"{service['backlog']} entries waiting, the oldest for {service['lag_seconds']} s"
    if store:
        yield "Watches", len(store["watches"])
        yield "Last event", store["last_event_at"] or "none yet"
        yield "Ledger, 24 h", ", ".join(f"{count} {state}" for state, count in store["actions"].items()) or "empty"
        yield "Breaker", "open" if store["breaker_open"] else "closed"
        yield "Dead letters", store["dead_letters"]
        yield "Replays", "; ".join(store["replays"]) or "none running"
        yield "Gaps, 24 h", len(store["gaps"]) or "none"
        for gap in store["gaps"][:5]:
            yield "", f"{gap['scope']}: unwatched from {gap['since']} to {gap['until']} ({gap['cause']})"
