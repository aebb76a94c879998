"""Connections, transactions and migrations, alike on SQLite and PostgreSQL."""

import re
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, func, inspect, make_url, select, text

from caulk.clock import SYSTEM, Clock
from caulk.errors import InputError, StatementError, StoreUnavailableError

#: The newest migration. A store that is further ahead is used as it is, since migrations only add.
REVISION = "0006"
BUSY_SECONDS = 20
_ON_COMMIT = "on_commit"
#: A frozen process must not keep its locks.
_TIMEOUTS = {"idle_in_transaction_session_timeout": 30, "lock_timeout": 60}
#: SQLSTATEs and their classes: no connection, a standby, a transaction that timed out, no login, no such database,
#: a conflict with another transaction, no resources, a lock, a shutdown or cancellation, I/O, and corruption.
_POSTGRESQL_OUTAGES = ("08", "25006", "25P03", "25P04", "28", "3D", "40", "53", "55P03", "57", "58", "XX001", "XX002")
_SQLITE_OUTAGES = "SQLITE_(BUSY|CANTOPEN|CORRUPT|FULL|INTERRUPT|IOERR|NOLFS|NOMEM|NOTADB|PERM|PROTOCOL|READONLY)"

# Plain SQL, which SQLAlchemy does not convert, would give 0 and 1 for these columns.
sqlite3.register_converter("BOOLEAN", b"0".__ne__)


class Database:
    def __init__(self, url: str, clock: Clock = SYSTEM) -> None:
        self.clock = clock
        try:
            self.url = make_url(url)
        except (exc.ArgumentError, ValueError) as error:
            raise InputError("the database URL is malformed; see docs/settings.md") from error
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._writing = threading.Lock()
        self._timeouts = dict(_TIMEOUTS)
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgresql_engine(self.url, self._timeouts)
        self.engine.update_execution_options(clock=clock)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._available(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def write(self, lock: str | None = None) -> Iterator[Connection]:
        """Transactions with the same `lock` run one at a time. On SQLite all writers do."""
        committed: dict[object, Callable[[], None]] = {}
        with self._turn(), self._available(), self.engine.begin() as connection:
            connection.info[_ON_COMMIT] = committed
            if self.is_sqlite:
                _begin_immediate(connection, self.clock)
            if lock:
                self._lock(connection, lock)
            yield connection
        for callback in committed.values():
            callback()

    def _lock(self, connection: Connection, name: str) -> None:
        if not self.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(f"caulk:{name}".encode()))))

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """A writer that waits for SQLite has to poll. This process's threads queue here instead."""
        queued = self.is_sqlite and self._writing.acquire(timeout=BUSY_SECONDS)
        try:
            yield
        finally:
            if queued:
                self._writing.release()

    def limit_queries(self, seconds: int) -> None:
        """From now on, stop any statement that runs for longer."""
        self._timeouts["statement_timeout"] = seconds

        @event.listens_for(self.engine, "before_cursor_execute")
        def on_statement(_connection: Connection, cursor: Any, *_: object) -> None:
            if self.is_sqlite:
                deadline = self.clock.monotonic() + seconds
                cursor.connection.set_progress_handler(lambda: self.clock.monotonic() > deadline, 20_000)

    def forget_deleted(self) -> None:
        """SQLite zeroes deleted rows, but its log keeps the old pages until it is emptied."""
        if self.is_sqlite:
            with self.read() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def migrate(self) -> None:
        with self.read() as connection:
            if _revision(connection) >= REVISION:
                return
        from alembic import command, config

        with self.write("migrate") as connection:
            if (was := _revision(connection)) < REVISION:
                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", "caulk.store:migrations")
                command.upgrade(settings, "head")
                if "" < was < "0003":
                    self._separate_namespaces(connection)

    def _separate_namespaces(self, connection: Connection) -> None:
        from caulk.store import claims, derived

        if mixed := claims.mixed(connection):
            self._lock(connection, derived.LOCK)
            derived.restore(connection, mixed)

    @contextmanager
    def _available(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if _is_of_a_value(error):
                raise  # the caller can say which
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise (StoreUnavailableError if is_outage(error) else StatementError)(
                f"cannot use the database at {self.url.set(query={})}: {cause}. Check it, or set --database-url."
            ) from error


def now_of(connection: Connection) -> float:
    """The time to store, by the clock of the connection's `Database`."""
    clock: Clock = connection.get_execution_options()["clock"]
    return clock.now()


def on_commit(connection: Connection, key: object, callback: Callable[[], None]) -> None:
    """Call it once this write has committed. It replaces an earlier one with the same `key`."""
    connection.info[_ON_COMMIT][key] = callback


def _begin_immediate(connection: Connection, clock: Clock) -> None:
    """SQLite's own polls grow so far apart that a rescue would miss gap after gap between intake's batches."""
    driver: Any = connection.connection.driver_connection
    deadline = clock.monotonic() + BUSY_SECONDS
    driver.execute("PRAGMA busy_timeout = 3")
    try:
        while clock.monotonic() < deadline:
            try:
                driver.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.Error as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    break
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # so that a fault is raised as any other statement's
    finally:
        if not connection.invalidated:
            driver.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000:.0f}")


