"""Celery's consumer takes the next key as soon as it can."""

import subprocess
import sys

from tools.lab.waiting import eventually

# The event loop never wakes by itself here, so the test needs no stopwatch.
WORKER = """
import logging, os, sys, threading
from kombu.asynchronous import Hub
from caulk.app import APP
from caulk.domain.keys import Lane
from caulk.engine.tasks import Service, Tasks

logging.basicConfig()
Hub.fire_timers = lambda *_, **__: 3600
settings = APP.settings(redis_url=sys.argv[1], database_url=sys.argv[2])
tasks, keys = Tasks(APP.wire(settings)), {"a/1/1", "a/2/2", "a/3/3"}

def handle(key):
    threading.Event().wait(0.3)
    keys.remove(key)
    if not keys:
        os._exit(42)

tasks.work({Lane.RESCUE: Service.of(handle, 1)}, lambda: tasks.wake(Lane.RESCUE, list(keys)), threading.Event())
"""


def test_a_free_slot_wakes_the_consumer(redis_server, tmp_path):
    command = [sys.executable, "-c", WORKER, redis_server.url, f"sqlite:///{tmp_path}/caulk.db"]
    assert subprocess.run(command, timeout=120).returncode == 42


def test_a_consumer_that_keeps_being_refused_does_not_spin_into_celerys_alarm(redis_server, tmp_path):
    redis = redis_server.client()
    redis.execute_command("ACL SETUSER default -brpop")
    command = [sys.executable, "-c", WORKER, redis_server.url, f"sqlite:///{tmp_path}/caulk.db"]
    with (log := tmp_path / "log").open("w") as file, subprocess.Popen(command, stderr=file) as worker:
        try:
            eventually(lambda: redis.info("commandstats").get("cmdstat_brpop", {}).get("rejected_calls", 0) > 12, 120)
            redis.execute_command("ACL SETUSER default +brpop")
            assert worker.wait(120) == 42
        finally:
            worker.kill()
    assert "Frequent restarts" not in log.read_text()
