"""Finding workflows and tasks."""

import json
from pathlib import Path

import pytest

from tools.lab import recordings
from tools.lab.builders import ARGO, Pod, Result, Workflow, outputs

#: Argo's own fixtures stay out of the repository. They are tried too where they lie beside it.
ARGOS_OWN = Path(__file__).resolve().parents[4] / "shared/cases/argo-workflows"
PODS = ("fit(0)", "fit(1)", "fit.onExit", "next", "shard(0:a.b)", "shard(1:c)(0)", "inner.one", "inner.two", "set")


@pytest.fixture
def run():
    """Argo hangs a successor and a hook under the same node as its contents."""
    run = Workflow()
    for task in PODS:
        shown = {"fit.onExit": task, "shard(0:a.b)": task}.get(task, task.rpartition(".")[2])
        run = run.node(task, "Succeeded", displayName=shown, children=[run.node_id("next")] if task != "next" else [])
    groups = {"fit": "Retry", "shard": "TaskGroup", "shard(1:c)": "Retry", "inner": "DAG"}
    for task, kind in groups.items():
        run = run.node(task, "Succeeded", kind, children=[run.node_id(pod) for pod in PODS if pod.startswith(task)])
    return run.node("set.side", "Succeeded", "Container", boundaryID=run.node_id("set"))


def selected(store, wanted):
    return {row["node_name"].removeprefix("run.") for row in store.json("tasks", "run", wanted)}


@pytest.mark.parametrize("with_nodes", [True, False], ids=["nodes", "offloaded"])
def test_a_task_selects_what_is_under_it_and_no_successor(store, run, with_nodes):
    pods = {task: Pod(run, task).main_ended() for task in PODS}
    store.load(run if with_nodes else run.status(nodes={}, offloadNodeStatusVersion="fnv:1"), *pods.values())
    expected = {
        "fit": {"fit(0)", "fit(1)"},
        "run.fit": {"fit(0)", "fit(1)"},
        run.node_id("fit"): {"fit(0)", "fit(1)"},
        "fit(1)": {"fit(1)"},
        pods["fit(0)"].name: {"fit(0)"},
        "fit.onExit": {"fit.onExit"},
        "shard": {"shard(0:a.b)", "shard(1:c)(0)"},
        "shard(0:a.b)": {"shard(0:a.b)"},
        "shard(1:c)": {"shard(1:c)(0)"},
        "inner": {"inner.one", "inner.two"},
        "two": {"inner.two"},
    }
    assert {wanted: selected(store, wanted) for wanted in expected} == expected


def test_an_exit_handler_is_named_once(store):
    store.load(*recordings.load("argo-4.1-gpu-init-delete"))
    assert store.run("tasks", "gpu-init").stdout.count("onExit") == 1


def test_a_container_node_gives_its_pod(store, run):
    store.load(run, Pod(run, "set").main_ended())
    assert selected(store, "side") == selected(store, run.node_id("set.side")) == {"set"}


@pytest.mark.parametrize("args", [["nothing"], ["run", "nothing"], ["run", ""], ["run", "-n", "other"], ["\udcff"]])
def test_an_unknown_name_fails_with_the_next_step(store, run, args):
    store.load(run)
    done = store.run("tasks", *args)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "` lists th" in done.stderr


def test_a_kfp_run_id_finds_its_workflow(store, run):
    store.load(run.labelled({"pipeline/runid": "r-1"}))
    assert store.json("tasks", "r-1") == store.json("tasks", run.uid) != []


def test_a_memoized_node_has_outputs_and_no_attempt(store):
    store.load(Workflow().node(phase="Succeeded", memoizationStatus={"hit": True}, outputs=outputs(a="1")))
    assert store.json("tasks", "run") == []
    assert "Memoized, so no pod ran: train" in store.run("tasks", "run").stderr
    assert [(row["value"], row["pod_uid"]) for row in store.json("outputs", "run")] == [("1", None)]


@pytest.mark.parametrize(("name_format", "prefix"), [("v1", "run-"), ("v2", "run-step-")])
def test_an_unseen_pod_is_named_in_the_workflows_format(store, name_format, prefix):
    run = Workflow().annotated({ARGO + "pod-name-format": name_format}).node(phase="Succeeded")
    store.load(run)
    assert store.json("tasks", "run")[0]["pod"] == prefix + run.node_id().removeprefix("run-")


