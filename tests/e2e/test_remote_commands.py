"""The operator's read commands give the same through `--server` as from the database."""

import json
import re

from caulk.store import dead_letters
from tests.support.driving.offline import opened
from tools.lab.builders import Workflow
from tools.lab.service import READY
from tools.lab.waiting import eventually

COMMANDS = (
    ("events", "--all"),
    ("events", "--kind", "workflow", "--limit", "1"),
    ("events", "show", "1"),
    ("cache", "list"),
    ("cache", "stats"),
    ("dead-letters",),
)


def test_they_agree_and_status_names_a_workflow_that_lacks_outputs(cluster, namespace, caulk, tmp_path):
    caulk.env["CAULK_DATABASE_URL"] = url = f"sqlite:///{tmp_path}/caulk.db"
    with opened(url) as store, store.database.write() as connection:
        dead_letters.add(connection, "intake", "1-1", "not an event", b"?")
    service = caulk.start("run", "-n", namespace).wait_for_log(READY, 120).wait_for_log("the console is at", 120)
    server = ("--server", re.search(r"the console is at (http://[\d.:]+)", service.log())[1])
    template = {"name": "step", "outputs": {"parameters": [{"name": "loss"}]}}
    Workflow("lacking", namespace).spec(templates=[template]).node(phase="Succeeded").status(phase="Succeeded").create(
        cluster
    )

    def status():
        found = json.loads(caulk.run("status", "-o", "json", *server).stdout)
        return found.get("outputs_missing") and found.get("stored_seconds") and found

    found = eventually(status, 90)
    assert (found["outputs_missing"], found["dead_letters"]) == ([f"{namespace}/lacking"], 1)
    assert f"1 ended workflows: {namespace}/lacking" in caulk.run("status").stdout
    for command in COMMANDS:
        assert caulk.json(*command, *server) == caulk.json(*command), command


def test_a_command_that_needs_the_database_does_not_fall_back_from_a_server(caulk):
    done = caulk.run("pause", env={"CAULK_SERVER": "http://127.0.0.1:1"})
    assert (done.returncode, "needs the database" in done.stderr) == (2, True)
