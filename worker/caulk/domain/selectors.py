"""Label selectors as kubectl takes them, in the form that API objects hold."""

import re
from collections.abc import Mapping, Sequence

from caulk_events.models import Obj

_KEY = r"\s*([\w./-]+)\s*"
_TERMS = (
    (rf"{_KEY}", "Exists"),
    (rf"\s*!{_KEY}", "DoesNotExist"),
    (rf"{_KEY}==?([\w.\s-]*)", "In"),
    (rf"{_KEY}!=([\w.\s-]*)", "NotIn"),
    (rf"{_KEY}\sin\s*\(([\w.,\s-]*)\)\s*", "In"),
    (rf"{_KEY}\snotin\s*\(([\w.,\s-]*)\)\s*", "NotIn"),
)


def expressions(selector: str) -> list[Obj]:
    """Raises ValueError for a term that has no such form."""
    return [_expression(term) for term in re.split(r",(?![^()]*\))", selector) if term.strip()]


def _expression(term: str) -> Obj:
    for pattern, operator in _TERMS:
        if found := re.fullmatch(pattern, term):
            key, *values = found.groups()
            listed = {"values": [value.strip() for value in values[0].split(",")]} if values else {}
            return {"key": key, "operator": operator} | listed
    raise ValueError(f"`{term.strip()}` is not a term of a label selector")


def matches(terms: Sequence[Obj], labels: Mapping[str, str]) -> bool:
    def holds(term: Obj) -> bool:
        found = labels.get(term["key"]) in term["values"] if "values" in term else term["key"] in labels
        return found == (term["operator"] in ("In", "Exists"))

    return all(map(holds, terms))
