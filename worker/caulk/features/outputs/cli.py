"""`outputs`, which asks about one run or across runs."""

from typing import Any

import click

from caulk.engine.query import Columns, Row
from caulk.features.outputs import queries
from caulk.terminal import invocation, options, printing
from caulk.terminal.commands import flag

_OF_RUNS = ("template", "selector", "since", "last", "limit")
_HELP = f"""Show the parameters, metrics, artifacts, results and exit codes of a workflow's tasks, or across runs.

{queries.NAMING} Without a WORKFLOW the newest run comes first.

\b
Examples:
  caulk outputs train-x7k2p
  caulk outputs train-x7k2p fit --name loss -o json | jq -r '.[].value'
  caulk outputs --template train --name accuracy --last 20 -o csv
  caulk outputs --artifact s3://models/train-x7k2p/model.tgz
"""


def _source(row: Row) -> str:
    maker = row.get("cached_from_workflow") or row.get("cached_from_run")
    marks = {
        f"cached from {maker}" if maker else "cached": row.get("cached"),
        "imported": row.get("imported"),
        "provisional": row["provisional"],
        row.get("level", ""): row.get("level", "task") != "task",
    }
    return str(row["source"]) + "".join(f" ({mark})" for mark, holds in marks.items() if holds)


_RUN: Columns = {"NAMESPACE": "namespace", "WORKFLOW": "workflow", "FINISHED": "finished_at"}
_OUTPUT: Columns = {"TASK": queries.task_label, "KIND": "kind", "NAME": "name", "SOURCE": _source, "VALUE": "value"}


@click.command(help=_HELP)
@click.argument("workflow", required=False)
@click.argument("of_task", metavar="[TASK]", required=False)
@options.combined(*map(flag, (*queries.ACROSS.params, queries.DRIVERS)), options.limit, options.asking)
def outputs(workflow: str | None, of_task: str | None, **given: Any) -> None:
    if of_task is not None:
        if given["task"] is not None:
            raise click.UsageError("give the task once.")
        given["task"] = of_task
    query = queries.ACROSS if workflow is None else queries.OUTPUTS
    params = {param.name: (given | {"workflow": workflow})[param.name] for param in query.params}
    if workflow is None:
        params["limit"] = (given["limit"] or None) if given["last"] else invocation.row_limit(given["limit"])
    elif misplaced := [name for name in _OF_RUNS if given[name] not in (None, ())]:
        raise click.UsageError(f"--{misplaced[0]} chooses among runs, so leave out the WORKFLOW.")
    listing = invocation.ask(query, **params)
    if invocation.is_table():
        listing = queries.without_drivers(listing, given)
    is_narrowed = any(
        params[name] not in (None, ()) for name in params.keys() - {"workflow", "limit", *["task"] * bool(workflow)}
    )
    printing.show(
        listing,
        _OUTPUT if workflow else {**_RUN, **_OUTPUT},
        wide={"NODE ID": "node_id"},
        empty="No output matches." if is_narrowed else "No outputs have been reported.",
        row=query.row,
    )
