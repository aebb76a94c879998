"""What the cache holds, and what it has saved."""

from collections.abc import Iterator

from caulk.domain import times
from caulk.domain.encoding import load
from caulk.engine.query import Listing, cursor_number
from caulk.engine.reader import Reader
from caulk.features.cache import store
from caulk.features.cache.logic.table import Row
from caulk.features.cache.mysql import connect
from caulk_events.models import Obj


def rows(reader: Reader, limit: int | None, key: str = "") -> Iterator[Obj]:
    """KFP's rows belong to no namespace, so the server shows them only to those who see all."""
    with reader.database.read() as connection:
        served = store.served(connection, reader.namespaces, key=key, limit=limit)
    yield from map(entry_row, served)
    if not (reader.served and reader.namespaces) and (client := reader.wiring.once(connect)):
        yield from map(kfp_row, client.newest(limit) if limit and not key else client.rows(key))


def cache(reader: Reader, limit: int, cursor: str | None) -> Listing:
    start = cursor_number(cursor)
    found = list(rows(reader, min(start, 100_000) + limit + 1))
    return Listing(found[start : start + limit], [], str(start + limit) if start + limit < len(found) else None)


def cache_stats(reader: Reader, since: float | None = None) -> Obj:
    with reader.database.read() as connection:
        return store.statistics(connection, reader.namespaces, times.to_text(since) if since else "")


def entry_row(entry: store.Entry) -> Obj:
    return {
        "store": "caulk",
        "id": entry.pod_uid,
        "key": entry.key,
        "status": "ok",
        "stored_at": times.to_text(entry.at),
        "max_staleness": entry.staleness,
        "namespace": entry.namespace,
        "workflow": entry.workflow,
        "task": entry.task,
        "outputs": load(entry.outputs),
    }


def kfp_row(row: Row) -> Obj:
    outputs = row.outputs
    return {
        "store": "kfp",
        "id": row.id,
        "key": row.key,
        "status": "poisoned" if outputs is None else "ok",
        "stored_at": times.to_text(min(max(row.started, 0), 2**37)),
        "max_staleness": row.staleness,
        "namespace": None,
        "workflow": None,
        "task": None,
        "outputs": outputs,
    }
