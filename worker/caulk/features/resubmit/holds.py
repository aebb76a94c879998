"""How the webhook hands a held report to the urgent lane, and hears that it may let go."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import NamedTuple

import msgspec
from redis import RedisError

from caulk.domain.keys import Key
from caulk.engine.wiring import Wiring
from caulk.errors import ChangedError
from caulk_events.keeplist import Pod, PodStatus

#: Longer than a hold.
_KEPT_SECONDS = 10
#: A kubelet sends all its refused reports again whenever any pod has news, so their cost grows with their square.
#: A namespace's first has a place beyond these, so that no other can crowd it out.
MOST_PER_HOST = 16
#: How long a refusal is remembered after its end, so that it does not begin again.
_REMEMBERED_SECONDS = 600

#: How many times its bound a refusal may last while the workers are behind with its namespace, or the API server is.
MOST_BOUNDS = 5

# A pod's hash has the time at which its refusal ends, or 0 once it is judged. The sets of its host and of its
# namespace are scored by that time.
_NOW = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""
_TAKE_TURN = """
local pod, host, refusing, behind = unpack(KEYS)
local member, lasts = ARGV[1], tonumber(ARGV[2])
local function refuse_until(ends)
  redis.call('HSET', pod, 'ends', ends)
  redis.call('PEXPIRE', pod, ends - now + ARGV[4])
  for _, set in ipairs({host, refusing}) do
    redis.call('ZADD', set, ends, member)
    redis.call('PEXPIRE', set, lasts)
  end
end
local ends, published, began = unpack(redis.call('HMGET', pod, 'ends', 'published', 'began'))
if ends == '0' then return {'judged', published or ''} end
if ends then
  local later = math.min(tonumber(redis.call('GET', behind) or 0), began + lasts * ARGV[5])
  if later > math.max(now, ends) then refuse_until(later) end
  return {now >= math.max(later, ends) and 'expired' or 'resent', published or ''}
