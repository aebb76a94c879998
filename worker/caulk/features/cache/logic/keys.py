"""KFP's cache key: the SHA-256 of some of a template's fields, written as Go's `json.Marshal` writes them."""

import hashlib
import json
import math
import re
from decimal import Decimal
from typing import Any

from caulk_events.models import Obj

_WHOLE = ("inputs", "outputs", "volumes", "initContainers", "sidecars")
_OF_CONTAINER = ("image", "command", "args", "env", "volumeMounts")
_SPECIAL = re.compile('["\\\\\x00-\x1f<>&\u2028\u2029]')
_SHORT = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_SHORT_FROM_GO_1_22 = _SHORT | {"\b": "\\b", "\f": "\\f"}
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(template: str) -> Obj:
    """Raises ValueError for whatever KFP cannot make a key of."""
    try:
        value = json.loads(template, parse_int=_float, parse_float=_float, parse_constant=_float)
    except RecursionError as error:
        raise ValueError("the template is nested too deeply") from error
    if value is None:
        return {}
    if not isinstance(value, dict) or not isinstance(value.get("container", {}), dict):
        raise ValueError("the template, or its container, is not an object")
    return value


def canonical(template: Obj, *, before_go_1_22: bool = False) -> str:
    """KFP up to 2.3.0 was built with a Go that spells two control characters differently."""
    kept = {name: template[name] for name in _WHOLE if name in template}
    if "container" in template:
        kept["container"] = {name: value for name, value in template["container"].items() if name in _OF_CONTAINER}
    return _write(kept, _SHORT if before_go_1_22 else _SHORT_FROM_GO_1_22)


def key(template: Obj, *, before_go_1_22: bool = False) -> str:
    return hashlib.sha256(canonical(template, before_go_1_22=before_go_1_22).encode()).hexdigest()


def _float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is no finite number")
    return number


def _write(value: Any, short: dict[str, str]) -> str:
    if isinstance(value, dict):
        pairs = sorted({_SURROGATE.sub("\ufffd", name): item for name, item in value.items()}.items())
        return "{" + ",".join(f"{_write(name, short)}:{_write(item, short)}" for name, item in pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_write(item, short) for item in value) + "]"
    if isinstance(value, str):
        text = _SURROGATE.sub("\ufffd", value)
        return '"' + _SPECIAL.sub(lambda found: short.get(found[0]) or f"\\u{ord(found[0]):04x}", text) + '"'
    if isinstance(value, float):
        if value == 0 or 1e-6 <= abs(value) < 1e21:
            return format(Decimal(repr(value)).normalize(), "f")
        return repr(value).replace("e-0", "e-")
    return json.dumps(value)
