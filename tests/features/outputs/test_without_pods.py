"""Outputs and tasks that no pod stands for, and Workflows that come without their nodes."""

import itertools
import json

import pytest

from tests.support.driving.offline import lines
from tools.lab import recordings
from tools.lab.builders import ENDED, STARTED, Pod, Workflow, outputs


def given(store, name):
    return store.run("import", recordings.FOLDER / "reported" / name)


def values(store, *args):
    return {row["name"]: row["value"] for row in store.json("outputs", *args) if row["kind"] == "parameter"}


@pytest.mark.parametrize(
    ("file", "run", "own", "level", "repeated"),
    [
        ("global-output.json", "score-glob1", {"auc": "0.91"}, "workflow", {"best-auc": "0.91"}),
        ("dag-output.json", "score-dag01", {"loss": "0.2"}, "group", {"winner": "b", "choice": "b"}),
    ],
)
def test_what_repeats_a_tasks_value_is_shown_only_on_request(each_store, file, run, own, level, repeated):
    given(each_store, file)
    for of in ([run], []):
        assert values(each_store, *of) == own
        assert values(each_store, *of, "--level", level) == repeated
        assert values(each_store, *of, "--level", "all") == own | repeated
        assert "--level all" in each_store.run("outputs", *of).stderr
        assert "--level all" in each_store.run("outputs", *of, "--name", min(repeated)).stderr
        assert "--level" not in each_store.run("outputs", *of, "--level", "all").stderr


@pytest.mark.parametrize("kind", ["Suspend", "HTTP", "Plugin"])
def test_a_task_that_needs_no_pod_has_outputs_like_any_other(store, kind):
    said = {"parameters": [{"name": "go", "value": "yes"}, {"name": "unanswered"}], "result": "{}"}
    store.load(
        Workflow().node("ask", "Succeeded", kind, outputs=said).node("again", "Succeeded", "Retry", outputs=said)
    )
    assert [(r["task"], r["value"]) for r in store.json("outputs", "run", "--level", "all")] == [
        ("ask", "yes"),
        ("ask", "{}"),
    ]
    assert len(store.json("outputs", "run", "ask")) == 2


def test_a_pending_task_is_listed(store):
    given(store, "pending-node-unschedulable.json")
    fit = {row["task"]: row for row in store.json("tasks", "rank-pend2")}["fit"]
    assert (fit["phase"], fit["pod_uid"], fit["message"][:13]) == ("Pending", None, "Unschedulable")


def test_a_task_that_waits_or_failed_without_a_pod_is_listed_and_no_group_around_it(store):
    run = Workflow().node("group", "Failed", "DAG").node("group.typo", "Error", "Skipped", message="no such template")
    run = run.node("call", "Failed", "HTTP").node("approve", "Running", "Suspend").node("never", "Omitted", "Skipped")
    store.load(run.node("locked", synchronizationStatus={"waiting": "a/Mutex/b"}).node("whole", "Pending", "DAG"))
    rows = store.json("tasks", "run")
    assert {row["path"]: row["pod"] for row in rows} == dict.fromkeys(
        ["group.typo", "call", "approve", "locked", "whole"]
    )


@pytest.mark.parametrize(("began", "phase"), [("2026-01-01T00:00:00Z", "Succeeded"), (STARTED, "Failed")])
def test_a_daemon_that_argo_stopped_has_not_failed_but_the_pod_before_a_retry_has(store, began, phase):
    run = Workflow().node(phase="Succeeded", startedAt=began)
    store.load(run, Pod(run).main_ended(143))
    assert [row["phase"] for row in store.json("tasks", "run")] == [phase]


def test_the_pod_of_an_inline_template_is_named_as_its_archive_has_it(store):
    given(store, "inline-double-dash.json")
    for wanted in ("score-inl01--1036516007", "score-inl01-1036516007"):
        assert [row["pod"] for row in store.json("tasks", "score-inl01", wanted)] == ["score-inl01--1036516007"]


def test_what_argo_list_prints_is_stored_with_a_note(store):
    assert "team-vision/score-aa001 is stored without its nodes" in given(store, "argo-list-with-archived.json").stderr
    assert {row["name"]: bool(row["lacks"]) for row in store.json("workflows")} == {
        "score-aa001": True,
        "score-bb002": False,
    }


def test_a_workflow_that_failed_before_its_first_node_lacks_nothing(store):
    given(store, "argo-get-failed-before-nodes.json")
    (row,) = store.json("workflows")
    assert (row["phase"], row["message"][:12], row["lacks"]) == ("Failed", "invalid spec", None)


