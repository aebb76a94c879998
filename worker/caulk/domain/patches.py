"""JSON Patch, which is all that an admission answer can carry."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from caulk_events.models import AnyObject, Obj


def pointer(path: Sequence[str]) -> str:
    return "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in path)


def add(obj: AnyObject, path: Sequence[str], value: Any) -> Obj:
    """The operation that sets `path` in `obj`, with whichever of its parents are missing."""
    depth = 0
    while depth < len(path) - 1 and isinstance(obj.get(path[depth]), dict):
        obj, depth = obj[path[depth]], depth + 1
    for part in reversed(path[depth + 1 :]):
        value = {part: value}
    return {"op": "add", "path": pointer(path[: depth + 1]), "value": value}


@dataclass
class Edit:
    """Changes to one object, each seeing those before it, as the operations of a JSON Patch do."""

    obj: Obj
    operations: list[Obj] = field(default_factory=list)

    def put(self, *path: str, value: Any) -> None:
        """None removes."""
        holder = self.obj
        for part in path[:-1]:
            holder = holder.get(part) or {}
        if holder.get(path[-1]) == value:
            return
        if value is None:
            self.operations.append({"op": "remove", "path": pointer(path)})
            del holder[path[-1]]
            return
        self.operations.append(add(self.obj, path, value))
        holder = self.obj
        for part in path[:-1]:
            holder[part] = holder = holder.get(part) or {}
        holder[path[-1]] = value
