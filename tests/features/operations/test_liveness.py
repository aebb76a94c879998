"""A watch is wedged when it overruns its own timeouts, and only then."""

import threading
from contextlib import contextmanager

import pytest

from caulk.clients.redis import connect
from caulk.clock import Clock
from caulk_events import argo, source, watcher
from caulk_events.faults import ApiUnreachableError
from caulk_events.stream import Stream
from caulk_events.trim import Trimmer
from tools.lab.waiting import eventually

HOUR = 3600


class Server:
    """Lists nothing, and then says nothing, whatever the timeout."""

    def __init__(self):
        self.down, self.watched, self.over = False, threading.Event(), threading.Event()

    def request(self, *_, **__):
        if self.down:
            raise ApiUnreachableError("cannot reach the API server")
        return b'{"metadata": {"resourceVersion": "1"}}'

    def lines(self, *_):
        self.watched.set()
        self.over.wait()
        yield b""


class Ahead(Clock):
    ahead = 0

    def monotonic(self):
        return super().monotonic() + self.ahead


@pytest.fixture
def clock():
    return Ahead()


@contextmanager
def watching(server, redis_server, clock):
    hooks = watcher.Hooks(lambda _: ((), None), None, dict, lambda: None)
    timing, stream = source.Timing(watch_seconds=10 * HOUR), Stream(connect(redis_server.url))
    running = watcher.Watcher(server, stream, [source.Scope(argo.POD)], Trimmer(), timing, hooks, clock)
    (thread := threading.Thread(target=running.run, args=(server.over,), daemon=True)).start()
    try:
        yield running
    finally:
        server.over.set()
        thread.join(60)


def test_silence_is_a_wedge_only_beyond_the_timeout_of_the_watch(clock, redis_server):
    with watching(server := Server(), redis_server, clock) as running:
        assert server.watched.wait(60)

        clock.ahead = 9 * HOUR
        eventually(lambda: running.wedged_seconds() < HOUR)
        clock.ahead = 12 * HOUR

        assert (running.wedged_seconds() > HOUR, running.is_failing()) == (True, False)


def test_a_server_that_is_down_is_a_failure_but_no_wedge(clock, redis_server):
    (server := Server()).down = True
    with watching(server, redis_server, clock) as running:
        assert eventually(running.is_failing)
        clock.ahead = 12 * HOUR
        assert eventually(lambda: running.wedged_seconds() < HOUR)

        redis_server.kill()
        clock.ahead = 24 * HOUR
        assert eventually(lambda: running.wedged_seconds() < HOUR)
