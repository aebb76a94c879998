"""Rows as CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from caulk.domain.encoding import dump
from caulk_events.models import AnyObject

#: Some spreadsheets skip blanks first, or read the full-width forms as these.
_FORMULA = re.compile(r"[\t\r\n]|[\s\0]*[-=+@\uff0b\uff0d\uff1d\uff20]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*", re.ASCII)
#: Where a semicolon or a tab parts the cells, quotes do not count, so what follows one or a line break starts a cell.
_AFTER_A_SEPARATOR = re.compile(r"""([;\t\r\n][ "]*)(?=[-=+@])(?![-+]?[0-9.]+(?:[;\t\r\n]|\Z))""")


def fields(rows: Iterable[AnyObject], row_type: type | None = None) -> list[str]:
    """With no rows, those that every row would have."""
    usual: Iterable[str] = getattr(row_type, "__annotations__", ())
    return list({name: None for row in rows for name in row}) or list(usual)


def lines(rows: Iterable[AnyObject], names: Sequence[str], *, header: bool = True) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerows([map(_cell, names)] if header and names else [])
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _cell(value: object) -> str:
    """An apostrophe makes a cell text."""
    text = "" if value is None else value if isinstance(value, str) else dump(value)
    if _NUMBER.fullmatch(text):
        return text
    return "'" * bool(_FORMULA.match(text)) + _AFTER_A_SEPARATOR.sub(r"\1'", text)
