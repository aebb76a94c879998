"""Dirty marks, timers and leases in Redis. A Celery message only says to look here.

Each lane is one sorted set of keys, scored by when they are due: a dirty mark is a timer that is due now.
While a key is worked on, it is due when its lease ends, so a worker's death loses nothing.
"""

import threading
import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from redis import Redis

from caulk.domain.keys import Lane

LEASE_SECONDS = 4
ALIVE_SECONDS = 3
_TURNS = 30

# A full Redis must still hand out leases, or no worker could drain it.
_PRELUDE = """#!lua flags=allow-oom
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
"""
_MARK = """
local changed = {}
for i = 2, #ARGV do
  local due = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[i]))
  if not due or due > now + ARGV[1] then
    redis.call('ZADD', KEYS[1], now + ARGV[1], ARGV[i])
    changed[#changed + 1] = ARGV[i]
  elseif due % 1 ~= 0 then
    redis.call('ZADD', KEYS[1], math.floor(due), ARGV[i])
  end
end
return changed
"""
_DUE = "return redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[1])"
# A held key is parked at a score that ends in .5, which no mark has.
_CLAIM = """
local due = redis.call('ZSCORE', KEYS[1], ARGV[1])
if not due or tonumber(due) > now or not redis.call('SET', KEYS[2], ARGV[2], 'NX', 'PX', ARGV[3]) then
  return -1
end
redis.call('ZADD', KEYS[1], now + ARGV[3] + 0.5, ARGV[1])
return tonumber(redis.call('HGET', KEYS[3], ARGV[1]) or 0)
"""
_BUSY = """
if redis.call('EXISTS', KEYS[2]) == 0 then return end
local first = redis.call('ZRANGE', KEYS[1], 0, 99, 'WITHSCORES')
for i = 2, #first, 2 do
  if tonumber(first[i]) <= now or redis.call('EXISTS', ARGV[1] .. first[i - 1]) == 1 then return 1 end
end
"""
_HELD = """
if redis.call('GET', KEYS[2]) ~= ARGV[2] then return 0 end
local dirty = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or 0.5) % 1 == 0
"""
_RENEW = """
redis.call('PEXPIRE', KEYS[2], ARGV[3])
if not dirty then redis.call('ZADD', KEYS[1], now + ARGV[3] + 0.5, ARGV[1]) end
"""
_RELEASE = """
redis.call('DEL', KEYS[2])
if ARGV[4] == '0' then redis.call('HDEL', KEYS[3], ARGV[1]) else redis.call('HSET', KEYS[3], ARGV[1], ARGV[4]) end
if ARGV[3] ~= '' and (not dirty or ARGV[4] ~= '0') then
  redis.call('ZADD', KEYS[1], now + ARGV[3], ARGV[1])
elseif ARGV[3] ~= '' then
  redis.call('ZADD', KEYS[1], 'LT', now + ARGV[3], ARGV[1])
elseif not dirty then
  redis.call('ZREM', KEYS[1], ARGV[1])
end
return tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]) or math.huge) <= now and 1 or 0
"""
_TURN = "return redis.call('SET', KEYS[1], 1, 'NX', 'PX', ARGV[1])"
_BEAT = "redis.call('SET', KEYS[1], 1, 'PX', ARGV[1])"


@dataclass(frozen=True)
class Lease:
    lane: Lane
    key: str
    token: str
    #: How many passes in a row have failed.
    failures: int = 0


class WorkQueue:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        bodies = (_MARK, _DUE, _CLAIM, _HELD + _RENEW, _HELD + _RELEASE, _TURN, _BEAT)
        scripts = (redis.register_script(_PRELUDE + body) for body in bodies)
        self._mark, self._due, self._claim, self._renew, self._release, self._turn, self._beat = scripts
        self._busy = redis.register_script(_PRELUDE + _BUSY)
        self._held: set[Lease] = set()
        self._lock = threading.Lock()

    def add(self, lane: Lane, keys: Iterable[str], delay: float = 0) -> list[str]:
        """Make keys due no later than after `delay`. Returns those that were not yet due by then."""
        keys = list(keys)
        changed = self._mark([f"caulk:due:{lane}"], [_ms(delay), *keys]) if keys else []
        return [key.decode() for key in changed]

    def spread(self, lane: Lane, keys: Iterable[str], seconds: float) -> None:
        """Make keys due a few at a time: the first now, and all within `seconds`."""
        keys = list(keys)
        for turn in range(min(len(keys), _TURNS)):
            self.add(lane, keys[turn::_TURNS], turn * seconds / _TURNS)

    def due(self, lane: Lane, limit: int = 100) -> list[str]:
        return [key.decode() for key in self._due([f"caulk:due:{lane}"], [limit])]

    def is_busy(self, lane: Lane) -> bool:
        """Whether the lane answers, and a key is due or being worked on."""
        due, leases, _ = _keys(lane, "")
        return bool(self._busy([due, f"caulk:alive:{lane}"], [leases]))

    def claim(self, lane: Lane, key: str) -> Lease | None:
        """None if the key is not due, or another worker has it."""
        token = uuid.uuid4().hex
        failures = self._claim(_keys(lane, key), [key, token, _ms(LEASE_SECONDS)])
        if failures < 0:
            return None
        with self._lock:
            self._held.add(lease := Lease(lane, key, token, failures))
        return lease

    def renew(self) -> None:
        """Extend every lease that this process holds."""
        with self._lock:
            held = list(self._held)
        for lease in held:
            self._renew(_keys(lease.lane, lease.key), [lease.key, lease.token, _ms(LEASE_SECONDS)])

    def release(self, lease: Lease, again: float | None = None, failures: int = 0) -> bool:
        """Returns whether the key is due at once, as it is if it was marked during a pass that went well."""
        with self._lock:
            self._held.discard(lease)
        delay = "" if again is None else _ms(again)
        return bool(self._release(_keys(lease.lane, lease.key), [lease.key, lease.token, delay, failures]))

    def take_turn(self, job: str, seconds: float) -> bool:
        """True for one caller in each period, and at once after Redis has lost its data."""
        return bool(self._turn([f"caulk:turn:{job}"], [_ms(seconds)]))

    def beat(self, process: str) -> None:
        """A worker beats under the name of its lane."""
        self._beat([f"caulk:alive:{process}"], [_ms(ALIVE_SECONDS)])

    def alive(self, *processes: str) -> bool:
        return self._redis.exists(*(f"caulk:alive:{process}" for process in processes)) == len(processes)


def _keys(lane: Lane, key: str) -> list[str]:
    return [f"caulk:due:{lane}", f"caulk:lease:{lane}:{key}", f"caulk:failures:{lane}"]


def _ms(seconds: float) -> int:
    return int(seconds * 1000)
