import json
import time

from caulk.domain import times
from tests.support.driving import live
from tests.support.receiver import SECRET
from tools.lab.builders import Workflow
from tools.lab.service import READY
from tools.lab.waiting import eventually


def test_the_service_tells_of_a_new_failure_through_a_refusal(cluster, namespace, caulk, receiver, tmp_path):
    def fail(name, ago=0):
        workflow = Workflow(name, namespace).node("train", "Failed", message="OOMKilled (exit code 137)")
        workflow.status(phase="Failed", finishedAt=times.to_text(time.time() - ago)).create(cluster)

    config, receiver.status = tmp_path / "caulk.yaml", 500
    config.write_text(json.dumps({"notify": [receiver.setting("team", namespace)], "log_level": "debug"}))
    caulk.env |= {"KUBECONFIG": cluster.user(live.READ), "CAULK_CONFIG": config}
    fail("old", 30)
    service = caulk.start("run", "-n", namespace, "--act", "notices").wait_for_log(READY, 120)
    fail("new")
    service.wait_for_log("a notice waits", 120)
    receiver.status = 200
    eventually(lambda: [row["state"] for row in caulk.json("actions", "new")] == ["done"], 120)
    assert receiver.titles("team") == [f"Run new in {namespace} failed: OutOfMemory"]
    assert caulk.json("actions", "old") == []
    check = caulk.run("check", "-n", namespace, "--act", "notices", "--process", "work")
    assert "notices/team" in check.stdout
    assert SECRET not in service.log() + check.stdout + check.stderr + caulk.run("actions", "-o", "json").stdout
    assert "Traceback" not in service.log()
