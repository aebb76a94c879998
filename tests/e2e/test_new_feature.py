"""The recipe of docs/contributing.md, followed on a copy of the source: one new folder, and one line in app.py."""

import shutil
import subprocess
import sys

import pytest
import urllib3
import yaml

from caulk.config.rights import Right
from tests.chart.helm import granted, helm
from tests.support.driving.serving import console_url
from tools.generate.reference import DOCS
from tools.lab.builders import Workflow
from tools.lab.service import READY
from tools.lab.waiting import eventually

LABEL = "example.com/triage"


@pytest.fixture
def checkout(tmp_path, caulk):
    for folder in ("worker", "charts", "tools", "docs"):
        shutil.copytree(DOCS.parent / folder, tmp_path / folder)
    shutil.copytree(DOCS / "examples/triage", tmp_path / "worker/caulk/features/triage")
    app = tmp_path / "worker/caulk/app.py"
    app.write_text(app.read_text().replace('    "check",\n', '    "check",\n    "triage",\n'))
    caulk.env["PYTHONPATH"] = tmp_path / "worker"
    return tmp_path


def test_its_rule_observes_and_acts_and_its_query_is_asked_in_three_ways(checkout, caulk, cluster):
    acting, observed = cluster.new_namespace({"triage": "on"}), cluster.new_namespace()
    flags = ("--act", "triage", "--act-namespace-selector", "triage=on", "--serve-address", "127.0.0.1:0")
    service = caulk.start("run", "-n", acting, "-n", observed, *flags).wait_for_log(READY, 120)

    def states():
        return {row["target"]: row["state"] for row in caulk.json("actions", "--rule", "triage")}

    Workflow("healthy", acting).status(phase="Succeeded").create(cluster)
    for name, namespace in (("labelled", acting), ("observed", observed)):
        Workflow(name, namespace).status(phase="Failed", message="No data.").create(cluster)
    eventually(lambda: states() == {"labelled": "done", "observed": "would"}, 60)

    labelled = [
        each["metadata"]["name"]
        for namespace in (acting, observed)
        for each in cluster.list("Workflow", namespace)
        if LABEL in each["metadata"].get("labels", {})
    ]
    assert labelled == ["labelled"]
    url, expected = console_url(service), [{"workflow": "labelled", "state": "done", "why": "No data."}]
    assert caulk.json("triage", "-n", acting) == expected
    assert caulk.json("triage", "-n", acting, "--since", "1h", "--server", url) == expected
    assert urllib3.request("GET", f"{url}/api/v1/triage?namespace={acting}").json()["items"] == expected
    assert caulk.run("triage", "-n", observed).stdout.split()[:5] == ["WORKFLOW", "STATE", "WHY", "observed", "would"]
    assert "Labelled" in urllib3.request("GET", f"{url}/operations").data.decode()
    assert "Traceback" not in caulk.logs()


def test_the_chart_and_the_reference_follow_from_its_declaration(checkout, caulk):
    env = {name: str(value) for name, value in caulk.env.items()}
    subprocess.run([sys.executable, "-m", "tools.generate"], cwd=checkout, env=env, check=True)

    def may_patch(**settings):
        text = helm("template", "caulk", checkout / "charts/caulk", values={"settings": settings})
        objects = list(filter(None, yaml.safe_load_all(text)))
        return Right("patch", "argoproj.io", "workflows", "") in granted(objects, "caulk-worker")

    assert may_patch(act=["triage"])
    assert not may_patch(rules=["all", "triage"], act=["all"])
    for page in ("commands.md", "rights.md", "settings.md"):
        assert "triage" in (checkout / "docs" / page).read_text(), page
