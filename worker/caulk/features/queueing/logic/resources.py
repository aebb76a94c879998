"""Quantities, what a pod asks for, and a workflow's declared peak."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal

from caulk_events.keeplist import PodSpec
from caulk_events.models import AnyObject

#: In billionths, Kubernetes' smallest unit, so that sums are exact.
Amounts = Counter[str]

_NANO = 10**9
_SCALES = {name: Decimal(1000) ** (power - 3) for power, name in enumerate([*"num", "", *"kMGTPE"])} | {
    f"{name}i": Decimal(1024) ** power for power, name in enumerate("KMGTPE", 1)
}
_QUANTITY = re.compile(r"\+?((?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][-+]?\d{1,3})?)([a-zA-Z]{0,2})", re.ASCII)
_ENTRY = re.compile(r"""["']?([a-zA-Z0-9][\w./-]{0,316})["']?\s*[=:]\s*["']?([^\s"']+)["']?""", re.ASCII)
EXAMPLE = "nvidia.com/gpu=3,cpu=8,memory=32Gi"


def _amount(quantity: object) -> int:
    found = _QUANTITY.fullmatch(str(quantity))
    if not found or found[2] not in _SCALES or (found[2] and "e" in found[1].lower()):
        raise ValueError(f"{str(quantity)[:40]!r} is not a quantity")
    return int(Decimal(found[1]) * _SCALES[found[2]] * _NANO)


def amounts(quantities: Mapping[str, object]) -> Amounts:
    return +Counter({name: _amount(quantity) for name, quantity in quantities.items()})


def show(amount: int) -> str:
    whole, part = divmod(amount, _NANO)
    unit = next((name for name in ("Gi", "Mi") if whole and not part and whole % int(_SCALES[name]) == 0), "")
    return f"{(Decimal(amount) / _NANO / _SCALES[unit]).normalize():f}{unit}"


def peak(text: str) -> dict[str, str]:
    """Read `name=quantity` pairs, split by commas or lines. JSON and YAML's `name: quantity` mean the same."""
    found: dict[str, str] = {}
    for entry in filter(None, map(str.strip, re.split(r"[,\n]", text.strip().strip("{}")))):
        if not (pair := _ENTRY.fullmatch(entry)):
            raise ValueError(f"{entry[:60]!r} is not RESOURCE=QUANTITY")
        if pair[1] in found:
            raise ValueError(f"it names {pair[1]} twice")
        found[pair[1]] = pair[2]
    if not amounts(found):
        raise ValueError("it asks for nothing")
    return found


def _asked(holder: AnyObject) -> Amounts:
    resources = holder.get("resources", {})
    return amounts((resources.get("limits") or {}) | (resources.get("requests") or {}))


def of_pod(spec: PodSpec) -> Amounts:
    """As the scheduler counts: the most that runs at once, where a native sidecar runs beside all that follows it."""
    sidecars, most = Amounts(), Amounts()
    for container in spec.get("initContainers", ()):
        most |= sidecars + _asked(container)
        if container.get("restartPolicy") == "Always":
            sidecars += _asked(container)
    most |= total(map(_asked, spec.get("containers", ()))) + sidecars
    return Counter({**most, **_asked(spec)}) + amounts(spec.get("overhead", {}))


def total(parts: Iterable[Amounts]) -> Amounts:
    return sum(parts, Amounts())
