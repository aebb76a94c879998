"""Stored pods that may need a rescue."""

from sqlalchemy import Connection, func, select, text

from caulk.domain import names
from caulk.domain.derive.rows import Attempt
from caulk.domain.keys import Key
from caulk.domain.starts import DELETE
from caulk.domain.verdicts import State
from caulk.store import derived, repeatable
from caulk.store.schema import attempts, ledger, unindexed, workflows
from caulk.store.statements import fetch
from caulk_events.keeplist import Pod


def pending(connection: Connection, *, after_init: bool = False) -> list[Attempt]:
    """Pods on a host that have not got past init or, with `after_init`, not as far as `main`."""
    beyond = attempts.c.main_started if after_init else attempts.c.init_finished
    present = text("phase = 'Pending' AND NOT deleted")
    return fetch(connection, Attempt, attempts, present, attempts.c.host.is_not(None), ~beyond)


def failed_and_present(connection: Connection) -> list[Attempt]:
    """Pods that failed to start and still exist, in workflows that have not ended."""
    running = select(workflows.c.uid).where(
        workflows.c.uid == attempts.c.workflow_uid, workflows.c.finished_at.is_(None)
    )
    return fetch(connection, Attempt, attempts, text("failure IS NOT NULL AND NOT deleted"), running.exists())


def earlier_tries(connection: Connection, pod: Pod, most: int) -> list[Attempt]:
    """Of a new pod's task, if that is repeatable: those of its own node and of the tries before it, latest first."""
    key, (node_id, name) = Key.workflow_of(pod), names.node_of(pod)
    suffix = names.retry_suffix(name)
    numbers = range(names.try_number(name) or 0)[-most:]
    ids = {node_id, *(names.node_id(key.name, f"{name.removesuffix(suffix)}({number})") for number in numbers)}
    found = derived.of_nodes(connection, Attempt, {(key.uid, each) for each in ids})
    ran = [each for own in found.values() for each in own if each.namespace == key.namespace and each.init_finished]
    return sorted(repeatable.claimed(connection, ran), key=lambda each: each.age_order, reverse=True)


def oldest_unconfirmed(connection: Connection, workflow_uid: str) -> float | None:
    """When the first of the workflow's pods was deleted whose replacement is not confirmed."""
    c = ledger.c
    query = select(func.min(c.acted_at)).where(c.workflow_uid == workflow_uid, c.action == DELETE)
    oldest: float | None = connection.scalar(query.where(unindexed(c.state) == State.INTENDED.value))
    return oldest
