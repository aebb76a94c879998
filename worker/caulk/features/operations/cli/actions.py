"""`actions`."""

import click

from caulk.engine.query import Columns
from caulk.features.operations import queries
from caulk.terminal import invocation, options, printing

_NO_STARTS = "No failed start or retry is in the ledger for this. `caulk actions` lists the rows of every rule."
_EMPTY = "The ledger is empty: a running caulk has found nothing to act on. Imports add no row."


@click.command()
@click.argument("workflow", required=False)
@click.option("--summary", is_flag=True, help="Count what was rescued, or would have been.")
@click.option("--hosts", is_flag=True, help="List the hosts that failed starts, by default in the last hour.")
@click.option("--rule", metavar="RULE", type=str.lower, help="Only this rule's rows.")
@click.option("--since", metavar="WHEN", type=options.MOMENT, help="A duration such as 2h, or a time.")
@options.limit
@options.asking
def actions(
    workflow: str | None, summary: bool, hosts: bool, rule: str | None, since: float | None, limit: int | None
) -> None:
    """Show the ledger: what caulk did, would have done, or left.

    With -o json each row holds its evidence: the pod's status and its last log lines.

    \b
    Examples:
      caulk actions --summary --since 7d
      caulk actions --hosts
      caulk actions train-x7k2p -o wide
    """
    if hosts and (summary or workflow):
        raise click.UsageError("--hosts goes with neither --summary nor a WORKFLOW.")
    rules = invocation.app().rules
    if rule and rule not in rules:
        printing.note(f"No rule is named {rule}. The rules are {', '.join(rules)}.")
    if hosts:
        columns: Columns = {
            "HOST": "host",
            "FAILED STARTS": "failed_starts",
            "TASKS": "tasks",
            "LAST": "last_at",
            "BAD": lambda row: "yes" if row["bad"] else "no",
        }
        printing.show(invocation.ask(queries.HOSTS, since=since), columns, empty="No host has failed a start lately.")
        return
    if summary:
        counts = {name.upper(): name for name in ("rule", "outcome", "reason", "pods", "tasks", "workflows")}
        columns = {**counts, "HOSTS": lambda row: ", ".join(f"{h} ({n})" for h, n in row["hosts"].items()) or None}
        printing.show(invocation.ask(queries.SUMMARY, workflow=workflow, since=since), columns, empty=_NO_STARTS)
    else:
        columns = {
            name.upper(): name for name in ("at", "namespace", "rule", "action", "target", "host", "state", "reason")
        }
        listing = invocation.ask(
            queries.ACTIONS, workflow=workflow, since=since, rule=rule, limit=invocation.row_limit(limit)
        )
        listing.rows.reverse()
        empty = "No row of the ledger matches." if workflow or since or rule else _EMPTY
        printing.show(listing, columns, wide={"ID": "id", "TASK": "task", "MESSAGE": "message"}, empty=empty)
