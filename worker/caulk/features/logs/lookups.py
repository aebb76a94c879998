"""Find rows by something other than their workflow."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from caulk.domain.derive.rows import Output, Workflow
from caulk.store import runs
from caulk.store.schema import attempts, in_namespaces, nodes, outputs, workflows
from caulk.store.statements import fetch

_MOST = 200


def workflows_with(connection: Connection, namespaces: Sequence[str], pod_or_node: str) -> list[Workflow]:
    """Those that have a pod of this name or a node with this ID, newest first."""
    uids = set(connection.scalars(select(attempts.c.workflow_uid).where(attempts.c.name == pod_or_node)))
    uids |= set(connection.scalars(select(nodes.c.workflow_uid).where(nodes.c.node_id == pod_or_node)))
    # The ID of a node that is not stored, and the name of a pod that was not seen, start with the workflow's name.
    names = [pod_or_node[:end] for end, character in enumerate(pod_or_node) if character == "-"]
    c = workflows.c
    named = select(c.uid).where(c.name.in_(names), *in_namespaces(c.namespace, namespaces))
    uids |= set(connection.scalars(named.order_by(c.created_at.desc()).limit(_MOST)))
    found = [row for row in runs.workflows(connection, uids) if not namespaces or row.namespace in namespaces]
    return sorted(found, key=lambda row: (row.created_at, row.version or 0), reverse=True)


def log_output(connection: Connection, workflow_uid: str, node_id: str, container: str) -> Output | None:
    c = outputs.c
    own = (c.workflow_uid == workflow_uid, c.node_id == node_id, c.latest, c.kind == "artifact")
    return next(iter(fetch(connection, Output, outputs, *own, c.name == f"{container}-logs")), None)


def claims_on(connection: Connection, log_key: str) -> list[tuple[Output, Workflow, bool]]:
    """Each task that names this archive as its log, with its workflow and whether it was reused."""
    found = fetch(connection, Output, outputs, outputs.c.log_key == log_key, outputs.c.latest)
    owners = {row.uid: row for row in runs.workflows(connection, {output.workflow_uid for output in found})}
    hits = select(attempts.c.uid).where(attempts.c.uid == outputs.c.pod_uid, attempts.c.cache_hit.is_not(None))
    memoized = select(nodes.c.node_id).where(
        nodes.c.workflow_uid == outputs.c.workflow_uid,
        nodes.c.node_id == outputs.c.node_id,
        nodes.c.body.contains('"hit":true'),
    )
    reuses = select(outputs.c.workflow_uid, outputs.c.node_id).where(
        outputs.c.log_key == log_key, hits.exists() | memoized.exists()
    )
    reused = {(uid, node_id) for uid, node_id in connection.execute(reuses)}
    return [
        (output, owners[output.workflow_uid], (output.workflow_uid, output.node_id) in reused)
        for output in found
        if output.workflow_uid in owners
    ]
