"""Fold events into the stored rows, and derive again the outputs of the nodes that they touch."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from caulk.domain import pods
from caulk.domain.derive import outputs, walls
from caulk.domain.derive.fold import Fold
from caulk.domain.derive.rows import Attempt, Execution, Node, Report, Workflow
from caulk.domain.encoding import load
from caulk.store import claims, schema, summaries
from caulk.store.database import now_of
from caulk.store.statements import chunks, delete_pairs, fetch_in, fetch_pairs, upsert
from caulk_events import argo, kueue
from caulk_events.models import Event
from caulk_events.trim import derived_uid

#: The name of the lock under which derived rows change.
LOCK = "derive"

#: A workflow's UID and a node's ID.
NodeKey = tuple[str, str]
K = TypeVar("K")
V = TypeVar("V")
OfNode = TypeVar("OfNode", Node, Attempt, Report)

_history = schema.history.c
_UNBOUND = select(_history.id, _history.namespace, _history.body).where(
    _history.workflow_uid == "",
    _history.kind == argo.TASK_RESULT,
    *(column.in_(bindparam(f"{column.name}s", expanding=True)) for column in (_history.namespace, _history.name)),
)
_BIND = schema.history.update().where(_history.id == bindparam("event")).values(workflow_uid=bindparam("owner"))


def ingest(
    connection: Connection, events: Sequence[Event], *, live: bool = False, impostors: list[Event] | None = None
) -> set[NodeKey]:
    """Returns the nodes whose status, attempts or reports changed. The caller holds `LOCK`."""
    before, touched = _load(connection, events), set[NodeKey]()
    if contested := _contested(before, events):
        touched = settle(connection, contested)
        before = _load(connection, events)
    fold = Fold(
        live=live,
        workflows=dict(before.workflows),
        nodes=dict(before.nodes),
        attempts=dict(before.attempts),
        reports=dict(before.reports),
        executions=dict(before.executions),
        named=before.named,
        impostors=[] if impostors is None else impostors,
    )
    fold.add(events)
    now = now_of(connection)
    records = [record if record.at else replace(record, at=now) for record in fold.history]
    upsert(connection, schema.history, records, ("digest", "type"), keep=True)
    upsert(connection, schema.workflows, changed := _changed(before.workflows, fold.workflows))
    upsert(connection, schema.executions, read := _changed(before.executions, fold.executions))
    upsert(connection, schema.specs, [{"workflow_uid": uid, "body": body} for uid, body in fold.specs.items()])
    touched |= _save_nodes(connection, before, fold) | _save_attempts(connection, before, fold)
    touched |= _save_reports(connection, before, fold)
    derive_outputs(connection, touched)
    uids = {*(uid for uid, _ in touched), *(row.uid for row in changed), *(row.workflow_uid for row in read)}
    runs = [fold.workflows[uid] for uid in uids & fold.workflows.keys()]
    runs += fetch_in(connection, Workflow, schema.workflows.c.uid, uids - fold.workflows.keys())
    if live:
        summaries.outdate_live(connection, before.workflows, runs)
    else:
        summaries.outdate(connection, runs)
    return touched


def _changed(before: Mapping[K, V], after: Mapping[K, V]) -> list[V]:
    return [row for key, row in after.items() if before.get(key) != row]


def settle(connection: Connection, owners: Mapping[str, str]) -> set[NodeKey]:
    """Give each workflow's UID to the namespace that owns it, and derive the outputs of what has moved."""
    touched = {key for uid, namespace in owners.items() for key in claims.settle(connection, uid, namespace)}
    derive_outputs(connection, touched)
    return touched


def restore(connection: Connection, owners: Mapping[str, str]) -> None:
    """For revision 0002, in which a takeover also forgot the Workflow's version, so that an older one could win."""
    settle(connection, owners)
    for uid in owners:
        ingest(connection, claims.newest_state(connection, uid))


def _contested(stored: Fold, events: Sequence[Event]) -> dict[str, str]:
    """The namespace of each Workflow whose UID another namespace was the first to claim."""
    rows = stored.workflows
    return {
        uid: meta["namespace"]
        for meta in (event.object["metadata"] for event in reversed(events) if event.kind == argo.WORKFLOW)
        if walls.aside(uid := meta["uid"], meta["namespace"]) in rows
        or (uid in rows and rows[uid].namespace != meta["namespace"])
    }


