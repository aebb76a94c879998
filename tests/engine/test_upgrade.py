"""What release e9199bc leaves in Redis is taken up. `record_redis.py` made the recording with that release's code."""

import json
from pathlib import Path

import pytest

from caulk.domain.keys import Lane
from caulk.engine.tasks import Tasks
from tests.support.driving.wired import wired
from tests.support.driving.working import SLOTS, working
from tools.lab.waiting import eventually

RECORDING = json.loads((Path(__file__).parents[1] / "recordings/redis-e9199bc.json").read_text())
HELD = ("team/held/3", "team/held-and-dirty/4")


@pytest.fixture
def wiring(redis_server):
    """Timers are as far ahead as they were. Leases last until the test ends them."""
    redis = redis_server.client()
    since = redis.time()[0] * 1000 - RECORDING["now"]
    write = {
        "string": redis.set,
        "hash": lambda key, pairs: redis.hset(key, mapping=dict(pairs)),
        "list": lambda key, items: redis.rpush(key, *items),
        "set": lambda key, members: redis.sadd(key, *members),
        "zset": lambda key, pairs: redis.zadd(key, {member: score + since for member, score in pairs}),
        "stream": lambda key, entries: [redis.xadd(key, dict(fields), name) for name, fields in entries],
    }
    for each in RECORDING["keys"]:
        write[each["type"]](each["key"], each["value"])
        if each["ttl"] > 0 and ":lease:" not in each["key"]:
            redis.pexpire(each["key"], each["ttl"])
    return wired(redis_url=redis_server.url)


@pytest.mark.parametrize("lane", [Lane.RECONCILE, Lane.RESCUE])
def test_its_messages_timers_and_leases(wiring, redis_server, tmp_path, lane):
    tasks, redis = Tasks(wiring), wiring.redis
    timers = ["team/timer/2", "team/failing/5", *(["replay:1"] if lane == Lane.RECONCILE else [])]

    with working(lane, redis_server, tmp_path) as handled:

        def ticking_reaches(*keys):
            tasks.fire_timers(lane, SLOTS)
            return sorted(key for key, _ in handled()) == sorted(("team/sent/1", *keys))

        assert [key for key, _ in eventually(handled, 60)] == ["team/sent/1"]
        eventually(lambda: ticking_reaches(*timers), 60)
        assert [wiring.queue.get(lane, key) for key in HELD] == [None, None]

        assert redis.delete(*redis.keys(f"caulk:lease:{lane}:team/held*")) == len(HELD)
        eventually(lambda: ticking_reaches(*timers, *HELD), 60)
        eventually(lambda: redis.zrange(f"caulk:due:{lane}", 0, -1) == [b"team/tomorrow/6"])


def test_its_count_of_failures(wiring):
    assert eventually(lambda: wiring.queue.get(Lane.RECONCILE, "team/failing/5")).failures == 3


def test_its_stream(wiring, caulk, redis_server):
    assert (wiring.stream.cursors(), len(wiring.stream.facts())) == ({"Pod/*/*": "41"}, 1)

    caulk.start("work", "--lane", "intake", "--redis-url", redis_server.url)

    eventually(lambda: not wiring.stream.backlog() and not wiring.stream.facts(), 120)
    assert (len(caulk.json("workflows")), caulk.json("dead-letters")) == (1, [])
