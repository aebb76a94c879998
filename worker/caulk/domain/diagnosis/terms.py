"""The words of a diagnosis."""

from dataclasses import dataclass
from enum import StrEnum

WROTE = "The task wrote: "


class Blame(StrEnum):
    HOST = "host"
    TASK = "task"
    SPEC = "spec"
    CAPACITY = "capacity"
    SERVICE = "service"
    PERSON = "person"
    UNKNOWN = "unknown"


class State(StrEnum):
    FAILED = "failed"
    STUCK = "stuck"
    #: Only a whole run can show this.
    RECOVERED = "recovered"


class Source(StrEnum):
    #: The pod's own reason, or its DisruptionTarget condition.
    POD = "pod"
    #: How a container ended.
    CONTAINER = "container"
    #: Why a container or the scheduler waits.
    WAITING = "waiting"
    EVENT = "event"
    #: Log lines, and the termination message of any container but Argo's own.
    OUTPUT = "output"
    #: A node or the Workflow.
    ARGO = "argo"
    QUEUE = "queue"


class Lack(StrEnum):
    """What was not at hand, and would probably say more."""

    LOGS = "logs"
    EVENTS = "events"


@dataclass(frozen=True)
class Evidence:
    source: Source
    text: str
    #: The task wrote it, and could have written anything.
    self_reported: bool = False


@dataclass(frozen=True)
class Diagnosis:
    state: State
    cause: str
    blame: Blame
    summary: str
    advice: str
    #: The first is what the cause and the blame rest on.
    evidence: tuple[Evidence, ...]
    #: When it happened or began. Empty if nothing says.
    at: str = ""
    lacks: Lack | None = None
    #: It is what another task's failure looks like from this one.
    follows: bool = False
    #: What the task was waiting for when someone stopped it.
    stuck_on: "Diagnosis | None" = None

    @property
    def self_reported(self) -> bool:
        """Whether the blame rests on the task's own word. Then it must not count against a host."""
        return bool(self.evidence) and self.evidence[0].self_reported

    @property
    def is_recoverable(self) -> bool:
        """Whether another host would have done. A preemption is no host's fault, but no more the task's."""
        if self.cause == "EvictedForItsHost":
            return False  # what follows an eviction is the queue's to decide
        return self.blame == Blame.HOST or self.cause == "Preempted"

    @property
    def message(self) -> str:
        shown = ((WROTE if each.self_reported else "") + each.text for each in self.evidence)
        return f"{self.summary} {'; '.join(shown)}".strip()
