"""Runs of real KFP releases, read through ML Metadata's real store."""

import json
import random

import pytest

from tests.support.driving import tables
from tests.support.driving.offline import opened
from tests.support.mlmd import metadata_server
from tests.support.objects import kfp_runs

pytestmark = pytest.mark.slow
SETS = sorted(file.name.removesuffix(".expected.json") for file in kfp_runs.FOLDER.glob("*.expected.json"))


def read(store, dump, *flags):
    with metadata_server(dump) as server:
        return store.json("import", "--from-kfp", "--kfp-metadata-address", server.address, *flags)


def values(store, workflow, *args):
    return [row for row in store.json("outputs", workflow, *args) if row["source"] == "kfp-metadata"]


def as_expected(row):
    value = row.get("stored_value", row.get("value", row.get("uri")))
    return row["workflow"], row["path"], row["kind"], row["name"], value


def assert_all_are_given(store, name):
    wanted = kfp_runs.expected(name)
    found = [row for run in {row["workflow"] for row in wanted} for row in values(store, run, "--level", "all")]
    found = {(r["workflow"], r["path"] if r["level"] == "task" else r["level"], r["kind"], r["name"]): r for r in found}
    for each in wanted:
        workflow, path, kind, output, value = as_expected(each)
        row = found.pop((workflow, path or "workflow", kind, output))
        assert (row["value"] if isinstance(value, str) else json.loads(row["value"])) == value, each
        assert not row["value"].endswith(".0")
        if path:
            same = ("task", "display_name", "cached", "type", "artifact")
            assert [row[field] for field in same] == [each.get(field) for field in same], each
            assert row["metadata"] == each.get("stored_metadata", each.get("metadata")), each
            assert bool(row["cached_from_workflow"]) == each["cached"]
    # From KFP 2.17 a task that failed has a log too.
    assert {key[1] for key in found if key[3] != "executor-logs"} <= {"group", "workflow"}


@pytest.mark.parametrize("name", SETS)
def test_every_value_is_given(each_store, name):
    each_store.ingest(kfp_runs.events(name))
    read(each_store, name)
    assert_all_are_given(each_store, name)
    everything = tables.everything(each_store.database)
    assert "store_session_info" not in everything
    assert "accessKeyKey" not in everything
    assert read(each_store, name)["tasks"] == 0


def test_an_export_needs_no_server_and_gives_the_same_in_any_order(store, tmp_path):
    store.ingest(kfp_runs.events("a"))
    read(store, "a")
    assert store.json("replay", "--all") == []
    exported = store.run("events", "export", "--all").stdout.splitlines()
    random.Random(1).shuffle(exported)
    with opened(f"sqlite:///{tmp_path}/other.db") as other:
        other.json("import", "-", input="\n".join(exported))
        assert_all_are_given(other, "a")
        assert other.rows("executions") == store.rows("executions")


def test_a_pipelines_own_outputs_are_those_of_its_tasks(store):
    store.ingest(kfp_runs.events("a"))
    read(store, "a")
    (model,) = values(store, "wine-2nmqm", "train", "--name", "model")
    own = {row["name"]: row["value"] for row in values(store, "wine-2nmqm", "--level", "workflow")}
    assert own == {"accuracy": "0.93", "model": model["value"]}
    assert [(r["path"], r["value"]) for r in values(store, "wine-2nmqm", "--level", "group")] == [
        ("wine-inner", "2401")
    ]
    said = store.run("outputs", "wine-2nmqm").stderr
    assert "--level all" in said
    assert "six decimals" in said


def test_pods_alone_are_enough(store):
    store.ingest([event for event in kfp_runs.events("a") if event.kind != "Workflow"])
    read(store, "a")
    for run, cached in (("wine-2nmqm", False), ("wine-4pxsn", True)):
        (row,) = values(store, run, "--name", "accuracy")
        assert (row["path"], row["value"], row["cached"]) == ("train", "0.93", cached)


def test_twins_are_told_apart_by_their_pods_or_not_at_all(store):
    store.ingest(kfp_runs.events("c"))
    read(store, "c")
    assert {r["task"]: r["value"] for r in values(store, "twins-hgmw2", "--name", "Output")} == {
        "echo": "1",
        "echo-2": "2",
    }
    assert values(store, "cached-twins-zx5mj") == []
    assert "cannot be told apart" in store.run("outputs", "cached-twins-zx5mj").stderr
    assert values(store, "oom-8dp4b") == []
    assert [(r["value"], r["attempt"]) for r in values(store, "killed-pl8tw", "--name", "Output")] == [("5", 2)]


@pytest.mark.parametrize("version", ["2.5", "2.17"])
def test_a_retry_replaces_the_values(store, version):
    store.ingest(kfp_runs.events(name := f"collected-{version}"))
    read(store, f"{name}-before-retry")
    (run,) = {row["workflow"] for row in kfp_runs.expected(name) if row["workflow"].startswith("late")}
    assert [row["value"] for row in values(store, run, "flaky", "--name", "Output")] == ["101"]
    read(store, name)
    assert_all_are_given(store, name)


def test_masks_and_purge_apply(store):
    store.ingest(kfp_runs.events("a"))
    read(store, "a", "--mask-outputs", "label,loss")
    assert [row["value"] for name in ("label", "loss") for row in store.json("outputs", "--name", name)] == [
        "<masked>"
    ] * 4
    kept = tables.everything(store.database)
    assert ("Côtes" in kept, "rosé" in kept, "0.123457" in kept) == (True, False, False)
    store.run("purge", "wine-2nmqm", "--yes")
    assert {row["workflow"] for row in store.json("outputs", "--name", "accuracy")} == {"wine-4pxsn"}
    store.run("purge", "-n", "kubeflow", "--yes")
    assert not any(store.rows().values())


def test_who_made_a_model_and_who_passed_it_on(store):
    store.ingest(kfp_runs.events("a"))
    read(store, "a")
    (model,) = values(store, "wine-2nmqm", "--name", "model")
    found = store.json("outputs", "--artifact", model["value"].replace("minio://", "s3://"))
    assert [(row["workflow"], row["cached"]) for row in found] == [("wine-4pxsn", True), ("wine-2nmqm", False)]
    assert {row["imported"] for row in store.json("outputs", "--artifact", "seed/wine.csv")} == {True}
    assert "cached from wine-2nmqm" in store.run("outputs", "wine-4pxsn", "train").stdout
