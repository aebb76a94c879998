"""The ledger row of a verdict on a pod, and what its task's limit is counted by."""

from dataclasses import asdict

from caulk.core import names, plan, pods, workflows
from caulk.core.encoding import digest, dump
from caulk.core.plan import State, Verdict
from caulk.core.snapshot import Counts, Snapshot
from caulk.store.ledger import Action
from caulk.workqueue import Key
from caulk_events import argo
from caulk_events.models import Obj


def workflow_of(pod: Obj) -> Key:
    meta = pod["metadata"]
    name = meta.get("labels", {}).get(argo.WORKFLOW_LABEL, "")
    return Key(meta["namespace"], name, pods.owner_uid(pod, argo.WORKFLOW) or "")


def budget(pod: Obj) -> str:
    """KFP's retry can make the Workflow anew, so a KFP run is counted by its run ID."""
    workflow = workflow_of(pod)
    run = pod["metadata"].get("labels", {}).get(argo.KFP_RUN_LABEL) or workflow.uid
    node_id, node_name = names.node_of(pod)
    return digest((workflow.namespace, run, names.without_retries(node_name) or node_id))


def row_for(found: Snapshot, verdict: Verdict, state: State) -> Action:
    pod = found.pod
    key, workflow = Key.of(pod), workflow_of(pod)
    node_id, node_name = names.node_of(pod)
    live = found.workflow or {}
    inputs = {
        "pod": pod,
        "failure": verdict.failure,
        "seen": asdict(found.seen),
        "result_written_at": found.result_written_at,
        "counts": asdict(found.counts),
        "workflow_phase": live.get("status", {}).get("phase"),
        "node_phase": workflows.node(live, node_id).get("phase"),
    }
    return Action(
        rule=plan.RESUBMIT,
        action=plan.DELETE,
        target_uid=key.uid,
        target=key.name,
        namespace=key.namespace,
        workflow_uid=workflow.uid,
        workflow=workflow.name,
        node_id=node_id,
        task=names.task_name(workflow.name, node_name, kfp_v2=names.is_kfp_v2(pod)),
        budget=budget(pod),
        host=pods.host(pod),
        state=state.value,
        reason=str(verdict.reason),
        message=verdict.message,
        host_fault=verdict.host_fault,
        free=verdict.free,
        first_try=found.counts == Counts(),
        relapse=verdict.relapse,
        unaided=bool(pod["metadata"].get("deletionTimestamp")),
        inputs=dump(inputs),
        at=found.now,
        updated_at=found.now,
    )
