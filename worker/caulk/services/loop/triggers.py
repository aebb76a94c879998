"""What newly stored events call for. A healthy workflow that is neither cached nor queued needs no pass."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection

from caulk.core import plan
from caulk.services import metadata
from caulk.services.cache import upkeep
from caulk.services.queueing import upkeep as queueing
from caulk.services.resubmit import placement
from caulk.settings import Settings
from caulk.store import ledger
from caulk.store.derived import NodeKey
from caulk.workqueue import Key, Lane
from caulk_events import argo
from caulk_events.models import Event

Work = set[tuple[Lane, Key]]


def after(connection: Connection, settings: Settings, events: Sequence[Event], touched: Collection[NodeKey]) -> Work:
    """Write the ledger rows of admission patches, and return the keys to wake once this has committed."""
    placement.record(connection, events)
    upkeep.record_hits(connection, events)
    metadata.record(connection, events)
    uids = {uid for uid, _ in touched}
    dirty = {
        Key(row.namespace, row.workflow, row.workflow_uid)
        for row in ledger.acted_on(connection, uids)
        if (row.workflow_uid, row.node_id) in touched
    }
    if settings.enables(plan.CACHE):
        dirty |= upkeep.dirty(connection, uids | upkeep.stored_by_kfp(events))
    if settings.enables(plan.METADATA):
        dirty |= metadata.dirty(connection, settings, events)
    if settings.enables(plan.QUEUEING):
        dirty |= queueing.after(connection, settings, events)
    if settings.enables(plan.RETRY):
        workflows = (event.object for event in events if event.kind == argo.WORKFLOW)
        dirty |= {Key.of(each) for each in workflows if each.get("status", {}).get("phase") in argo.FAILED_PHASES}
    work = {(Lane.RECONCILE, key) for key in dirty}
    if settings.enables(plan.RESUBMIT):
        # The watcher has woken these already, unless it died just after the append.
        suspects = {Key.of(e.object) for e in events if e.kind == argo.POD and settings.resubmit.suspects(e.object)}
        judged = ledger.states(connection, plan.RESUBMIT, [key.uid for key in suspects])
        work |= {(Lane.RESCUE, key) for key in suspects if key.uid not in judged}
    return work
