"""Connections to Redis."""

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from caulk.errors import CaulkError, InputError

TIMEOUT = 3
OLDEST_VERSION = 7


def connect(url: str) -> Redis:
    """Nothing is retried, since a retry can repeat a write."""
    try:
        return Redis.from_url(
            url,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            retry=Retry(NoBackoff(), 0),
            protocol=2,
        )
    except ValueError as error:
        raise InputError("the Redis URL is malformed; see docs/settings.md") from error


def check_version(redis: Redis) -> None:
    version = str(redis.info("server")["redis_version"])
    if int(version.partition(".")[0]) < OLDEST_VERSION:
        raise CaulkError(f"Redis is version {version}, and caulk needs {OLDEST_VERSION} or later. Upgrade it.")
