"""Redis and SQL."""

import os
from collections.abc import Iterator
from pathlib import Path

from redis import Redis, RedisError

from caulk.clients import redis as client
from caulk.engine.checks.findings import Finding, failure, ok, warning
from caulk.features.check.examining import examine
from caulk.store.database import REVISION, Database
from caulk_events.stream import HIGH_WATER


def of_redis(redis: Redis, url: str) -> Iterator[Finding]:
    where = client.address(url)
    try:
        client.check_version(redis)
        info = redis.info()
    except RedisError as error:
        yield failure("redis", f"Cannot use Redis at {where}: {error}", "Check it, or set --redis-url.")
        return
    if info.get("cluster_enabled") or info.get("role") != "master":
        what = "a replica or a sentinel" if not info.get("cluster_enabled") else "in cluster mode"
        yield failure("redis", f"Redis at {where} is {what}.", "Give caulk a primary without cluster mode.")
    else:
        yield ok("redis", f"Redis {info['redis_version']} at {where}.")
    if (policy := info.get("maxmemory_policy")) == "noeviction":
        yield ok("redis/eviction", "It evicts nothing.")
    elif policy:
        message = f"Its maxmemory-policy is {policy}, so it may drop events or leases."
        yield failure("redis/eviction", message, "Set maxmemory-policy to noeviction.")
    else:
        yield warning("redis/eviction", "It does not tell its maxmemory-policy.", "Make sure that it is noeviction.")
    if info.get("maxmemory") and info["used_memory"] >= HIGH_WATER * info["maxmemory"]:
        message = f"It uses {info['used_memory'] / info['maxmemory']:.0%} of its maxmemory, so the watcher pauses."
        yield failure("redis/memory", message, "Raise maxmemory, or see with `caulk status` why intake is behind.")
    if not info.get("aof_enabled"):
        message = "It has no append-only file, so a restart can lose events that SQL does not have yet."
        yield warning("redis/durability", message, "Set appendonly to yes.")
    elif info.get("aof_last_write_status") == "err":
        yield failure("redis/durability", "It cannot write its append-only file.", "Check its disk.")
    else:
        yield ok("redis/durability", "It has an append-only file.")


def of_database(database: Database, now: float) -> Iterator[Finding]:
    found, where = examine(database, now), database.url.set(query={})
    if found.may_write:
        yield ok("database", f"{found.engine} at {where}.")
    else:
        advice = "Give caulk a primary and the rights to its tables, or a file in a folder that it may write."
        yield failure("database", f"{found.engine} at {where} cannot be written.", advice)
    if not found.durable:
        message = "With fsync or synchronous_commit off, a crash can lose the record of a deletion."
        yield warning("database/durability", message, "Turn both on.")
    state = f"The schema is at {found.revision}" if found.revision else "It has no tables yet"
    if found.revision > REVISION:
        yield ok("database/schema", f"{state}, ahead of this caulk's {REVISION}, which can use it.")
    elif found.revision == REVISION:
        yield ok("database/schema", f"{state}, which is current.")
    elif found.may_migrate:
        yield ok("database/schema", f"{state}; caulk will migrate it to {REVISION} when it starts.")
    else:
        advice = "Grant CREATE on the schema, or write access to the file's folder."
        yield failure("database/schema", f"{state}, and caulk may not migrate it to {REVISION}.", advice)
    if found.unsummarized:
        message = f"Runs that the reports and the outputs across runs may lack: {found.unsummarized}."
        advice = "Workers catch up after an upgrade. If it does not fall, see `caulk status` and their log."
        yield warning("database/summaries", message, advice)
    elif found.unsummarized == 0:
        yield ok("database/summaries", "The reports and the outputs across runs are current.")


def of_future_folder(folder: Path) -> Iterator[Finding]:
    nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        yield ok("database", f"No --database-url is given, so caulk will make an SQLite store in {folder}.")
    else:
        yield failure("database", f"caulk cannot make {folder}.", "Set XDG_STATE_HOME or --database-url.")
