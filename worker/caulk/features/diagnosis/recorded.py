"""Explain a stored workflow: the ledger's word where it has one, and else the rules'."""

from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.features.diagnosis.explain import explainers, rows_of, snapshot_of, workflow_rows
from caulk.store import ledger


def verdicts(reader: Reader, workflow: str, task: str | None = None) -> Listing:
    stored, run, selected = reader.run(workflow, task)
    with reader.database.read() as connection:
        found = ledger.newest(connection, (), (stored.namespace, stored.uid))
    rules, now = explainers(reader.wiring.app, reader.wiring.settings), reader.wiring.clock.now()
    recorded = {
        (row.rule, row.target_uid): words | {"state": row.state}
        for each in rules
        for row in found
        if row.rule == each.rule and (words := each.recorded(row))
    }
    snapshots = (
        snapshot_of(attempt, run.workflow or None, now, stored.deleted)
        for attempt in run.attempts
        if selected is None or attempt.node_id in selected
    )
    rows = [row | recorded.get((row["rule"], row["pod_uid"]), {}) for row in rows_of(snapshots, rules)]
    if task is None:
        rows += workflow_rows(stored.namespace, None if stored.deleted else run.workflow, found, rules)
    return Listing(rows, [] if rows else [f"No pod of {task or stored.name} was seen, so there is none to explain."])
