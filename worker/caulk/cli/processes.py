"""`run`, `watch` and `work`."""

import sys
from typing import TYPE_CHECKING

import click

from caulk.cli import options

if TYPE_CHECKING:
    from caulk.wiring import Wiring


def _start(process: str) -> "Wiring":
    from caulk import telemetry

    wiring = options.wiring()
    telemetry.configure_logs(wiring.settings.log_level, process)
    return wiring


@click.command()
@options.service
def run() -> None:
    """Run every process on this machine.

    It only observes until --act names a rule. Without --redis-url it starts its own redis-server.

    \b
    Examples:
      caulk run
      caulk run --context prod -n team-a -n team-b
      caulk run --act resubmit --act-namespace-selector caulk=on
    """
    from caulk.processes import run

    sys.exit(run.everything(_start("run")))


@click.command()
@options.service
def watch() -> None:
    """Publish pod, Workflow and task-result events to Redis.

    A second watcher on the same Redis stands by, and takes over within 5 seconds.

    \b
    Example:
      caulk watch --redis-url redis://redis:6379/0 --database-url postgresql://db/caulk
    """
    from caulk.processes import watch

    sys.exit(watch.main(_start("watch")))


@click.command()
@click.option(
    "--lane",
    "chosen",
    multiple=True,
    type=click.Choice(["intake", "reconcile", "rescue"]),
    help="Serve only this lane. Repeatable. Default: all, each in its own process.",
)
@options.service
def work(chosen: tuple[str, ...]) -> None:
    """Store events, and carry out the rules.

    Any number of workers can share one Redis and one database.

    \b
    Examples:
      caulk work --redis-url redis://redis:6379/0 --act resubmit
      caulk work --redis-url redis://redis:6379/0 --act resubmit --lane rescue
    """
    from caulk.workqueue import Lane

    lanes = [lane for lane in Lane if lane in chosen or not chosen]
    if len(lanes) == 1:
        from caulk.processes import work

        sys.exit(work.main(_start(lanes[0]), lanes[0]))
    from caulk.processes import run

    sys.exit(run.lanes(_start("work"), lanes))
