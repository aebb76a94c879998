"""A Redis that is over its limit refuses Celery's messages, and only intake can make room."""

from caulk.clients.redis import connect
from caulk_events.stream import Entry, Stream
from tools.lab.builders import Pod
from tools.lab.waiting import eventually


def test_intake_drains_a_redis_that_refuses_every_message(caulk, redis_server):
    stream = Stream(redis := connect(redis_server.url))
    stream.append([Entry(Pod().event().encode())])
    redis.config_set("maxmemory", 1)

    caulk.start("work", "--lane", "intake", "--redis-url", redis_server.url)

    eventually(lambda: not stream.backlog(), 120)
    assert len(caulk.json("workflows")) == 1
