"""Starting and stopping the service, and what it says when it cannot start."""

import json
import os
import signal
from pathlib import Path

import pytest

from caulk.store.database import Database
from tests.support.driving import live, tables
from tools.lab import recordings
from tools.lab.builders import Pod, Workflow
from tools.lab.player import play
from tools.lab.servers.daemon import free_port
from tools.lab.servers.scripted import exec_kubeconfig, write_kubeconfig
from tools.lab.servers.stores import Redis
from tools.lab.service import READY
from tools.lab.waiting import eventually

PASSWORD = "hunter2"


def assert_refused(done, code, words):
    assert done.returncode == code, done.stderr
    assert words in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert PASSWORD not in done.stderr + done.stdout


def assert_stopped_cleanly(service):
    assert service.wait(60) == 0
    assert not service.left_children
    assert "Traceback" not in service.log()


def test_it_observes_with_an_exec_plugin_and_read_only_rights_until_ctrl_c(cluster, namespace, caulk, tmp_path):
    caulk.env["KUBECONFIG"] = exec_kubeconfig(tmp_path, cluster, cluster.server.tokens[cluster.user(live.READ).name])
    service = caulk.start("run", "-n", namespace).wait_for_log(READY, 120)
    database = Database(f"sqlite:///{caulk.state_home}/caulk/caulk.db")
    for place in (cluster.new_namespace(), namespace):
        Pod(Workflow(namespace=place).node().create(cluster)).lost_in_init().create(cluster)

    eventually(lambda: tables.rows(database, "ledger", state="would"), 60)
    assert_refused(caulk.run("run"), 1, "another `caulk run`")
    os.killpg(service.pid, signal.SIGINT)

    assert_stopped_cleanly(service)
    assert {row.namespace for row in tables.rows(database, "attempts")} == {namespace}
    assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}
    assert {json.loads(line)["level"] for line in service.log().splitlines()} == {"info"}


def test_it_starts_again_after_sigkill_catches_up_and_stops_on_sigterm(cluster, namespace, caulk):
    first = caulk.start("run", "-n", namespace).wait_for_log(READY, 120)
    socket = Path((caulk.state_home / "caulk/redis.url").read_text().removeprefix("unix://"))
    # Not reaped yet, since the harness would then end the orphans itself.
    os.kill(first.pid, signal.SIGKILL)
    events = recordings.load("argo-3.4-outputs")
    eventually(lambda: not any("caulk.runtime" in line for line in first.children().values()), 60)
    uids = play(cluster, events, namespace)

    second = caulk.start("run", "-n", namespace).wait_for_log(READY, 120)

    live.assert_outputs_match(Database(f"sqlite:///{caulk.state_home}/caulk/caulk.db"), events, uids)
    assert (first.children(), socket.parent.exists()) == ({}, False)
    os.kill(second.pid, signal.SIGTERM)
    assert_stopped_cleanly(second)


def test_watch_and_work_wait_for_redis_and_stop_while_it_is_away(cluster, namespace, caulk, redis_server):
    redis_server.kill()
    caulk.env["CAULK_REDIS_URL"] = redis_server.url
    services = [caulk.start(*command, "-n", namespace) for command in (["watch"], ["work", "--lane", "intake"])]
    for service in services:
        service.wait_for_log("cannot use Redis", 120)

    redis_server.start()
    Workflow(namespace=namespace).create(cluster)

    assert [row["namespace"] for row in eventually(lambda: caulk.json("workflows"), 120)] == [namespace]
    redis_server.kill()
    services[1].wait_for_log("waiting for Redis")
    for service in services:
        os.kill(service.pid, signal.SIGTERM)
        assert_stopped_cleanly(service)


@pytest.mark.parametrize(
    ("variable", "value", "code", "words"),
    [
        ("PATH", "{folder}", 1, "redis-server is not on PATH"),
        ("KUBECONFIG", "{folder}/garbled", 2, "not a valid kubeconfig"),
        ("KUBECONFIG", "{folder}/unreachable", 1, "cannot reach the API server"),
        ("KUBECONFIG", "{folder}/exec", 1, "Log in again"),
        ("CAULK_REDIS_URL", "redis://:{password} x@127.0.0.1:{port}", 1, "cannot use Redis"),
        ("CAULK_REDIS_URL", "redis://:{password}@127.0.0.1:{port}?novel=1", 2, "malformed"),
        ("CAULK_DATABASE_URL", "postgresql://me:{password}@127.0.0.1:{port}/db", 1, "cannot use the database"),
        ("CAULK_KFP_CACHE_URL", "mysql://me:{password}@127.0.0.1:port/db", 2, "URL"),
        ("CAULK_DATABASE_URL", "mysql://me:{password}@127.0.0.1:{port}/db", 2, "must be sqlite"),
    ],
)
def test_a_wrong_setting_is_named(cluster, caulk, tmp_path, variable, value, code, words):
    port = free_port()
    (tmp_path / "garbled").write_text(f"users: [token: {PASSWORD}")
    write_kubeconfig(tmp_path / "unreachable", f"https://127.0.0.1:{port}", {"token": PASSWORD})
    exec_kubeconfig(tmp_path, cluster, "")
    (tmp_path / "token").unlink()

    done = caulk.run("run", env={variable: value.format(folder=tmp_path, password=PASSWORD, port=port)})

    assert_refused(done, code, words)


def test_a_wrong_redis_password_is_named(cluster, caulk):
    with Redis("--requirepass", "other") as server:
        done = caulk.run("watch", "--redis-url", server.url.replace("//", f"//:{PASSWORD}@"))

    assert_refused(done, 1, "invalid username-password")


@pytest.mark.parametrize(("verbs", "missing"), [(["get"], "list"), (["get", "list"], "watch")])
def test_a_missing_right_is_named(cluster, caulk, verbs, missing):
    kubeconfig = cluster.user([rule | {"verbs": verbs} for rule in live.READ])

    assert_refused(caulk.run("run", "--kubeconfig", kubeconfig), 1, f'cannot {missing} resource "pods"')
