"""The role that the docs give is enough."""

import re

import yaml

from tests.support import recordings
from tests.support.player import play
from tests.support.reference import DOCS
from tests.support.service import READY, eventually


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
