"""Stored pods whose authors may have said that they are repeatable. Only `domain.repeatable.of_pod` can be sure."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, select

from caulk.domain import repeatable
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import dump
from caulk.store.schema import attempts, specs, workflows
from caulk.store.statements import chunks

_AS_STORED = dump({repeatable.LABEL: repeatable.YES})[1:-1]
# Some versions of KFP leave a task's label off its pod. It is then only in the spec, or in an annotation.
_IN_SPEC = select(specs.c.workflow_uid).where(
    specs.c.workflow_uid == workflows.c.uid, specs.c.body.contains(repeatable.LABEL)
)
_IN_PIPELINE = workflows.c.header.contains(repeatable.LABEL) | _IN_SPEC.correlate_except(specs).exists()
_IN_WORKFLOW = workflows.c.header.contains(_AS_STORED) | (workflows.c.run_id.is_not(None) & _IN_PIPELINE)
#: For a query of both tables.
MAY_BE_CLAIMED: ColumnElement[bool] = (attempts.c.phase != "Succeeded") & (
    attempts.c.body.contains(_AS_STORED) | _IN_WORKFLOW
)


def labelled(connection: Connection, uids: Iterable[str]) -> set[tuple[str, str]]:
    """The namespaces and UIDs of those workflows whose pods may be repeatable with no label of their own."""
    query = select(workflows.c.namespace, workflows.c.uid).where(_IN_WORKFLOW)
    found = (connection.execute(query.where(workflows.c.uid.in_(chunk))) for chunk in chunks(set(uids)))
    return {(namespace, uid) for rows in found for namespace, uid in rows}


def claimed(connection: Connection, found: Iterable[Attempt]) -> list[Attempt]:
    """Those that have not succeeded, and have the label or a Workflow that has it."""
    found = [each for each in found if each.phase != "Succeeded"]
    owners = labelled(connection, (each.workflow_uid for each in found))
    return [
        each
        for each in found
        if ((inherits := (each.namespace, each.workflow_uid) in owners) or _AS_STORED in each.body)
        and repeatable.is_claimed(each.pod, inherits=inherits)
    ]
