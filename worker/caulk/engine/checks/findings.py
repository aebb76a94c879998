"""What a check can find."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from caulk.domain.lists import first_of

_NAMED = 8


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILURE = "failure"
    UNKNOWN = "unknown"


class Finding(NamedTuple):
    check: str
    status: Status
    message: str
    advice: str | None = None


class UnseenError(Exception):
    """The check could not look, which says nothing of what is there."""


def ok(check: str, message: str) -> Finding:
    return Finding(check, Status.OK, message)


def warning(check: str, message: str, advice: str | None = None) -> Finding:
    return Finding(check, Status.WARNING, message, advice)


def failure(check: str, message: str, advice: str | None = None) -> Finding:
    return Finding(check, Status.FAILURE, message, advice)


def unknown(check: str, cause: object, advice: str | None = None) -> Finding:
    return Finding(check, Status.UNKNOWN, f"Cannot tell: {str(cause).rstrip('.')}.", advice)


def some(names: Iterable[str]) -> str:
    return first_of(sorted(set(names)), _NAMED)
