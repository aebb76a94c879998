"""The Redis Stream between the watcher and intake, with the cursors and facts that move with it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import msgspec

if TYPE_CHECKING:
    from redis import Redis

EVENTS = "caulk:events"
CURSORS = "caulk:cursors"
#: Earlier releases wrote this key, and the field of an entry, under this name.
FACTS = "caulk:marks"
FENCE = "caulk:watcher"
EPOCH = "caulk:epoch"

#: Appending stops at this share of `maxmemory`. Celery and the leases need the rest.
HIGH_WATER = 0.75
#: Appending stops at this size of the stream when Redis has no `maxmemory`.
MAX_STREAM_BYTES = 1 << 30
BATCH_BYTES = 8 << 20
#: Entries that are read before their size is known.
_PAGE = 25

_BEGIN_EPOCH = "redis.call('SET', KEYS[#KEYS], table.concat(redis.call('TIME'), '-'), 'NX')"
# Scripts do not roll back, so all checks come first and the cursors are written last.
# The shebang makes a full Redis refuse the script whole. The epoch comes before any entry, or a rewind could take it
# and leave entries that are stored already.
_APPEND = f"""#!lua
local scopes = tonumber(ARGV[3])
local first = 4 + 3 * scopes
if ARGV[1] ~= '' and redis.call('GET', KEYS[4]) ~= ARGV[1] then return 0 end
for i = 4, first - 1, 3 do
  if (redis.call('HGET', KEYS[2], ARGV[i]) or '') ~= ARGV[i + 1] then return 0 end
end
{_BEGIN_EPOCH}
for i = first, #ARGV, 2 do
  redis.call('XADD', KEYS[1], '*', 'event', ARGV[i], 'marks', ARGV[i + 1])
  for fact in string.gmatch(ARGV[i + 1], '%S+') do redis.call('SADD', KEYS[3], fact) end
end
if scopes > 0 then redis.call('XADD', KEYS[1], '*', 'cursors', ARGV[2]) end
for i = 4, first - 1, 3 do redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 2]) end
return 1
"""
_LEAD = """#!lua flags=allow-oom
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
return 1
"""
_RENEW = """#!lua flags=allow-oom
return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""
_EPOCH = f"""#!lua flags=allow-oom
{_BEGIN_EPOCH}
return redis.call('GET', KEYS[1])
"""


class FencedError(Exception):
    """Another watcher leads, or Redis lost or rewound its data. Start again from the stored cursors."""


class Entry(NamedTuple):
    event: bytes
    #: Words that readers can look up until intake has committed the event.
    facts: Sequence[str] = ()


class Position(NamedTuple):
    """A place in one life of the stream. A wiped Redis starts a new epoch."""

    epoch: str = ""
    id: str = "0-0"


@dataclass
class Batch:
    end: Position
    #: More may be waiting.
    is_full: bool
    entries: list[tuple[str, Entry]] = field(default_factory=list)
    cursors: dict[str, str] = field(default_factory=dict)


