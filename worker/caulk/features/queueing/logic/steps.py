"""What the queueing rule can ask for, and what the ledger keeps of it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, cast

from caulk.domain.keys import Key
from caulk.domain.queue_labels import Reason
from caulk.domain.verdicts import Verdict
from caulk.domain.wishes import Target, Wish
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject, Obj


class Act(StrEnum):
    """In the order in which they are carried out. Each but the last is an action in the ledger."""

    #: Patch a pod, or delete one that no host has, so that it leaves its quota.
    STOP = "stop"
    DISCARD = "discard"
    #: Patch a pod's gate away.
    START = "start"
    #: Patch caulk's suspension off the Workflow.
    RESUME = "resume"
    #: Write a Workload's status, delete it or create it.
    REQUEUE = "requeue"
    FINISH = "finish"
    REMOVE = "remove"
    RESERVE = "reserve"
    #: Write PodsReady or the reclaimable pods.
    UPDATE = "update"


#: The ledger's other actions: an admission patch, a release by command, and what an Event reported.
HOLD, RELEASE, REPORT = "hold", "release", "report"


class Step(NamedTuple):
    act: Act
    #: The object as it was read, or as it is to be written.
    target: AnyObject
    reason: Reason
    message: str = ""
    patch: Obj | None = None
    #: The Workload that must still be as it was read.
    under: Obj | None = None


class Notice(NamedTuple):
    """Told once for each subject and reason."""

    subject: str
    reason: Reason
    message: str
    #: It is why the workflow waits, and so stands on the Workflow for as long as it holds.
    holds: bool = True
    #: If it tells of a wait in a queue: the Workload or pod, and Kueue's words for the cause.
    waiter: str | None = None
    words: str = ""

    @property
    def is_warning(self) -> bool:
        return self.reason not in (Reason.QUEUED, Reason.ADMITTED)


@dataclass
class Plan:
    steps: list[Step] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    #: Seconds after which to look again although no event has come.
    again: float | None = None

    def look_again(self, seconds: float) -> None:
        self.again = max(min(seconds, self.again or seconds), 0.1)

    def tell(self, subject: str, reason: Reason, message: str, *, holds: bool = True) -> None:
        self.notices.append(Notice(subject, reason, message, holds))

    def count(self, act: Act) -> int:
        return sum(step.act == act for step in self.steps)


def wish(workflow: Key, action: str, uid: str, name: str, reason: str, message: str, *, act: bool = True) -> Wish:
    return Wish(action, Target(uid, name, workflow), Verdict(act, reason, message))


def wish_of(workflow: Key, step: Step) -> Wish:
    meta = step.target["metadata"]
    if step.target["kind"] != argo.POD:
        return wish(workflow, step.act, meta.get("uid", meta["name"]), meta["name"], step.reason, step.message)
    inputs = {"patch": step.patch, "admission": step.under and step.under["status"]["admission"]["clusterQueue"]}
    return Wish(
        step.act, Target.of_pod(cast(Pod, step.target), workflow), Verdict(True, step.reason, step.message), inputs
    )
