"""One lane's Celery worker, in a process of its own. It only notes the keys that it gets, and no timer ticks."""

import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from caulk.domain.keys import Lane
from caulk.engine.tasks import Service, Tasks
from tests.support.driving.wired import wired
from tools.lab.waiting import eventually

SLOTS = 4


@contextmanager
def working(lane, redis_server, folder):
    """Yields a function that gives each key so far, with how many messages were waiting at the time."""
    redis, command = redis_server.client(), [sys.executable, "-m", __name__, lane, redis_server.url, folder]
    with subprocess.Popen(command, cwd=Path(__file__).parents[3]) as worker:
        try:
            eventually(lambda: redis.exists(f"ready:{lane}"), 120)
            yield lambda: [
                (key.decode(), int(waiting))
                for key, waiting in map(bytes.split, redis.lrange(f"handled:{lane}", 0, -1))
            ]
        finally:
            worker.kill()


def _work(lane, redis_url, folder):
    wiring = wired(redis_url=redis_url, database_url=f"sqlite:///{folder}/caulk.db")
    redis = wiring.redis

    def note(key):
        redis.rpush(f"handled:{lane}", f"{key} {redis.llen(f'caulk:celery:{lane}')}")

    Tasks(wiring).work({Lane(lane): Service.of(note, SLOTS)}, lambda: redis.set(f"ready:{lane}", 1), threading.Event())


if __name__ == "__main__":
    _work(*sys.argv[1:])
