"""Read and write rows in batches, alike on SQLite and PostgreSQL."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import (
    ARRAY,
    Column,
    Connection,
    CursorResult,
    Delete,
    Insert,
    Select,
    Table,
    bindparam,
    func,
    select,
    tuple_,
)
from sqlalchemy.dialects import sqlite

_CHUNK = 2000

T = TypeVar("T")
Row = TypeVar("Row", bound=msgspec.Struct)
Pairs = Iterable[tuple[str, str]]
Query = Select[*tuple[Any, ...]]


def chunks(values: Iterable[T], size: int = _CHUNK) -> Iterator[list[T]]:
    """By default, few enough values for one IN clause."""
    iterator = iter(values)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def fetch(connection: Connection, row: type[Row], table: Table, *conditions: Any) -> list[Row]:
    return _rows(row, [connection.execute(_select(row, table).where(*conditions))])


def fetch_in(connection: Connection, row: type[Row], column: Any, values: Iterable[str], *conditions: Any) -> list[Row]:
    if conditions or connection.dialect.name != "sqlite":
        query = _select_in(row, column).where(*conditions) if conditions else _select_in(row, column)
        results = (connection.execute(query, {"values": chunk}) for chunk in chunks(values))
    else:
        sql = f"{_as_sqlite(_select(row, column.table))} WHERE {column} IN "
        results = (connection.exec_driver_sql(sql + _places("?", chunk), tuple(chunk)) for chunk in chunks(values))
    return _rows(row, results)


def fetch_pairs(connection: Connection, row: type[Row], first: Any, second: Any, pairs: Pairs) -> list[Row]:
    """The rows in which two columns hold one of the pairs."""
    return _rows(row, _on_pairs(connection, _select(row, first.table), first, second, pairs))


def delete_pairs(connection: Connection, first: Any, second: Any, pairs: Pairs) -> None:
    list(_on_pairs(connection, _delete(first.table), first, second, pairs))


def _on_pairs(
    connection: Connection, statement: Query | Delete, first: Column[str], second: Column[str], pairs: Pairs
) -> Iterator[CursorResult[Any]]:
    """Neither database makes good use of its index for a plain list of pairs."""
    for chunk in chunks(pairs, 500):
        if connection.dialect.name == "sqlite":
            among = f"({first}, {second}) IN (SELECT * FROM {_places('(?,?)', chunk, 'VALUES ')})"
            values = tuple(itertools.chain.from_iterable(chunk))
            yield connection.exec_driver_sql(f"{_as_sqlite(statement)} WHERE {among}", values)
        else:
            firsts, seconds = map(list, zip(*chunk, strict=True))
            yield connection.execute(_among_arrays(statement, first, second), {"firsts": firsts, "seconds": seconds})


def _places(one: str, values: Sized, prefix: str = "") -> str:
    """SQLAlchemy takes longer to name a list's parameters than SQLite takes to answer."""
    return f"({prefix}{','.join([one] * len(values))})"


def _rows(row: type[Row], results: Iterable[CursorResult[Any]]) -> list[Row]:
    return [found for result in results for found in itertools.starmap(row, result.all())]


# Building a statement costs more than running it, so each is built once.


@cache
def _select(row: type[msgspec.Struct], table: Table) -> Query:
    return select(*(table.c[name] for name in row.__struct_fields__))


@cache
def _select_in(row: type[msgspec.Struct], column: Column[str]) -> Query:
    return _select(row, column.table).where(column.in_(bindparam("values", expanding=True)))


@cache
def _delete(table: Table) -> Delete:
    return table.delete()


@cache
def _as_sqlite(statement: Query | Delete) -> str:
    return str(statement.compile(dialect=sqlite.dialect()))


@cache
def _among_arrays(statement: Query | Delete, first: Column[str], second: Column[str]) -> Query | Delete:
    arrays = (func.unnest(bindparam(name, type_=ARRAY(first.type))) for name in ("firsts", "seconds"))
    return statement.where(tuple_(first, second).in_(select(*arrays)))


def upsert(
    connection: Connection,
    table: Table,
    rows: Collection[msgspec.Struct | Mapping[str, Any]],
    key: Sequence[str] = (),
    *,
    keep: bool = False,
) -> None:
    """Insert rows of one type. One whose `key` (by default the primary key) exists replaces the old, unless `keep`."""
    if not rows:
        return
    first, dialect = next(iter(rows)), connection.dialect.name
    if dialect == "sqlite" and isinstance(first, msgspec.Struct):
        # No value needs converting here, and SQLAlchemy takes longer over a row than SQLite does.
        sql, values_of = _sqlite_upsert(table, tuple(key), keep, first.__struct_fields__)
        connection.exec_driver_sql(sql, list(map(values_of, rows)))
    else:
        values = [msgspec.structs.asdict(row) if isinstance(row, msgspec.Struct) else row for row in rows]
        connection.execute(_upsert(dialect, table, tuple(key), keep), values)


@cache
def _upsert(dialect: str, table: Table, key: tuple[str, ...], keep: bool) -> Insert:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    key = key or tuple(column.name for column in table.primary_key)
    others = {c.name: insert.excluded[c.name] for c in table.c if c.name not in key and not c.primary_key}
    statement: Insert = (
        insert.on_conflict_do_nothing(index_elements=key)
        if keep
        else insert.on_conflict_do_update(index_elements=key, set_=others)
    )
    return statement


@cache
def _sqlite_upsert(
    table: Table, key: tuple[str, ...], keep: bool, fields: tuple[str, ...]
) -> tuple[str, Callable[[Any], tuple[Any, ...]]]:
    """The SQL, and what takes its parameters from a row."""
    compiled = _upsert("sqlite", table, key, keep).compile(dialect=sqlite.dialect(), column_keys=fields)
    return str(compiled), attrgetter(*compiled.positiontup or ())


class Difference(NamedTuple):
    table: Table
    key: tuple[str, ...]
    stored: msgspec.Struct | None
    rebuilt: msgspec.Struct | None


def compare(table: Table, stored: Iterable[msgspec.Struct], rebuilt: Iterable[msgspec.Struct]) -> Iterator[Difference]:
    names = [column.name for column in table.primary_key]
    before, after = ({tuple(getattr(row, name) for name in names): row for row in rows} for rows in (stored, rebuilt))
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) != after.get(key):
            yield Difference(table, key, before.get(key), after.get(key))


def apply(connection: Connection, found: Sequence[Difference]) -> None:
    for table in dict.fromkeys(difference.table for difference in found):
        own = [difference for difference in found if difference.table is table]
        upsert(connection, table, [difference.rebuilt for difference in own if difference.rebuilt])
        names = [f"old_{column.name}" for column in table.primary_key]
        if gone := [dict(zip(names, difference.key, strict=True)) for difference in own if not difference.rebuilt]:
            matches = (column == bindparam(name) for column, name in zip(table.primary_key, names, strict=True))
            connection.execute(table.delete().where(*matches), gone)
