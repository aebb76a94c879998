"""Which archived logs may be read. Tenants write the locations, so only the operator's word opens a store."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, field_validator

from caulk.core.logs import NoLogError
from caulk_events.models import Obj

_NAMESPACE = "{namespace}"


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
    key_prefix: str = ""
    #: Other prefixes for some namespaces.
    key_prefixes: dict[str, str] = {}

    @field_validator("key_prefix")
    @classmethod
    def _ends_the_name(cls, prefix: str) -> str:
        if _NAMESPACE in prefix and "/" not in prefix.partition(_NAMESPACE)[2][:1]:
            raise ValueError("put / after {namespace}, or one namespace's prefix would cover another's")
        return prefix

    def prefix(self, namespace: str) -> str:
        return self.key_prefixes.get(namespace, self.key_prefix).replace(_NAMESPACE, namespace)

    def is_at(self, endpoint: str | None) -> bool:
        return endpoint in (None, "", self.url.partition("://")[2].rstrip("/"), *self.known_as)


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
    store, bucket = found[0]
    # Some servers resolve dots and backslashes as a file system would.
    if not key.startswith(store.prefix(namespace)) or "\\" in key or {".", ".."} & {*key.split("/")}:
        raise NoLogError("its archive lies outside the keys that this namespace may read")
    return S3Object(store, bucket, key)
