"""The latest measurements of each process, shared through Redis so that `caulk status` needs no Prometheus."""

from collections import defaultdict, deque

from redis import Redis

STORED_SECONDS, WEBHOOK_SECONDS, OUTPUTS_MISSING = "stored-seconds", "webhook-seconds", "outputs-missing"
#: The rules that the workers act on.
ACTING = "acting"
KEPT = 200
_DAY = 86400

_unshared: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=KEPT))


def note(name: str, value: object, now: float) -> None:
    """Touches no server, so it is safe on any path."""
    _unshared[name].append(f"{now:.0f} {value}")


def share(redis: Redis) -> None:
    for name, waiting in list(_unshared.items()):
        if values := [waiting.popleft() for _ in range(len(waiting))]:
            together = redis.pipeline()
            together.lpush(key := f"caulk:samples:{name}", *values)
            together.ltrim(key, 0, KEPT - 1)
            together.expire(key, _DAY)
            together.execute()


def latest(redis: Redis, name: str, now: float) -> list[str]:
    """Of the last day, newest first."""
    pairs = (
        bytes(item).decode().partition(" ")
        for item in redis.lrange(f"caulk:samples:{name}", 0, -1)
        if isinstance(item, bytes)
    )
    return [value for at, _, value in pairs if float(at) > now - _DAY]
