"""When and how much is read from ML Metadata, and for whom."""

import gzip
import json

import pytest

from caulk.domain.keys import Key
from caulk.engine.controller import Change
from caulk.features.kfp_metadata import mlmd
from caulk.features.kfp_metadata.controller import ValueReader
from caulk.features.operations.retention import prune
from caulk.store import derived
from tests.support.driving.checking import checked
from tests.support.driving.wired import Later, Settings, wired
from tests.support.mlmd import metadata_server
from tests.support.objects import kfp_runs
from tests.support.objects.kfp_runs import begin, hit, with_hits
from tools.lab.builders import ENDED, Pod, Workflow
from tools.lab.player import play
from tools.lab.servers import certificates
from tools.lab.service import READY
from tools.lab.waiting import eventually

pytestmark = pytest.mark.slow
KEY = Key("", ValueReader.job, "")


@pytest.fixture
def server():
    with metadata_server() as running:
        yield running


class Service:
    """Intake and the reconcile lane, step by step."""

    def __init__(self, store, address):
        self.store, self.clock = store, Later()
        store.database.engine.update_execution_options(clock=self.clock)
        self.reader = ValueReader(wired(store.database, clock=self.clock, kfp_metadata_address=address), "")

    def see(self, *objects):
        events = [each.event() for each in objects]
        with self.store.database.write(derived.LOCK) as connection:
            touched = derived.ingest(connection, events, live=True)
            return list(self.reader.on_stored(Change(connection, events, touched)))

    def work(self, after=1000):
        self.clock.seconds += after
        return self.reader.reconcile(KEY)


def driver_of(run, task):
    return Pod(run, f"root.{task}-driver").labelled({"pipelines.kubeflow.org/v2_component": "true"}).main_ended()


def values(store, *args):
    return {row["task"]: row["value"] for row in store.json("outputs", *args) if row["source"] == "kfp-metadata"}


def test_while_it_is_down_the_values_are_pending(each_store, server):
    store, root = each_store, begin(server, "id")
    server.put("id", [hit(root, "fit", loss=0.5)])
    service, run = Service(store, server.address), with_hits(kfp_runs.workflow("id"), root, ["fit"])
    server.kill()
    assert service.see(run, driver_of(run, "fit")) == [KEY]
    assert service.work() > 0
    said = store.run("outputs", "loop").stderr
    assert ("pending" in said, "UNAVAILABLE" in said) == (True, True)
    with store.database.read() as connection:
        assert list(service.reader.resync(connection)) == [KEY]
    server.start()
    eventually(lambda: service.work() is None, 60)
    assert values(store, "loop") == {"fit": "0.5"}
    assert "pending" not in store.run("outputs", "loop").stderr


def test_a_long_loop_costs_few_calls_and_later_reads_only_what_is_new(store, server, monkeypatch):
    monkeypatch.setattr("caulk.features.kfp_metadata.reading._LATE_MILLISECONDS", 0)
    root, tasks = begin(server, "id"), [f"task-{n}" for n in range(1000)]
    server.put("id", [hit(root, task, n=n) for n, task in enumerate(tasks[:-1])])
    service, run = Service(store, server.address), with_hits(kfp_runs.workflow("id"), root, tasks)
    service.see(run)
    for task in tasks[:50]:
        service.see(driver_of(run, task))
    assert service.work() is None
    assert server.calls().count("GetExecutionsByContext") == len(tasks) // mlmd.PAGE
    before = len(server.calls())
    server.put("id", [hit(root, tasks[-1], n=999)])
    service.see(driver_of(run, tasks[-1]))
    service.work()
    assert len(server.calls()) - before <= 6
    assert values(store, "loop") == {task: str(n) for n, task in enumerate(tasks)}
    assert all(call.startswith("Get") for call in server.calls())


def test_a_task_that_ends_during_a_read_earns_another(store, server):
    root = begin(server, "id")
    server.put("id", [hit(root, "a", x=1)])
    service, run = Service(store, server.address), with_hits(kfp_runs.workflow("id"), root, "ab")
    fetch = service.reader.fetch

    def racing(workflow):
        yield from fetch(workflow)
        service.reader.fetch = fetch
        server.put("id", [hit(root, "b", x=2)])
        service.see(driver_of(run, "b"))

    service.reader.fetch = racing
    service.see(run, driver_of(run, "a"))
    service.work()
    service.work()
    assert values(store, "loop") == {"a": "1", "b": "2"}


def test_a_run_that_is_purged_during_a_read_stays_gone(store, server):
    root = begin(server, "id")
    server.put("id", [hit(root, "a", x=1)])
    service, run = Service(store, server.address), with_hits(kfp_runs.workflow("id"), root, "a")
    fetch = service.reader.fetch
    service.reader.fetch = lambda workflow: (list(fetch(workflow)), store.run("purge", "loop", "--yes"))[0]
    service.see(run, driver_of(run, "a"))
    assert service.work() is None
    assert not any(store.rows().values())