def test_offloaded_nodes_leave_pods_and_results_and_a_note(store):
    run = Workflow().node(phase="Running").version(1)
    offloaded = run.status(nodes={}, offloadNodeStatusVersion="fnv:1", phase="Succeeded").version(2)
    store.load(run, offloaded, Pod(run).main_ended(), Result(run, a="1"))
    rows = store.json("outputs", "run")
    assert [(row["value"], row["source"]) for row in rows] == [("1", "task-result"), ("0", "pod-status")]
    assert "offloaded" in store.run("outputs", "run").stderr


def test_offloaded_nodes_that_a_client_filled_in_are_used(store):
    store.load(Workflow().node(phase="Succeeded", outputs=outputs(a="1")).status(offloadNodeStatusVersion="fnv:1"))
    assert store.json("outputs", "run")[0]["value"] == "1"
    assert store.json("workflows")[0]["lacks"] is None


def test_unreadable_nodes_are_told(store):
    store.load(Workflow().status(compressedNodes="AAAA"))
    assert "compressed nodes cannot be read" in store.run("tasks", "run").stderr


def test_a_workflow_deleted_in_mid_run_is_not_running(each_store):
    each_store.ingest([Workflow("gone").event("DELETED"), Workflow("alive").event()])
    assert [row["name"] for row in each_store.json("workflows", "--phase", "running")] == ["alive"]


@pytest.mark.parametrize(
    ("artifact", "value"),
    [
        ({"s3": {"key": "a/b.tgz"}}, "s3://default/a/b.tgz"),
        ({"s3": {"bucket": "own", "key": "k"}}, "s3://own/k"),
        ({"gcs": {"bucket": "own", "key": "k"}}, "gs://own/k"),
        ({"azure": {"container": "own", "blob": "k"}}, "azure://own/k"),
        ({"hdfs": {"addresses": ["name:8020"], "path": "/k"}}, "hdfs://name:8020/k"),
        ({"http": {"url": "https://u:p@example.com/k?sig=1"}}, "https://example.com/k"),
    ],
)
def test_an_artifact_is_its_location(store, artifact, value):
    run = Workflow().node(phase="Succeeded", outputs={"artifacts": [{"name": "a", **artifact}, {"name": "unsaved"}]})
    store.load(run.status(artifactRepositoryRef={"artifactRepository": {"s3": {"bucket": "default"}}}))
    assert [row["value"] for row in store.json("outputs", "run")] == [value]


def with_nodes(folder, run):
    """Files of the last state of each recorded Workflow, of `run`, and of one that has no name yet."""
    events = (event for name in recordings.NAMES for event in recordings.load(name))
    recorded = {e["object"]["metadata"]["uid"]: e["object"] for e in events if e["object"]["kind"] == "Workflow"}
    unnamed = run.obj | {"metadata": {"generateName": "run-"}}
    for name, workflow in (recorded | {"run": run.obj, "unnamed": unnamed}).items():
        if workflow.get("status", {}).get("nodes"):
            (file := folder / f"{name}.json").write_text(json.dumps(workflow))
            yield file


def test_every_node_that_argo_writes_can_be_selected(store, run, tmp_path):
    files = [*with_nodes(tmp_path, run), *sorted(ARGOS_OWN.glob("*.json"))]
    assert len(files) > 15
    for file in files:
        workflow = json.loads(file.read_text())
        store.clear()
        done = store.run("import", file)
        if "name" not in workflow.get("metadata", {}):
            assert done.exit_code == 2, file.name
            continue
        assert done.exit_code == 0, done.stderr
        name, nodes = workflow["metadata"]["name"], workflow["status"]["nodes"]
        listed = {row["node_id"] for row in store.json("tasks", name)}
        makers = {nodes[row["node_id"]]["type"] for row in store.json("outputs", name)}
        assert makers <= {"Pod", "HTTP", "Plugin", "Suspend"}, file.name
        for node_id, node in nodes.items():
            found = {row["node_id"] for row in store.json("tasks", name, node_id)}
            if node.get("type") == "Pod":
                assert found == {node_id} & listed, (file.name, node_id)
            elif node.get("type") == "Retry":
                attempts = {c for c in node.get("children", ()) if nodes[c]["name"].startswith(node["name"] + "(")}
                assert attempts & listed <= found, (file.name, node_id)
                assert all(nodes[each]["name"].startswith(node["name"] + "(") for each in found), (file.name, node_id)
