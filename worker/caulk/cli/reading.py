"""`workflows`, `tasks` and `outputs`."""

from typing import TYPE_CHECKING

import click

from caulk.cli import invocation, options, printing

if TYPE_CHECKING:
    from caulk.services.reading.listing import Listing

_drivers = click.option("--drivers", is_flag=True, help="Show KFP's driver pods in the table too.")


@click.command()
@click.option(
    "--phase",
    type=options.choice("Pending", "Running", "Succeeded", "Failed", "Error"),
    help="Only workflows in this phase.",
)
@click.option("--search", metavar="TEXT", help="Part of a name, or a UID or KFP run ID.")
@options.limit
@options.asking
def workflows(phase: str | None, search: str | None, limit: int | None) -> None:
    """List the stored workflows, newest first.

    \b
    Examples:
      caulk workflows
      caulk workflows -n team-a --phase failed -o json
    """
    printing.show(
        invocation.reader().workflows(phase, search, invocation.row_limit(limit)),
        {
            "NAMESPACE": "namespace",
            "NAME": "name",
            "PHASE": lambda row: row["phase"] + (f" ({row['waiting']['reason']})" if row.get("waiting") else ""),
            "PROGRESS": "progress",
            "CREATED": "created_at",
        },
        wide={"UID": "uid", "KFP RUN": "run_id", "MESSAGE": "message"},
        empty="No workflows are stored. `caulk run` records a cluster's, and `caulk import` reads files.",
    )


@click.command()
@click.argument("workflow")
@click.argument("task", required=False)
@_drivers
@options.asking
def tasks(workflow: str, task: str | None, drivers: bool) -> None:
    """List a workflow's attempts, one for each pod, oldest first.

    WORKFLOW is a name, a UID or a KFP run ID. TASK is a task name, node ID, node name or pod name.

    \b
    Examples:
      caulk tasks train-x7k2p
      caulk tasks train-x7k2p fit -o wide
    """
    printing.show(
        _tidy(invocation.reader().tasks(workflow, task), task, drivers),
        {
            "TASK": "task",
            "POD": "pod",
            "ATTEMPT": "attempt",
            "HOST": "host",
            "PHASE": lambda row: row["phase"] + (f" (cache {row['cache']})" if row["cache"] else ""),
            "MESSAGE": "message",
        },
        wide={"GPUS": "gpus", "CREATED": "created_at", "NODE ID": "node_id", "POD UID": "pod_uid"},
        empty="No pod has run.",
    )


@click.command()
@click.argument("workflow")
@click.argument("task", required=False)
@_drivers
@options.asking
def outputs(workflow: str, task: str | None, drivers: bool) -> None:
    """Show the parameters, artifacts, results and exit codes of a workflow's tasks.

    WORKFLOW is a name, a UID or a KFP run ID. TASK is a task name, node ID, node name or pod name.

    \b
    Examples:
      caulk outputs train-x7k2p
      caulk outputs train-x7k2p fit -o json | jq -r '.[] | select(.name == "loss").value'
    """
    columns: printing.Columns = {
        "TASK": _with_retry,
        "KIND": "kind",
        "NAME": "name",
        "SOURCE": lambda row: row["source"] + (" (provisional)" if row["provisional"] else ""),
        "VALUE": "value",
    }
    listing = _tidy(invocation.reader().outputs(workflow, task), task, drivers)
    printing.show(listing, columns, wide={"NODE ID": "node_id"}, empty="No outputs have been reported.")


def _with_retry(row: printing.Row) -> str:
    """Argo's retries of one task are separate nodes, which a table must tell apart."""
    from caulk.core import names

    return str(row["task"]) + names.retry_suffix(row["node_name"])


def _tidy(listing: "Listing", task: str | None, drivers: bool) -> "Listing":
    shown = [row for row in listing.rows if not row["driver"]]
    if drivers or not invocation.is_table() or len(shown) == len(listing.rows) or (task and not shown):
        return listing
    return listing._replace(rows=shown, notes=[*listing.notes, "KFP's drivers are hidden; --drivers shows them."])
