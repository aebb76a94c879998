"""What the ledger has on one run."""

from sqlalchemy import Connection, func, select

from caulk.domain import starts
from caulk.domain.derive.rows import Workflow
from caulk.domain.verdicts import State
from caulk.store.evidence import LOG
from caulk.store.ledger import of_workflow
from caulk.store.schema import evidence, ledger

_c = ledger.c


def decisions(connection: Connection, namespace: str, workflow_uid: str) -> int:
    return connection.scalar(select(func.count()).where(of_workflow(namespace, workflow_uid))) or 0


def resubmitted(connection: Connection, namespace: str, workflow_uid: str) -> set[str]:
    """The UIDs of the workflow's pods that caulk deleted and Argo replaced."""
    done = (of_workflow(namespace, workflow_uid), _c.action == starts.DELETE, _c.state == State.DONE, ~_c.unaided)
    return set(connection.scalars(select(_c.target_uid).where(*done)))


def has_logs(connection: Connection, workflow: Workflow) -> bool:
    """Whether any lines of its pods' logs are stored."""
    saved = select(_c.id).where(of_workflow(workflow.namespace, workflow.uid), _c.log.is_not(None))
    kept = select(evidence.c.kind).where(evidence.c.workflow_uid == workflow.uid, evidence.c.kind == LOG)
    return bool(connection.scalar(select(saved.exists() | kept.exists())))
