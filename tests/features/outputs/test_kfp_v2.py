"""A KFP v2 run reads as its author wrote it, also without ML Metadata."""

import pytest

from caulk.domain import names
from tests.support.driving.offline import opened
from tests.support.objects import kfp_runs


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with opened(f"sqlite:///{tmp_path_factory.mktemp('kfp')}/store.db") as store:
        store.ingest([event for name in ("a", "c", "driver-failed") for event in kfp_runs.events(name)])
        yield store


def test_drivers_that_failed_stand_for_their_tasks(runs):
    failed = [row for row in runs.json("tasks", "wine-7pmkt") if row["phase"] == "Failed"]
    assert [(row["task"], row["path"]) for row in failed] == [("square", f"for-loop-1[{n}].square") for n in range(3)]
    assert runs.run("tasks", "wine-7pmkt").stdout.count("Failed") == 3
    for wanted in ("for-loop-1[1].square", failed[1]["pod"]):
        assert runs.json("tasks", "wine-7pmkt", wanted) == [failed[1]]
    assert [row for row in runs.json("tasks", "wine-7pmkt", "square-driver") if row["phase"] == "Failed"] == failed


@pytest.mark.parametrize("command", ["tasks", "outputs"])
@pytest.mark.parametrize(
    ("wanted", "paths"),
    [
        ("for-loop-1[2].square", ["for-loop-1[2].square"]),
        ("for-loop-1.square", [f"for-loop-1[{n}].square" for n in range(3)]),
        ("for-loop-1[0]", ["for-loop-1[0].square"]),
        ("wine-inner.square-2", ["wine-inner.square-2"]),
        ("Valeurs extrêmes", ["edges"]),
    ],
)
def test_a_path_or_a_display_name_selects(runs, command, wanted, paths):
    assert sorted({row["path"] for row in runs.json(command, "wine-2nmqm", wanted) if not row["driver"]}) == paths
    assert paths[0] in runs.run(command, "wine-2nmqm").stdout


def test_display_names_are_shown(runs):
    assert "edges (Valeurs extrêmes)" in runs.run("tasks", "wine-2nmqm").stdout


@pytest.mark.parametrize(
    ("search", "found"), [("a SECOND", ["wine-4pxsn"]), ("8776bbba", ["wine-4pxsn"]), ("a s_", [])]
)
def test_a_run_is_found_by_its_name_in_kfp_or_the_start_of_its_id(runs, search, found):
    assert [row["name"] for row in runs.json("workflows", "--search", search)] == found


def test_a_run_is_of_its_pipeline(runs):
    assert {row["name"] for row in runs.json("workflows", "--template", "wine")} == {
        "wine-2nmqm",
        "wine-4pxsn",
        "wine-7pmkt",
    }


def test_a_hit_is_said_to_be_cached(runs):
    assert "Cached by KFP, so no pod ran: train." in runs.run("outputs", "wine-4pxsn", "train").stderr


def test_an_omitted_task_is_noted_and_both_listings_number_attempts_alike(runs):
    tasks, outputs = (runs.run(command, "wine-fail-72krs") for command in ("tasks", "outputs"))
    assert "Omitted, since what they depend on did not end as they need: say-2." in tasks.stderr
    assert all(f"flaky({n})" in done.stdout for n in (0, 1) for done in (tasks, outputs))
    numbers = [
        {(r["node_id"], r["attempt"]) for r in runs.json(c, "wine-fail-72krs", "flaky")} for c in ("tasks", "outputs")
    ]
    assert numbers[0] == numbers[1]


def test_an_attempt_keeps_its_message_after_a_retry_in_kfp(runs):
    assert [row["message"] for row in runs.json("tasks", "killed-pl8tw", "die")] == ["Error (exit code 1)", None]


@pytest.mark.parametrize(
    ("node", "path"),
    [
        ("root.for-loop-1-iterations(2:2).iteration.fit.executor", "for-loop-1[2].fit"),
        ("root.for-loop-1-iterations(2:2).iteration-driver", "for-loop-1[2]"),
        ("root.for-loop-1-loop.iteration-iterations(0:0).iteration-item.fit.executor(1)", "for-loop-1[0].fit"),
        ("root.for-loop-1.iteration-driver", "for-loop-1"),
        (
            "root.for-loop-1.iteration-iterations(1:1).iteration-item.for-loop-3.iteration-iterations(10:10)"
            ".iteration-item.fit-driver",
            "for-loop-1[1].for-loop-3[10].fit",
        ),
        ("root.exit-handler-1.onExit.report.executor", "report"),
        ("root.inner.importer", "inner.importer"),
        ("root.iteration.executor", "iteration"),
        ("root.executor.executor", "executor"),
        ("root-driver", "root"),
    ],
)
def test_the_paths_of_every_release_of_kfp(node, path):
    assert names.path("run", f"run.{node}", kfp_v2=True) == path


@pytest.mark.parametrize("task", ["wine-inner", "for-loop-1", "for-loop-1[2]", "square", "Valeurs extrêmes"])
def test_a_task_is_the_same_across_runs(runs, task):
    own = [row for row in runs.json("outputs", "wine-2nmqm", task) if not row["driver"]]
    assert [row for row in runs.json("outputs", "--task", task) if row["workflow"] == "wine-2nmqm"] == own != []
