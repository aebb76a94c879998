"""Kubernetes' times are kept as RFC 3339 text in UTC, which sorts as it reads."""

import re
from datetime import UTC, datetime

#: The end of the year 9999. No later time can be written.
LAST_SECOND = 253_402_300_799
_UNITS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_UNITS)})"


def to_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def to_seconds(text: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def duration(text: str) -> float | None:
    """The seconds of a Go duration, such as `1m30s`. None if it is malformed or negative."""
    if not re.fullmatch(rf"\+?(?:{_TERM})+", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, text))
