"""Rebuild the dirty marks from SQL, so that neither a lost message nor a wiped Redis leaves work undone."""

from caulk.core import plan
from caulk.core.plan import State
from caulk.effects.resubmit import DELETE
from caulk.services.passes import Wake
from caulk.settings import Settings
from caulk.store import dead_letters, ledger, runs
from caulk.store.database import Database
from caulk.workqueue import Key, Lane


def sweep(database: Database, settings: Settings, wake: Wake) -> None:
    keys: dict[Lane, set[Key]] = {Lane.RESCUE: set(), Lane.RECONCILE: set()}
    with database.read() as connection:
        for row in ledger.unfinished(connection):
            if row.action == DELETE and not row.acted_at:
                keys[Lane.RESCUE].add(Key(row.namespace, row.target, row.target_uid))
            else:
                keys[Lane.RECONCILE].add(Key(row.namespace, row.workflow, row.workflow_uid))
        if settings.enables(plan.RESUBMIT):
            failed = [a for a in runs.failed_and_present(connection) if settings.resubmit.all_pods or a.gpus]
            states = ledger.states(connection, plan.RESUBMIT, [attempt.uid for attempt in failed])
            undecided = (None, State.WOULD) if settings.acts(plan.RESUBMIT) else (None,)
            keys[Lane.RESCUE] |= {Key(a.namespace, a.name, a.uid) for a in failed if states.get(a.uid) in undecided}
        given_up = {lane: dead_letters.keys(connection, lane) for lane in keys}
    for lane, found in keys.items():
        covered = (key for key in found if not settings.namespaces or key.namespace in settings.namespaces)
        wake(lane, set(map(str, covered)) - given_up[lane])
