"""What typing or pasting did to a file that does not parse. A parser names only the token that it did not expect."""

import re
import unicodedata
from typing import NamedTuple

from caulk_events import excerpts

#: How far from where the parser stopped a slip is looked for.
_REACH = 1000
_ODD_SPACE = re.compile(r"^[ \t]*(?:- +)*(?:-|[\w./-]+:)?([\xa0\u2000-\u200b\u202f\u3000])", re.MULTILINE)
_COMMENT = re.compile(r"\s*(//|/\*)")
#: By the start of the parser's words, which for a tag would quote the value.
_CAUSES = {
    "found character that cannot start": "a value that starts with @, % or ` needs quotes",
    "could not determine a constructor": "a value that starts with ! needs quotes",
    "found undefined alias": "a value that starts with * needs quotes",
    "mapping values are not allowed": "check the indentation, and quote a value that holds a colon",
    "found unexpected end of stream": "a quote is not closed",
}


class Slip(NamedTuple):
    position: int
    cause: str


def in_json(text: str, position: int, problem: str) -> Slip:
    if position >= len(text.rstrip()) or problem.startswith("Unterminated"):
        return Slip(position, "the JSON ends early; was the file cut short?")
    start = max(position - _REACH, 0)
    before = text[start:position].rstrip()
    if before.endswith(",") and text[position] in "]}":
        return Slip(start + len(before) - 1, "not JSON: a comma after the last item; remove it")
    slip = _pasted(text, position) or Slip(position, problem)
    return slip._replace(cause=f"not JSON: {slip.cause}")


def in_yaml(text: str, position: int, problem: str) -> Slip:
    if comment := _COMMENT.match(text):
        position = comment.start(1)
    if text.startswith("\t", position):
        slip = Slip(position, "a tab; indent with spaces")
    else:
        cause = next((cause for start, cause in _CAUSES.items() if problem.startswith(start)), problem)
        slip = _pasted(text, position) or Slip(position, cause)
    return slip._replace(cause=f"not valid YAML: {slip.cause}")


def _pasted(text: str, position: int) -> Slip | None:
    if excerpts.is_fence(text, position):
        return Slip(position, "a Markdown code fence; remove it")
    if _COMMENT.match(text, position):
        return Slip(position, "a // or /* comment; remove it")
    # An odd space makes its line plain text, which the parser notices only on the next.
    line_before = text.rfind("\n", 0, max(text.rfind("\n", 0, position), 0)) + 1
    line_end = position + len(text[position : position + _REACH].partition("\n")[0])
    if odd := _ODD_SPACE.search(text, max(line_before, position - _REACH), line_end):
        return Slip(odd.start(1), f"a {unicodedata.name(odd[1]).lower()}; type a plain space instead")
    return None
