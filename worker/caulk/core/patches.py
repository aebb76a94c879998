"""JSON Patch, which is all that an admission answer can carry."""

from collections.abc import Sequence
from typing import Any

from caulk_events.models import Obj


def pointer(path: Sequence[str]) -> str:
    return "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in path)


def add(obj: Obj, path: Sequence[str], value: Any) -> Obj:
    """The operation that sets `path` in `obj`, with whichever of its parents are missing."""
    depth = 0
    while depth < len(path) - 1 and isinstance(obj.get(path[depth]), dict):
        obj, depth = obj[path[depth]], depth + 1
    for part in reversed(path[depth + 1 :]):
        value = {part: value}
    return {"op": "add", "path": pointer(path[: depth + 1]), "value": value}
