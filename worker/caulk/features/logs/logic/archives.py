"""Which archived logs may be read. Tenants write the locations, so only the operator's word opens a store."""

import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, Field

from caulk.features.logs.logic.targets import NoLogError
from caulk_events.models import Obj

_NAMESPACE = "{namespace}"
#: What may follow SERVICE.NAMESPACE in a Service's name: `.svc`, and the cluster's domain. KFP adds them from 2.16.
_SERVICE = re.compile(r"^([^.:]+\.[^.:]+)\.svc(?:\.[^:]*)?(?=:|$)")
#: One wording for every key that is refused, so that a refusal says nothing of who else has it.
OUTSIDE = "its archive lies outside the keys that this namespace may read"


def _ends_a_folder(prefix: str) -> str:
    if prefix and (not prefix.endswith("/") or _NAMESPACE in prefix.replace(_NAMESPACE + "/", "")):
        raise ValueError("put / at its end and after {namespace}, or one namespace's prefix would cover another's")
    return prefix


_Prefix = Annotated[str, AfterValidator(_ends_a_folder)]


class S3Store(BaseModel, frozen=True, extra="forbid"):
    #: Where caulk connects.
    url: Annotated[str, Field(pattern=r"^https?://[^\s/?#@]+/?$")]
    #: The endpoints by which Argo's configuration names the store, if not by the URL's host and port.
    known_as: tuple[str, ...] = ()
    buckets: Annotated[tuple[str, ...], Field(min_length=1)]
    region: str = "us-east-1"
    access_key_file: str | None = None
    secret_key_file: str | None = None
    ca_file: str | None = None
    #: What every key of a namespace must start with. `{namespace}` stands for its name.
    key_prefix: _Prefix = ""
    #: Other prefixes for some namespaces.
    key_prefixes: dict[str, _Prefix] = {}

    def prefix(self, namespace: str) -> str:
        return self.key_prefixes.get(namespace, self.key_prefix).replace(_NAMESPACE, namespace)

    def sets_apart(self, namespace: str) -> bool:
        """Whether the namespace has a prefix of its own, rather than one that all share."""
        return bool(self.key_prefixes[namespace]) if namespace in self.key_prefixes else _NAMESPACE in self.key_prefix

    def names(self) -> tuple[str, ...]:
        return self.url.partition("://")[2].rstrip("/"), *self.known_as

    def is_at(self, endpoint: str | None) -> bool:
        return not endpoint or _shortest(endpoint) in map(_shortest, self.names())


def _shortest(endpoint: str) -> str:
    return _SERVICE.sub(r"\1", endpoint.lower())


class S3Object(NamedTuple):
    store: S3Store
    bucket: str
    key: str


def locate(place: Obj, namespace: str, stores: Sequence[S3Store]) -> S3Object:
    """`place` is the S3 location, with the bucket and endpoint of its repository if they are known."""
    key, bucket = place["key"], place.get("bucket")
    found = [(s, b) for s in stores if s.is_at(place.get("endpoint")) for b in s.buckets if bucket in (None, "", b)]
    if not found or (len(found) > 1 and not (bucket and place.get("endpoint"))):
        where = f"bucket {bucket} at {place.get('endpoint')}" if bucket else "a bucket that is not known"
        raise NoLogError(f"its archive is in {where}, which is not among caulk's s3_stores")
    store, bucket = min(found, key=lambda each: place.get("endpoint") not in each[0].names())
    if not key.startswith(store.prefix(namespace)) or not is_plain(key):
        raise NoLogError(OUTSIDE)
    return S3Object(store, bucket, key)


def is_plain(key: str) -> bool:
    """Some servers decode a key once more, and resolve dots and backslashes as a file system would."""
    return unquote(key) == key and "\\" not in key and key.isprintable() and not {".", ".."} & {*key.split("/")}
