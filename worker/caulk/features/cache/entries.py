"""Stop serving entries. They are in caulk's own store, so each change commits with its ledger row."""

from collections.abc import Sequence

from caulk.domain.keys import Key
from caulk.domain.verdicts import Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.actions import Actions
from caulk.features.cache import store
from caulk.features.cache.logic.reasons import Reason

STORE_ENTRY, DROP_ENTRY = "store-entry", "drop-entry"


def drop(
    actions: Actions, entries: Sequence[store.Entry], reason: Reason, why: str, at: float, *, acting: bool = True
) -> None:
    if not entries:
        return
    with actions.transaction() as connection:
        for entry in entries:
            if not acting or store.drop(connection, entry.pod_uid, reason.value):
                workflow = Key(entry.namespace, entry.workflow, entry.workflow_uid)
                target = Target(f"entry/{entry.pod_uid}", f"entry {entry.key[:12]}", workflow, task=entry.task)
                wish = Wish(DROP_ENTRY, target, Verdict(True, reason, why), {"entry": entry.pod_uid, "key": entry.key})
                actions.record(connection, wish, acting=acting, again_at=at)
