"""Events that cannot be read, and keys whose reconcile keeps failing."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, bindparam, func, select

from caulk.store.database import now_of
from caulk.store.schema import dead_letters as table
from caulk.store.statements import chunks, fetch, upsert
from caulk.telemetry import without_passwords

_CAUSE_LENGTH = 1000
#: Starts the key of a letter about an object that is beyond caulk's limits, whichever of its events showed that.
_OBJECT = "object:"


class Letter(msgspec.Struct, frozen=True):
    id: int
    lane: str
    key: str
    cause: str
    body: bytes | None
    at: float


def add(connection: Connection, lane: str, key: str, cause: str, body: bytes | None = None) -> None:
    cause = without_passwords(cause)[:_CAUSE_LENGTH].encode(errors="backslashreplace").decode()
    row = {"lane": lane, "key": key, "cause": cause, "body": body, "at": now_of(connection), "discarded": False}
    upsert(connection, table, [row], ("lane", "key"))


def add_refusal(connection: Connection, lane: str, uid: str, cause: str, body: bytes) -> None:
    add(connection, lane, _OBJECT + uid, cause, body)


def keep_refusals(connection: Connection, newest: int) -> None:
    refusals = select(table.c.id).where(table.c.key.startswith(_OBJECT)).order_by(table.c.at.desc(), table.c.id.desc())
    delete(connection, connection.scalars(refusals.offset(newest)).all())


def every(connection: Connection, *, discarded: bool = False) -> list[Letter]:
    found = fetch(connection, Letter, table, *([] if discarded else [~table.c.discarded]))
    return sorted(found, key=lambda letter: letter.id)


def counts(connection: Connection, since: float = 0) -> dict[str, int]:
    query = select(table.c.lane, func.count()).where(~table.c.discarded, table.c.at >= since)
    return dict(connection.execute(query.group_by(table.c.lane)).all())


def keys(connection: Connection, lane: str) -> set[str]:
    return set(connection.scalars(select(table.c.key).where(table.c.lane == lane)))


def of_rule(key: str, rule: str) -> str:
    """The key of a letter about one rule's part of a reconcile. With no rule, the letter is about all of it."""
    return f"{key}#{rule}" if rule else key


_AMONG = select(table.c.key).where(table.c.lane == bindparam("lane"), table.c.key.in_(bindparam("keys")))


def among(connection: Connection, lane: str, keys: Collection[str]) -> set[str]:
    return set(connection.scalars(_AMONG, {"lane": lane, "keys": list(keys)}))


def remove(connection: Connection, lane: str, key: str) -> None:
    connection.execute(table.delete().where(table.c.lane == lane, table.c.key == key))


def delete(connection: Connection, ids: Collection[int]) -> None:
    for chunk in chunks(ids):
        connection.execute(table.delete().where(table.c.id.in_(chunk)))


def discard(connection: Connection, ids: Collection[int]) -> None:
    """An event goes. A key keeps a hidden row, without which the sweep would take it up again."""
    for chunk in chunks(ids):
        connection.execute(table.delete().where(table.c.id.in_(chunk), table.c.body.is_not(None)))
        connection.execute(table.update().where(table.c.id.in_(chunk)).values(discarded=True))
