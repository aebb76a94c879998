"""One `caulk run`, whose processes are killed in turn while they are busy."""

import contextlib
import os
import shutil
import signal

import pytest

from caulk.clients.redis import connect
from caulk.store.database import Database
from tests.support.driving import live, tables
from tools.lab import recordings
from tools.lab.player import failed_to_start, play
from tools.lab.service import READY, Caulk
from tools.lab.waiting import eventually


@pytest.fixture(scope="module")
def caulk(cluster):
    with Caulk(cluster.user(live.ACT)) as command:
        command.start("run", "--act", "all").wait_for_log(READY, 120)
        yield command


@pytest.mark.parametrize("victim", ["watch rescue", "redis", "redis and its data"])
def test_a_kill_loses_no_output_and_deletes_no_pod_twice(cluster, namespace, caulk, victim):
    (service,), state = caulk.processes, caulk.state_home / "caulk"
    database, redis = Database(f"sqlite:///{state}/caulk.db"), connect((state / "redis.url").read_text())
    pid = service.child("redis-server" if "redis" in victim else f"caulk.runtime {victim}")
    bystanders = service.children().keys() - {pid}
    outputs, rescue = recordings.load("argo-3.4-outputs"), recordings.load("argo-4.1-gpu-init-delete")
    failure = next(index for index, event in enumerate(rescue) if failed_to_start(event["object"]))
    # The rest of one recording is played in the middle of the other, just after the kill.
    middle = len(outputs) // 2
    events = [*outputs[:middle], *rescue[: failure + 1], *outputs[middle:], *rescue[failure + 1 :]]

    with contextlib.ExitStack() as lock:

        def interfere(index, _event):
            if index == middle + failure - 3:
                lock.enter_context(database.write())
            if index == middle + failure + 1:
                eventually(lambda: redis.keys("caulk:lease:intake:*") and redis.keys(f"*:rescue:{namespace}/*"), 60)
                if victim == "redis and its data":
                    shutil.rmtree(state / "redis" / "appendonlydir")
                os.kill(pid, signal.SIGKILL)
                lock.close()

        uids = play(cluster, events, namespace, before=interfere, timeout=90)

    live.assert_outputs_match(database, events, uids)
    (row,) = eventually(lambda: tables.rows(database, "ledger", namespace=namespace, action="delete", state="done"), 90)
    assert live.deletions(cluster, namespace) == [row.target]
    assert bystanders < service.children().keys()
    assert "Traceback" not in service.log()