def test_another_namespaces_run_id_gives_nothing_and_looks_like_an_unknown_one(store, server):
    root = begin(server, "theirs", "b")
    server.put("theirs", [hit(root, "fit", secret="zebra")])
    service = Service(store, server.address)
    runs = [with_hits(kfp_runs.workflow(run_id, "a", run_id), root, ["fit"]) for run_id in ("theirs", "unknown")]
    service.see(*runs, *(driver_of(run, "fit") for run in runs))
    assert service.work() is None
    assert store.run("outputs", "theirs").stderr == store.run("outputs", "unknown").stderr
    assert "zebra" not in str(store.rows())


def test_a_hit_does_not_name_another_namespaces_run(store, server):
    theirs, root = begin(server, "theirs", "b"), begin(server, "id")
    original = {"properties": {"parent_dag_id": theirs, "namespace": "b", "pod_uid": "their-pod"}}
    reused = hit(root, "fit", x=1)
    reused["properties"]["cached_execution_id"] = str(server.put("theirs", [original]).executions[0])
    server.put("id", [reused])
    store.load(with_hits(kfp_runs.workflow("id"), root, ["fit"]))
    store.json("import", "--from-kfp", "--kfp-metadata-address", server.address)
    assert [(row["cached"], row["cached_from_run"]) for row in store.json("outputs", "loop", "fit")] == [(True, None)]
    assert "their" not in str(store.rows())


def test_only_the_end_of_a_v2_task_calls_for_a_read(store, server):
    service, plain, run = (
        Service(store, server.address),
        Workflow().labelled({"pipeline/runid": "v1"}),
        kfp_runs.workflow("id"),
    )
    assert service.see(plain.node().status(phase="Succeeded", finishedAt=ENDED), Pod(plain).main_ended()) == []
    assert service.see(run, driver_of(run, "a").main_running()) == []


def test_odd_values_and_large_ones_arrive(store, server, monkeypatch):
    monkeypatch.setattr(mlmd, "_MAX_BYTES", 200_000)
    root, tasks = begin(server, "id"), [f"t{n}" for n in range(30)]
    scores = {
        "type": "system.Metrics",
        "uri": "https://me:pw@example.com/a?sig=1",
        "properties": {"a": -2.0, "b": 1e30},
    }
    odd = hit(root, "odd", text="\0=1", none=None) | {"artifacts": {"scores": scores}}
    server.put("id", [odd, *(hit(root, task, text="x" * 70_000) for task in tasks)])
    store.load(with_hits(kfp_runs.workflow("id"), root, ["odd", *tasks]))
    store.json("import", "--from-kfp", "--kfp-metadata-address", server.address)
    found = {row["name"]: row["value"] for row in store.json("outputs", "loop", "odd")}
    assert found == {"text": "\0=1", "none": "null", "a": "-2", "b": "1e30", "scores": "https://example.com/a"}
    assert sum(len(row["value"]) == 70_000 for row in store.json("outputs", "loop")) == len(tasks)


def test_retention_takes_the_values_too(store, server):
    root = begin(server, "id")
    server.put("id", [hit(root, "fit", x=1)])
    store.load(with_hits(kfp_runs.workflow("id"), root, ["fit"]).status(phase="Succeeded", finishedAt=ENDED))
    store.json("import", "--from-kfp", "--kfp-metadata-address", server.address)
    prune(store.database, Settings(), Later(31 * 86400).now())
    assert values(store, "loop") == values(store, "--name", "x") == {"fit": "1"}
    prune(store.database, Settings(), Later(181 * 86400).now())
    assert not any(store.rows().values())


def test_check_and_import_say_what_is_wrong_with_tls(store, tmp_path):
    certificate, key = certificates.self_signed(tmp_path)
    store.load(kfp_runs.workflow("id"))
    with metadata_server(tls=(certificate, key)) as server:

        def status(**settings):
            return checked(tmp_path / "none", kfp_metadata_address=server.address, **settings).status("kfp-metadata")

        assert status(kfp_metadata_ca_file=str(certificate)) == ["ok"]
        assert status() == status(kfp_metadata_tls=True) == status(kfp_metadata_ca_file="/nowhere") == ["failure"]
        done = store.run("import", "--from-kfp", "--kfp-metadata-address", server.address)
    assert (done.exit_code, "run this again" in done.stderr) == (1, True)
    assert store.run("import", "--from-kfp").exit_code == 2


def test_a_running_service_waits_for_it_and_then_reads_the_hits_of_a_played_run(cluster, namespace, caulk):
    run = "wine-4pxsn"
    with gzip.open(kfp_runs.FOLDER / "a.jsonl.gz") as lines:
        events = [each for each in map(json.loads, lines) if each["object"]["metadata"]["name"].startswith(run)]
    with metadata_server("a") as server:
        run_id = events[0]["object"]["metadata"]["labels"]["pipeline/runid"]
        server.put({"name": run_id, "properties": {"namespace": namespace}})
        server.kill()
        caulk.start("run", "-n", namespace, "--kfp-metadata-address", server.address).wait_for_log(READY, 120)
        play(cluster, events, namespace)
        eventually(lambda: "pending" in caulk.run("outputs", run, "train").stderr, 120)
        server.start()
        (row,) = eventually(lambda: caulk.json("outputs", "--template", "wine", "--name", "accuracy"), 120)
    assert (row["value"], row["cached"], caulk.json("dead-letters")) == ("0.93", True, [])
