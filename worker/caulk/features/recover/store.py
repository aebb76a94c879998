"""Stored pods that a host may have ended."""

from sqlalchemy import Connection, select, text

from caulk.domain.derive.parts import Parts
from caulk.domain.derive.rows import Attempt
from caulk.domain.keys import Key
from caulk.store import repeatable
from caulk.store.schema import attempts, specs, unindexed, workflows
from caulk.store.statements import fetch
from caulk_events.models import Obj

_DEAD = (attempts.c.phase == "Failed") | (attempts.c.deleted & (attempts.c.phase != "Succeeded"))


def workflow(connection: Connection, key: Key) -> Obj | None:
    """Without its nodes."""
    c = workflows.c
    query = select(c.header, specs.c.body).join_from(workflows, specs, specs.c.workflow_uid == c.uid)
    found = connection.execute(query.where(c.uid == key.uid, unindexed(c.namespace) == key.namespace)).first()
    return Parts(found.header, found.body, {}).whole() if found and found.header else None


def dead_in(connection: Connection, namespace: str, workflow_uid: str) -> list[Attempt]:
    own = attempts.c.workflow_uid == workflow_uid, unindexed(attempts.c.namespace) == namespace
    return repeatable.claimed(connection, fetch(connection, Attempt, attempts, *own, _DEAD))


def dead_lately(connection: Connection, since: str | None) -> list[Attempt]:
    """In the workflows that ended since then or, with None, in those that have not ended."""
    running = (text("NOT deleted"), unindexed(workflows.c.finished_at).is_(None))
    chosen = select(workflows.c.uid).where(*([workflows.c.finished_at >= since] if since else running))
    labelled = select(workflows.c.uid).where(workflows.c.uid == attempts.c.workflow_uid, repeatable.MAY_BE_CLAIMED)
    found = fetch(connection, Attempt, attempts, attempts.c.workflow_uid.in_(chosen), _DEAD, labelled.exists())
    return repeatable.claimed(connection, found)
