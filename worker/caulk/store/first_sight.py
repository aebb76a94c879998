"""Store the nodes of a large Workflow that is new to the store or lacked them, a few in each transaction.

Deriving them all at once would keep SQLite's lock from a rescue. Nothing relies on the nodes until the Workflow's row
says that it has them, and the event itself is stored afterwards as usual, so a crash in between loses nothing.
"""

from collections.abc import Callable, Iterator

from sqlalchemy import Connection

from caulk.domain import pods, workflows
from caulk.domain.derive import walls
from caulk.domain.derive.rows import Node, Workflow
from caulk.domain.encoding import dump
from caulk.domain.keys import Key
from caulk.store import derived, runs, schema
from caulk.store.database import Database
from caulk.store.statements import chunks, upsert
from caulk_events.models import Obj

NODES_AT_ONCE = 500


def store_nodes(
    database: Database, workflow: Obj, is_wanted: Callable[[Connection], bool] = lambda _connection: True
) -> Iterator[set[derived.NodeKey]]:
    """Yields the nodes of each transaction once it has committed."""
    if len(nodes := workflows.nodes(workflow)) <= NODES_AT_ONCE:
        return
    namespace, name, uid = Key.of(workflow)
    version = pods.version(workflow) or 0
    for some in chunks(nodes, NODES_AT_ONCE):
        rows = [Node(uid, node_id, namespace, dump(nodes[node_id])) for node_id in some]
        with database.write(derived.LOCK) as connection:
            known = runs.workflows(connection, [uid, walls.aside(uid, namespace)])
            if any(_has_nodes(row, version) or (row.uid, row.namespace) != (uid, namespace) for row in known):
                return
            if not is_wanted(connection):
                return
            upsert(connection, schema.workflows, [Workflow(uid, namespace, name)], keep=True)
            upsert(connection, schema.nodes, rows)
            derived.derive_outputs(connection, touched := {(uid, node_id) for node_id in some})
        yield touched


def _has_nodes(row: Workflow, version: int) -> bool:
    """That these must not replace piecemeal."""
    return bool(row.header) and (not row.nodes_missing or (row.nodes_version or 0) > version)
