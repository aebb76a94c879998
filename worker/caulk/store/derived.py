"""Fold events into the stored rows, and derive again the outputs of the nodes that they touch."""

import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from caulk.core import pods
from caulk.core.derive import outputs
from caulk.core.derive.fold import Fold
from caulk.core.derive.rows import Attempt, Node, Report, Workflow
from caulk.core.encoding import load
from caulk.store import schema
from caulk.store.statements import chunks, delete_pairs, fetch_in, fetch_pairs, upsert
from caulk_events import argo
from caulk_events.models import Event

#: The name of the lock under which derived rows change.
LOCK = "derive"

#: A workflow's UID and a node's ID.
NodeKey = tuple[str, str]
K = TypeVar("K")
V = TypeVar("V")
OfNode = TypeVar("OfNode", Node, Attempt, Report)

_history = schema.history.c
_UNBOUND = select(_history.id, _history.body).where(
    _history.workflow_uid == "",
    _history.kind == argo.TASK_RESULT,
    *(column.in_(bindparam(f"{column.name}s", expanding=True)) for column in (_history.namespace, _history.name)),
)
_BIND = schema.history.update().where(_history.id == bindparam("event")).values(workflow_uid=bindparam("owner"))


def ingest(connection: Connection, events: Sequence[Event], *, live: bool = False) -> set[NodeKey]:
    """Returns the nodes whose status, attempts or reports changed. The caller holds `LOCK`."""
    before = _load(connection, events)
    fold = Fold(
        live=live,
        workflows=dict(before.workflows),
        nodes=dict(before.nodes),
        attempts=dict(before.attempts),
        reports=dict(before.reports),
        named=before.named,
    )
    fold.add(events)
    now = time.time()
    records = [record if record.at else replace(record, at=now) for record in fold.history]
    upsert(connection, schema.history, records, ("digest", "type"), keep=True)
    upsert(connection, schema.workflows, _changed(before.workflows, fold.workflows))
    upsert(connection, schema.specs, [{"workflow_uid": uid, "body": body} for uid, body in fold.specs.items()])
    touched = _save_nodes(connection, before, fold) | _save_attempts(connection, before, fold)
    touched |= _save_reports(connection, before, fold)
    _derive_outputs(connection, touched)
    return touched


def _changed(before: Mapping[K, V], after: Mapping[K, V]) -> list[V]:
    return [row for key, row in after.items() if before.get(key) != row]


def _load(connection: Connection, events: Sequence[Event]) -> Fold:
    uids: dict[str, set[str]] = defaultdict(set)
    owners, unowned = set(), set()
    for event in events:
        if event.kind not in argo.KINDS:
            continue
        meta = event.object["metadata"]
        uids[event.kind].add(meta["uid"])
        if pod_uid := pods.owner_uid(event.object, argo.POD):
            uids[argo.POD].add(pod_uid)
        elif workflow_uid := pods.owner_uid(event.object, argo.WORKFLOW):
            owners.add(workflow_uid)
        elif event.kind != argo.WORKFLOW:
            unowned.add(meta.get("labels", {}).get(argo.WORKFLOW_LABEL, ""))
    fold = Fold()
    fold.attempts = {row.uid: row for row in fetch_in(connection, Attempt, schema.attempts.c.uid, uids[argo.POD])}
    owners |= uids[argo.WORKFLOW] | {attempt.workflow_uid for attempt in fold.attempts.values()}
    namesakes = fetch_in(connection, Workflow, schema.workflows.c.name, unowned)
    fold.named = {(w.namespace, w.name): w.uid for w in sorted(namesakes, key=lambda row: row.created_at)}
    workflows = fetch_in(connection, Workflow, schema.workflows.c.uid, owners)
    fold.workflows = {row.uid: row for row in (*namesakes, *workflows)}
    for node in fetch_in(connection, Node, schema.nodes.c.workflow_uid, uids[argo.WORKFLOW]):
        fold.nodes.setdefault(node.workflow_uid, {})[node.node_id] = node.body
    reports = fetch_in(connection, Report, schema.reports.c.uid, uids[argo.POD] | uids[argo.TASK_RESULT])
    fold.reports = {(row.uid, row.written_at): row for row in reports}
    return fold


