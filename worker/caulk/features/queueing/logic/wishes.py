"""What the ledger keeps of queueing's steps."""

from caulk.domain.keys import Key
from caulk.domain.verdicts import Verdict
from caulk.domain.wishes import Target, Wish
from caulk.features.queueing.logic.steps import Step
from caulk_events import argo


def about(workflow: Key, action: str, uid: str, name: str, reason: str, message: str, *, act: bool = True) -> Wish:
    return Wish(action, Target(uid, name, workflow), Verdict(act, reason, message))


def of_step(workflow: Key, step: Step) -> Wish:
    meta = step.target["metadata"]
    if step.target["kind"] != argo.POD:
        return about(workflow, step.act, meta.get("uid", meta["name"]), meta["name"], step.reason, step.message)
    inputs = {"patch": step.patch, "admission": step.under and step.under["status"]["admission"]["clusterQueue"]}
    return Wish(step.act, Target.of_pod(step.target, workflow), Verdict(True, step.reason, step.message), inputs)
