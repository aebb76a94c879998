"""Events that cannot be read, and passes that keep failing."""

import time

from sqlalchemy import Connection, select

from caulk.store.database import upsert
from caulk.store.schema import dead_letters as table

_CAUSE_LENGTH = 1000


def add(connection: Connection, lane: str, key: str, cause: str, body: bytes | None = None) -> None:
    cause = cause[:_CAUSE_LENGTH].encode(errors="backslashreplace").decode()
    row = {"lane": lane, "key": key, "cause": cause, "body": body, "at": time.time()}
    upsert(connection, table, [row], ("lane", "key"))


def keys(connection: Connection, lane: str) -> set[str]:
    return set(connection.scalars(select(table.c.key).where(table.c.lane == lane)))


def has(connection: Connection, lane: str, key: str) -> bool:
    return connection.scalar(select(table.c.id).where(table.c.lane == lane, table.c.key == key)) is not None


def remove(connection: Connection, lane: str, key: str) -> None:
    connection.execute(table.delete().where(table.c.lane == lane, table.c.key == key))
