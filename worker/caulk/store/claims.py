"""Move rows that lie under the UID of another namespace's workflow. `domain/derive/walls.py` says where they belong."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection, Table, select

from caulk.domain import pods
from caulk.domain.derive import walls
from caulk.domain.derive.fold import Fold
from caulk.domain.derive.parts import Parts
from caulk.domain.derive.rows import Node, Record, Report, Workflow
from caulk.domain.encoding import dump, load
from caulk.store import runs, schema, summaries
from caulk.store.schema import attempts, cache_entries, history, nodes, outputs, pruned, reports, specs, workflows
from caulk.store.statements import fetch, upsert
from caulk_events import argo
from caulk_events.models import Event, EventType, Obj
from caulk_events.trim import derived_uid

#: The tables of what names a workflow as its owner.
_CHILDREN = (history, attempts, reports, schema.executions, schema.evidence, cache_entries)


def mixed(connection: Connection) -> dict[str, str]:
    """The workflows that have rows of several namespaces, with the one in which each is stored. It reads all rows."""
    c, found = workflows.c, dict[str, str]()
    for table in (*_CHILDREN, nodes, pruned):
        foreign = select(c.uid, c.namespace).where(table.c.workflow_uid == c.uid, table.c.namespace != c.namespace)
        found.update(connection.execute(foreign.distinct()).all())
    headers = select(c.uid, c.namespace, c.header).where(c.header.is_not(None)).execution_options(yield_per=500)
    for uid, namespace, header in connection.execute(headers):
        if load(header).get("metadata", {}).get("namespace", namespace) != namespace:
            found[uid] = namespace
    return found


def settle(connection: Connection, uid: str, claimant: str) -> set[tuple[str, str]]:
    """Give a UID to the namespace of its stored Workflow, or else to `claimant`. Returns the nodes to derive again."""
    row = _from_own_header(connection, uid)
    namespace = row.namespace if row else claimant
    connection.execute(nodes.update().where(nodes.c.workflow_uid == uid).values(namespace=namespace))
    of_it = pruned.update().where(pruned.c.workflow_uid == uid, pruned.c.namespace != namespace)
    connection.execute(of_it.values(namespace=namespace))
    strangers = {
        other
        for table in _CHILDREN
        for other in connection.scalars(select(table.c.namespace).where(table.c.workflow_uid == uid).distinct())
    } - {namespace}
    for other in strangers:
        _move(connection, other, uid, walls.aside(uid, other))
        _unbind_results(connection, walls.aside(uid, other))
    displaced = [walls.aside(uid, namespace), *_filed_by_name(connection, row)]
    for each in displaced:
        _move(connection, namespace, each, uid)
    concerned = [uid, *displaced, *(walls.aside(uid, other) for other in strangers)]
    fold = Fold(workflows={uid: row} if row else {})
    for each in concerned:
        for child in _children(connection, each):
            fold.mention(each, child)
    connection.execute(workflows.delete().where(workflows.c.uid.in_(concerned)))
    for table in (outputs, schema.todo, *schema.SUMMARY):
        connection.execute(table.delete().where(table.c.workflow_uid.in_(concerned)))
    upsert(connection, workflows, list(fold.workflows.values()))
    summaries.outdate(connection, fold.workflows.values())
    return {
        (workflow_uid, node_id)
        for table in (nodes, attempts, reports)
        for workflow_uid, node_id in connection.execute(
            select(table.c.workflow_uid, table.c.node_id).where(table.c.workflow_uid.in_(concerned))
        )
    }


def newest_state(connection: Connection, uid: str) -> list[Event]:
    """Of a Workflow, as its history has it. Empty if that is pruned."""
    records = fetch(connection, Record, history, history.c.workflow_uid == uid, history.c.kind == argo.WORKFLOW)
    records = [each for each in records if each.type != EventType.VANISHED]
    if not records or any(each.type == EventType.RESTORED for each in records):
        return []
    chain, by_digest = [max(records, key=lambda each: pods.version(_header(each)) or 0)], {r.digest: r for r in records}
    while base := chain[-1].base:
        if base not in by_digest:
            return []
        chain.append(by_digest.pop(base))
    parts = reduce(Parts.patched, (link.body for link in chain[-2::-1]), Parts.of(load(chain[-1].body)))
    return [Event(kind=argo.WORKFLOW, type=EventType(chain[0].type), at=chain[0].at, object=parts.whole())]


def _header(record: Record) -> Obj:
    obj = load(record.body)
    return obj["header"] if record.base else obj


def _move(connection: Connection, namespace: str, source: str, target: str) -> None:
    for table in _CHILDREN:
        _refile(connection, table, target, table.c.workflow_uid == source, table.c.namespace == namespace)


def _refile(connection: Connection, table: Table, target: str, *conditions: Any) -> None:
    connection.execute(table.update().where(*conditions).values(workflow_uid=target))


def _from_own_header(connection: Connection, uid: str) -> Workflow | None:
    """The row that the Workflow's own word gives. None if only its pods and results were seen."""
    stored = next(iter(runs.workflows(connection, [uid])), None)
    if stored and stored.header:
        return replace(stored, namespace=load(stored.header)["metadata"]["namespace"])
    own = fetch(connection, Node, nodes, nodes.c.workflow_uid == uid)
    records = fetch(connection, Record, history, history.c.workflow_uid == uid, history.c.kind == argo.WORKFLOW)
    fold = Fold()
    for record in sorted(records, key=lambda record: record.at or 0):
        fold.add([Event(kind=record.kind, type=EventType(record.type), object=_header(record))])
    if (row := fold.workflows.get(uid)) is None:
        # Its history is pruned. The root node's ID is the workflow's name, with which the others begin.
        return Workflow(uid, own[0].namespace, min((node.node_id for node in own), key=len)) if own else None
    if row.header is None:
        return row
    spec = connection.scalar(select(specs.c.body).where(specs.c.workflow_uid == uid))
    whole = Parts(row.header, spec or dump({}), {node.node_id: node.body for node in own}).whole()
    fold.add([Event(kind=argo.WORKFLOW, type=EventType.MODIFIED, object=whole)])
    return fold.workflows[uid]


