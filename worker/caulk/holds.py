"""How the webhook hands a held report to the urgent lane, and hears that it may let go."""

from redis import Redis

from caulk_events.models import Event, Obj

#: Longer than a hold, so that a late worker still judges by the report.
_KEPT_SECONDS = 10


class Holds:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def begin(self, uid: str, report: Event) -> None:
        together = self._redis.pipeline()
        together.set(f"caulk:held:{uid}", report.encode(), ex=_KEPT_SECONDS)
        together.delete(f"caulk:judged:{uid}")
        together.execute()

    def wait(self, uid: str, seconds: float) -> bool:
        """False if the time ran out."""
        return seconds >= 0.01 and self._redis.blpop([f"caulk:judged:{uid}"], seconds) is not None

    def report(self, uid: str) -> Obj | None:
        data = self._redis.get(f"caulk:held:{uid}")
        return Event.decode(data).object if isinstance(data, bytes) else None

    def release(self, uid: str) -> None:
        together = self._redis.pipeline()
        together.rpush(f"caulk:judged:{uid}", 1)
        together.expire(f"caulk:judged:{uid}", _KEPT_SECONDS)
        together.execute()
