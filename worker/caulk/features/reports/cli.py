"""`failures` and `usage`."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from caulk.engine.query import Columns, Listing, Query, Row, Shape
from caulk.features.reports import queries
from caulk.terminal import invocation, options, printing
from caulk.terminal.commands import flag

_RUN: Columns = {"NAMESPACE": "namespace", "WORKFLOW": "workflow"}
_runs = click.option("--runs", is_flag=True, help="List the runs behind the figures.")
_limit = click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    help="Of a list, the first N only; 0 is all. Default: 100 in a table, else all.",
)


def _hours(name: str) -> Callable[[Row], str]:
    return lambda row: "<0.01" if 0 < row[name] < 0.005 else f"{row[name]:.2f}"


_HELD: Columns = {"GPU HOURS": _hours("gpu_hours")}
_USAGE: Columns = {**_HELD, "LOST": _hours("lost_gpu_hours"), "SAVED": _hours("saved_gpu_hours")}
_SAVINGS: Columns = {"BY RESCUES": _hours("rescue_saved_gpu_hours"), "BY CACHES": _hours("cache_saved_gpu_hours")}


@click.command()
@options.combined(*map(flag, queries.FAILURES.params))
@click.option("--attempts", is_flag=True, help="List the attempts behind the figures.")
@options.combined(_runs, _limit, options.asking)
def failures(attempts: bool, runs: bool, **given: Any) -> None:
    """Count the attempts that failed, worst first, with the GPU time that they held.

    By host it counts only what is blamed on the host, and prints the command that would cordon it.

    \b
    Examples:
      caulk failures --since 7d --by host
      caulk failures --by blame --per day -o csv
      caulk failures --cause OutOfMemory --template train --runs
    """
    empty, by = _empty("No failure", given, queries.FAILURE_DAYS), given["by"] or "cause"
    if attempts and runs:
        raise click.UsageError("give either --attempts or --runs.")
    if attempts:
        names = ("task", "state", "cause", "blame", "host")
        columns: Columns = {"AT": "at", **_RUN, **{name.upper(): name for name in names}, **_HELD}
        _show(queries.FAILED_ATTEMPTS, given, columns, {"POD": "pod", "TEMPLATE": "template"}, empty)
    elif runs:
        columns = {"AT": "at", **_RUN, "PHASE": "phase", "ATTEMPTS": "attempts", **_HELD}
        _show(queries.FAILED_RUNS, given, columns, {"TEMPLATE": "template", "UID": "workflow_uid"}, empty)
    else:
        more = {"cause": {"BLAME": "blame"}, "host": {"NAMESPACES": "namespaces", "TO CORDON IT": "cordon"}}
        columns = {**_keys(by, given), "ATTEMPTS": "attempts", "RUNS": "runs", **_HELD, **more.get(by, {})}
        _show(queries.FAILURES, given, columns, {}, empty)


@click.command()
@options.combined(*map(flag, queries.USAGE.params), _runs, flag(queries.FIGURE), _limit, options.asking)
def usage(runs: bool, **given: Any) -> None:
    """Add up the GPU-hours that pods held, those that failures lost, and those that rescues and caches saved.

    \b
    Examples:
      caulk usage --since 30d --by template
      caulk usage --per day -n team-a -o csv
      caulk usage --template train --runs --figure lost
    """
    empty = _empty("No GPU time", given, queries.USAGE_DAYS)
    if runs:
        _show(queries.USING_RUNS, given, {**_RUN, "TEMPLATE": "template", "PHASE": "phase", **_USAGE}, _SAVINGS, empty)
    else:
        _show(queries.USAGE, given, {**_keys(given["by"] or "namespace", given), **_USAGE}, _SAVINGS, empty)


def _keys(by: str, given: Mapping[str, Any]) -> Columns:
    return ({given["per"].upper(): "at"} if given["per"] else {}) | {by.upper(): "key"}


def _empty(what: str, given: Mapping[str, Any], days: int) -> str:
    if given["since"] or given["until"]:
        return f"{what} matches in that range."
    return f"{what} matches in the last {days} days. --since looks further back."


def _show(query: Query, given: Mapping[str, Any], columns: Columns, wide: Columns, empty: str) -> None:
    params = {param.name: given[param.name] for param in query.params}
    if is_list := query.shape == Shape.PAGES:
        params["limit"] = invocation.row_limit(given["limit"])
    if misplaced := [name for name, value in given.items() if value is not None and name not in params]:
        raise click.UsageError(
            f"--{misplaced[0]} is {'not' if is_list else 'only'} for a list, such as that of --runs."
        )
    rows, notes, more = invocation.ask(query, **params)
    notes = [f"Showing the first {len(rows)}; --limit 0 shows all."] * bool(more) + notes
    printing.show(Listing(rows, notes), columns, wide=wide, empty=empty, row=query.row)