def _save_nodes(connection: Connection, before: Fold, fold: Fold) -> set[NodeKey]:
    changed: list[Node] = []
    removed: list[NodeKey] = []
    for uid, nodes in fold.nodes.items():
        old, namespace = before.nodes.get(uid, {}), fold.workflows[uid].namespace
        changed += (Node(uid, node, namespace, body) for node, body in nodes.items() if old.get(node) != body)
        removed += ((uid, node) for node in old if node not in nodes)
    upsert(connection, schema.nodes, changed)
    delete_pairs(connection, schema.nodes.c.workflow_uid, schema.nodes.c.node_id, removed)
    return {(node.workflow_uid, node.node_id) for node in changed} | set(removed)


def _bearing(attempt: Attempt | None) -> object:
    """What an attempt contributes to its node's outputs, and to the rules that follow it."""
    return attempt and (
        attempt.workflow_uid,
        attempt.node_id,
        attempt.created_at,
        attempt.exit_code,
        attempt.main_ended_at,
        attempt.main_started,
        attempt.deleted,
        attempt.phase,
    )


def _save_attempts(connection: Connection, before: Fold, fold: Fold) -> set[NodeKey]:
    changed = _changed(before.attempts, fold.attempts)
    upsert(connection, schema.attempts, changed)
    pairs = ((before.attempts.get(new.uid), new) for new in changed)
    return {
        (a.workflow_uid, a.node_id) for old, new in pairs if _bearing(old) != _bearing(new) for a in (old, new) if a
    }


def _save_reports(connection: Connection, before: Fold, fold: Fold) -> set[NodeKey]:
    """Up to Argo 3.5.1 a result names only its pod, so it finds its workflow when that pod is seen."""
    changed = _changed(before.reports, fold.reports)
    upsert(connection, schema.reports, changed)
    reports = schema.reports
    new = [attempt for uid, attempt in fold.attempts.items() if uid not in before.attempts]
    strays = itertools.chain(*of_nodes(connection, Report, (("", attempt.node_id) for attempt in new)).values())
    adopted = [
        replace(report, workflow_uid=fold.attempts[report.pod_uid].workflow_uid)
        for report in strays
        if report.pod_uid in fold.attempts
    ]
    upsert(connection, reports, adopted)
    _adopt_events(connection, new, fold)
    touched = {(report.workflow_uid, report.node_id) for report in (*changed, *adopted) if report.workflow_uid}
    # Any namesake node in its namespace may have been lent a stray result.
    lent = {(r.namespace, r.node_id) for r in (*(report for report in changed if not report.workflow_uid), *adopted)}
    namesakes = fetch_pairs(connection, Node, schema.nodes.c.namespace, schema.nodes.c.node_id, lent)
    return touched | {(node.workflow_uid, node.node_id) for node in namesakes}


def _adopt_events(connection: Connection, new: Sequence[Attempt], fold: Fold) -> None:
    """Every event of such a result moves, or a replay and a purge would each see only a part of it."""
    for chunk in chunks(new):
        wanted = {"namespaces": list({each.namespace for each in chunk}), "names": [each.node_id for each in chunk]}
        moves = [
            {"event": identifier, "owner": owner.workflow_uid}
            for identifier, body in connection.execute(_UNBOUND, wanted).all()
            if (owner := fold.attempts.get(pods.owner_uid(load(body), argo.POD) or ""))
        ]
        if moves:
            connection.execute(_BIND, moves)


def _derive_outputs(connection: Connection, touched: Collection[NodeKey]) -> None:
    for keys in chunks(sorted(touched), 500):
        nodes = of_nodes(connection, Node, keys)
        attempts = of_nodes(connection, Attempt, keys)
        reports = of_nodes(connection, Report, [*keys, *(("", node_id) for _, node_id in keys)])
        rows = []
        for key in keys:
            node = next(iter(nodes[key]), None)
            strays = [report for report in reports["", key[1]] if node and report.namespace == node.namespace]
            body = load(node.body) if node else None
            rows += outputs.derive(*key, body, attempts[key], reports[key] + strays)
        delete_pairs(connection, schema.outputs.c.workflow_uid, schema.outputs.c.node_id, keys)
        upsert(connection, schema.outputs, rows)


def of_nodes(connection: Connection, row: type[OfNode], keys: Iterable[NodeKey]) -> dict[NodeKey, list[OfNode]]:
    """The rows of each node. Asking for a node that has none gives an empty list."""
    table = {Node: schema.nodes, Attempt: schema.attempts, Report: schema.reports}[row]
    found: dict[NodeKey, list[OfNode]] = defaultdict(list)
    for each in fetch_pairs(connection, row, table.c.workflow_uid, table.c.node_id, set(keys)):
        found[each.workflow_uid, each.node_id].append(each)
    return found
