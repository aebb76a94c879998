"""Compare a workflow's stored rows with those that its history gives, and make them the same."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Table, and_, bindparam

from caulk.domain.derive import outputs
from caulk.domain.derive.fold import Fold
from caulk.domain.derive.rows import Attempt, Node, Output, Report, Workflow
from caulk.domain.encoding import load
from caulk.features.replay.rebuilding import Rebuilding
from caulk.store import schema
from caulk.store.statements import fetch, fetch_in, upsert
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
}


class Difference(NamedTuple):
    table: Table
    key: tuple[str, ...]
    stored: msgspec.Struct | None
    rebuilt: msgspec.Struct | None


def differences(connection: Connection, work: Rebuilding) -> Iterator[Difference]:
    uid, namespaces = work.uid, work.selection.namespaces
    for table, rebuilt in _rows(connection, uid, work.fold).items():
        owner = table.c.uid if table is schema.workflows else table.c.workflow_uid
        within = [table.c.namespace.in_(namespaces)] if namespaces else []
        before = _by_key(table, fetch(connection, _TABLES[table], table, owner == uid, *within))
        after = _by_key(table, rebuilt)
        for key in sorted(before.keys() | after.keys()):
            if before.get(key) != after.get(key):
                yield Difference(table, key, before.get(key), after.get(key))


def write(connection: Connection, found: Sequence[Difference]) -> None:
    """The caller holds the lock on derived rows."""
    for table in _TABLES:
        own = [difference for difference in found if difference.table is table]
        upsert(connection, table, [difference.rebuilt for difference in own if difference.rebuilt])
        names = [f"old_{column.name}" for column in table.primary_key]
        if gone := [dict(zip(names, difference.key, strict=True)) for difference in own if not difference.rebuilt]:
            matches = (column == bindparam(name) for column, name in zip(table.primary_key, names, strict=True))
            connection.execute(table.delete().where(and_(*matches)), gone)


def _by_key(table: Table, rows: Sequence[Any]) -> dict[tuple[str, ...], msgspec.Struct]:
    names = [column.name for column in table.primary_key]
    return {tuple(getattr(row, name) for name in names): row for row in rows}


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
        schema.outputs: [
            row
            for node_id in {*nodes, *by_node}
            for row in outputs.derive(
                uid, node_id, cast(NodeStatus, load(nodes[node_id])) if node_id in nodes else None, *by_node[node_id]
            )
        ],
    }
