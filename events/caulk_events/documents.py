"""Split a file's text into JSON or YAML documents, each with its line."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any

import yaml

from caulk_events import excerpts, slips
from caulk_events.limits import MAX_DEPTH
from caulk_events.models import UnreadableError

#: How many values YAML aliases may add to a file.
MAX_ALIASED = 1_000_000

_LONGEST_NUMBER = 100
_TAG = "tag:yaml.org,2002:"
_EXACT = re.compile(r"true|false|0|-?[1-9][0-9]{0,17}")
_SPACE = re.compile(r"\s*")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
#: The fields of an object whose values a refusal may show.
_PUBLIC = ("apiVersion", "kind", "metadata", "name", "namespace", "phase", "reason", "uid")
#: The parser notices these faults only on a later line.
_NOTICED_LATE = ("could not find expected ':'", "found unexpected end of stream")


class _Loader(yaml.CSafeLoader):
    """Times stay text, as they are to Kubernetes."""


for _tag in ("timestamp", "value", "merge"):
    _Loader.add_constructor(_TAG + _tag, lambda _loader, node: node.value)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    """The time to read YAML's base 60, as in 1:30:00, grows with the square of the length."""
    if len(node.value) > _LONGEST_NUMBER:
        raise ValueError
    return int(loader.construct_yaml_int(node))


_Loader.add_constructor(_TAG + "int", _integer)


class _ObjectLoader(_Loader):
    """Tools disagree on what needs quotes (`no`, `0x1f`, `1.10`), so a scalar is typed only if that loses nothing."""


for _tag in ("bool", "int", "float"):
    _ObjectLoader.add_constructor(
        _TAG + _tag, lambda _loader, node: json.loads(node.value) if _EXACT.fullmatch(node.value) else node.value
    )


def documents(text: str) -> Iterator[tuple[int, Any]]:
    return _json(text) if _JSON_START.match(text) and "\n---" not in text else _yaml(text)


def _json(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder()
    line, counted, end = 1, 0, 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _refusal(text, slips.in_json(text, error.pos, error.msg), _PUBLIC) from error
        except (RecursionError, ValueError) as error:
            raise UnreadableError(f"line {line}: nested too deeply, or a number is too long") from error
        yield line, value


def _yaml(text: str) -> Iterator[tuple[int, Any]]:
    for node, value in yaml_documents(text, _ObjectLoader):
        yield node.start_mark.line + 1, value


def yaml_documents(
    text: str, dialect: type[_Loader] = _Loader, public: Container[str] = _PUBLIC
) -> Iterator[tuple[yaml.Node, Any]]:
    """Each document that is not empty, as a tree with positions and as data. `public` keys hold no secrets."""
    try:
        _check_size(text)
        loader = dialect(text)
        while loader.check_node():
            node = loader.get_node()
            if node is not None and (value := _construct(loader, node)) is not None:
                yield node, value
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if error.problem in _NOTICED_LATE else error.problem_mark
        raise _refusal(text, slips.in_yaml(text, mark.index if mark else 0, error.problem or ""), public) from error
    except yaml.reader.ReaderError as error:
        position = len(text.encode()[: error.position].decode(errors="ignore"))
        cause = f"not valid YAML: {error.reason}, such as U+{error.character:04X}"
        raise _refusal(text, slips.Slip(position, cause), public) from error


def _refusal(text: str, slip: slips.Slip, public: Container[str]) -> UnreadableError:
    end = "\n" if "\n" in text else "\r"
    number, column = text.count(end, 0, slip.position) + 1, slip.position - text.rfind(end, 0, slip.position)
    message, line = f"line {number}, column {column}: {slip.cause}", excerpts.line_at(text, slip.position, public)
    return UnreadableError(f"{message}{'' if message.endswith('?') else '.'} The line: {line}" if line else message)


def _construct(loader: _Loader, node: yaml.Node) -> Any:
    try:
        return loader.construct_document(node)
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        line = node.start_mark.line + 1
        raise UnreadableError(f"line {line}: a value in this document does not fit its YAML type; quote it") from error


def _check_size(text: str) -> None:
    """Refuse deep nesting and alias bombs from the parser's events, before any tree is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    aliased = 0
    for values, event in enumerate(yaml.parse(text, _Loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values + aliased))
            sizes[event.anchor] = MAX_ALIASED + 1  # an alias to a value that is still open is a cycle
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values + aliased - before
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent) and event.anchor:
            sizes[event.anchor] = 1 + len(event.value) // 64
        if len(opened) > MAX_DEPTH or aliased > MAX_ALIASED:
            cause = f"nested over {MAX_DEPTH} deep" if aliased <= MAX_ALIASED else "aliases expand too far"
            raise UnreadableError(f"line {event.start_mark.line + 1 if event.start_mark else 1}: {cause}")