@pytest.mark.parametrize("order", list(itertools.permutations(["full.json", "stub-with-kind.json"])), ids="+".join)
def test_an_entry_of_a_list_never_hides_what_is_stored(each_store, order):
    given(each_store, "full.json")
    whole = each_store.json("outputs", "score-aa001"), each_store.json("workflows")
    each_store.clear()
    for file in order:
        given(each_store, file)
    assert (each_store.json("outputs", "score-aa001"), each_store.json("workflows")) == whole
    assert each_store.json("replay", "--all") == []


@pytest.mark.parametrize("spec", [{}, {"entrypoint": "main"}], ids=["without a spec", "with one"])
@pytest.mark.parametrize("version", [None, "9"])
def test_an_entry_tells_of_the_end_and_takes_nothing_away(store, spec, version):
    made = outputs(loss="1") | {"artifacts": [{"name": "model", "s3": {"key": "k"}}]}
    run = Workflow().version(5).node(phase="Succeeded", outputs=made)
    run = run.status(artifactRepositoryRef={"artifactRepository": {"s3": {"bucket": "b"}}})
    status = {"phase": "Failed", "finishedAt": ENDED, "progress": "1/2"}
    entry = {"metadata": run.meta(resourceVersion=version).obj["metadata"], "spec": spec, "status": status}
    store.load(run)
    assert "stored without its nodes" in store.run("import", "-", input=json.dumps(entry)).stderr
    assert [row["value"] for row in store.json("outputs", "run")] == ["1", "s3://b/k"]
    assert store.json("workflows")[0]["phase"] == "Failed"
    store.load(run.version(8).node("last", "Failed").status(**status))
    assert (store.json("workflows")[0]["lacks"], len(store.json("tasks", "run"))) == (None, 2)
    assert store.json("replay", "--all") == []


@pytest.mark.parametrize("command", [["import"], ["explain", "-f"]], ids=" ".join)
def test_kubectl_describe_is_told_what_to_run_instead(store, command):
    text = (recordings.FOLDER / "reported/describe-pod.txt").read_text()
    for pasted in (text, "$ kubectl describe pod x\r\n" + text.replace("\n", "\r\n")):
        done = store.run(*command, "-", input=pasted)
        assert (done.exit_code, "kubectl get -o yaml" in done.stderr) == (2, True)


def test_an_import_says_when_it_drops_nodes_or_retention_will_erase_it(store):
    broken = Workflow("broken").status(nodes=None, compressedNodes="!")
    assert "default/broken is stored without its nodes" in store.run("import", "-", input=lines([broken])).stderr
    old = {"at": 1000, "type": "ADDED", "object": Workflow().node().obj}
    assert "older than result_days" in store.run("import", "-", input=lines([old])).stderr
    assert "Warning" not in store.run("import", "-", input=lines([old["object"]])).stderr


@pytest.mark.parametrize("version", [None, "5", "9"])
@pytest.mark.parametrize("status", [{"phase": "Running"}, {"phase": "Running", "progress": "1/2"}, {"phase": "Failed"}])
def test_no_entry_without_nodes_takes_outputs_away(store, status, version):
    run = Workflow().version(5).node(phase="Succeeded", outputs=outputs(loss="1"))
    run.obj["status"]["nodes"]["run"] = {"name": "run", "type": "DAG"}
    entry = run.meta(resourceVersion=version).obj | {"status": status}
    store.load(run, entry)
    assert values(store, "run") == {"loss": "1"}
    assert store.json("replay", "--all") == []


@pytest.mark.parametrize("version", [None, "9"])
def test_an_older_copy_brings_its_nodes_and_does_not_undo_a_listed_end(store, version):
    run = Workflow().version(5).node(phase="Succeeded", outputs=outputs(loss="1"))
    entry = run.meta(resourceVersion=version).status(nodes=None, phase="Succeeded", finishedAt=ENDED).obj | {"spec": {}}
    for order in ((run, entry), (entry, run)):
        store.clear()
        store.load(*order)
        assert (store.json("workflows")[0]["finished_at"], values(store, "run")) == (ENDED, {"loss": "1"})


def test_a_mask_follows_a_parameter_to_its_global_name(store):
    store.run("import", recordings.FOLDER / "reported/global-output.json", "--mask-outputs", "auc")
    assert values(store, "--level", "all") == {"auc": "<masked>", "best-auc": "<masked>"}
    assert "0.91" not in str([list(map(tuple, rows)) for rows in store.rows("workflows", "run_outputs").values()])
