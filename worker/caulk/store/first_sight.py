"""Store the nodes of a large Workflow that is new to the store, a few in each transaction.

Deriving them all at once would keep SQLite's lock from a rescue. Nothing reads a node until its Workflow has a header,
and the event itself is stored afterwards as usual, so a crash in between loses nothing.
"""

from collections.abc import Iterator

from caulk.domain import workflows
from caulk.domain.derive import walls
from caulk.domain.derive.rows import Node, Workflow
from caulk.domain.encoding import dump
from caulk.domain.keys import Key
from caulk.store import derived, runs, schema
from caulk.store.database import Database
from caulk.store.statements import chunks, upsert
from caulk_events.models import Obj

NODES_AT_ONCE = 500


def store_nodes(database: Database, workflow: Obj) -> Iterator[set[derived.NodeKey]]:
    """Yields the nodes of each transaction once it has committed."""
    if len(nodes := workflows.nodes(workflow)) <= NODES_AT_ONCE:
        return
    namespace, name, uid = Key.of(workflow)
    for some in chunks(nodes, NODES_AT_ONCE):
        rows = [Node(uid, node_id, namespace, dump(nodes[node_id])) for node_id in some]
        with database.write(derived.LOCK) as connection:
            known = runs.workflows(connection, [uid, walls.aside(uid, namespace)])
            if any(row.header or (row.uid, row.namespace) != (uid, namespace) for row in known):
                return
            upsert(connection, schema.workflows, [Workflow(uid, namespace, name)], keep=True)
            upsert(connection, schema.nodes, rows)
            derived.derive_outputs(connection, touched := {(uid, node_id) for node_id in some})
        yield touched
