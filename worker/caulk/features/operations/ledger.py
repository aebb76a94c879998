"""What the commands read from the ledger."""

from collections import Counter

from caulk.config.starts import StartSettings
from caulk.domain import starts, times
from caulk.domain.encoding import load
from caulk.domain.verdicts import State
from caulk.engine.query import Listing, cursor_number
from caulk.engine.reader import Reader
from caulk.store import ledger, pauses, tallies
from caulk.store.ledger import Action
from caulk.store.pauses import Pause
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
_IN_VAIN, _UNAIDED = "failed all the same", "mended by Argo"


def _outcome(row: ledger.Brief) -> str:
    if row.rule != starts.RULE and row.state == State.INTENDED:
        return _OUTCOMES[State.DEFERRED]
    if row.unaided and row.state in (State.DONE, State.WOULD):
        return _UNAIDED
    return _OUTCOMES[State(row.state)]


def action_row(row: Action) -> Obj:
    same = ("id", "rule", "action", "target", "target_uid", "state", "reason", "message", "namespace", "workflow")
    return {name: getattr(row, name) for name in (*same, "workflow_uid", "node_id", "task", "host")} | {
        "at": times.to_text(row.at),
        "new_pod_uid": row.result_uid,
        "evidence": {"status": load(row.inputs).get("pod", {}).get("status"), "log": row.log},
    }


def _workflow(reader: Reader, wanted: str | None) -> tuple[str, str] | None:
    found = None if wanted is None else reader.find(wanted)
    return (found.namespace, found.uid) if found else None


def actions(
    reader: Reader,
    workflow: str | None = None,
    since: float | None = None,
    rule: str | None = None,
    limit: int | None = None,
    cursor: str | None = None,
) -> Listing:
    """Newest first."""
    before = cursor_number(cursor)
    wanted = _workflow(reader, workflow)
    with reader.database.read() as connection:
        found = ledger.newest(connection, reader.namespaces, wanted, since, limit and limit + 1, rule, before)[::-1]
    more = str(found[-2].id) if limit and len(found) > limit else None
    rows = [action_row(row) for row in found[:limit]]
    if any(row["evidence"]["log"] for row in rows) and not reader.sees_logs():
        rows = [row | {"evidence": row["evidence"] | {"log": None}} for row in rows]
    return Listing(rows, warnings(reader), more)


def summary(reader: Reader, workflow: str | None = None, since: float | None = None) -> Listing:
    """For each outcome and reason, how many pods, tasks and workflows it concerned."""
    wanted = _workflow(reader, workflow)
    groups: dict[tuple[str, str, str], list[ledger.Brief]] = {}
    with reader.database.read() as connection:
        found = ledger.verdicts(connection, reader.namespaces, wanted, since)
        in_vain = tallies.in_vain(connection, [row.id for row in found if row.state == State.DONE and not row.unaided])
    for row in found:
        groups.setdefault((row.rule, _IN_VAIN if row.id in in_vain else _outcome(row), row.reason), []).append(row)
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
    order = [*_OUTCOMES.values(), _IN_VAIN, _UNAIDED]
    return Listing(sorted(rows, key=lambda row: (order.index(row["outcome"]), row["reason"])), warnings(reader))


def hosts(reader: Reader, since: float | None = None) -> Listing:
    """Every host that failed a start, worst first."""
    settings = reader.wiring.settings.of(StartSettings)
    window = reader.wiring.clock.now() - settings.bad_host_seconds
    with reader.database.read() as connection:
        found = tallies.hosts(connection, since or window, namespaces=reader.namespaces)
        worst = tallies.hosts(connection, window, tasks=settings.bad_host_tasks, namespaces=reader.namespaces)
    bad = {tally.host for tally in worst}
    return Listing([t._asdict() | {"last_at": times.to_text(t.last_at), "bad": t.host in bad} for t in found], [])


def warnings(reader: Reader) -> list[str]:
    """What needs an operator's attention now."""
    settings, now = reader.wiring.settings.of(StartSettings), reader.wiring.clock.now()
    with reader.database.read() as connection:
        found = [f"{pause}." for pause in pauses.every(connection, reader.namespaces)]
        breakers = tallies.breakers(connection, now, settings.guard, reader.namespaces)
        since, tasks = now - settings.bad_host_seconds, settings.bad_host_tasks
        bad = tallies.hosts(connection, since, tasks=tasks, namespaces=reader.namespaces, limit=10)
    found += (f"{breaker} It stops resubmission until it closes by itself." for breaker in breakers)
    if bad:
        named = ", ".join(f"{tally.host} ({tally.failed_starts} starts of {tally.tasks} tasks)" for tally in bad)
        found.append(f"Hosts that fail many starts: {named}. `caulk actions --hosts` lists them all.")
    return found


def list_pauses(reader: Reader) -> Listing:
    with reader.database.read() as connection:
        return Listing(list(map(_pause_row, pauses.every(connection, reader.namespaces))), [])


def _pause_row(pause: Pause) -> Obj:
    named = {"rule": pause.rule or None, "namespace": pause.namespace or None, "scope": pause.scope}
    return named | {"who": pause.who, "why": pause.why, "at": times.to_text(pause.at)}
