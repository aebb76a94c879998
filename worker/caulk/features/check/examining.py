"""Look at a database without migrating, creating or changing it."""

import os
import sqlite3
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, NullPool, create_engine, exc, text

from caulk.errors import StoreUnavailableError
from caulk.store import todo
from caulk.store.database import REVISION, Database, _revision

_POSTGRESQL = """SELECT split_part(current_setting('server_version'), ' ', 1),
  current_setting('transaction_read_only') = 'off' AND NOT EXISTS (
    SELECT FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS verb
    WHERE relname IN ('ledger', 'history', 'todo') AND relkind = 'r' AND pg_table_is_visible(oid)
      AND NOT has_table_privilege(oid, verb)),
  coalesce(has_schema_privilege(current_schema(), 'CREATE'), false),
  current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off'"""
_OVERDUE_SECONDS = 60


class Condition(NamedTuple):
    engine: str
    #: Empty if the database has no tables of caulk's yet.
    revision: str
    may_write: bool
    may_migrate: bool
    durable: bool = True
    #: The runs whose summary is overdue or has failed, if that can be read.
    unsummarized: int | None = None


def examine(database: Database, now: float) -> Condition:
    if database.engine.dialect.name == "sqlite":
        return _of_file(Path(database.engine.url.database or "").absolute(), now)
    with database.read() as connection:
        version, *abilities = connection.execute(text(_POSTGRESQL)).one()
        return _counted(connection, Condition(f"PostgreSQL {version}", _revision(connection), *abilities), now)


def _counted(connection: Connection, found: Condition, now: float) -> Condition:
    if found.revision < REVISION or not found.may_write:
        return found
    return found._replace(unsummarized=todo.count_late(connection, todo.SUMMARY, now - _OVERDUE_SECONDS, ()))


def _of_file(path: Path, now: float) -> Condition:
    engine, writable = f"SQLite {sqlite3.sqlite_version}", os.access(path.parent, os.W_OK | os.X_OK)
    if not os.access(path, os.F_OK):
        return Condition(engine, "", writable, writable)
    writable = writable and os.access(path, os.W_OK)
    # Even a read-only connection would leave a log and its index beside a file that has none.
    mode = "mode=ro" if Path(f"{path.resolve()}-wal").exists() else "immutable=1"
    uri = f"{path.as_uri()}?{mode}"
    reader = create_engine("sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=NullPool)
    try:
        with reader.connect() as connection:
            return _counted(connection, Condition(engine, _revision(connection), writable, writable), now)
    except exc.DBAPIError as error:
        raise StoreUnavailableError(f"cannot use the database at {path}: {error.orig}") from error
