"""Replay, metrics, liveness and status beside a running service."""

import json
import os
import signal

from caulk.store import schema
from tests.support.driving import live, tables
from tests.support.driving.offline import DERIVED, opened
from tests.support.driving.scraping import Monitor
from tests.support.objects.histories import life
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.daemon import free_port
from tools.lab.service import READY
from tools.lab.waiting import eventually

PASSWORD = "hunter2"


def status(caulk):
    done = caulk.run("status", "-o", "json")
    found = json.loads(done.stdout)
    assert done.returncode == (not found["healthy"])
    return found


def test_a_running_service_is_measured_replays_and_shows_a_frozen_watcher(cluster, namespace, caulk, tmp_path):
    url, monitor = f"sqlite:///{tmp_path / 'caulk.db'}", Monitor()
    caulk.env |= {"CAULK_DATABASE_URL": url, "KUBECONFIG": cluster.user(live.ACT), "CAULK_LIVENESS_SECONDS": 3}
    service = caulk.start("run", "-n", namespace, "--metrics-address", monitor.address).wait_for_log(READY, 120)
    with opened(url) as store:
        pod = Pod(Workflow(namespace=namespace).node().create(cluster)).create(cluster).lost_in_init().report(cluster)
        declaring = [{"name": "step", "outputs": {"parameters": [{"name": "loss"}]}}]
        ended = Workflow("ended", namespace).spec(templates=declaring).node(phase="Succeeded")
        ended.status(phase="Succeeded").create(cluster)

        eventually(lambda: monitor.value("caulk_actions_total", rule="resubmit", state="would") == 1, 60)
        eventually(lambda: monitor.value("caulk_workflows_ended_total", outputs="missing") == 1, 60)
        for name in ("caulk_events_seen_total", "caulk_events_stored_total"):
            eventually(lambda name=name: monitor.value(name, kind="Pod") == 3, 60)
        eventually(lambda: monitor.value("caulk_process_up") == 4, 60)
        assert monitor.value("caulk_event_stored_seconds_count") >= 5
        assert eventually(lambda: (found := status(caulk))["healthy"] and found, 60)["actions"] == {"would": 1}

        (config := tmp_path / "new.yaml").write_text("resubmit_limit: 0")
        assert store.json("replay", "--all") == []
        (change,) = store.json("replay", "--all", "--config", config)
        assert (change["before"]["verdict"], change["after"]["verdict"]) == ("resubmit", "leave")

        store.ingest(life(namespace="past"))
        before = store.rows(*DERIVED)
        with store.database.write() as connection:
            for name in DERIVED:
                connection.execute(schema.metadata.tables[name].delete())
        assert caulk.json("replay", "--all", "--apply", "--reason", "rebuild", "--detach")["state"] == "running"
        service.wait_for_log("a replay is done")
        assert store.rows(*DERIVED) == before
        assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}

        assert caulk.json("replay", "--all", "--apply", "--reason", "missed", "--act", "resubmit")["state"] == "done"
        assert live.deletions(cluster, namespace) == [pod.name]
        assert [row.state for row in tables.rows(store.database, "ledger")] == ["intended"]

    eventually(lambda: monitor.health() == 200, 60)
    os.kill(watcher := service.child("runtime watch"), signal.SIGSTOP)
    try:
        eventually(lambda: monitor.health() == 503, 60)
        assert eventually(lambda: [text for text in status(caulk)["problems"] if "Not answering: watch" in text], 60)
    finally:
        os.kill(watcher, signal.SIGCONT)
    eventually(lambda: monitor.health() == 200, 60)


def test_processes_whose_servers_are_down_stay_live_and_log_no_password(caulk):
    caulk.env["CAULK_REDIS_URL"] = f"redis://:{PASSWORD}@127.0.0.1:{free_port()}"
    caulk.env["CAULK_DATABASE_URL"] = f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/caulk"
    watch, work = Monitor(), Monitor()
    services = [
        caulk.start("watch", "--metrics-address", watch.address),
        caulk.start("work", "--lane", "intake", "--metrics-address", work.address),
    ]
    for service in services:
        service.wait_for_log("cannot use Redis", 120)

    stamp = eventually(lambda: watch.value("caulk_watch_progress_timestamp_seconds"))
    eventually(lambda: watch.value("caulk_watch_progress_timestamp_seconds") > stamp)

    assert (watch.health(), work.health()) == (200, 200)
    assert (watch.health("/readyz"), work.health("/readyz")) == (503, 503)
    assert (work.value("caulk_store_up"), work.value("caulk_redis_up")) == (0, 0)
    problems = status(caulk)["problems"]
    assert ("cannot use the database" in problems[0], "Redis does not answer" in problems[1]) == (True, True)
    assert {json.loads(line)["level"] for service in services for line in service.log().splitlines()} == {"warning"}
    assert PASSWORD not in caulk.logs() + repr(problems)
