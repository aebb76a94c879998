"""The role that the docs give is enough."""

import re

import yaml

from tests.support.driving.checking import rules_of
from tests.support.driving.wired import Settings, rights_of
from tools.generate.reference import DOCS
from tools.lab import recordings
from tools.lab.player import play
from tools.lab.service import READY
from tools.lab.waiting import eventually


def test_a_rescue_needs_no_more_than_the_documented_role(cluster, namespace, caulk):
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", (DOCS / "rights.md").read_text(), re.DOTALL)[1])
    user = cluster.user(role["rules"])
    caulk.start("run", "-n", namespace, "--act", "all", "--kubeconfig", user).wait_for_log(READY, 120)
    play(cluster, recordings.load("argo-4.1-gpu-init-delete"), namespace, timeout=60)
    eventually(lambda: [row["state"] for row in caulk.json("actions")] == ["done"], 60)
    writes = [write for write in cluster.writes(namespace) if write["user"] == user.name]
    assert {(write["verb"], write["resource"]) for write in writes if write["code"] < 300} == {
        ("delete", "pods"),
        ("patch", "pods"),
        ("create", "events"),
    }
    assert [write for write in writes if write["code"] == 403] == []


def test_the_watcher_and_the_workers_rescue_with_their_own_rights_alone(cluster, namespace, caulk, redis_server):
    settings = Settings(act=("resubmit",))
    for process in ("watch", "work"):
        user = cluster.user(rules_of(rights_of(settings, process)))
        flags = ["-n", namespace, "--act", "resubmit", "--redis-url", redis_server.url, "--kubeconfig", user]
        started = caulk.start(process, *flags)
    started.wait_for_log(READY, 120)
    play(cluster, recordings.load("argo-4.1-gpu-init-delete"), namespace, timeout=60)
    eventually(lambda: [row["state"] for row in caulk.json("actions")] == ["done"], 60)
    assert "answered 403" not in caulk.logs()
