"""What one object may cost. Every limit is above what fits in the 1 MiB that Argo lets a Workflow have."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from caulk_events.models import Obj, UnreadableError

MAX_DEPTH = 200
MAX_NODES = 50_000
MAX_OUTPUTS = 200_000
#: A name has as many enclosing names as it has steps, so its length times its steps is the size of those.
MAX_NAME_WEIGHT, MAX_NAMES_WEIGHT = 1 << 24, 1 << 30
_SHORT_NAME = 256
#: A loop item is one step, whatever it holds.
_ITEM = re.compile(r"\([^()]*\)")


def check_level(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UnreadableError(f"nested over {MAX_DEPTH} deep")


def check_depth(values: Iterable[Any], depth: int) -> None:
    """`values` are at `depth` in their object. What is within the limits can be encoded and decoded on any stack."""
    level = [value for value in values if isinstance(value, dict | list)]
    while level:
        check_level(depth)
        depth += 1
        level = [
            inner
            for value in level
            for inner in (value.values() if isinstance(value, dict) else value)
            if isinstance(inner, (dict, list))
        ]


def check_name(node_name: str) -> int:
    """Returns its weight."""
    if len(node_name) <= _SHORT_NAME:
        return 0
    weight = len(node_name) * sum(map(_ITEM.sub("(", node_name).count, ".[("))
    if weight > MAX_NAME_WEIGHT:
        raise UnreadableError("a node's name is too long for its number of steps")
    return weight


def check_count(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise UnreadableError(f"there are more than {MAX_NODES:,} nodes")


def check_nodes(nodes: Mapping[str, Obj]) -> None:
    check_count(len(nodes))
    outputs = weight = 0
    for node in nodes.values():
        if len(name := node.get("name", "")) > _SHORT_NAME:
            weight += check_name(name)
        if found := node.get("outputs"):
            outputs += len(found.get("parameters", ())) + len(found.get("artifacts", ()))
    if outputs > MAX_OUTPUTS:
        raise UnreadableError(f"the nodes have more than {MAX_OUTPUTS:,} outputs")
    if weight > MAX_NAMES_WEIGHT:
        raise UnreadableError("the nodes' names are too long for their numbers of steps")
