"""The rows of `why` and `explain` as paragraphs."""

import json
import shutil
import textwrap
from collections.abc import Sequence

import click

from caulk.domain.lists import first_of
from caulk.engine.query import Row
from caulk.terminal import printing

_COLOURS = {"failed": "red", "stuck": "yellow", "recovered": "green"}
_MOST_NAMED = 3


def findings(rows: Sequence[Row]) -> None:
    """A wide loop fails in one way many times, so rows that say the same share a paragraph."""
    alike: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        key = tuple(row[field] for field in ("namespace", "workflow", "state", "cause", "message"))
        alike.setdefault(key, []).append(row)
    several = len({key[:2] for key in alike}) > 1
    for index, (row, *others) in enumerate(alike.values()):
        where = f"{row['namespace']}/{row['workflow']}: " if several and row["workflow"] else ""
        state = click.style(printing.plain(row["state"]), fg=_COLOURS.get(row["state"]), bold=True)
        subject = printing.plain(where + _some([_subject(each) for each in (row, *others)]))
        click.echo(("\n" if index else "") + f"{subject}: {state}, {printing.plain(_cause(row))}")
        _indented(row["message"])
        if hosts := [each["host"] for each in (row, *others) if each["host"]]:
            _indented(f"Host: {_some(hosts)}")
        if row["state"] != "recovered":
            _indented(f"Next: {row['advice']}")


def _subject(row: Row) -> str:
    if not row["task"]:
        return row["pod"] or "The workflow"
    return str(row["task"]) + (f"({row['retry']})" if row["retry"] else "")


def _some(words: Sequence[str]) -> str:
    return first_of(list(dict.fromkeys(words)), _MOST_NAMED)


def _cause(row: Row) -> str:
    return f"{row['cause']} (blame: {row['blame']}{', by its own word' if row.get('self_reported') else ''})"


def verdicts(rows: Sequence[Row]) -> None:
    told = set()
    for row in rows:
        name = printing.plain((row["pod"] or "The workflow") + (f" (task {row['task']})" if row["task"] else ""))
        verdict = click.style(row["verdict"], fg="green" if row["verdict"] != "leave" else None, bold=True)
        click.echo(f"{name}, rule {row['rule']}: {verdict}, {row['reason']}")
        _indented(row["message"])
        for field in ("labels", "annotations"):
            if row.get(field):
                click.echo(f"  {field}: {printing.plain(json.dumps(row[field], ensure_ascii=False))}")
        if row.get("cause") and row["pod_uid"] not in told:
            told.add(row["pod_uid"])
            _indented(f"Cause: {_cause(row)}." + ("" if row["cause"] == row["reason"] else f" {row['diagnosis']}"))


def _indented(text: str) -> None:
    width, text = min(shutil.get_terminal_size().columns, 110), printing.plain(" ".join(text.split()))
    click.echo(textwrap.fill(text, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False))
