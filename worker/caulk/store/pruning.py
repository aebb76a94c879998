"""Remove rows, a few in each transaction, so that intake and rescue never wait long."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Table, func, select, tuple_

from caulk.domain.verdicts import OPEN
from caulk.store import derived, ledger, schema
from caulk.store.database import Database
from caulk.store.history import Selection
from caulk.store.statements import upsert
from caulk_events import argo

BATCH = 500
_history, _pruned, _workflows, _attempts = schema.history, schema.pruned, schema.workflows, schema.attempts
#: The work that it is owed goes first, so that none is done meanwhile. The workflow's own row goes last, so that an
#: erasure that was cut short is found again.
_OF_A_WORKFLOW = (
    schema.todo,
    *schema.SUMMARY,
    schema.executions,
    schema.evidence,
    schema.outputs,
    schema.reports,
    schema.nodes,
    _attempts,
    schema.specs,
    schema.cache_entries,
    schema.ledger,
)
_OF_A_NAMESPACE = (schema.reports, schema.executions, schema.evidence, schema.ledger, schema.cache_entries)


def delete(database: Database, table: Table, *conditions: Any) -> int:
    key, total = list(table.primary_key), 0
    some = tuple_(*key).in_(select(*key).where(*conditions).limit(BATCH))
    while True:
        with database.write(derived.LOCK) as connection:
            began = database.clock.monotonic()
            count = connection.execute(table.delete().where(some)).rowcount
        total += count
        database.clock.sleep(database.clock.monotonic() - began)
        if count < BATCH:
            return total


def _each(database: Database, column: Any, *conditions: Any) -> Iterator[str]:
    after = ""
    while True:
        with database.read() as connection:
            query = select(column).where(*conditions, column > after).distinct().order_by(column).limit(BATCH)
            found = list(connection.scalars(query))
        yield from found
        if len(found) < BATCH:
            return
        after = found[-1]


def within(table: Table, namespace: str | None, others: Sequence[str] = ()) -> Any:
    """One namespace, or with None every namespace but `others`."""
    return table.c.namespace.not_in(others) if namespace is None else table.c.namespace == namespace


def _is_live(connection: Connection, uid: str) -> bool:
    c = _workflows.c
    row = connection.execute(select(c.phase, c.deleted).where(c.uid == uid)).first()
    if row is None:
        return True  # its rows await a replay, so nothing is known of it
    if row.phase is None and not row.deleted:  # only its pods were seen
        going = (_attempts.c.workflow_uid == uid, ~_attempts.c.deleted, _attempts.c.phase.in_(("Pending", "Running")))
        return bool(connection.scalar(select(select(_attempts.c.uid).where(*going).exists())))
    return not row.deleted and row.phase not in argo.FINISHED_PHASES


def _own(connection: Connection, table: Table, uid: str) -> Any:
    """A workflow's rows. In the ledger another namespace can have rows under the same UID."""
    if table is not schema.ledger:
        return table.c.workflow_uid == uid
    places = ((_workflows, _workflows.c.uid), *((each, each.c.workflow_uid) for each in (_pruned, _history)))
    namespaces = (select(each.c.namespace).where(column == uid).limit(1).scalar_subquery() for each, column in places)
    return ledger.of_workflow(connection.scalar(select(func.coalesce(*namespaces))) or "", uid)


def _is_needed(connection: Connection, uid: str) -> bool:
    entries, rows = schema.cache_entries.c, schema.ledger.c
    served = select(entries.pod_uid).where(entries.workflow_uid == uid, entries.dropped.is_(None))
    pending = select(rows.id).where(_own(connection, schema.ledger, uid), rows.state.in_(OPEN))
    return bool(connection.scalar(select(served.exists() | pending.exists())))


def prune_history(database: Database, scope: Any, before: float) -> int:
    """Of ended workflows whose last event is older. Returns the number of events removed."""
    c = _history.c
    removed = delete(database, _history, c.workflow_uid == "", scope, c.at < before)
    for uid in _each(database, c.workflow_uid, scope, c.at < before):
        with database.write(derived.LOCK) as connection:
            span = (func.min(c.namespace), func.min(c.at), func.max(c.at), func.min(c.id), func.max(c.id))
            namespace, first_at, last_at, first_id, last_id = connection.execute(
                select(*span).where(c.workflow_uid == uid)
            ).one()
            if last_at is None or last_at >= before or _is_live(connection, uid):
                continue
            _mark(connection, uid, namespace, (first_at, last_at), (first_id, last_id))
        removed += delete(database, _history, c.workflow_uid == uid, c.id <= last_id)
    return removed


def _mark(connection: Connection, uid: str, namespace: str, times: Sequence[float], ids: Sequence[int]) -> None:
    old = connection.execute(
        select(_pruned.c.first_at, _pruned.c.first_id).where(_pruned.c.workflow_uid == uid)
    ).first()
    first_at, first_id = old or (times[0], ids[0])
    row = {"first_at": first_at, "last_at": times[1], "first_id": first_id, "last_id": ids[1]}
    upsert(connection, _pruned, [{"workflow_uid": uid, "namespace": namespace, **row}])
    # A later event must not be stored as a difference from one that is gone.
    connection.execute(_workflows.update().where(_workflows.c.uid == uid).values(digest=None))