def is_outage(error: BaseException) -> bool:
    """Whether the database is out of reach, locked, full or broken, as opposed to refusing this work."""
    if not isinstance(error, exc.DBAPIError):
        return isinstance(error, exc.TimeoutError | StoreUnavailableError) and not isinstance(error, StatementError)
    if name := getattr(error.orig, "sqlite_errorname", None):
        return bool(re.match(_SQLITE_OUTAGES, name))
    if state := getattr(error.orig, "sqlstate", None):
        return bool(state.startswith(_POSTGRESQL_OUTAGES))
    # The driver's own error. With no statement, it came of connecting.
    return error.connection_invalidated or (isinstance(error, exc.OperationalError) and error.statement is None)


def is_beyond_a_limit(error: Exception) -> bool:
    """Such as a key that is too long for PostgreSQL's index."""
    return isinstance(error, exc.DBAPIError) and str(getattr(error.orig, "sqlstate", "")).startswith("54")


def _is_of_a_value(error: Exception) -> bool:
    unbindable = ("binding parameter", "cannot adapt", "cannot cast")
    return (
        isinstance(error, exc.DataError | exc.IntegrityError)
        or is_beyond_a_limit(error)
        or any(words in str(getattr(error, "orig", "")) for words in unbindable)
    )


def _revision(connection: Connection) -> str:
    if not inspect(connection).has_table("alembic_version"):
        return ""
    revision: str = connection.scalar(text("SELECT version_num FROM alembic_version")) or ""
    if revision and not (re.fullmatch(r"[0-9]{4}", revision) and inspect(connection).has_table("ledger")):
        raise InputError("the database holds another program's tables. Give caulk its own with --database-url.")
    return revision


def _sqlite_engine(url: URL) -> Engine:
    if not url.database or url.database == ":memory:":
        raise InputError("an SQLite store must be a file, which caulk's processes share. Give sqlite:///PATH.")
    path = Path(url.database).expanduser()
    # With no isolation level the driver starts no transaction of its own, so `write` can take the lock first.
    arguments = {"timeout": BUSY_SECONDS, "isolation_level": None, "detect_types": sqlite3.PARSE_DECLTYPES}
    engine = create_engine(url.set(database=str(path)), connect_args=arguments, hide_parameters=True, max_overflow=40)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            _switch_to_wal(connection)
        connection.execute(f"PRAGMA journal_size_limit={64 << 20}")
        connection.execute("PRAGMA secure_delete=ON")
        # A savepoint would otherwise copy each page that it changes to a file.
        connection.execute("PRAGMA temp_store=MEMORY")

    return engine


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """That ignores the busy timeout."""
    from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

    connection.execute("PRAGMA page_size=8192")  # only of a new file; two trimmed pods do not fit in the default
    is_busy = retry_if_exception_type(sqlite3.OperationalError)
    patiently = Retrying(retry=is_busy, stop=stop_after_delay(2), wait=wait_random(0, 0.1), reraise=True)
    patiently(connection.execute, "PRAGMA journal_mode=WAL")


def _postgresql_engine(url: URL, timeouts: Mapping[str, int]) -> Engine:
    """Nothing outlives a transaction, since a pooler may give the next one another session."""
    defaults = {
        "connect_timeout": 5,
        "tcp_user_timeout": 15_000,
        "keepalives_idle": 10,
        "application_name": "caulk",
    }
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        # The driver sends no BEGIN of its own, so the timeouts travel with ours and cost no round trip.
        connect_args={**arguments, "client_encoding": "utf8", "autocommit": True},
        pool_pre_ping=True,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        # A pooler makes up the process ID that it tells its client. Only a session of our own keeps what is prepared.
        if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
            connection.prepare_threshold = None

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        settings = (f"; SET LOCAL {name} = '{seconds}s'" for name, seconds in timeouts.items())
        connection.exec_driver_sql("BEGIN" + "".join(settings))

    return engine
