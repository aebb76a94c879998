"""The rows that the reports add up. Times are Unix times. None holds a message or a line of a log."""

from enum import StrEnum

import msgspec

#: The time of what still goes on. It is later than any other, and is read as now.
OPEN = 1e12


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    LOST = "lost"
    RUNNING = "running"
    #: A cache hit, which holds no GPU.
    REUSED = "reused"


class Failure(msgspec.Struct, frozen=True):
    workflow_uid: str
    id: str
    #: For whom the row is: those who may read logs, and those who may not. Each sees an attempt once.
    with_logs: bool
    without_logs: bool
    namespace: str
    template: str
    state: str
    cause: str
    blame: str
    self_reported: bool
    #: The pod's own status blames the host. A tenant can write a Workflow's status and Events, but not that.
    confirmed: bool
    at: float
    #: What the pod held.
    gpus: float
    began: float
    ended: float
    task: str | None
    node_id: str | None
    pod: str | None
    pod_uid: str | None
    host: str | None


class GpuTime(msgspec.Struct, frozen=True):
    """A pod that held GPUs, or a cache hit that spared some."""

    workflow_uid: str
    id: str
    namespace: str
    template: str
    outcome: str
    gpus: float
    began: float
    ended: float
    #: GPU seconds.
    saved: float = 0