def prune_results(database: Database, namespace: str | None, others: Sequence[str], before: float) -> int:
    """Of workflows whose history has gone, and whose last event is older. Returns the number of workflows."""
    count = 0
    for uid in _each(database, _pruned.c.workflow_uid, within(_pruned, namespace, others), _pruned.c.last_at < before):
        revived = select(_history.c.id).where(_history.c.workflow_uid == uid).exists()
        with database.read() as connection:
            if connection.scalar(select(revived)) or _is_needed(connection, uid):
                continue
        # Every batch asks again, since a retry can bring the workflow back to life at any moment.
        count += _erase(database, uid, _OF_A_WORKFLOW, ~revived)
    rows, reports = schema.ledger, schema.reports
    same = (_workflows.c.uid == rows.c.workflow_uid, schema.unindexed(_workflows.c.namespace) == rows.c.namespace)
    known, closed = select(_workflows.c.uid).where(*same).exists(), rows.c.state.not_in(OPEN)
    delete(database, rows, within(rows, namespace, others), rows.c.at < before, closed, ~known)
    recorded = select(_history.c.id).where(_history.c.workflow_uid == "", _history.c.uid == reports.c.uid).exists()
    delete(database, reports, reports.c.workflow_uid == "", within(reports, namespace, others), ~recorded)
    return count


def erase(database: Database, uid: str) -> None:
    """Everything of one workflow."""
    # A result whose pod was never seen is filed under no workflow, and is known only by its node.
    namespace = select(_workflows.c.namespace).where(_workflows.c.uid == uid).scalar_subquery()
    nodes = select(schema.nodes.c.node_id).where(schema.nodes.c.workflow_uid == uid)
    for table, node_id in ((_history, _history.c.name), (schema.reports, schema.reports.c.node_id)):
        delete(database, table, table.c.workflow_uid == "", table.c.namespace == namespace, node_id.in_(nodes))
    _erase(database, uid, (_history, *_OF_A_WORKFLOW))


def _erase(database: Database, uid: str, tables: Sequence[Table], *provided: Any) -> bool:
    own = (_workflows.c.uid == uid, *provided)
    with database.write(derived.LOCK) as connection:
        connection.execute(_workflows.update().where(*own).values(digest=None, spec_digest=None))
        conditions = {table: _own(connection, table, uid) for table in (*tables, _pruned)}
    for table in tables:
        delete(database, table, conditions[table], *provided)
    with database.write(derived.LOCK) as connection:
        # With it, whatever intake has stored meanwhile.
        for table, condition in conditions.items():
            connection.execute(table.delete().where(condition, *provided))
        return connection.execute(_workflows.delete().where(*own)).rowcount > 0


def pods_of(database: Database, uid: str) -> list[str]:
    return list(_each(database, _attempts.c.uid, _attempts.c.workflow_uid == uid))


def workflows_in(database: Database, namespace: str) -> Iterator[str]:
    return _each(database, _workflows.c.uid, _workflows.c.namespace == namespace)


def erase_rest(database: Database, namespace: str) -> None:
    """What a namespace still has, also if it came while its workflows were being erased."""
    for uid in workflows_in(database, namespace):
        erase(database, uid)
    for table in (_history, _pruned):
        stored = select(_workflows.c.uid).where(_workflows.c.uid == table.c.workflow_uid).exists()
        for uid in _each(database, table.c.workflow_uid, table.c.namespace == namespace, ~stored):
            erase(database, uid)
    for table in (_history, *_OF_A_NAMESPACE, _pruned):
        delete(database, table, table.c.namespace == namespace)
    erase_orphans(database)


def erase_orphans(database: Database) -> None:
    """An earlier release erases a run without the tables that it does not know."""
    for table in (schema.summaries, schema.todo):
        uid = table.c.workflow_uid
        known = (select(column).where(column == uid).exists() for column in (_workflows.c.uid, _history.c.workflow_uid))
        for each in _each(database, uid, *(~exists for exists in known)):
            is_gone = ~select(_workflows.c.uid).where(_workflows.c.uid == each).exists()
            for its in (schema.executions, schema.evidence, *reversed(schema.SUMMARY), schema.todo):
                delete(database, its, its.c.workflow_uid == each, is_gone)


def is_pruned(connection: Connection, uid: str) -> bool:
    return connection.scalar(select(_pruned.c.last_id).where(_pruned.c.workflow_uid == uid)) is not None


def count_pruned(connection: Connection, selection: Selection) -> int:
    """How many workflows had events in the selection that are gone."""
    c = _pruned.c
    parts = (
        selection.since is not None and c.last_at >= selection.since,
        selection.until is not None and c.first_at <= selection.until,
        selection.first_id is not None and c.last_id >= selection.first_id,
        selection.last_id is not None and c.first_id <= selection.last_id,
        bool(selection.namespaces) and c.namespace.in_(selection.namespaces),
        selection.workflow_uid is not None and c.workflow_uid == selection.workflow_uid,
    )
    overlapping = [part for part in parts if not isinstance(part, bool)]
    return connection.scalar(select(func.count()).select_from(_pruned).where(*overlapping)) or 0
