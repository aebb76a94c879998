"""Real controllers' events give Argo's own outputs, however they arrive."""

import random

import pytest

from tests.support.driving.offline import DERIVED, recorded
from tests.support.objects.expected import argo_outputs, comparable
from tools.lab import recordings

every_recording = pytest.mark.parametrize("name", recordings.NAMES)


def outputs(store, uids):
    return {uid: comparable(store.json("outputs", uid)) for uid in uids}


@every_recording
def test_outputs_match_argos_in_any_order_and_batches(each_store, name):
    store, expected = each_store, argo_outputs(recordings.load(name))
    store.json("import", recordings.path(name))
    assert outputs(store, expected) == expected
    in_order, everything = store.rows(*DERIVED), store.rows()
    assert "canary-must-not-be-stored" not in str([list(map(tuple, rows)) for rows in everything.values()])

    store.json("import", recordings.path(name))
    assert store.rows() == everything

    for seed, copies, largest in ((1, 1, 8), (2, 2, 40), (3, 2, 1000)):
        chance = random.Random(seed)
        events = list(recorded(name)) * copies
        chance.shuffle(events)
        store.clear()
        while events:
            size = chance.randint(1, largest)
            store.ingest(events[:size])
            del events[:size]
        assert store.rows(*DERIVED) == in_order, f"seed {seed}"


@every_recording
def test_workflow_events_alone_give_the_outputs(store, name):
    events = [event for event in recordings.load(name) if event["object"]["kind"] == "Workflow"]
    store.load(*events)
    expected = argo_outputs(events)
    assert outputs(store, expected) == expected
    assert {row["source"] for uid in expected for row in store.json("outputs", uid)} <= {"node-status"}


@every_recording
def test_pods_and_results_alone_give_the_outputs(store, name):
    events = recordings.load(name)
    store.load(*(event for event in events if event["object"]["kind"] != "Workflow"))
    for uid, expected in argo_outputs(events).items():
        found = comparable(store.json("outputs", uid))
        # A pod can show an exit code that Argo leaves out.
        assert {key: value for key, value in found.items() if key in expected or key[1] != "exit-code"} == expected
        assert "The Workflow itself was never seen" in store.run("outputs", uid).stderr


def test_one_run_mixes_annotations_and_task_results(store):
    store.json("import", recordings.path("argo-3.4-outputs"))
    sources = {row["task"]: row["source"] for row in store.json("outputs", "outputs") if row["kind"] == "parameter"}
    assert sources == {
        "prepare": "task-result",
        "shard(0:north)": "annotation",
        "shard(1:süd)": "annotation",
        "train": "task-result",
    }


@pytest.mark.parametrize("without", [None, "Workflow", "Pod", "WorkflowTaskResult"])
def test_the_default_of_a_dying_wait_is_never_final(store, without):
    seen = []
    for event in recorded("argo-4.1-start-error-delete"):
        if event.kind != without:
            store.ingest([event])
            seen += [row for row in store.rows("outputs")["outputs"] if row.name == "out"]
    assert {row.provisional for row in seen if row.value == "DEFAULT"} == {True}
    (final,) = (row for row in store.json("outputs", "start-delete-a") if row["name"] == "out")
    assert (final["value"], final["provisional"]) == ("real", False)


@pytest.mark.parametrize("name", ["argo-3.3-gpu-init-delete", "argo-4.1-gpu-init-delete"])
def test_a_resubmitted_pod_is_a_second_attempt_of_its_node(store, name):
    store.json("import", recordings.path(name))
    (failed,) = (row for row in store.json("tasks", "gpu-init") if row["phase"] == "Failed")
    first, second = store.json("tasks", "gpu-init", failed["pod"])
    assert first == failed
    assert (second["pod"], second["attempt"], second["phase"]) == (first["pod"], 2, "Succeeded")
    assert second["pod_uid"] != first["pod_uid"]
    assert "exit code 255" in first["message"]


@every_recording
def test_unseen_pods_and_nodes_get_the_names_that_argo_gave(store, name):
    events = recordings.load(name)

    def names(keep):
        store.clear()
        store.ingest([event for event in recorded(name) if keep(event.kind)])
        rows = (row for uid in argo_outputs(events) for row in store.json("tasks", uid))
        return {(row["node_id"], row["task"], row["pod"]) for row in rows}

    assert names(lambda kind: kind == "Workflow") == names(lambda kind: kind == "Pod") != set()


@pytest.mark.parametrize("kinds", [("Workflow", "Pod"), ("Workflow",), ("Pod",)], ids="+".join)
def test_kfp_v2_shows_the_pipelines_tasks(store, kinds):
    store.ingest([event for event in recorded("kfp-2.2-metadata") if event.kind in kinds])
    rows = store.json("tasks", "metadata")
    assert {row["task"] for row in rows if not row["driver"]} == {"upload", "extract", "train"}
    assert "train-driver" in {row["task"] for row in rows if row["driver"]}
    table = store.run("tasks", "metadata")
    assert "driver" not in table.stdout
    assert "--drivers" in table.stderr
    assert "train-driver" in store.run("tasks", "metadata", "--drivers").stdout
    assert "train-driver" in store.run("tasks", "metadata", "train-driver").stdout
    assert [row["task"] for row in store.json("tasks", "metadata", "train")] == ["train"]
    assert "ML Metadata" in store.run("outputs", "metadata", "train").stderr


def test_kfps_pod_spec_patch_is_masked(store):
    store.json("import", recordings.path("kfp-2.2-metadata"))
    patches = [row for row in store.json("outputs", "metadata") if row["name"] == "pod-spec-patch"]
    assert [(row["value"], row["masked"]) for row in patches] == [("<masked>", True)] * 3
