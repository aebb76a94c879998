"""The ledger's rows of notices. The target of each is its receiver's name."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from caulk.domain.verdicts import State
from caulk.store import ledger, schema
from caulk.store.ledger import Action

#: The actions beside the topics: one try to send a message, and the time from which a receiver hears.
SEND, BEGIN = "send", "begin"
_c = schema.ledger.c


def waiting(connection: Connection, rule: str, receiver: str) -> list[Action]:
    return [row for row in ledger.still_open(connection, rule) if (row.target, row.state) == (receiver, State.DEFERRED)]


def last_message(connection: Connection, rule: str, receiver: str, since: float) -> Action | None:
    """One that is still open counts however old it is."""
    own = select(_c.id).where(_c.rule == rule, _c.action == SEND, _c.target == receiver)
    ids = [*connection.scalars(own.where(_c.state == State.INTENDED))]
    ids = ids or [*connection.scalars(own.where(_c.at > since))]
    return next(iter(ledger.by_ids(connection, [max(ids)])), None) if ids else None


def told_since(connection: Connection, rule: str, topics: Collection[str], since: float) -> set[str]:
    """The subjects, each of which is its row's target UID without the time at its end."""
    query = select(_c.target_uid).where(_c.at > since, _c.rule == rule, _c.action.in_(topics))
    return {uid.rpartition("/")[0] for uid in connection.scalars(query)}
