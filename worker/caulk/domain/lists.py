"""A long list in a sentence."""

from collections.abc import Sequence


def first_of(words: Sequence[str], most: int) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")
