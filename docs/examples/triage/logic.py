"""No I/O and no clock."""

from caulk.domain.verdicts import Verdict
from caulk_events import argo
from caulk_events.models import Obj

LABELS = {"example.com/triage": "needed"}


def decide(workflow: Obj) -> Verdict | None:
    status = workflow.get("status", {})
    if status.get("phase") not in argo.FAILED_PHASES:
        return None
    return Verdict(act=True, reason="WorkflowFailed", message=status.get("message", "It failed."))
