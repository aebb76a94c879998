"""Stored pods that may need a rescue."""

from sqlalchemy import Connection, func, select, text

from caulk.domain.derive.rows import Attempt
from caulk.domain.starts import DELETE
from caulk.domain.verdicts import State
from caulk.store.schema import attempts, ledger, unindexed, workflows
from caulk.store.statements import fetch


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


def oldest_unconfirmed(connection: Connection, workflow_uid: str) -> float | None:
    """When the first of the workflow's pods was deleted whose replacement is not confirmed."""
    c = ledger.c
    query = select(func.min(c.acted_at)).where(c.workflow_uid == workflow_uid, c.action == DELETE)
    oldest: float | None = connection.scalar(query.where(unindexed(c.state) == State.INTENDED.value))
    return oldest
