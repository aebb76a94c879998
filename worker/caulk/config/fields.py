"""The types of settings, each with the words that refuse a wrong value."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, GetJsonSchemaHandler

from caulk.domain.words import DNS_LABEL


def _split(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return value
    return tuple(dict.fromkeys(filter(None, (part.strip() for item in items for part in item.split(",")))))


@dataclass(frozen=True)
class _Matching(AfterValidator):
    pattern: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"pattern": f"^(?:{self.pattern})$"}


def matching(pattern: str, what: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {what}")
        return value

    return _Matching(check, pattern)


EVERY = "*"
NamespaceOrEvery = Annotated[str, matching(rf"\*|{DNS_LABEL}", "the name of a namespace, or *")]


Listed = BeforeValidator(_split)
NoLastSlash = AfterValidator(lambda path: path.rstrip("/"))
Namespace = Annotated[str, matching(DNS_LABEL, "the name of a namespace")]
ContainerName = Annotated[str, matching(DNS_LABEL, "the name of a container")]
ContainerPattern = Annotated[
    str, matching(r"[a-z0-9][-a-z0-9]{0,62}\*?", "the name of a container, or the start of one and *")
]
KeyPattern = Annotated[
    str, matching(r"[A-Za-z0-9][-\w./]*\*?", "the name of a resource or an annotation, or the start of one and *")
]
DatabaseUrl = Annotated[
    str,
    matching(r"sqlite:///.+|postgres(ql)?(\+psycopg)?://.*", "sqlite:///PATH or postgresql://HOST/DATABASE"),
]
RedisUrl = Annotated[str, matching(r"(rediss?|unix)://.+", "redis://HOST:PORT/DB, rediss://… or unix:///PATH")]
LabelValue = Annotated[str, matching(r"[A-Za-z0-9][-\w.]{0,62}", "a label value")]
HttpUrl = Annotated[str, matching(r"https?://[^\s/?#]+[^\s?#]*", "an http:// or https:// URL")]
Address = Annotated[
    str, matching(r"(\[[\da-f:]+\]|[\w.-]*):([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d)", "HOST:PORT or :PORT")
]
MysqlUrl = Annotated[str, matching(r"(mysql|mariadb)(\+pymysql)?://.+", "mysql://USER:PASSWORD@HOST:3306/cachedb")]
Version = Annotated[str, matching(r"v?\d+\.\d+\.\d+.*", "a version such as 2.5.0")]
Limit = Annotated[int, Field(ge=0, le=1000)]
Seconds = Annotated[int, Field(ge=1, le=7 * 86400)]


Days = Annotated[float, Field(gt=0, le=36500)]
