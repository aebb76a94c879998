"""The API's answers, for its OpenAPI description. Later releases may add fields."""

from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

T = TypeVar("T")


class Row(BaseModel, extra="allow"):
    pass


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page. Null on the last.")
    notes: list[str] = Field(description="What the reader should know, such as what the rows lack.")


class Workflow(Row):
    name: str
    namespace: str
    uid: str
    run_id: str | None
    phase: str
    created_at: str | None
    finished_at: str | None


class Attempt(Row):
    node_id: str
    task: str
    attempt: int
    pod: str | None
    pod_uid: str | None
    host: str | None
    phase: str


class Output(Row):
    node_id: str
    task: str
    kind: str
    name: str
    value: str
    source: str


class Verdict(Row):
    pod: str | None
    rule: str
    verdict: str
    reason: str
    message: str


class Action(Row):
    id: int
    rule: str
    target: str
    state: str
    reason: str
    at: str
    message: str
    evidence: dict[str, Any]


class Event(Row):
    id: int
    at: str
    kind: str
    type: str
    namespace: str
    name: str
