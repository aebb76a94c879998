"""Settings come from flags, then `CAULK_*` variables, then a YAML file."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from caulk.config.settings import Settings
from caulk.domain.words import suggestion
from caulk.errors import InputError
from caulk_events.documents import yaml_documents
from caulk_events.files import read_text
from caulk_events.models import UnreadableError

MAX_FILE_BYTES = 1 << 20


def load(model: type[Settings], flags: Mapping[str, Any], file: str | None = None) -> Settings:
    tree, values = _read(file, _public_names(model)) if file else (None, {})
    origins = {}
    for name in model.model_fields:
        if text := os.environ.get(variable := f"CAULK_{name.upper()}", "").strip():
            values[name], origins[name] = text, variable
        if flags.get(name) not in (None, ()):
            values[name], origins[name] = flags[name], "--" + name.replace("_", "-")
    try:
        return model(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        path, problem = fault["loc"], fault["msg"].removeprefix("Value error, ")
        if not path:
            raise InputError(problem) from error
        if fault["type"] == "extra_forbidden":
            known = model.model_fields if len(path) == 1 else _nested_names(model)
            problem = "no such setting" + (suggestion(str(path[-1]), known) or "; see docs/settings.md")
        place = origins.get(str(path[0])) or f"{file}, line {_line(tree, path)}: {'.'.join(map(str, path))}"
        raise InputError(f"{place}: {problem}") from error


def _public_names(model: type[Settings]) -> set[str]:
    """The keys whose values a refusal may show."""
    return {name for name in _inner_names(model) if not re.search("url|server|token|secret|password", name)}


def _nested_names(model: type[Settings]) -> list[str]:
    return [name for own in model.model_fields.values() for name in _inner_names(own.annotation)]


def _inner_names(kind: Any) -> Iterator[str]:
    fields = getattr(kind, "model_fields", {})
    yield from fields
    for inner in (*get_args(kind), *(own.annotation for own in fields.values())):
        yield from _inner_names(inner)


def _read(file: str, public: set[str]) -> tuple[yaml.Node | None, dict[str, Any]]:
    try:
        with Path(file).expanduser().open("rb") as stream:
            found = list(yaml_documents(read_text(stream, MAX_FILE_BYTES), public=public))
        if not found:
            return None, {}
        tree, values = found[-1]
        if len(found) > 1 or not isinstance(values, dict):
            raise UnreadableError(f"line {tree.start_mark.line + 1}: expected one document of `name: value` lines")
        if key := next(_repeated_keys(tree), None):
            raise UnreadableError(f"line {key.start_mark.line + 1}: {key.value} is given twice; keep one")
    except OSError as error:
        raise InputError(f"cannot read the settings in {file}: {error.strerror}") from error
    except UnreadableError as error:
        raise InputError(f"{file}, {error}") from error
    return tree, {str(name): value for name, value in values.items() if value is not None}


def _repeated_keys(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            # Keys merged in with `<<` stand before the mapping, and may be overridden.
            if key.start_mark.index >= node.start_mark.index and lines.setdefault(key.value, id(key)) != id(key):
                yield key
            yield from _repeated_keys(value)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _repeated_keys(item)


def _line(node: yaml.Node | None, path: Sequence[int | str]) -> int:
    """The line of the deepest part of `path` that the file has."""
    line = 0
    for step in path:
        if isinstance(node, yaml.MappingNode):
            key, node = next(((k, v) for k, v in node.value if k.value == step), (node, None))
            line = key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            line = node.start_mark.line
    return line + 1
