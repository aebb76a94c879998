"""client-go's work queue, in Redis so that processes share it. A Celery message only says to look here.

Each lane has two sets of keys:

- `dirty`: those that need work, each scored by when it is due. A burst of adds collapses into one entry.
- `processing`: those that a worker has, each under a lease that runs out. So a key has one worker at a time, and an
  add while it is processing earns it another run.

Unlike client-go's, a worker can die alone. So `get` leaves a placeholder in `dirty`, due when the lease ends, and
`done` removes it. A placeholder's score ends in .5, which no add's does.

Releases share the queue during an upgrade, so the names and scores in Redis do not change.
"""

import itertools
import math
import threading
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from redis import Redis

from caulk.domain.keys import Lane

LEASE_SECONDS = 4
ALIVE_SECONDS = 3
_SEEN_SECONDS = 3600
_BEATS_LAST = (ALIVE_SECONDS * 1000, _SEEN_SECONDS * 1000)
#: Among so many due keys, namespaces take turns.
_LOOKAHEAD = 2000
#: How long a worker that dies between `offer` and `end_offer` keeps the others from making one.
OFFER_SECONDS = 0.25
_TURNS = 30

# A full Redis must still hand out leases, or no worker could drain it.
_EVEN_IF_FULL = "#!lua flags=allow-oom\n"
_OF_A_LANE = """
local dirty, processing, failures = KEYS[1], KEYS[2], KEYS[3]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function due_at(key) return tonumber(redis.call('ZSCORE', dirty, key) or math.huge) end
local function is_dirty(key) return due_at(key) % 1 == 0 end
local function is_processing(key) return redis.call('EXISTS', processing .. key) == 1 end
local function holds(key, token) return redis.call('GET', processing .. key) == token end
local function leave_placeholder(key, lease) redis.call('ZADD', dirty, now + lease + 0.5, key) end
"""
_ADD = """
local at, sooner = now + ARGV[1], {}
for i = 2, #ARGV do
  local key, was = ARGV[i], due_at(ARGV[i])
  if was > at then sooner[#sooner + 1] = key end
  redis.call('ZADD', dirty, math.floor(math.min(was, at)), key)
end
return sooner
"""
_GET = """
local key, token, lease = unpack(ARGV)
if due_at(key) > now or is_processing(key) then return end
redis.call('SET', processing .. key, token, 'PX', lease)
leave_placeholder(key, lease)
return tonumber(redis.call('HGET', failures, key) or 0)
"""
_RENEW = """
local key, token, lease = unpack(ARGV)
if not holds(key, token) then return end
redis.call('PEXPIRE', processing .. key, lease)
if not is_dirty(key) then leave_placeholder(key, lease) end
"""
_DONE = """
local key, token, again, failed = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] ~= '0'
if not holds(key, token) then return end
redis.call('DEL', processing .. key)
if failed then redis.call('HSET', failures, key, ARGV[4]) else redis.call('HDEL', failures, key) end
-- An add does not cut a backoff short.
if not is_dirty(key) or (again and failed) then redis.call('ZREM', dirty, key) end
if again then redis.call('ZADD', dirty, 'LT', now + again, key) end
return due_at(key) <= now
"""
_OFFER = """
local messages, turn, least, most = KEYS[4], KEYS[5], tonumber(ARGV[1]), tonumber(ARGV[2])
if redis.call('LLEN', messages) > 0 then return {} end
local lines, of, keys = {}, {}, {}
for _, key in ipairs(redis.call('ZRANGE', dirty, '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[4])) do
  local namespace = string.match(key, '^[^/]*')
  if not of[namespace] then
    of[namespace] = {}
    lines[#lines + 1] = of[namespace]
  end
  local line = of[namespace]
  if #line < most and not is_processing(key) then line[#line + 1] = key end
end
for place = 1, most do
  for _, line in ipairs(lines) do
    if #keys < most then keys[#keys + 1] = line[place] end
  end
end
return #keys >= least and redis.call('SET', turn, 1, 'NX', 'PX', ARGV[3]) and keys or {}
"""
_IS_BUSY = """
if redis.call('EXISTS', KEYS[4]) == 0 then return end
for _, key in ipairs(redis.call('ZRANGE', dirty, 0, 99)) do
  if due_at(key) <= now or is_processing(key) then return true end
end
"""
_BACKLOG = "return redis.call('ZCOUNT', dirty, '-inf', now)"
_BEAT = """
redis.call('SET', KEYS[#KEYS - 1], 1, 'PX', ARGV[1])
redis.call('SET', KEYS[#KEYS], 1, 'PX', ARGV[2])
"""
_ATTEND = f"""
if ARGV[3] ~= '0' and redis.call('LLEN', KEYS[4]) == 0 then {_BEAT} end
return redis.call('ZCOUNT', dirty, '-inf', now + ARGV[4]) > 0
"""
_TAKE_TURNS = """
local taken = {}
for i, key in ipairs(KEYS) do taken[i] = redis.call('SET', key, 1, 'NX', 'PX', ARGV[i]) and 1 or 0 end
return taken
"""


@dataclass(frozen=True)
class Lease:
    """A key that is processing."""

    lane: Lane
    key: str
    token: str
    #: How many runs in a row have failed.
    failures: int = 0


