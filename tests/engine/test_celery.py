"""Celery's own tools see caulk's workers."""

import json
import sys

import pytest

from caulk.clients.redis import connect
from caulk_events.stream import Entry, Stream
from tools.lab.builders import Pod
from tools.lab.servers.stores import Redis
from tools.lab.service import Caulk
from tools.lab.waiting import eventually

pytestmark = pytest.mark.slow

PASSWORD = "hunter2"


@pytest.fixture
def celery():
    with Caulk() as command:
        command.command = [sys.executable, "-m", "celery", "-A", "caulk"]
        yield command


@pytest.mark.parametrize("protocol", [2, 3])
def test_inspect_shows_the_tasks_and_no_password(caulk, celery, protocol):
    def inspect(what):
        done = celery.run("inspect", "--json", "--timeout", 2, what)
        return not done.returncode and json.loads(done.stdout)

    with Redis("--requirepass", PASSWORD) as server:
        url = f"redis://:{PASSWORD}@127.0.0.1:{server.port}/3?protocol={protocol}"
        celery.env["CAULK_REDIS_URL"] = url
        worker = caulk.start("work", "--lane", "intake", "--redis-url", url).wait_for_log("working", 120)

        shown = {what: eventually(lambda what=what: inspect(what), 90) for what in ("registered", "stats", "conf")}

        ((name, tasks),) = shown["registered"].items()
        assert (name.partition("@")[0], tasks) == (
            f"intake-{worker.pid}",
            ["caulk.intake", "caulk.reconcile", "caulk.rescue"],
        )
        assert PASSWORD not in json.dumps(shown) + celery.run("report").stdout
        assert (worker.stop(), "Traceback" in worker.log()) == (0, False)


@pytest.mark.slow
def test_it_says_when_there_is_no_service_to_inspect(celery):
    done = celery.run("inspect", "registered")

    assert (done.returncode, done.stderr.strip()) == (
        1,
        "caulk: no service was found. Start `caulk run`, or set CAULK_REDIS_URL.",
    )


@pytest.mark.parametrize("channels", ["resetchannels", "resetchannels &caulk:*"])
def test_a_worker_that_may_not_listen_to_channels_works_unseen(caulk, redis_server, channels):
    stream = Stream(redis := connect(redis_server.url))
    redis.execute_command(f"ACL SETUSER default {channels}")

    worker = caulk.start("work", "--lane", "intake", "--redis-url", redis_server.url).wait_for_log("working", 120)
    stream.append([Entry(Pod().event().encode())])

    eventually(lambda: not stream.backlog(), 60)
    assert [json.loads(line)["level"] for line in worker.log().splitlines()] == ["info", "info"]
    assert "do not see this worker" in worker.log()
