"""JSON as text, and digests of text."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec

from caulk_events.models import Obj


def dump(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def load(text: str | None) -> Obj:
    return msgspec.json.decode(text) if text else {}


def digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]
