"""Stop serving entries. They are in caulk's own store, so each change commits with its ledger row."""

from collections.abc import Sequence

from caulk.core import plan
from caulk.core.encoding import dump
from caulk.core.plan import State
from caulk.core.reasons import Reason
from caulk.store import cache, ledger
from caulk.store.database import Database
from caulk.store.ledger import Action

STORE_ENTRY, DROP_ENTRY = "store-entry", "drop-entry"


def drop(
    database: Database, entries: Sequence[cache.Entry], reason: Reason, why: str, at: float, *, acting: bool = True
) -> None:
    if not entries:
        return
    with database.write(ledger.LOCK) as connection:
        for entry in entries:
            if acting and not cache.drop(connection, entry.pod_uid, reason.value):
                continue
            row = Action(
                rule=plan.CACHE,
                action=DROP_ENTRY,
                target_uid=f"entry/{entry.pod_uid}",
                target=f"entry {entry.key[:12]}",
                namespace=entry.namespace,
                workflow_uid=entry.workflow_uid,
                workflow=entry.workflow,
                task=entry.task,
                state=(State.DONE if acting else State.WOULD).value,
                reason=reason.value,
                message=why,
                inputs=dump({"entry": entry.pod_uid, "key": entry.key}),
                at=at,
                updated_at=at,
            )
            ledger.record_again(connection, row)
