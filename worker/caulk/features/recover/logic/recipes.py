"""Which of Argo's settings act on the marker."""

import re
from collections.abc import Iterator, Sequence

from caulk.domain import markers
from caulk_events.models import Obj

VANISHED = "pod deleted"
_MARKED = str(markers.Mark("HostShutdown", original="Pod was terminated."))
#: As Argo words the failure of a task that wrote the marker itself.
_FORGED = f"main: Error (exit code 1): {_MARKED}"
_ANCHORED = re.compile(rf"""(startsWith\s*|hasPrefix\([^,]*,\s*)["']{markers.MARKER.strip()}|\^\(?(\?:)?caulk/""")


def strategies(spec: Obj) -> Iterator[Obj]:
    holders = (spec, spec.get("templateDefaults"), *(spec.get("templates") or ()))
    found = (each.get("retryStrategy") for each in holders if isinstance(each, dict))
    return (each for each in found if isinstance(each, dict))


def _expression(strategy: Obj) -> str:
    return str(strategy.get("expression") or "")


def _matches(patterns: Sequence[str], message: str) -> bool:
    try:
        return any(re.search(pattern, message) for pattern in patterns if pattern)
    except re.error:  # Go has syntax that Python lacks
        return False


def by_expression(strategy: Obj) -> bool:
    return "lastRetry.message" in _expression(strategy) and markers.MARKER.strip(": ") in _expression(strategy)


def is_transient(strategy: Obj) -> bool:
    return strategy.get("retryPolicy") == "OnTransientError"


def acts(strategy: Obj, patterns: Sequence[str]) -> bool:
    """`patterns` are the controllers' `TRANSIENT_ERROR_PATTERN`."""
    if is_transient(strategy):
        return _matches(patterns, _MARKED)
    return by_expression(strategy) and strategy.get("retryPolicy") != "OnError"


def can_be_fooled(strategy: Obj, patterns: Sequence[str]) -> bool:
    if by_expression(strategy):
        return not _ANCHORED.search(_expression(strategy))
    return _matches(patterns, _FORGED)


def covers_vanished(strategy: Obj, patterns: Sequence[str]) -> bool:
    if is_transient(strategy):
        return _matches(patterns, VANISHED)
    return VANISHED in _expression(strategy) and strategy.get("retryPolicy") in (None, "", "Always")
