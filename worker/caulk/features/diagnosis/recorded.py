"""`why` and `explain` for a stored workflow."""

from caulk.config.starts import StartSettings
from caulk.domain import views
from caulk.domain.derive.rows import Workflow
from caulk.domain.diagnosis.run import Finding, findings
from caulk.domain.tasks import Run
from caulk.engine.query import Listing
from caulk.engine.reader import Reader
from caulk.features.diagnosis import why
from caulk.features.diagnosis.explain import explainers, rows_of, snapshot_of, workflow_rows
from caulk.store import diagnosis as store
from caulk.store import ledger


def causes(reader: Reader, workflow: str, task: str | None = None) -> Listing:
    stored, run, selected = reader.run(workflow, task)
    # Asked about one task, even a failure that only followed from another is the answer.
    found = _findings(reader, stored, run, everything=task is not None)
    if selected is not None:
        found = [each for each in found if each.task and each.task.node_id in selected]
    rows = why.rows_of(stored, run, found)
    if rows:
        notes = why.lacking(rows, why.STORED_LACKS)
    elif task:
        notes = [f"{task} has not failed and is not stuck. `caulk why {stored.name}` covers the whole run."]
    else:
        notes = [f"Nothing in {stored.name} has failed or is stuck."]
    return Listing(rows, [*notes, *views.lacks(stored)])


def _findings(reader: Reader, stored: Workflow, run: Run, *, everything: bool) -> list[Finding]:
    """Who may not read logs gets no line of one, and no cause that rests on one."""
    with_logs = reader.sees_logs()
    with reader.database.read() as connection:
        extras = store.extras(connection, stored, run, with_logs=with_logs)
    catalogue = reader.wiring.settings.of(StartSettings).catalogue
    return findings(run, catalogue, reader.wiring.clock.now(), extras, everything=everything)


def verdicts(reader: Reader, workflow: str, task: str | None = None) -> Listing:
    """The ledger's word where it has one, and else the rules'."""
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
    rows = why.with_causes(rows, _findings(reader, stored, run, everything=True))
    return Listing(rows, [] if rows else [f"No pod of {task or stored.name} was seen, so there is none to explain."])