class WorkQueue:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        bodies = (_ADD, _GET, _RENEW, _DONE, _OFFER, _IS_BUSY, _BACKLOG, _ATTEND)
        self._scripts = {body: redis.register_script(_EVEN_IF_FULL + _OF_A_LANE + body) for body in bodies}
        self._turns, self._beat = (redis.register_script(_EVEN_IF_FULL + body) for body in (_TAKE_TURNS, _BEAT))
        self._processing: set[Lease] = set()
        self._lock = threading.Lock()

    def _run(self, script: str, lane: Lane, *args: str | int, more_keys: Iterable[str] = ()) -> Any:
        dirty, processing, failures = f"caulk:due:{lane}", f"caulk:lease:{lane}:", f"caulk:failures:{lane}"
        return self._scripts[script]([dirty, processing, failures, *more_keys], args)

    def add(self, lane: Lane, keys: Iterable[str]) -> list[str]:
        """Make keys dirty. Returns those that were not due already."""
        return self.add_after(lane, keys, 0)

    def add_after(self, lane: Lane, keys: Iterable[str], seconds: float) -> list[str]:
        """Of two times for a key the earlier counts. Returns the keys for which that is this one."""
        keys = list(keys)
        return _texts(self._run(_ADD, lane, _ms(seconds), *keys)) if keys else []

    def add_spread(self, lane: Lane, keys: Iterable[str], seconds: float) -> None:
        """Make keys due a few at a time: the first now, and all within `seconds`."""
        keys = list(keys)
        for turn in range(min(len(keys), _TURNS)):
            self.add_after(lane, keys[turn::_TURNS], turn * seconds / _TURNS)

    def get(self, lane: Lane, key: str) -> Lease | None:
        """Move a key from dirty to processing. None if it is not due, or another worker has it."""
        token = uuid.uuid4().hex
        if (failures := self._run(_GET, lane, key, token, _ms(LEASE_SECONDS))) is None:
            return None
        with self._lock:
            self._processing.add(lease := Lease(lane, key, token, failures))
        return lease

    def renew(self) -> None:
        """Extend the lease of every key that this process is processing."""
        with self._lock:
            leases = list(self._processing)
        for lease in leases:
            self._run(_RENEW, lease.lane, lease.key, lease.token, _ms(LEASE_SECONDS))

    def done(self, lease: Lease, again: float | None = None, failures: int = 0) -> bool:
        """End the processing, and add the key after `again` seconds. Returns whether it is due at once."""
        with self._lock:
            self._processing.discard(lease)
        return bool(self._run(_DONE, lease.lane, lease.key, lease.token, "" if again is None else _ms(again), failures))

    def offer(self, lane: Lane, messages: str, least: int, most: int) -> list[str]:
        """Due keys, of each namespace in turn, for the caller to send to the list `messages` before `end_offer`.

        There are none while that list has any, or another caller is sending: more would only repeat those.
        """
        names = (messages, f"caulk:turn:tick:{lane}")
        return _texts(self._run(_OFFER, lane, least, most, _ms(OFFER_SECONDS), _LOOKAHEAD, more_keys=names))

    def end_offer(self, lane: Lane) -> None:
        self._redis.delete(f"caulk:turn:tick:{lane}")

    def is_busy(self, lane: Lane) -> bool:
        """Whether the lane answers, and a key is due or processing."""
        return bool(self._run(_IS_BUSY, lane, more_keys=[f"caulk:alive:{lane}"]))

    def backlog(self, lane: Lane) -> int:
        """The keys that are due."""
        return int(self._run(_BACKLOG, lane))

    def take_turn(self, job: str, seconds: float) -> bool:
        return bool(self.take_turns({job: seconds}))

    def take_turns(self, periods: Mapping[str, float]) -> list[str]:
        """Each job goes to one caller in each of its periods, and at once after Redis has lost its data."""
        taken = self._turns([f"caulk:turn:{job}" for job in periods], list(map(_ms, periods.values())))
        return list(itertools.compress(periods, taken))

    def beat(self, process: str) -> None:
        """A worker beats under the name of its lane."""
        self._beat(_heartbeats(process), _BEATS_LAST)

    def attend(self, lane: Lane, messages: str, seconds: float, *, is_waiting: bool) -> bool:
        """Whether a key is due within `seconds`. It beats for a worker that waits, unless `messages` lie untaken."""
        arguments = (*_BEATS_LAST, int(is_waiting), _ms(seconds))
        return bool(self._run(_ATTEND, lane, *arguments, more_keys=(messages, *_heartbeats(lane))))

    def silence(self, process: str) -> float:
        """The seconds since its last beat."""
        left = self._redis.pttl(f"caulk:seen:{process}")
        return _SEEN_SECONDS - left / 1000 if left >= 0 else math.inf

    def alive(self, *processes: str) -> bool:
        return self._redis.exists(*(f"caulk:alive:{process}" for process in processes)) == len(processes)


def _heartbeats(process: str) -> tuple[str, str]:
    return f"caulk:alive:{process}", f"caulk:seen:{process}"


def _texts(keys: Iterable[bytes]) -> list[str]:
    return [key.decode() for key in keys]


def _ms(seconds: float) -> int:
    return int(seconds * 1000)