class Stream:
    def __init__(self, redis: "Redis") -> None:
        self._redis = redis
        self._append = redis.register_script(_APPEND)
        self._lead = redis.register_script(_LEAD)
        self._renew = redis.register_script(_RENEW)
        self._epoch = redis.register_script(_EPOCH)

    def lead(self, token: str, seconds: float) -> bool:
        """Take or renew the right to append with cursors. Zero seconds gives it up."""
        return bool(self._lead([FENCE], [token, int(seconds * 1000)]))

    def keep_lead(self, token: str, seconds: float) -> bool:
        """Renew the right only if it was held throughout, which it was not if Redis was wiped."""
        return bool(self._renew([FENCE], [token, int(seconds * 1000)]))

    def cursors(self) -> dict[str, str]:
        stored = cast(dict[bytes, bytes], self._redis.hgetall(CURSORS))
        return {scope.decode(): cursor.decode() for scope, cursor in stored.items()}

    def append(
        self, entries: Iterable[Entry], token: str = "", moves: Mapping[str, tuple[str, str]] | None = None
    ) -> None:
        """Append, and move each scope's cursor from one value to the next, all or nothing."""
        moves = moves or {}
        cursors = msgspec.json.encode({scope: new for scope, (_, new) in moves.items()})
        args: list[Any] = [token, cursors, len(moves)]
        for scope, move in moves.items():
            args += (scope, *move)
        for entry in entries:
            args += (entry.event, " ".join(entry.facts))
        if not self._append([EVENTS, CURSORS, FACTS, FENCE, EPOCH], args):
            raise FencedError

    def has_room(self) -> bool:
        memory = self._redis.info("memory")
        if memory.get("maxmemory"):
            return bool(memory["used_memory"] < HIGH_WATER * memory["maxmemory"])
        return memory["used_memory"] < MAX_STREAM_BYTES or self._bytes() < MAX_STREAM_BYTES

    def _bytes(self) -> int:
        return self._redis.memory_usage(EVENTS, samples=20) or 0

    def wait(self, seconds: float) -> bool:
        """Until the stream has an entry. False if the time ran out."""
        return bool(self.backlog() or self._redis.xread({EVENTS: Position().id}, 1, int(seconds * 1000)))

    def backlog(self) -> int:
        return self._redis.xlen(EVENTS)

    def lag(self) -> float:
        """Seconds since the oldest entry was appended, by Redis's own clock."""
        oldest = cast(list[tuple[bytes, object]], self._redis.xrange(EVENTS, count=1))
        if not oldest:
            return 0
        seconds, microseconds = self._redis.time()
        return max(seconds + microseconds / 1e6 - int(oldest[0][0].partition(b"-")[0]) / 1000, 0)

    def read(self, after: Position, count: int) -> Batch:
        """The next entries, up to the page that reaches `BATCH_BYTES`. With none, the batch ends where it began."""
        epoch = self._epoch([EPOCH]).decode()
        start = after.id if after.epoch == epoch else Position().id
        found: list[tuple[bytes, dict[bytes, bytes]]] = []
        size, is_full = 0, True
        while is_full and len(found) < count and size < BATCH_BYTES:
            wanted = min(count - len(found), _PAGE)
            found += (page := cast(list[Any], self._redis.xrange(EVENTS, f"({start}", "+", wanted)))
            size += sum(len(fields.get(b"event", b"")) for _, fields in page)
            start, is_full = page[-1][0].decode() if page else start, len(page) == wanted
        batch = Batch(Position(epoch, start) if found else after, is_full)
        for entry_id, fields in found:
            try:
                batch.cursors |= msgspec.json.decode(fields[b"cursors"], type=dict[str, str])
            except (KeyError, ValueError):
                event = fields.get(b"event") or repr(fields).encode()
                facts = fields.get(b"marks", b"").decode(errors="replace").split()
                batch.entries.append((entry_id.decode(), Entry(event, facts)))
        return batch

    def trim(self, committed: Position, facts: Iterable[str] = ()) -> None:
        """Drop what SQL has committed, and no more."""
        if self._redis.get(EPOCH) == committed.epoch.encode():
            milliseconds, sequence = committed.id.split("-")
            self._redis.xtrim(EVENTS, minid=f"{milliseconds}-{int(sequence) + 1}", approximate=False)
        self.forget(facts)

    def facts(self) -> set[str]:
        return {fact.decode(errors="replace") for fact in self._redis.sscan_iter(FACTS, count=1000)}

    def forget(self, facts: Iterable[str]) -> None:
        if facts := set(facts):
            self._redis.srem(FACTS, *facts)

    def progress(self, scope: str, facts: Sequence[str]) -> tuple[str | None, set[str]]:
        """A scope's cursor and which of `facts` are set, at one instant."""
        together = self._redis.pipeline()
        together.hget(CURSORS, scope)
        together.smismember(FACTS, list(facts))
        cursor, found = together.execute()
        return cursor and cursor.decode(), {fact for fact, is_set in zip(facts, found, strict=True) if is_set}
