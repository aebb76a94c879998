"""The real `argo server`, with its archive and offloaded nodes on PostgreSQL."""

import json

import psycopg
import pytest

from caulk.features.argo_server import client
from caulk.features.operations.retention import prune
from tests.bench.race.stage import CONTAINER, Stage
from tests.bench.race.track import VARIABLE, find_controller
from tests.support.driving.checking import checked
from tests.support.driving.wired import Later, Settings
from tools.lab.builders import ARGO, ENDED, Workflow, outputs
from tools.lab.servers.argo_programs import ArgoServer, Controller, Offload, install_other_crds
from tools.lab.service import READY
from tools.lab.waiting import eventually

#: The columns that the server reads. With a controller, that makes the tables.
TABLES = """
CREATE TABLE argo_workflows (clustername text, uid text, version text, namespace text, nodes json, updatedat timestamp);
CREATE TABLE argo_archived_workflows (clustername text, instanceid text, uid text, name text, namespace text,
    phase text, startedat timestamp, finishedat timestamp, creationtimestamp timestamp, workflow jsonb);
CREATE TABLE argo_archived_workflows_labels (clustername text, uid text, name text, value text);
"""


class Argo:
    def __init__(self, cluster, postgres, folder):
        install_other_crds(cluster)
        self.cluster, self.namespace, self.offload = cluster, cluster.new_namespace(), Offload(postgres, archive=True)
        rights = [{"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["get", "list"]}]
        (folder / "token").write_text(cluster.server.tokens[cluster.user(rights).name])
        self._token = folder / "token"

    def server(self, **config):
        server = ArgoServer(self.cluster, self.namespace, self.offload.config(self.cluster, self.namespace) | config)
        self.settings = {"CAULK_ARGO_SERVER_URL": server.url, "CAULK_ARGO_SERVER_TOKEN_FILE": str(self._token)}
        self.file = self._token.with_name("caulk.yaml")
        self.file.write_text(json.dumps({name[6:].lower(): value for name, value in self.settings.items()}))
        return server

    def sql(self, statement, *values):
        with psycopg.connect(self.offload.url) as connection:
            connection.execute(statement, values or None)

    def run(self, name, loss):
        template = {"name": "step", "outputs": {"parameters": [{"name": "loss"}]}}
        run = Workflow(name, self.namespace).spec(templates=[template])
        return run.node(phase="Succeeded", outputs=outputs(loss=loss)).status(phase="Succeeded", finishedAt=ENDED)

    def offloaded(self, run):
        live = run.status(nodes=None, phase="Running", finishedAt=None).create(self.cluster)
        row = live.uid, self.namespace, json.dumps(run.obj["status"]["nodes"])
        self.sql("INSERT INTO argo_workflows VALUES ('default', %s, 'v', %s, %s, now())", *row)
        status = run.obj["status"] | {"nodes": None, "offloadNodeStatusVersion": "v"}
        self.cluster.patch("Workflow", self.namespace, run.name, {"status": status})

    def archived(self, run):
        row = (
            run.uid,
            run.name,
            self.namespace,
            *[ENDED] * 3,
            json.dumps(run.labelled({ARGO + "completed": "true"}).obj),
        )
        self.sql(
            "INSERT INTO argo_archived_workflows VALUES ('default', '', %s, %s, %s, 'Succeeded', %s, %s, %s, %s)", *row
        )


@pytest.fixture
def argo(cluster, postgres, tmp_path):
    return Argo(cluster, postgres, tmp_path)


def losses(command):
    return sorted(row["value"] for row in command.json("outputs", "--name", "loss"))


@pytest.mark.usefixtures("apart_from_this_machine")
def test_the_past_is_read_whole_and_only_once(argo, each_store, monkeypatch):
    monkeypatch.setattr(client, "PAGE", 2)
    argo.sql(TABLES)
    for number in range(5):
        argo.archived(argo.run("nightly", f"0.{number}").version(number + 1))
    argo.offloaded(argo.run("nightly", "large"))
    argo.run("small", "small").create(argo.cluster)
    whole, read = client.ArgoServer.whole, []
    with argo.server():
        command = ("import", "--from-argo", "--config", argo.file, "-n", argo.namespace)

        def stopping(server, key):
            if len(read) == 3:
                raise KeyboardInterrupt
            return read.append(key) or whole(server, key)

        monkeypatch.setattr(client.ArgoServer, "whole", stopping)
        assert each_store.run(*command).exit_code != 0
        monkeypatch.setattr(client.ArgoServer, "whole", whole)
        assert each_store.json(*command) == {"workflows": 4, "already_stored": 3}
        assert "Retention counts from now" in each_store.run(*command).stderr
    prune(each_store.database, Settings(), Later(86400).now())
    assert losses(each_store) == ["0.0", "0.1", "0.2", "0.3", "0.4", "large", "small"]
    done = each_store.run(*command)
    assert (done.exit_code, "no answer from Argo Server" in done.stderr) == (1, True)


def test_a_running_service_reads_offloaded_nodes_and_misses_no_output(argo, caulk):
    argo.sql(TABLES)
    with argo.server():
        caulk.env |= argo.settings
        caulk.start("run", "-n", argo.namespace).wait_for_log(READY, 120)
        argo.offloaded(argo.run("large", "0.5"))
        eventually(lambda: losses(caulk) == ["0.5"], 120)
    argo.cluster.delete("Workflow", argo.namespace, "large")
    (row,) = eventually(lambda: [row for row in caulk.json("workflows") if row["deleted"]], 60)
    assert (row["lacks"], json.loads(caulk.run("status", "-o", "json").stdout)["outputs_missing"]) == (None, [])


def test_check_asks_for_the_server_and_for_a_token_that_may_get_workflows(argo, tmp_path):
    def check(**settings):
        return checked(argo.cluster.kubeconfig, namespaces=[argo.namespace], **settings)

    argo.sql(TABLES)
    assert check().status("settings/argo-server") == []
    argo.offloaded(argo.run("large", "0.5"))
    assert f"{argo.namespace}/large" in check().text("settings/argo-server")
    lister = argo.cluster.user([{"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["list"]}])
    (tmp_path / "weak").write_text(argo.cluster.server.tokens[lister.name])
    with argo.server():
        good = json.loads(argo.file.read_text())
        weak = good | {"argo_server_token_file": str(tmp_path / "weak")}
        reports = [check(**good), check(**weak), check(**weak, act=["retry"])]
    assert [each.status("argo-server") for each in reports] == [["ok"], ["warning"], ["failure"]]
    assert [each.status("servers/argo") + each.status("settings/argo-server") for each in reports] == [["ok"]] * 3
    down = check(**good)
    assert (down.status("servers/argo"), down.status("argo-server")) == (["warning"], [])


def test_what_a_real_controller_offloaded_and_archived_is_read_whole(argo, caulk, store):
    if not (program := find_controller("real Argo")):
        pytest.skip(f"{VARIABLE} does not name a folder with Argo's workflow-controller")
    controller = Controller(program, argo.cluster, argo.namespace, offload=argo.offload)
    controller.popen_options["env"]["DEFAULT_REQUEUE_TIME"] = "1s"
    stage, declared = Stage(argo.cluster, argo.namespace, caulk), {"name": "loss", "valueFrom": {"path": "/loss"}}
    fit = {"name": "fit", "container": CONTAINER, "outputs": {"parameters": [declared | {"globalName": "best"}]}}
    loop = {"name": "main", "steps": [[{"name": "fit", "template": "fit", "withSequence": {"count": "3"}}]]}
    with controller:
        for name in ("gone", "kept"):
            stage.submit(name, loop, fit)
            for number in range(3):
                stage.succeed(stage.next_pod(name), outputs(loss=f"{name}-{number}"))
            assert stage.end_of(name) == "Succeeded"
            eventually(lambda name=name: _is_archived(argo, name), 120)
    argo.cluster.delete("Workflow", argo.namespace, "gone")
    with argo.server(instanceID=argo.namespace):
        assert store.json("import", "--from-argo", "--config", argo.file, "-n", argo.namespace)["workflows"] == 2
    assert losses(store) == [f"{name}-{number}" for name in ("gone", "kept") for number in range(3)]


def _is_archived(argo, name):
    found = argo.cluster.get("Workflow", argo.namespace, name)
    assert found["status"]["offloadNodeStatusVersion"]
    return found["metadata"]["labels"].get(ARGO + "workflow-archiving-status") == "Archived"
