"""Compare a workflow's stored rows with those that its history gives, and make them the same."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Table

from caulk.domain.derive import outputs
from caulk.domain.derive.fold import Fold
from caulk.domain.derive.rows import Attempt, Execution, Node, Output, Report, Workflow
from caulk.domain.encoding import load
from caulk.features.replay.rebuilding import Rebuilding
from caulk.store import runs, schema, summaries
from caulk.store.statements import Difference, apply, compare, fetch, fetch_in
from caulk_events.keeplist import NodeStatus


class _Spec(msgspec.Struct, frozen=True):
    workflow_uid: str
    body: str


_TABLES: Mapping[Table, type[msgspec.Struct]] = {
    schema.workflows: Workflow,
    schema.specs: _Spec,
    schema.nodes: Node,
    schema.attempts: Attempt,
    schema.reports: Report,
    schema.outputs: Output,
    schema.executions: Execution,
}


def differences(connection: Connection, work: Rebuilding) -> Iterator[Difference]:
    uid, namespaces = work.uid, work.selection.namespaces
    for table, rebuilt in _rows(connection, uid, work.fold).items():
        owner = table.c.uid if table is schema.workflows else table.c.workflow_uid
        within = [table.c.namespace.in_(namespaces)] if namespaces else []
        yield from compare(table, fetch(connection, _TABLES[table], table, owner == uid, *within), rebuilt)


def write(connection: Connection, uid: str, found: Sequence[Difference]) -> None:
    """The caller holds the lock on derived rows. The summary is made again in any case, by today's settings."""
    apply(connection, found)
    summaries.outdate(connection, runs.workflows(connection, [uid]))


def _rows(connection: Connection, uid: str, fold: Fold) -> dict[Table, Sequence[Any]]:
    # The history has already bound each result to this workflow, also one that came before its pod.
    reports = [replace(report, workflow_uid=uid) for report in fold.reports.values()]
    workflow = fold.workflows.get(uid)
    if workflow is None:
        return {schema.reports: reports}
    nodes = fold.nodes.get(uid, {})
    attempts = [attempt for attempt in fold.attempts.values() if attempt.workflow_uid == uid]
    c = schema.reports.c
    strays = fetch_in(connection, Report, c.node_id, nodes, c.workflow_uid == "", c.namespace == workflow.namespace)
    by_node: dict[str, tuple[list[Attempt], list[Report]]] = defaultdict(lambda: ([], []))
    for attempt in attempts:
        by_node[attempt.node_id][0].append(attempt)
    for report in (*reports, *strays):
        by_node[report.node_id][1].append(report)
    return {
        schema.workflows: [workflow],
        schema.specs: [_Spec(uid, fold.specs[uid])] if uid in fold.specs else [],
        schema.nodes: [Node(uid, node_id, workflow.namespace, body) for node_id, body in nodes.items()],
        schema.attempts: attempts,
        schema.reports: reports,
        schema.executions: list(fold.executions.values()),
        schema.outputs: [
            row
            for node_id in {*nodes, *by_node}
            for row in outputs.derive(
                uid, node_id, cast(NodeStatus, load(nodes[node_id])) if node_id in nodes else None, *by_node[node_id]
            )
        ],
    }
