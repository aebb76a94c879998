"""Show the line at which a file stops parsing. Any text may be a password, so only what is known not to be is shown."""

import re
from collections.abc import Container

_BEFORE, _AFTER = 80, 60
_BREAK = re.compile("[\n\r\x85\u2028\u2029]")
_FENCE = re.compile(r"[ \t]*(?:```+|~~~+) ?(?:ya?ml|jsonl?|text|sh|bash|console)?[ \t]*", re.IGNORECASE | re.ASCII)
_PLAIN = re.compile(r"""[\w \t,.'"\[\]{}-]*""", re.ASCII)
_YAML_KEY = re.compile(r"[ \t\xa0]*(?:-[ \t\xa0]+)*(?:([A-Za-z][\w./-]*):(?:[ \t\xa0]+|$))?", re.ASCII)
_JSON_KEY = re.compile(r'((?:^|[{,])[ \t]*"[A-Za-z][\w./-]*"[ \t]*:[ \t]*)', re.ASCII)
_STRUCTURE = re.compile(r"[][{}, \t]*")


def line_at(text: str, position: int, public: Container[str]) -> str:
    """The line as printable ASCII, cut to what is near `position`, with *** for all values but those of `public`."""
    before, after = _around(text, position)
    line = before[-_BEFORE:] + after[:_AFTER]
    if len(before) > _BEFORE:
        line = "..." + _masked(line)
    elif not _FENCE.fullmatch(line) and (start := _YAML_KEY.match(line)):
        rest = line[start.end() :]
        line = start[0] + (rest if start[1] in public and _PLAIN.fullmatch(rest) else _masked(rest))
    return line.encode("unicode_escape").decode() + ("..." if len(after) > _AFTER else "")


def is_fence(text: str, position: int) -> bool:
    return bool(_FENCE.fullmatch("".join(_around(text, position))))


def _around(text: str, position: int) -> tuple[str, str]:
    """The line before and from `position`, each with one character more than is shown."""
    before, after = text[max(position - _BEFORE - 1, 0) : position], text[position : position + _AFTER + 1]
    return _BREAK.split(before)[-1], _BREAK.split(after)[0]


def _masked(text: str) -> str:
    parts = enumerate(_JSON_KEY.split(text))
    return "".join(part if index % 2 or _STRUCTURE.fullmatch(part) else "***" for index, part in parts)
