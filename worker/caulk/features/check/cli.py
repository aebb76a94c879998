"""`check`."""

import re
from collections import Counter

import click

from caulk.domain.components import PROCESSES
from caulk.terminal import invocation, options, printing

_COLOURS = {"ok": "green", "warning": "yellow", "failure": "red", "unknown": None}


def _accounts(_ctx: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    users = {}
    for text in given:
        if not (found := re.fullmatch(rf"(?i:({'|'.join(PROCESSES)})=)?([a-z0-9-]+)/([a-z0-9.-]+)", text)):
            raise click.BadParameter(f"give NAMESPACE/NAME, or PROCESS=NAMESPACE/NAME with {', '.join(PROCESSES)}")
        if (process := (found[1] or "").lower()) in users:
            raise click.BadParameter(f"two accounts are given for {process or 'every process'}")
        users[process] = f"system:serviceaccount:{found[2]}:{found[3]}"
    return users


@click.command()
@click.option(
    "--process",
    "chosen",
    multiple=True,
    type=options.choice(*PROCESSES),
    help="Test only this process's rights and servers. Repeatable. Default: all.",
)
@click.option(
    "--service-account",
    "accounts",
    metavar="[PROCESS=]NS/NAME",
    multiple=True,
    callback=_accounts,
    help="Test this account's rights rather than your own. Repeatable.",
)
@options.output
@options.service
@options.webhook
@options.serving
def check(chosen: tuple[str, ...], accounts: dict[str, str]) -> None:
    """Test that caulk can work with these settings, and name this cluster's known faults. Exits with 1 on a failure.

    It changes nothing. Give it the settings that the service has, or is to have.

    \b
    Examples:
      caulk check --act resubmit
      kubectl -n caulk exec deploy/caulk-worker -- caulk check --process work
      caulk check --config caulk.yaml --service-account work=caulk/caulk-worker
    """
    from caulk.features.check import running

    named = (*chosen, *accounts) if chosen or "" not in accounts else ()
    users = {name: accounts.get(name, accounts.get("")) for name in PROCESSES if name in named or not named}
    findings = running.everything(invocation.app().wire(invocation.settings()), users)
    counts = Counter(finding.status.value for finding in findings)
    if invocation.is_table():
        width = max(len(finding.check) for finding in findings)
        click.echo(f"{'STATUS':<7}   {'CHECK':<{width}}   MESSAGE")
        for name, status, message, advice in findings:
            click.secho(f"{status:<7}", fg=_COLOURS[status], nl=False)
            click.echo(printing.plain(f"   {name:<{width}}   {message}"))
            if advice:
                click.echo(printing.plain(f"{'':<{width + 13}}{advice}"))
        printing.note(", ".join(f"{status}: {counts[status]}" for status in _COLOURS))
    else:
        printing.data([finding._asdict() | {"status": finding.status.value} for finding in findings])
    click.get_current_context().exit(1 if counts["failure"] else 0)
