"""Connections to Redis."""

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from redis import Connection, ConnectionPool, Redis, RedisError, exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from caulk.errors import CaulkError, InputError

TIMEOUT = 3
OLDEST_VERSION = 7
_PROBES = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 11_000}
#: The socket options, of those that this system has, that end a dead connection after about 11 s.
_KEEPALIVE = {getattr(socket, name): value for name, value in _PROBES.items() if hasattr(socket, name)}
#: Options that change the shape of answers, which is the reader's business.
_SHAPES = ("decode_responses", "legacy_responses")


def connect(url: str) -> Redis:
    def drop_all() -> None:
        """A connection that only reads would never find out, and go on giving a replica's stale answers."""
        pool.update_active_connections_for_reconnect()
        pool.disconnect(inuse_connections=False)

    try:
        pool = ConnectionPool(**options(url, drop_all))
        # An option that the client does not know is otherwise refused only at the first command.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, RedisError) as error:
        raise InputError("the Redis URL is malformed; see docs/settings.md") from error
    return Redis.from_pool(pool)


def options(url: str, on_demotion: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """The arguments of a connection pool. Nothing is retried, since a retry can repeat a write."""
    given: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    # A blocking read has no timeout, so only the kernel can notice a dead peer.
    tcp = {} if url.lower().startswith("unix:") else {"socket_keepalive": True, "socket_keepalive_options": _KEEPALIVE}
    return {
        "db": 0,
        "protocol": 2,
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        **tcp,
        **{name: value for name, value in given.items() if name not in _SHAPES},
        "retry": Retry(NoBackoff(), 0),
        "connection_class": _to_primary(given.get("connection_class", Connection), on_demotion),
    }


def _to_primary(base: Any, on_demotion: Callable[[], None]) -> type:
    """A demoted primary keeps its connections. Only a new one goes where the address leads now."""

    class ToPrimary(base):  # type: ignore[misc]
        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().read_response(*args, **kwargs)
            except exceptions.ResponseError as error:
                is_replica = isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError)
                if not (is_replica or str(error).startswith("UNBLOCKED")):
                    raise
                self.disconnect()
                on_demotion()
                raise exceptions.ConnectionError(f"Redis is not the primary: {error}") from error

    return ToPrimary


def is_outage(error: BaseException) -> bool:
    """Whether any command would have failed, as opposed to this one."""
    if isinstance(error, exceptions.ResponseError):
        # The client loads a missing script and tries again, so Redis has restarted between those two.
        is_full_or_new = isinstance(error, exceptions.OutOfMemoryError | exceptions.NoScriptError)
        return is_full_or_new or bool(re.search(r"\b(BUSY|MISCONF|NOREPLICAS)\b", str(error)))
    return isinstance(error, RedisError) and not isinstance(error, exceptions.DataError)


def address(url: str) -> str:
    """The URL without anything that could be a credential."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


def answers(redis: Redis) -> bool:
    with suppress(RedisError):
        return bool(redis.ping())
    return False


def takes_writes(redis: Redis) -> bool:
    """False also while it is full or a replica. The script writes nothing, but its first line says that it may."""
    with suppress(RedisError):
        return bool(redis.eval("#!lua\nreturn 1", 0))
    return False


def allows_channels(redis: Redis, prefix: str) -> bool:
    """Whether this user may publish, and listen to patterns. Since Redis 7 a new ACL user may do neither."""
    with suppress(RedisError), redis.pubsub() as listener:
        redis.publish(name := f"{prefix}probe", "")
        listener.psubscribe(name)
        return bool(listener.get_message(timeout=TIMEOUT))
    return False


def check_version(redis: Redis) -> None:
    version = str(redis.info("server")["redis_version"])
    if int(version.partition(".")[0]) < OLDEST_VERSION:
        raise CaulkError(f"Redis is version {version}, and caulk needs {OLDEST_VERSION} or later. Upgrade it.")
