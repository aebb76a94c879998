"""What the store has on a run beside its derived rows."""

from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, select

from caulk.domain import pods
from caulk.domain.derive.rows import Attempt, Record, Workflow
from caulk.domain.diagnosis import endings
from caulk.domain.diagnosis.past import Past
from caulk.domain.diagnosis.run import Extras
from caulk.domain.encoding import load
from caulk.domain.tasks import Run
from caulk.store import evidence, schema
from caulk.store.ledger import of_workflow
from caulk_events import argo

#: With more pods than this, it is cheaper to read the history of them all than to name them.
_MOST_NAMED = 500


def extras(connection: Connection, row: Workflow, run: Run, *, with_logs: bool) -> Extras:
    kept = evidence.of_run(connection, row)
    logs = kept.logs | _logs(connection, row, run) if with_logs else {}
    return Extras(Past(_history(connection, row, run.attempts)), logs, kept.events, deleted=row.deleted)


def _history(connection: Connection, row: Workflow, attempts: Sequence[Attempt]) -> Iterator[Record]:
    """Of pods, only those that never got to their task: no other has a wait to tell of."""
    c, waiting = schema.history.c, [attempt.uid for attempt in attempts if not attempt.main_started]
    of_pods = c.uid.in_(waiting) if len(waiting) <= _MOST_NAMED else c.kind == argo.POD
    wanted = c.kind.not_in((argo.POD, argo.TASK_RESULT)) | of_pods
    query = select(*(c[name] for name in Record.__struct_fields__)).where(c.workflow_uid == row.uid, wanted)
    found = (Record(*values) for values in connection.execute(query.order_by(c.id)))
    return (record for record in found if record.namespace == row.namespace)


def _logs(connection: Connection, row: Workflow, run: Run) -> dict[str, str]:
    """By pod UID, the last lines of the container that failed. The ledger has those of a failed start."""
    c, attempts, found = schema.ledger.c, {attempt.uid: attempt for attempt in run.attempts}, {}
    saved = (of_workflow(row.namespace, row.uid), c.log.is_not(None))
    for uid, log, inputs in connection.execute(select(c.target_uid, c.log, c.inputs).where(*saved)):
        culprit = endings.culprit(attempts[uid].as_it_failed()) if uid in attempts else None
        if culprit and (judged := load(inputs).get("pod")) and culprit["name"] == pods.logged_init(judged):
            found[uid] = log
    return found
