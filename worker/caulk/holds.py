"""How the webhook hands a held report to the urgent lane, and hears that it may let go."""

import time
from typing import NamedTuple

import msgspec
from redis import Redis

from caulk_events.models import Obj

#: Longer than a hold.
_KEPT_SECONDS = 10


class Report(NamedTuple):
    """A status that a kubelet sent, and that the API server may never store."""

    status: Obj
    #: The stored status that it was to replace.
    before: Obj
    #: When the kubelet may have restarted and forgotten it, on this process's monotonic clock.
    until: float

    def speaks_for(self, stored: Obj) -> bool:
        return stored.get("status", {}) == self.before and time.monotonic() < self.until


class Holds:
    """Hosts' clocks differ, so a report's end crosses Redis as its key's expiry. Any delay only shortens it."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def begin(self, uid: str, report: Report) -> None:
        seconds, microseconds = self._redis.time()
        ends = seconds + microseconds / 1e6 + report.until - time.monotonic()
        together = self._redis.pipeline()
        together.set(f"caulk:report:{uid}", msgspec.json.encode([report.status, report.before]), pxat=int(ends * 1000))
        together.delete(f"caulk:judged:{uid}")
        together.execute()

    def wait(self, uid: str, seconds: float) -> bool:
        """False if the time ran out."""
        return seconds >= 0.01 and self._redis.blpop([f"caulk:judged:{uid}"], seconds) is not None

    def report(self, uid: str) -> Report | None:
        asked, together = time.monotonic(), self._redis.pipeline()
        together.get(key := f"caulk:report:{uid}")
        together.pttl(key)
        data, milliseconds = together.execute()
        if not data:
            return None
        status, before = msgspec.json.decode(data)
        return Report(status, before, asked + milliseconds / 1000)

    def release(self, uid: str) -> None:
        together = self._redis.pipeline()
        together.rpush(f"caulk:judged:{uid}", 1)
        together.expire(f"caulk:judged:{uid}", _KEPT_SECONDS)
        together.execute()
