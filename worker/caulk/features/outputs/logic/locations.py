"""The many spellings of one artifact's location."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_IN_A_BUCKET = re.compile(r"(?!https?:)([a-z][a-z0-9+]*)://([^/]*)/?(.*)", re.DOTALL | re.IGNORECASE)
_SAME_STORE = {"minio": "s3", "s3a": "s3", "s3n": "s3", "gcs": "gs"}
#: How many folders up from a file its artifact is looked for.
_MOST_FOLDERS = 8


class Location(NamedTuple):
    key: str
    #: Empty where they are not known.
    store: str = ""
    bucket: str = ""

    def fits(self, other: "Location") -> bool:
        return self.key == other.key and all(not a or not b or a == b for a, b in zip(self[1:], other[1:], strict=True))


def parse(uri: str) -> Location:
    """Some stores read doubled or outer slashes as none."""
    found = _IN_A_BUCKET.fullmatch(uri)
    store, bucket, key = (found[1].lower(), found[2], found[3]) if found else ("", "", uri)
    return Location("/".join(filter(None, key.split("/"))), _SAME_STORE.get(store, store), bucket)


def spellings(typed: str) -> list[Location]:
    """As it is, without URL escapes, and with its bucket in front."""
    found = [parse(text) for text in (typed.strip(), unquote(typed.strip()))]
    bare = [each.key.partition("/") for each in found if not each.store]
    return found + [Location(key, "", bucket) for bucket, _, key in bare]


def meanings(typed: str) -> list[Location]:
    """The likeliest first: the location itself, then each folder that it is in."""
    exact = spellings(typed)
    found = (each._replace(key=each.key.rsplit("/", up)[0]) for up in range(_MOST_FOLDERS) for each in exact)
    return list(dict.fromkeys(each for each in found if each.key))
