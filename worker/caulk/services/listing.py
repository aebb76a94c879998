"""The answer to a query."""

from typing import NamedTuple

from caulk_events.models import Obj


class Listing(NamedTuple):
    rows: list[Obj]
    #: What the reader should know about the rows, such as what they lack.
    notes: list[str]