def _load(connection: Connection, events: Sequence[Event]) -> Fold:
    uids: dict[str, set[str]] = defaultdict(set)
    claimed: set[tuple[str, str]] = set()
    unowned, executions = set(), set()
    for event in (event for event in events if event.kind in (*argo.DERIVED_FROM, kueue.WORKLOAD)):
        meta = event.object["metadata"]
        namespace, owner = meta.get("namespace", ""), pods.owner_uid(event.object, argo.WORKFLOW)
        uids[event.kind].add(meta.get("uid", ""))
        if event.kind == argo.EXECUTION:
            executions.add((namespace, meta["uid"]))
        if event.kind == argo.WORKFLOW:
            claimed.add((meta["uid"], namespace))
        elif event.kind == argo.TASK_RESULT and (pod_uid := pods.owner_uid(event.object, argo.POD)):
            uids[argo.POD].add(pod_uid)
        else:
            if not owner:
                unowned.add(name := meta.get("labels", {}).get(argo.WORKFLOW_LABEL, ""))
                owner = derived_uid(argo.WORKFLOW, namespace, name)
            claimed.add((owner, namespace))
    fold = Fold()
    fold.attempts = {row.uid: row for row in fetch_in(connection, Attempt, schema.attempts.c.uid, uids[argo.POD])}
    claimed |= {(attempt.workflow_uid, attempt.namespace) for attempt in fold.attempts.values()}
    namesakes = fetch_in(connection, Workflow, schema.workflows.c.name, unowned)
    fold.named = {(w.namespace, w.name): w.uid for w in sorted(namesakes, key=lambda row: row.created_at)}
    wanted = {spelling for uid, namespace in claimed for spelling in (uid, walls.aside(uid, namespace))}
    workflows = fetch_in(connection, Workflow, schema.workflows.c.uid, wanted)
    fold.workflows = {row.uid: row for row in (*namesakes, *workflows)}
    for node in fetch_in(connection, Node, schema.nodes.c.workflow_uid, uids[argo.WORKFLOW]):
        fold.nodes.setdefault(node.workflow_uid, {})[node.node_id] = node.body
    reports = fetch_in(connection, Report, schema.reports.c.uid, uids[argo.POD] | uids[argo.TASK_RESULT])
    fold.reports = {(row.uid, row.written_at): row for row in reports}
    read = fetch_pairs(connection, Execution, schema.executions.c.namespace, schema.executions.c.uid, executions)
    fold.executions = {(row.namespace, row.uid): row for row in read}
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
        replace(report, workflow_uid=pod.workflow_uid)
        for report in strays
        if (pod := fold.attempts.get(report.pod_uid or "")) and pod.namespace == report.namespace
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
            for identifier, namespace, body in connection.execute(_UNBOUND, wanted).all()
            if (owner := fold.attempts.get(pods.owner_uid(load(body), argo.POD) or "")) and owner.namespace == namespace
        ]
        if moves:
            connection.execute(_BIND, moves)


def derive_outputs(connection: Connection, touched: Collection[NodeKey]) -> None:
    for keys in chunks(sorted(touched), 500):
        nodes = of_nodes(connection, Node, keys)
        attempts = of_nodes(connection, Attempt, keys)
        reports = of_nodes(connection, Report, [*keys, *(("", node_id) for _, node_id in keys)])
        rows = []
        for key in keys:
            node = next(iter(nodes[key]), None)
            strays = [report for report in reports["", key[1]] if node and report.namespace == node.namespace]
            rows += outputs.derive(*key, node.status if node else None, attempts[key], reports[key] + strays)
        delete_pairs(connection, schema.outputs.c.workflow_uid, schema.outputs.c.node_id, keys)
        upsert(connection, schema.outputs, rows)


def of_nodes(connection: Connection, row: type[OfNode], keys: Iterable[NodeKey]) -> dict[NodeKey, list[OfNode]]:
    """The rows of each node. Asking for a node that has none gives an empty list."""
    table = {Node: schema.nodes, Attempt: schema.attempts, Report: schema.reports}[row]
    found: dict[NodeKey, list[OfNode]] = defaultdict(list)
    for each in fetch_pairs(connection, row, table.c.workflow_uid, table.c.node_id, set(keys)):
        found[each.workflow_uid, each.node_id].append(each)
    return found
