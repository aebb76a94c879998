"""What a controller wants done. `engine/actions.py` decides whether it may be, and records it."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from caulk.domain import names
from caulk.domain.keys import Key
from caulk.domain.snapshot import Counts
from caulk.domain.starts.guard import Limits
from caulk.domain.verdicts import Verdict
from caulk_events.keeplist import Pod
from caulk_events.models import Obj


class Target(NamedTuple):
    #: With the rule and the action, it makes a ledger row unique.
    uid: str
    name: str
    workflow: Key = Key("", "", "")
    node_id: str = ""
    task: str = ""
    host: str | None = None

    @classmethod
    def of_pod(cls, pod: Pod, workflow: Key | None = None) -> Self:
        workflow, (node_id, node_name) = workflow or Key.workflow_of(pod), names.node_of(pod)
        task = names.task_name(workflow.name, node_name, kfp_v2=names.is_kfp_v2(pod))
        return cls(pod["metadata"]["uid"], pod["metadata"]["name"], workflow, node_id, task)


@dataclass(frozen=True)
class Wish:
    action: str
    target: Target
    verdict: Verdict
    #: What the verdict rested on, and what an undo needs.
    inputs: Obj = field(default_factory=dict)
    #: What the rule's own limit is counted by, and the earlier acts on which the verdict rests.
    budget: str = ""
    counts: Counts | None = None
    #: With these, an open breaker holds the wish back. A `rationed` one counts against their rates too.
    limits: Limits | None = None
    rationed: bool = False
    #: See the ledger's columns.
    first_try: bool = False
    unaided: bool = False
