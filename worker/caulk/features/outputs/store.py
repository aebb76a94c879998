"""What the ledger has on one run."""

from sqlalchemy import Connection, func, select

from caulk.domain import starts
from caulk.domain.verdicts import State
from caulk.store.ledger import of_workflow
from caulk.store.schema import ledger

_c = ledger.c


def decisions(connection: Connection, namespace: str, workflow_uid: str) -> int:
    return connection.scalar(select(func.count()).where(of_workflow(namespace, workflow_uid))) or 0


def resubmitted(connection: Connection, namespace: str, workflow_uid: str) -> set[str]:
    """The UIDs of the workflow's pods that caulk deleted and Argo replaced."""
    done = (of_workflow(namespace, workflow_uid), _c.action == starts.DELETE, _c.state == State.DONE)
    return set(connection.scalars(select(_c.target_uid).where(*done)))