end
redis.call('ZREMRANGEBYSCORE', host, '-inf', now)
local others, namespace = redis.call('ZRANGE', host, 0, -1), string.match(member, '^[^/]*/')
if #others >= tonumber(ARGV[3]) then
  for _, other in ipairs(others) do
    if string.sub(other, 1, #namespace) == namespace then return {'crowded', ''} end
  end
end
redis.call('ZREMRANGEBYSCORE', refusing, '-inf', now)
redis.call('HSET', pod, 'member', member, 'host', host, 'all', refusing, 'behind', behind, 'began', now, 'lasts', lasts)
refuse_until(now + lasts)
return {'first', ''}
"""
# Coming to a pod after half the bound shows workers that are behind, but not stuck. It earns the rest another half.
_ATTENDED = """
local pod = KEYS[1]
local fields = redis.call('HMGET', pod, 'member', 'host', 'all', 'behind', 'began', 'lasts')
local member, host, refusing, behind, began, lasts = unpack(fields)
if not host then return end
local half = math.floor(lasts / 2)
if now - began >= half then redis.call('SET', behind, now + half, 'PX', half) end
"""
_JUDGED = """
redis.call('HSET', pod, 'ends', '0')
redis.call('ZREM', host, member)
redis.call('ZREM', refusing, member)
"""
_COUNT = "return redis.call('ZCOUNT', KEYS[1], now, '+inf')"
_NOTE = "if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HSET', KEYS[1], unpack(ARGV)) end"


class Turn(StrEnum):
    """Where a pod's report stands."""

    FIRST = "first"
    RESENT = "resent"
    JUDGED = "judged"
    EXPIRED = "expired"
    #: Too many reports of its host are being refused.
    CROWDED = "crowded"


class Report(NamedTuple):
    """A status that a kubelet sent, and that the API server may never store."""

    status: PodStatus
    #: The stored pod that it was sent against.
    before: Pod
    #: When the kubelet may have restarted and forgotten it, on this process's monotonic clock.
    until: float
    #: By when it was first sent, on the same clock.
    sent: float = math.inf

    def speaks_for(self, stored: Pod, now: float) -> bool:
        return stored.get("status", {}) == self.before.get("status", {}) and now < self.until


@dataclass
class Held:
    """A pod's hold, as the worker has it."""

    #: None once it is too old to act on.
    report: Report | None
    #: For how much longer the webhook refuses the pod's reports.
    refused_for: float
    #: Lets the report through. It can be called more than once.
    let_go: Callable[[], None]
    #: The pod is about to be judged again, so the report stays held.
    goes_on: bool = False


class Holds:
    """Hosts' clocks differ, so a report's end crosses Redis as its key's expiry. Any delay only shortens it."""

    def __init__(self, wiring: Wiring) -> None:
        self._redis, self._clock = wiring.redis, wiring.clock
        self._take_turn = self._redis.register_script(_NOW + _TAKE_TURN)

    def take_turn(self, key: Key, host: str, seconds: float) -> tuple[Turn, str]:
        """Begin to refuse a pod's reports, or go on. Also returns the `content` of the last."""
        of_namespace = _refusing(key.namespace), f"caulk:behind:{key.namespace}"
        keys = (f"caulk:refusal:{key.uid}", f"caulk:refusals:{host}", *of_namespace)
        limits = (int(seconds * 1000), MOST_PER_HOST, _REMEMBERED_SECONDS * 1000, MOST_BOUNDS)
        turn, content = self._take_turn(keys, (f"{key.namespace}/{key.uid}", *limits))
        return Turn(turn.decode()), content.decode()

    def refused(self, namespace: str) -> int:
        """How many pods' reports are being refused."""
        return int(self._redis.eval(_NOW + _COUNT, 1, _refusing(namespace)))

    def put_off(self, uid: str) -> None:
        """A worker has come to the pod, and the API server is too slow to delete it on this report."""
        self._redis.eval(_NOW + _ATTENDED, 1, f"caulk:refusal:{uid}")

    def begin(self, uid: str, report: Report, content: str | None) -> None:
        """`content` is None for a report that was sent before."""
        seconds, microseconds = self._redis.time()
        now = seconds + microseconds / 1e6
        ends = now + report.until - self._clock.monotonic()
        together = self._redis.pipeline()
        data = msgspec.json.encode([report.status, report.before, now])
        together.set(f"caulk:report:{uid}", data, pxat=int(ends * 1000))
        together.delete(f"caulk:judged:{uid}")
        if content:
            together.eval(_NOTE, 1, f"caulk:refusal:{uid}", "published", content, "since", now)
        together.execute()

    def wait(self, uid: str, seconds: float) -> bool:
        """False if the time ran out."""
        return seconds >= 0.01 and self._redis.blpop([f"caulk:judged:{uid}"], seconds) is not None

    @contextmanager
    def answering(self, uid: str) -> Iterator[Held]:
        """The end of the block lets go of the hold, unless it `goes_on`. A refusal also outlasts a failed try."""
        held = self._read(uid)
        try:
            yield held
        except Exception as error:
            held.goes_on = isinstance(error, ChangedError) or held.refused_for > 0
            raise
        finally:
            if not held.goes_on:
                held.let_go()

    def _read(self, uid: str) -> Held:
        asked, together = self._clock.monotonic(), self._redis.pipeline()
        together.time()
        together.get(key := f"caulk:report:{uid}")
        together.pttl(key)
        together.hmget(f"caulk:refusal:{uid}", ["ends", "since"])
        (seconds, microseconds), data, milliseconds, (ends, since) = together.execute()
        now, report = seconds + microseconds / 1e6, None
        if data:
            status, before, sent = msgspec.json.decode(data)
            age = now - float(since or sent)
            report = Report(status, before, asked + milliseconds / 1000, self._clock.monotonic() - age)
        refused_for = max(float(ends or 0) / 1000 - now, 0)
        return Held(report, refused_for, cache(lambda: self._release(uid) if report or refused_for else None))

    def _release(self, uid: str) -> None:
        together = self._redis.pipeline()
        together.eval(_NOW + _ATTENDED + _JUDGED, 1, f"caulk:refusal:{uid}")
        together.rpush(f"caulk:judged:{uid}", 1)
        together.expire(f"caulk:judged:{uid}", _KEPT_SECONDS)
        with suppress(RedisError):
            together.execute()


def _refusing(namespace: str) -> str:
    return f"caulk:refusing:{namespace}"
