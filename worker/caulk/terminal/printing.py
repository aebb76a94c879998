"""Rows go to stdout and notes to stderr. Text from the cluster never reaches a terminal as control codes."""

import itertools
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from caulk.engine.query import Columns, Listing, Row
from caulk.terminal import invocation

CELL_LENGTH = 100
_PAGE = 1000


def plain(text: str) -> str:
    """Escapes for control codes, and for what the terminal's encoding lacks."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def note(text: str) -> None:
    click.echo(plain(text), err=True)


def show(
    listing: Listing, columns: Columns, *, wide: Columns | None = None, empty: str = "", row: type | None = None
) -> None:
    """`row` gives CSV its header when there are no rows."""
    if _form() == "csv":
        _csv(listing.rows, row)
    elif not invocation.is_table():
        data(listing.rows)
    elif listing.rows:
        _table(listing.rows, columns, wide)
    notes(listing, empty)


def _form() -> str:
    return str(invocation.flags().get("output", "table"))


def _csv(rows: Iterable[Row], row_type: type | None = None) -> None:
    """The first thousand rows decide the columns. It is UTF-8, and has control codes only on the way to a file."""
    from caulk.domain import spreadsheets

    source, names = iter(rows), None
    while (page := list(itertools.islice(source, _PAGE))) or names is None:
        header, names = names is None, names or spreadsheets.fields(page, row_type)
        text = spreadsheets.lines(page, names, header=header)
        if sys.stdout.isatty():
            click.echo("\n".join(map(plain, text.split("\r\n"))), nl=False)
        else:
            click.echo(text.encode(errors="backslashreplace"), nl=False)


def stream(rows: Iterable[Row], columns: Columns, *, wide: Columns | None = None, empty: str = "") -> None:
    """Like `show`, in flat memory. A table's columns line up within each thousand rows."""
    form, source, first = _form(), iter(rows), True
    if form == "csv":
        _csv(source)
        return
    while page := list(itertools.islice(source, _PAGE)):
        if form == "json":
            click.echo(("[\n" if first else ",\n") + json.dumps(page, indent=2)[2:-2], nl=False)
        elif form == "yaml":
            data(page)
        else:
            _table(page, columns, wide)
        first = False
    if not invocation.is_table():
        click.echo("[]\n" if first else "\n]\n" if form == "json" else "", nl=False)
    elif first and empty:
        note(empty)


def notes(listing: Listing, empty: str = "") -> None:
    if not listing.rows and empty and invocation.is_table():
        note(empty)
    if listing.next:
        note(f"Showing the newest {len(listing.rows)}; --limit 0 shows all.")
    for text in listing.notes:
        note(text)


def data(value: Any) -> None:
    if _form() == "yaml":
        click.echo(_yaml(value), nl=False)
    elif _form() == "csv":
        _csv(value if isinstance(value, list) else [value])
    else:
        click.echo(json.dumps(value, indent=2))


def _yaml(value: object) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        """Quotes also the text that only other readers of YAML take for a number or a truth value, such as 1e-05."""

    typed = re.compile(r"[-+.]*[0-9][-+.\w]*$|[yYnN]$")
    Dumper.add_implicit_resolver("!typed", typed, None)
    return yaml.dump(value, Dumper=Dumper, sort_keys=False)


def _table(rows: Sequence[Row], columns: Columns, wide: Columns | None) -> None:
    from rich.cells import cell_len

    cut = _form() != "wide"
    columns = columns if cut else {**columns, **(wide or {})}
    cells = [list(columns)]
    shortened = False
    for row in rows:
        values = (row[column] if isinstance(column, str) else column(row) for column in columns.values())
        cells.append(texts := ["-" if value is None else plain(str(value)) for value in values])
        for index, text in enumerate(texts):
            if cut and len(text) > CELL_LENGTH:
                texts[index], shortened = text[: CELL_LENGTH - 3] + "...", True
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        padded = (text + " " * (width - cell_len(text)) for text, width in zip(line[:-1], widths, strict=False))
        click.echo("   ".join((*padded, line[-1])))
    if shortened:
        note("Long values are cut; -o wide and -o json show them whole.")


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that counts steps. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _steps: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(plain(title), total=total)
        yield lambda steps: bar.advance(task, steps)
