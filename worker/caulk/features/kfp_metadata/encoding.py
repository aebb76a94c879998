"""How KFP writes values into ML Metadata's properties."""

import math
from collections.abc import Iterable
from typing import Any

from caulk.domain.outputs.values import as_text
from caulk_events.keeplist import ExecutionParameter
from caulk_events.models import Obj

#: KFP's own properties of an artifact. The second names the store's Secret.
_NOT_METADATA = ("display_name", "store_session_info")
#: From here on a float has no digits of its own left to show.
_LARGEST_WHOLE = 1e21


def properties(message: Any, *wanted: str) -> Obj:
    """Those that are `wanted`, or all."""
    pairs = (each for each in message.properties if not wanted or each.key in wanted)
    return {each.key: _plain(value) for each in pairs for _, value in each.value.ListFields()}


def _plain(value: Any) -> Any:
    """Protobuf's Struct, ListValue and Value as Python's own. All their numbers are floats."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        return int(value) if value.is_integer() and abs(value) < _LARGEST_WHOLE else value
    if isinstance(value, str | int):
        return value
    if (name := value.DESCRIPTOR.name) == "Struct":
        return {key: _plain(value.fields[key]) for key in sorted(value.fields)}
    if name == "ListValue":
        return [_plain(each) for each in value.values]
    kind = value.WhichOneof("kind")
    return None if kind in (None, "null_value") else _plain(getattr(value, kind))


def parameters(outputs: object) -> list[ExecutionParameter]:
    pairs: Iterable[tuple[str, Any]] = outputs.items() if isinstance(outputs, dict) else ()
    return [{"name": name, "value": as_text(value), "json": not isinstance(value, str)} for name, value in pairs]


def metadata(artifact: Any) -> Obj:
    """KFP writes a truth value as an integer and a number as a float, and wraps a list or a dict."""
    found = properties(artifact)
    for each in artifact.properties:
        if each.value.HasField("int") and each.value.int in (0, 1):
            found[each.key] = bool(each.value.int)
        elif each.value.HasField("struct") and list(found[each.key]) in (["list"], ["struct"]):
            (found[each.key],) = found[each.key].values()
    return {key: found[key] for key in sorted(found) if key not in _NOT_METADATA}
