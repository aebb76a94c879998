"""The command that a query yields."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from caulk.engine.query import Command, Listing, Param, Query, Shape
from caulk.terminal import invocation, options, printing


def of_query(query: Query, command: Command) -> click.Command:
    def run(**given: Any) -> None:
        params = {param.name: given[param.name] for param in query.params}
        if query.shape == Shape.PAGES:
            params["limit"] = invocation.row_limit(given["limit"])
        answer = invocation.ask(query, **params)
        if query.shape == Shape.OBJECT and not invocation.is_table():
            printing.data(answer)
            return
        listing = Listing([answer], []) if query.shape == Shape.OBJECT else answer
        if command.tidy and invocation.is_table():
            listing = command.tidy(listing, given)
        is_narrowed = "namespaces" in invocation.flags() or any(given[param.name] for param in query.params)
        empty = (is_narrowed and command.unmatched) or command.empty
        printing.show(listing, command.columns, wide=command.wide, empty=empty, row=query.row)

    paging = [options.limit] if query.shape == Shape.PAGES else []
    declare = options.combined(*map(flag, (*query.params, *command.flags)), *paging, options.asking)
    text = "\n  ".join((f"{command.help}\n\n\b\nExamples:", *command.examples))
    return click.command(command.name, help=text)(declare(run))


def flag(param: Param) -> Callable[[Any], Any]:
    kinds: dict[type, Any] = {int: click.IntRange(param.least, param.most), datetime: options.MOMENT}
    kind = options.choice(*param.choices) if param.choices else kinds.get(param.kind)
    if param.positional:
        return click.argument(param.name, type=kind, required=param.required)
    more: dict[str, Any] = {"is_flag": True} if param.kind is bool else {"type": kind, "multiple": bool(param.repeats)}
    names = [*["-" + param.short] * bool(param.short), "--" + param.name.replace("_", "-")]
    return click.option(*names, metavar=param.metavar, required=param.required, help=param.help, **more)
