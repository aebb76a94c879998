"""How the webhook hands a held report to the urgent lane, and hears that it may let go."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import msgspec
from redis import RedisError

from caulk.engine.wiring import Wiring
from caulk.errors import ChangedError
from caulk_events.keeplist import Pod, PodStatus

#: Longer than a hold.
_KEPT_SECONDS = 10


class Report(NamedTuple):
    """A status that a kubelet sent, and that the API server may never store."""

    status: PodStatus
    #: The stored status that it was to replace.
    before: PodStatus
    #: When the kubelet may have restarted and forgotten it, on this process's monotonic clock.
    until: float

    def speaks_for(self, stored: Pod, now: float) -> bool:
        return stored.get("status", {}) == self.before and now < self.until


@dataclass
class Held:
    """A pod's hold, as the worker has it."""

    report: Report | None
    #: Lets the report through. It can be called more than once.
    let_go: Callable[[], None]
    #: The pod is about to be judged again, so the report stays held.
    goes_on: bool = False


class Holds:
    """Hosts' clocks differ, so a report's end crosses Redis as its key's expiry. Any delay only shortens it."""

    def __init__(self, wiring: Wiring) -> None:
        self._redis, self._clock = wiring.redis, wiring.clock

    def begin(self, uid: str, report: Report) -> None:
        seconds, microseconds = self._redis.time()
        ends = seconds + microseconds / 1e6 + report.until - self._clock.monotonic()
        together = self._redis.pipeline()
        together.set(f"caulk:report:{uid}", msgspec.json.encode([report.status, report.before]), pxat=int(ends * 1000))
        together.delete(f"caulk:judged:{uid}")
        together.execute()

    def wait(self, uid: str, seconds: float) -> bool:
        """False if the time ran out."""
        return seconds >= 0.01 and self._redis.blpop([f"caulk:judged:{uid}"], seconds) is not None

    @contextmanager
    def answering(self, uid: str) -> Iterator[Held]:
        """Whatever ends the block lets go of the hold, unless the pod is to be judged again at once."""
        report = self._report(uid)
        held = Held(report, cache(lambda: self._release(uid) if report else None))
        try:
            yield held
        except ChangedError:
            held.goes_on = True
            raise
        finally:
            if not held.goes_on:
                held.let_go()

    def _report(self, uid: str) -> Report | None:
        asked, together = self._clock.monotonic(), self._redis.pipeline()
        together.get(key := f"caulk:report:{uid}")
        together.pttl(key)
        data, milliseconds = together.execute()
        if not data:
            return None
        status, before = msgspec.json.decode(data)
        return Report(status, before, asked + milliseconds / 1000)

    def _release(self, uid: str) -> None:
        together = self._redis.pipeline()
        together.rpush(f"caulk:judged:{uid}", 1)
        together.expire(f"caulk:judged:{uid}", _KEPT_SECONDS)
        with suppress(RedisError):
            together.execute()
