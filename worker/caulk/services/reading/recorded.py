"""Explain a stored workflow: the ledger's word where it has one, and else the rules'."""

import time

from caulk.core import plan
from caulk.core.encoding import load
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.services.reading.explain import rows_of, snapshot_of, waiting_rows, workflow_row
from caulk.services.reading.listing import Listing
from caulk.services.reading.queries import Queries
from caulk.settings import Settings
from caulk.store import ledger
from caulk.store.ledger import Action
from caulk_events.models import Obj

_DEEDS = {
    State.DONE: "caulk deleted the pod, and Argo made a new one.",
    State.WOULD: "caulk would have resubmitted the pod, but was only observing.",
    State.INTENDED: "caulk is deleting the pod, and awaits Argo's new one.",
    State.LOST: "caulk deleted the pod, to no avail.",
}


def _retry_row(row: Action) -> Obj:
    verdict = "leave" if row.state in (State.LEFT, State.DEFERRED) else "retry"
    return workflow_row(row.namespace, row.rule, verdict, row.reason, row.message, row.state)


def _as_recorded(action: Action) -> Obj:
    said: Obj = {"reason": action.reason, "message": action.message, "state": action.state}
    left = action.state in (State.LEFT, State.DEFERRED)
    if action.rule == plan.RESUBMIT:
        message = f"{_DEEDS.get(State(action.state), '')} {action.message}".strip()
        return said | {"message": message, "verdict": "leave" if left else "resubmit", "host_fault": action.host_fault}
    if action.rule == plan.METADATA:
        if action.state == State.WOULD:
            said["message"] = f"caulk would have patched the pod, but was only observing. {action.message}"
        return said | {"verdict": "leave" if left else action.action} | dict(load(action.inputs)["patch"])
    return said | ({"verdict": "leave"} if action.state == State.LEFT else {})


def explain(queries: Queries, wanted: str, task: str | None, settings: Settings) -> Listing:
    """For each pod, what the ledger says caulk did, or else what the rule says of its stored state."""
    workflow, run, selected = queries.run(wanted, task)
    with queries.database.read() as connection:
        found = ledger.newest(connection, (), (workflow.namespace, workflow.uid))
    verdicts = [row for row in found if row.budget or row.rule in (plan.CACHE, plan.METADATA)]
    recorded = {(row.rule, row.target_uid): row for row in verdicts if row.reason != Reason.CLAIMED}
    snapshots = (
        snapshot_of(attempt, run.workflow or None, time.time(), workflow.deleted)
        for attempt in run.attempts
        if selected is None or attempt.node_id in selected
    )
    rows = list(rows_of(snapshots, settings))
    for row in rows:
        if action := recorded.get((row["rule"], row["pod_uid"])):
            row |= _as_recorded(action)
    rows += (_retry_row(row) for row in verdicts if row.rule == plan.RETRY and task is None)
    rows += waiting_rows(run.workflow) if task is None and not workflow.deleted else []
    return Listing(rows, [] if rows else [f"No pod of {task or workflow.name} was seen, so there is none to explain."])
