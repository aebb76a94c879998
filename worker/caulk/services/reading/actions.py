"""What the commands read from the ledger."""

import time
from collections import Counter

from caulk.core import plan, times
from caulk.core.encoding import load
from caulk.core.plan import State
from caulk.services.reading.listing import Listing, cursor_number
from caulk.services.reading.queries import Queries
from caulk.settings import Settings
from caulk.store import ledger, pauses, tallies
from caulk.store.ledger import Action
from caulk_events.models import Obj

_OUTCOMES = {
    State.DONE: "rescued",
    State.WOULD: "would rescue",
    State.INTENDED: "awaiting new pod",
    State.DEFERRED: "deferred",
    State.LOST: "race lost",
    State.FAILED: "failed",
    State.LEFT: "left",
}
_UNAIDED = "mended by Argo"


def _outcome(row: ledger.Brief) -> str:
    if row.rule == plan.RETRY and row.state == State.INTENDED:
        return _OUTCOMES[State.DEFERRED]
    if row.rule == plan.RESUBMIT and row.unaided and row.state in (State.DONE, State.WOULD):
        return _UNAIDED
    return _OUTCOMES[State(row.state)]


def action_row(row: Action) -> Obj:
    same = (
        "id",
        "rule",
        "action",
        "target",
        "target_uid",
        "state",
        "reason",
        "message",
        "namespace",
        "workflow",
    )
    return {name: getattr(row, name) for name in (*same, "workflow_uid", "node_id", "task", "host")} | {
        "at": times.to_text(row.at),
        "new_pod_uid": row.result_uid,
        "evidence": {"status": load(row.inputs).get("pod", {}).get("status"), "log": row.log},
    }


def _workflow(queries: Queries, wanted: str | None) -> tuple[str, str] | None:
    found = None if wanted is None else queries.find(wanted)
    return (found.namespace, found.uid) if found else None


def actions(
    queries: Queries, wanted: str | None, since: float | None, limit: int | None, rule: str | None, cursor: str | None
) -> Listing:
    """Newest first."""
    before = cursor_number(cursor)
    workflow = _workflow(queries, wanted)
    with queries.database.read() as connection:
        found = ledger.newest(connection, queries.namespaces, workflow, since, limit and limit + 1, rule, before)[::-1]
    more = str(found[-2].id) if limit and len(found) > limit else None
    return Listing([action_row(row) for row in found[:limit]], [], more)


def summary(queries: Queries, wanted: str | None, since: float | None) -> Listing:
    """For each outcome and reason, how many pods, tasks and workflows it concerned."""
    workflow = _workflow(queries, wanted)
    groups: dict[tuple[str, str, str], list[ledger.Brief]] = {}
    with queries.database.read() as connection:
        for row in ledger.verdicts(connection, queries.namespaces, workflow, since):
            groups.setdefault((row.rule, _outcome(row), row.reason), []).append(row)
    rows = [
        {
            "rule": rule,
            "outcome": outcome,
            "reason": reason,
            "pods": len(group),
            "tasks": len({row.budget for row in group}),
            "workflows": len({row.workflow_uid for row in group}),
            "hosts": dict(Counter(row.host for row in group if row.host).most_common(10)),
        }
        for (rule, outcome, reason), group in groups.items()
    ]
    order = [*_OUTCOMES.values(), _UNAIDED]
    return Listing(sorted(rows, key=lambda row: (order.index(row["outcome"]), row["reason"])), [])


def hosts(queries: Queries, settings: Settings, since: float | None) -> Listing:
    """Every host that failed a start, worst first."""
    window = time.time() - settings.bad_host_seconds
    with queries.database.read() as connection:
        found = tallies.hosts(connection, since or window, namespaces=queries.namespaces)
        worst = tallies.hosts(connection, window, tasks=settings.bad_host_tasks, namespaces=queries.namespaces)
    bad = {tally.host for tally in worst}
    return Listing([t._asdict() | {"last_at": times.to_text(t.last_at), "bad": t.host in bad} for t in found], [])


def warnings(queries: Queries, settings: Settings) -> list[str]:
    """What needs an operator's attention now."""
    now = time.time()
    with queries.database.read() as connection:
        found = [f"{pause}." for pause in pauses.every(connection, queries.namespaces)]
        breakers = tallies.breakers(connection, now, settings.guard, queries.namespaces)
        since, tasks = now - settings.bad_host_seconds, settings.bad_host_tasks
        bad = tallies.hosts(connection, since, tasks=tasks, namespaces=queries.namespaces, limit=10)
    found += (f"{breaker} It stops resubmission until it closes by itself." for breaker in breakers)
    if bad:
        named = ", ".join(f"{tally.host} ({tally.failed_starts} starts of {tally.tasks} tasks)" for tally in bad)
        found.append(f"Hosts that fail many starts: {named}. `caulk actions --hosts` lists them all.")
    return found
