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
#: As from Go 1.22. KFP up to 2.3.0 spells the last two out, and so has other keys for templates that hold them.
_SHORT = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\b": "\\b", "\f": "\\f"}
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


def canonical(template: Obj) -> str:
    kept = {name: template[name] for name in _WHOLE if name in template}
    if "container" in template:
        kept["container"] = {name: value for name, value in template["container"].items() if name in _OF_CONTAINER}
    return _write(kept)


def key(template: Obj) -> str:
    return hashlib.sha256(canonical(template).encode()).hexdigest()


def _float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is no finite number")
    return number


def _write(value: Any) -> str:
    if isinstance(value, dict):
        pairs = sorted({_SURROGATE.sub("\ufffd", name): item for name, item in value.items()}.items())
        return "{" + ",".join(f"{_write(name)}:{_write(item)}" for name, item in pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_write(item) for item in value) + "]"
    if isinstance(value, str):
        text = _SURROGATE.sub("\ufffd", value)
        return '"' + _SPECIAL.sub(lambda found: _SHORT.get(found[0]) or f"\\u{ord(found[0]):04x}", text) + '"'
    if isinstance(value, float):
        if value == 0 or 1e-6 <= abs(value) < 1e21:
            return format(Decimal(repr(value)).normalize(), "f")
        return repr(value).replace("e-0", "e-")
    return json.dumps(value)