def _filed_by_name(connection: Connection, row: Workflow | None) -> list[str]:
    """Where revision 0002 put a workflow's own pods and results once another namespace had its UID."""
    if row is None:
        return []
    uid = derived_uid(argo.WORKFLOW, row.namespace, row.name)
    unseen = any(other.header is None for other in runs.workflows(connection, [uid]))
    owners = (pods.owner_uid(child, argo.WORKFLOW) for child in _children(connection, uid))
    return [uid] if unseen and uid != row.uid and row.uid in owners else []


def _unbind_results(connection: Connection, uid: str) -> None:
    """A result that names another namespace's pod as its owner belongs to no workflow."""
    own = {None, *connection.scalars(select(attempts.c.uid).where(attempts.c.workflow_uid == uid))}
    results = fetch(connection, Record, history, history.c.workflow_uid == uid, history.c.kind == argo.TASK_RESULT)
    strays = {each.uid for each in results if pods.owner_uid(load(each.body), argo.POD) not in own}
    written = fetch(connection, Report, reports, reports.c.workflow_uid == uid)
    for stray in strays | {each.uid for each in written if each.pod_uid not in own}:
        for table in (history, reports):
            _refile(connection, table, "", table.c.workflow_uid == uid, table.c.uid == stray)


def _children(connection: Connection, uid: str) -> Iterator[Obj]:
    """Each stored state of what names the workflow as its owner."""
    recorded = select(history.c.kind, history.c.body).where(history.c.workflow_uid == uid).order_by(history.c.id)
    for kind, body in connection.execute(recorded.where(history.c.kind != argo.WORKFLOW)).all():
        child = load(body)
        if kind != argo.TASK_RESULT or not pods.owner_uid(child, argo.POD):
            yield child
    yield from (load(attempt.body) for attempt in runs.attempts(connection, uid))
