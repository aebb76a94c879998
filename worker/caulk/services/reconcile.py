"""One pass over one workflow."""

import time

from caulk.core.derive.rows import Attempt
from caulk.core.plan import State
from caulk.core.rules import aftercare
from caulk.effects.aftercare import Aftercare
from caulk.effects.cluster import Cluster
from caulk.effects.resubmit import DELETE
from caulk.store import derived, ledger
from caulk.store.database import Database
from caulk.workqueue import Key
from caulk_events import argo


class Reconcile:
    def __init__(self, database: Database, cluster: Cluster) -> None:
        self._database, self._cluster = database, cluster
        self._aftercare = Aftercare(cluster, database)

    def __call__(self, text: str) -> float | None:
        key = Key.parse(text)
        with self._database.read() as connection:
            rows = [row for row in ledger.acted_on(connection, [key.uid]) if row.action == DELETE and row.acted_at]
            attempts = derived.of_nodes(connection, Attempt, {(key.uid, row.node_id) for row in rows})
        last = {node: max(found, key=lambda attempt: attempt.age_order) for (_, node), found in attempts.items()}
        unconfirmed = [row for row in rows if row.state == State.INTENDED]
        ended = {r.node_id: r for r in rows if r.node_id in last and aftercare.may_have_stuck_result(last[r.node_id])}
        if not unconfirmed and not ended:
            return None
        workflow = self._cluster.read(argo.WORKFLOW, *key)
        waiting = [
            row for row in unconfirmed if not self._aftercare.confirm(row, workflow, attempts[key.uid, row.node_id])
        ]
        for node_id, row in ended.items():
            if workflow and aftercare.has_failed(node_id, workflow):
                self._aftercare.complete_result(row, workflow, last[node_id])
        if not waiting:
            return None
        # Argo needs about 10 s, but a suspended workflow can take days. Events wake the pass sooner.
        return min(max((time.time() - max(row.acted_at or 0 for row in waiting)) / 2, 2), 60)
