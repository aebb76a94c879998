"""KFP's `execution_caches` table in MySQL. Each write is one short statement, conditional on what was read."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import CursorResult, create_engine, exc, make_url, text

from caulk.clock import Clock
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError, InputError
from caulk.features.cache.logic.table import Row

PAGE = 1000
#: How long to leave MySQL alone after a failure.
REST_SECONDS = 2

_MALFORMED = "the KFP cache URL is malformed. Give mysql://USER:PASSWORD@HOST:PORT/cachedb, with %40 for an @."
# Not MD5, which MySQL 9.6 and servers in FIPS mode lack.
_CHECKSUM = "COALESCE(SHA2(ExecutionOutput, 256), '')"
_SELECT = (
    f"SELECT ID, ExecutionCacheKey, ExecutionOutput, {_CHECKSUM}, MaxCacheStaleness, StartedAtInSec"
    " FROM execution_caches"
)
_TEXTS = ("ExecutionCacheKey", "ExecutionTemplate", "ExecutionOutput")
_NUMBERS = ("ID", "MaxCacheStaleness", "StartedAtInSec", "EndedAtInSec")


class CacheUnavailableError(CaulkError):
    pass


class KfpCache:
    """After a failure every call fails at once, until a probe on the side gets through: no worker waits twice."""

    def __init__(self, url: str, clock: Clock) -> None:
        try:
            parsed = make_url(url)
            # The rest of a password with a bare @ would pass for the host, and be shown.
            if "@" in url.split("@", 1 + (parsed.username or "").count("@"))[-1]:
                raise InputError(_MALFORMED)
            parsed = parsed.set(drivername="mysql+pymysql", database=parsed.database or "cachedb")
            arguments = {"charset": "utf8mb4", "password": (parsed.password or "").encode()}
            timeouts = {"connect_timeout": 2, "read_timeout": 10, "write_timeout": 10}
            self._engine = create_engine(
                parsed,
                connect_args=arguments | {name: value for name, value in timeouts.items() if name not in parsed.query},
                isolation_level="AUTOCOMMIT",
                pool_pre_ping=True,
                hide_parameters=True,
            )
        except (exc.ArgumentError, ValueError, TypeError) as error:
            raise InputError(_MALFORMED) from error
        self._where = parsed.set(drivername="mysql", query={})
        self._failure: str | None = None
        self._probing, self._clock = threading.Lock(), clock

    def _run(self, statement: str, values: Mapping[str, Any]) -> CursorResult[*tuple[Any, ...]]:
        if failure := self._failure:
            if self._probing.acquire(blocking=False):
                threading.Thread(target=self._probe, name="kfp-cache-probe", daemon=True).start()
            raise CacheUnavailableError(failure)
        return self._execute(statement, values)

    def _execute(self, statement: str, values: Mapping[str, Any]) -> CursorResult[*tuple[Any, ...]]:
        try:
            with self._engine.connect() as connection:
                return connection.execute(text(statement), values)
        except exc.IntegrityError:
            raise
        # The driver meets an unknown option or a missing certificate only when it connects.
        except (exc.DBAPIError, exc.TimeoutError, TypeError, ValueError, OSError) as error:
            cause = str(getattr(error, "orig", error).args[-1]).rstrip(".")
            self._failure = message = f"cannot use KFP's cache at {self._where}: {cause}. Check --kfp-cache-url."
            raise CacheUnavailableError(message) from error

    def _probe(self) -> None:
        try:
            with suppress(CacheUnavailableError):
                self._execute("SELECT ID FROM execution_caches LIMIT 1", {})
                self._failure = None
                return
            self._clock.sleep(REST_SECONDS)
        finally:
            self._probing.release()

    def rows(self, key: str = "") -> Iterator[Row]:
        """Those whose key starts with these hexadecimal digits, by key and ID. No lock is held between pages."""
        values = {"start": key + "%", "key": "", "id": -1}
        later = "(ExecutionCacheKey > :key OR (ExecutionCacheKey = :key AND ID > :id))"
        chosen = f"{later} AND ExecutionCacheKey LIKE :start" if key else later
        while True:
            page = self._run(f"{_SELECT} WHERE {chosen} ORDER BY ExecutionCacheKey, ID LIMIT {PAGE}", values).all()
            yield from (Row(*each) for each in page)
            if len(page) < PAGE:
                return
            values |= {"key": page[-1][1], "id": page[-1][0]}

    def newest(self, limit: int) -> list[Row]:
        return [Row(*values) for values in self._run(f"{_SELECT} ORDER BY ID DESC LIMIT :limit", {"limit": limit})]

    def row(self, identifier: int) -> Row | None:
        return next((Row(*values) for values in self._run(f"{_SELECT} WHERE ID = :id", {"id": identifier})), None)

    def copies(self, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
        """Whole rows, their text as the hexadecimal of the stored bytes."""
        columns = ", ".join((*_NUMBERS, *(f"HEX({name}) AS {name}" for name in _TEXTS)))
        found = self._run(f"SELECT {columns} FROM execution_caches WHERE ID IN :ids", {"ids": tuple(ids)})
        return {copy["ID"]: dict(copy) for copy in found.mappings()}

    def insert(self, key: str, template: str, output: str, staleness: int, at: int) -> int:
        names = ", ".join((*_TEXTS, *_NUMBERS[1:]))
        values = {"key": key, "template": template, "output": output, "staleness": staleness, "at": at}
        statement = f"INSERT INTO execution_caches ({names}) VALUES (:key, :template, :output, :staleness, :at, :at)"
        return self._run(statement, values).lastrowid

    def update(self, row: Row, output: str) -> bool:
        return self._if_as_read("UPDATE execution_caches SET ExecutionOutput = :output", row, output=output)

    def delete(self, row: Row) -> bool:
        return self._if_as_read("DELETE FROM execution_caches", row)

    def restore_output(self, row: Row, hexadecimal: str | None) -> bool:
        return self._if_as_read("UPDATE execution_caches SET ExecutionOutput = UNHEX(:output)", row, output=hexadecimal)

    def _if_as_read(self, change: str, row: Row, **values: str | None) -> bool:
        statement = f"{change} WHERE ID = :id AND {_CHECKSUM} = :checksum"
        return self._run(statement, {"id": row.id, "checksum": row.checksum, **values}).rowcount == 1

    def restore(self, copy: Mapping[str, Any]) -> bool:
        """False if another row has its ID."""
        values = ", ".join((*(f":{name}" for name in _NUMBERS), *(f"UNHEX(:{name})" for name in _TEXTS)))
        try:
            self._run(f"INSERT INTO execution_caches ({', '.join((*_NUMBERS, *_TEXTS))}) VALUES ({values})", copy)
        except exc.IntegrityError:
            return False
        return True


def connect(wiring: Wiring) -> KfpCache | None:
    url = wiring.settings.kfp_cache_url
    return KfpCache(url, wiring.clock) if url else None
