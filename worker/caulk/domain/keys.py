"""What work is queued by."""

from enum import StrEnum
from typing import NamedTuple, Self

from caulk.domain import pods
from caulk.domain.objects import labels
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject


class Lane(StrEnum):
    INTAKE = "intake"
    RECONCILE = "reconcile"
    RESCUE = "rescue"


class Key(NamedTuple):
    """A pod or a Workflow. With a name alone, a job."""

    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, obj: AnyObject) -> Self:
        meta = obj["metadata"]
        return cls(meta["namespace"], meta["name"], meta["uid"])

    @classmethod
    def workflow_of(cls, pod: Pod) -> Self:
        """As the pod claims."""
        name = labels(pod).get(argo.WORKFLOW_LABEL, "")
        return cls(pod["metadata"]["namespace"], name, pods.owner_uid(pod, argo.WORKFLOW) or "")

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split("/", 2)) if "/" in text else cls("", text, "")

    def __str__(self) -> str:
        return "/".join(self) if self.namespace else self.name
