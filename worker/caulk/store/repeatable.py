"""Stored pods whose authors may have said that they are repeatable."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection

from caulk.domain import repeatable
from caulk.domain.derive.rows import Attempt
from caulk.domain.encoding import dump, load
from caulk.store import runs
from caulk.store.schema import attempts, workflows
from caulk_events.models import Obj

_AS_STORED = dump({repeatable.LABEL: repeatable.YES})[1:-1]
#: For a query of both tables. It also lets through some that `claimed` does not.
MAY_BE_CLAIMED: ColumnElement[bool] = (attempts.c.phase != "Succeeded") & (
    attempts.c.body.contains(_AS_STORED) | workflows.c.header.contains(_AS_STORED)
)


def headers(connection: Connection, keys: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Obj]:
    """Of the workflows with these namespaces and UIDs, those that have the label."""
    found = runs.workflows(connection, {uid for _, uid in keys})
    return {(row.namespace, row.uid): load(row.header) for row in found if _AS_STORED in (row.header or "")}


def claimed(connection: Connection, found: Iterable[Attempt]) -> list[Attempt]:
    """Those that have not succeeded, and have the label or a Workflow that has it."""
    found = [each for each in found if each.phase != "Succeeded"]
    labelled = headers(connection, ((each.namespace, each.workflow_uid) for each in found))
    return [
        each
        for each in found
        if ((header := labelled.get((each.namespace, each.workflow_uid))) or _AS_STORED in each.body)
        and repeatable.is_claimed(each.pod, header)
    ]
