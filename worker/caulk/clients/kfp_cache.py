"""KFP's `execution_caches` table in MySQL. Each write is one short statement, conditional on what was read."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import CursorResult, create_engine, exc, make_url, text

from caulk.core.cache.table import Row
from caulk.errors import CaulkError, InputError

PAGE = 1000
#: After a failure the next calls fail at once, so that a dead MySQL holds up no worker.
REST_SECONDS = 5

_CHECKSUM = "COALESCE(MD5(ExecutionOutput), '')"
_SELECT = (
    f"SELECT ID, ExecutionCacheKey, ExecutionOutput, {_CHECKSUM}, MaxCacheStaleness, StartedAtInSec"
    " FROM execution_caches"
)
_AS_READ = f"ID = :id AND {_CHECKSUM} = :checksum"
_TEXTS = ("ExecutionCacheKey", "ExecutionTemplate", "ExecutionOutput")
_NUMBERS = ("ID", "MaxCacheStaleness", "StartedAtInSec", "EndedAtInSec")


class CacheUnavailableError(CaulkError):
    pass


class KfpCache:
    def __init__(self, url: str) -> None:
        try:
            parsed = make_url(url)
            self._url = parsed.set(drivername="mysql+pymysql", database=parsed.database or "cachedb")
        except (exc.ArgumentError, ValueError) as error:
            raise InputError("the KFP cache URL is malformed. Give mysql://USER:PASSWORD@HOST:PORT/cachedb.") from error
        arguments = {"charset": "utf8mb4", "connect_timeout": 2, "read_timeout": 15, "write_timeout": 15}
        self._engine = create_engine(
            self._url, connect_args=arguments, isolation_level="AUTOCOMMIT", pool_pre_ping=True, hide_parameters=True
        )
        self._failure: tuple[float, str] = (0, "")

    def _run(self, statement: str, values: Mapping[str, Any]) -> CursorResult[*tuple[Any, ...]]:
        if time.monotonic() < self._failure[0]:
            raise CacheUnavailableError(self._failure[1])
        try:
            with self._engine.connect() as connection:
                return connection.execute(text(statement), values)
        except (exc.OperationalError, exc.ProgrammingError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error).args[-1]).rstrip(".")
            where = self._url.set(drivername="mysql", query={})
            message = f"cannot use KFP's cache at {where}: {cause}. Check --kfp-cache-url."
            self._failure = time.monotonic() + REST_SECONDS, message
            raise CacheUnavailableError(message) from error

    def rows(self) -> Iterator[Row]:
        """Every row, by key and ID, a page at a time, with no transaction or lock held between pages."""
        after = {"key": "", "id": -1}
        later = "ExecutionCacheKey > :key OR (ExecutionCacheKey = :key AND ID > :id)"
        while page := self._run(f"{_SELECT} WHERE {later} ORDER BY ExecutionCacheKey, ID LIMIT {PAGE}", after).all():
            yield from (Row(*values) for values in page)
            after = {"key": page[-1][1], "id": page[-1][0]}

    def with_key(self, key: str) -> list[Row]:
        """Rows whose key starts with `key`, which is hexadecimal."""
        found = self._run(
            f"{_SELECT} WHERE ExecutionCacheKey LIKE :key ORDER BY ExecutionCacheKey, ID", {"key": key + "%"}
        )
        return [Row(*values) for values in found]

    def newest(self, limit: int) -> list[Row]:
        return [Row(*values) for values in self._run(f"{_SELECT} ORDER BY ID DESC LIMIT :limit", {"limit": limit})]

    def row(self, identifier: int) -> Row | None:
        return next((Row(*values) for values in self._run(f"{_SELECT} WHERE ID = :id", {"id": identifier})), None)

    def copies(self, ids: Sequence[int]) -> dict[int, dict[str, Any]]:
        """Whole rows, their text as the hexadecimal of the stored bytes."""
        columns = ", ".join((*_NUMBERS, *(f"HEX({name}) AS {name}" for name in _TEXTS)))
        found = self._run(f"SELECT {columns} FROM execution_caches WHERE ID IN :ids", {"ids": tuple(ids)})
        return {copy["ID"]: dict(copy) for copy in found.mappings()}

    def insert(self, key: str, template: str, output: str, staleness: int, now: int) -> int:
        names = ", ".join((*_TEXTS, *_NUMBERS[1:]))
        values = {"key": key, "template": template, "output": output, "staleness": staleness, "now": now}
        statement = f"INSERT INTO execution_caches ({names}) VALUES (:key, :template, :output, :staleness, :now, :now)"
        return self._run(statement, values).lastrowid

    def update(self, row: Row, output: str) -> bool:
        statement = f"UPDATE execution_caches SET ExecutionOutput = :output WHERE {_AS_READ}"
        return self._run(statement, {"id": row.id, "checksum": row.checksum, "output": output}).rowcount == 1

    def delete(self, row: Row) -> bool:
        values = {"id": row.id, "checksum": row.checksum}
        return self._run(f"DELETE FROM execution_caches WHERE {_AS_READ}", values).rowcount == 1

    def restore_output(self, row: Row, hexadecimal: str | None) -> bool:
        statement = f"UPDATE execution_caches SET ExecutionOutput = UNHEX(:output) WHERE {_AS_READ}"
        return self._run(statement, {"id": row.id, "checksum": row.checksum, "output": hexadecimal}).rowcount == 1

    def restore(self, copy: Mapping[str, Any]) -> bool:
        """False if another row has its ID."""
        values = ", ".join((*(f":{name}" for name in _NUMBERS), *(f"UNHEX(:{name})" for name in _TEXTS)))
        try:
            self._run(f"INSERT INTO execution_caches ({', '.join((*_NUMBERS, *_TEXTS))}) VALUES ({values})", copy)
        except exc.IntegrityError:
            return False
        return True
