"""Read the derived rows."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, select, text

from caulk.core.derive.parts import Parts
from caulk.core.derive.rows import Attempt, Node, Output, Workflow
from caulk.store import schema
from caulk.store.database import fetch, fetch_in
from caulk_events import argo
from caulk_events.models import Obj

_workflows, _attempts = schema.workflows, schema.attempts
_COLUMNS = [_workflows.c[name] for name in Workflow.__struct_fields__]
_NEWEST_FIRST = (_workflows.c.created_at.desc(), _workflows.c.version.desc().nulls_last(), _workflows.c.uid)


def newest(
    connection: Connection,
    namespaces: Sequence[str],
    limit: int | None,
    *,
    named: str | None = None,
    phase: str | None = None,
) -> list[Workflow]:
    """`named` is a name, a UID or a KFP run ID."""
    query = select(*_COLUMNS).order_by(*_NEWEST_FIRST).limit(limit)
    if namespaces:
        query = query.where(_workflows.c.namespace.in_(namespaces))
    if named is not None:
        query = query.where((_workflows.c.name == named) | (_workflows.c.uid == named) | (_workflows.c.run_id == named))
    if phase:
        query = query.where(_workflows.c.phase == phase)
        if phase not in argo.FINISHED_PHASES:
            query = query.where(~_workflows.c.deleted)
    return [Workflow(*values) for values in connection.execute(query)]


def workflows(connection: Connection, uids: Collection[str]) -> list[Workflow]:
    return fetch_in(connection, Workflow, _workflows.c.uid, uids)


def whole(connection: Connection, workflow: Workflow) -> Obj | None:
    """The newest stored state of a Workflow, or None if only its pods were seen."""
    if workflow.header is None:
        return None
    spec = connection.scalar(select(schema.specs.c.body).where(schema.specs.c.workflow_uid == workflow.uid))
    nodes = fetch(connection, Node, schema.nodes, schema.nodes.c.workflow_uid == workflow.uid)
    return Parts(workflow.header, spec or "", {node.node_id: node.body for node in nodes}).whole()


def attempts(connection: Connection, workflow_uid: str) -> list[Attempt]:
    found = fetch(connection, Attempt, _attempts, _attempts.c.workflow_uid == workflow_uid)
    return sorted(found, key=lambda attempt: attempt.age_order)


def attempt(connection: Connection, uid: str) -> Attempt | None:
    return next(iter(fetch(connection, Attempt, _attempts, _attempts.c.uid == uid)), None)


def attempts_that_failed(connection: Connection, workflow_uid: str) -> list[Attempt]:
    return fetch(
        connection, Attempt, _attempts, _attempts.c.workflow_uid == workflow_uid, _attempts.c.failure.is_not(None)
    )


def failed_and_present(connection: Connection) -> list[Attempt]:
    """Pods that failed to start and still exist, in workflows that have not ended."""
    running = select(_workflows.c.uid).where(
        _workflows.c.uid == _attempts.c.workflow_uid, _workflows.c.finished_at.is_(None)
    )
    return fetch(connection, Attempt, _attempts, text("failure IS NOT NULL AND NOT deleted"), running.exists())


def latest_outputs(connection: Connection, workflow_uid: str) -> list[Output]:
    table = schema.outputs
    return fetch(connection, Output, table, table.c.workflow_uid == workflow_uid, table.c.latest)


def missing_from(connection: Connection, kind: str, namespace: str | None, listed: Collection[str]) -> list[str]:
    """JSON of the stored objects that are believed to exist, but whose UIDs a complete list lacks."""
    if kind == argo.TASK_RESULT:
        return []
    table, body = (_attempts, _attempts.c.body) if kind == argo.POD else (_workflows, _workflows.c.header)
    query = select(table.c.uid).where(text("NOT deleted"))
    if namespace:
        query = query.where(table.c.namespace == namespace)
    gone = sorted(set(connection.scalars(query)).difference(listed))
    bodies = (connection.scalar(select(body).where(table.c.uid == uid)) for uid in gone)
    return [found for found in bodies if found]
