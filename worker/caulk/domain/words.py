"""Names, and words from a fixed set, as people type them."""

import difflib
from collections.abc import Iterable

from pydantic import BeforeValidator

#: The form of the name of a namespace or a container.
DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
#: For a field whose words are all in lower case.
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A clause to end a sentence with, or nothing if no known word is close."""
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word.lower(), spellings, 1)
    return f"; did you mean {spellings[close[0]]}?" if close else ""
