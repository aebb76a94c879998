"""`queue list` and `queue release`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from caulk.engine.query import Columns, Listing
from caulk.errors import CaulkError
from caulk.terminal import invocation, options, printing

if TYPE_CHECKING:
    from caulk.features.queueing.commands import Queue

_workflow = click.argument("workflow", required=False)
_common = options.combined(options.namespaces, options.output, options.config, options.kube, options.instance)


@contextmanager
def _opened(workflow: str | None) -> Iterator["Queue"]:
    from caulk.features.queueing.commands import Queue
    from caulk.features.queueing.settings import QueueSettings
    from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError

    wiring = invocation.app().wire(invocation.settings())
    try:
        yield Queue(wiring.cluster, wiring.settings.of(QueueSettings), workflow)
    except (ApiError, ApiUnreachableError, KubeconfigError) as error:
        raise CaulkError(str(error)) from error


@click.group()
def queue() -> None:
    """See and free what waits in Kueue's queues. These need only the API server."""


@queue.command("list")
@_workflow
@_common
def list_(workflow: str | None) -> None:
    """List what waits for quota or holds it, and why it waits.

    \b
    Examples:
      caulk queue list
      caulk queue list train-x7k2p -o wide
    """
    with _opened(workflow) as found:
        rows = found.rows()
    columns: Columns = {
        **{name.upper(): name for name in ("namespace", "workflow", "by", "queue", "state", "pods")},
        "REQUESTS": lambda row: ",".join(map("=".join, row["requests"].items())) or None,
        "WHY": "message",
    }
    wide = {name.upper(): name for name in ("workload", "priority", "since")}
    printing.show(Listing(rows, []), columns, wide=wide, empty="Nothing is queued.")


@queue.command()
@_workflow
@click.option(
    "--unregister",
    "registration",
    metavar="[NAME]",
    is_flag=False,
    flag_value="caulk-queueing",
    help="First delete the webhook configuration that fails closed. Default name: caulk-queueing.",
)
@options.yes
@_common
def release(workflow: str | None, registration: str | None, yes: bool) -> None:
    """Free everything that caulk holds back, or one workflow. It then runs outside any quota, to its end.

    Pods lose their gates, caulk's suspensions end and its Workloads go. Pods queued by task are Kueue's, and stay.

    \b
    Examples:
      caulk queue release                       show what would be freed
      caulk queue release train-x7k2p --yes
      caulk queue release --unregister --yes    caulk is down, or is being removed
    """
    if workflow and registration:
        raise click.UsageError("--unregister ends queueing for every workflow, so give no WORKFLOW with it.")
    with _opened(workflow) as found:
        if yes and registration:
            gone = found.unregister(registration)
            printing.note(
                f"Deleted the webhook configuration {registration}." if gone else f"There is no {registration}."
            )
        rows = found.held()
        names = ("namespace", "workflow", "suspended", "gated_pods", "workloads")
        columns = {name.upper().replace("_", "-"): name for name in names}
        printing.show(Listing(rows, []), columns, empty="caulk holds nothing back.")
        if yes:
            found.release(invocation.whoami())
    if not yes and (rows or registration):
        printing.note("Nothing was changed. Add --yes to do it.")
    elif yes and rows:
        hint = "" if registration else " If caulk is down, its webhook refuses their new pods: add --unregister."
        printing.note(f"Released.{hint}")
