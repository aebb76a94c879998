"""Questions across runs."""

import itertools
import re
from pathlib import Path

import pytest
from sqlalchemy import text

from caulk.engine.reader import Reader
from caulk.engine.summaries import Summaries
from caulk.features.outputs import across, finding, listings, summary
from caulk.features.outputs.controller import Indexer
from caulk.store import schema, todo
from tests.support.driving import tables
from tests.support.driving.offline import recorded
from tests.support.driving.wired import Later, wired
from tools.lab.builders import ARGO, Pod, Result, Workflow, outputs


def trained(day, namespace="a", template="train", key=None, **fields):
    made = outputs(accuracy=f"0.{day}", seed=str(-day))
    made["artifacts"] = [{"name": "model", "s3": {"key": key or f"runs/{day}/my model.tgz"}}]
    run = Workflow(f"{template}-{day}", namespace).meta(creationTimestamp=f"2026-01-{day:02}T00:00:00Z")
    run = run.spec(workflowTemplateRef={"name": template}).labelled({"odd": str(day % 2)})
    run = run.node("fit", "Succeeded", outputs=made, **fields).node(
        "shard(0:x)", "Succeeded", outputs=outputs(rows="3")
    )
    place = {"artifactRepository": {"s3": {"bucket": "models"}}}
    return run.status(phase="Succeeded", finishedAt=f"2026-01-{day:02}T01:00:00Z", artifactRepositoryRef=place)


RUNS = [
    *map(trained, (1, 2, 3, 4)),
    trained(5, "b"),
    trained(6, template="tune").labelled({ARGO + "cron-workflow": "nightly"}),
]


@pytest.mark.parametrize(
    ("flags", "days"),
    [
        ([], [6, 5, 4, 3, 2, 1]),
        (["--last", "2"], [6, 5]),
        (["--template", "train", "--last", "2", "-n", "a"], [4, 3]),
        (["--template", "nightly"], [6]),
        (["--template", "tune"], [6]),
        (["--template", "trai"], []),
        (["-l", "odd=1", "--last", "2"], [5, 3]),
        (["-l", "odd!=1", "-l", f"!{ARGO}cron-workflow"], [4, 2]),
        (["-l", "odd in (0, 7),odd", "--template", "train"], [4, 2]),
        (["--since", "2026-01-04T00:00:00Z", "-n", "a", "-n", "c"], [6, 4]),
    ],
)
def test_runs_and_their_outputs_are_narrowed_alike(each_store, flags, days):
    each_store.load(*RUNS)
    rows = each_store.json("outputs", "--name", "accuracy", *flags)
    assert [(r["value"], r["finished_at"]) for r in rows] == [(f"0.{d}", f"2026-01-0{d}T01:00:00Z") for d in days]
    as_limit = [flag.replace("--last", "--limit") for flag in flags]
    assert [(r["namespace"], r["name"]) for r in each_store.json("workflows", *as_limit)] == [
        (row["namespace"], row["workflow"]) for row in rows
    ]


def test_a_row_is_the_same_as_in_its_run(each_store):
    each_store.ingest(recorded("argo-4.1-outputs"))
    assert each_store.json("outputs", "--level", "all") == each_store.json("outputs", "outputs", "--level", "all") != []


@pytest.mark.parametrize(("task", "count"), [("fit", 3), ("shard", 1), ("shard(0:x)", 1), ("shard(1:y)", 0)])
def test_last_counts_the_runs_that_have_the_task(store, task, count):
    store.load(*RUNS, Workflow("newer").meta(creationTimestamp="2026-02-01T00:00:00Z").node(outputs=outputs(a="1")))
    assert [row["workflow"] for row in store.json("outputs", "--task", task, "--last", "1")] == ["tune-6"] * count


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("s3://models/runs/1/my model.tgz", True),
        ("minio://models//runs/1/my%20model.tgz", True),
        (" runs/1/my model.tgz\n", True),
        ("/models/runs/1/my model.tgz", True),
        ("S3://models/runs/1/my model.tgz/inside/weights", True),
        ("s3://other/runs/1/my model.tgz", False),
        ("gs://models/runs/1/my model.tgz", False),
        ("runs/1/my%", False),
        ("", False),
    ],
)
def test_the_maker_of_an_artifact(each_store, typed, found):
    each_store.load(*RUNS, trained(7, key="runs/1/my model.tgz", memoizationStatus={"hit": True}))
    rows = each_store.json("outputs", "--artifact", typed)
    assert [(row["workflow"], row["cached"]) for row in rows] == [("train-7", True), ("train-1", False)] * found
    assert each_store.json("outputs", "--artifact", typed, "-n", "b") == []
    assert len(each_store.json("outputs", "train-1", "--artifact", typed)) == found


def test_pages_of_any_size_add_up(store, monkeypatch):
    store.load(*RUNS)
    monkeypatch.setattr(finding, "MOST_EXAMINED", 2)
    reader = Reader(wired(store.database), served=True)

    def paged(ask, limit, **narrowed):
        rows, _, cursor = ask(reader, limit=limit, **narrowed)
        while cursor:
            more, _, cursor = ask(reader, limit=limit, cursor=cursor, **narrowed)
            assert len(more) <= limit
            rows += more
        return rows

    for limit, last, selector in itertools.product((1, 3, 4, 50), (None, 2), ([], ["odd!=0"], ["none"])):
        flags = [flag for each in selector for flag in ("-l", each)]
        whole = store.json("outputs", *flags, *(["--last", last] if last else []))
        assert paged(across.outputs, limit, last=last, selector=selector) == whole
        assert paged(listings.workflows, limit, selector=selector) == store.json("workflows", *flags)


def test_nothing_matched_is_not_nothing_stored(store):
    store.load(*RUNS)
    assert store.run("workflows", "--search", "zebra").stderr == "No stored workflow matches.\n"
    assert store.run("outputs", "--name", "zebra").stderr == "No output matches.\n"
    for wrong in (["-l", "a=b=c"], ["train-1", "--last", "2"], ["train-1", "fit", "--task", "fit"], ["--last", "0"]):
        assert store.run("outputs", *wrong).exit_code == 2


def test_a_store_of_the_released_revision_answers_for_its_runs(each_store, tmp_path):
    each_store.load(*RUNS)
    before = each_store.json("outputs", "--template", "train")
    tables.roll_back(each_store, "0002", tmp_path)
    each_store.database.migrate()
    assert each_store.json("outputs", "--template", "train") == before != []


def test_the_views_have_their_documented_columns(each_store):
    each_store.load(*RUNS)
    with each_store.database.read() as connection:
        query = "SELECT time, number FROM caulk_outputs WHERE template = 'train' AND name = 'seed' ORDER BY time"
        assert connection.execute(text(query)).all() == [(1767225600 + 86400 * n, -1 - n) for n in range(5)]
        columns = {
            view: [*connection.execute(text(f"SELECT * FROM {view}")).keys()]
            for view in ("caulk_runs", "caulk_outputs")
        }
    documented = (Path(__file__).parents[3] / "docs/outputs.md").read_text()
    for view, names in columns.items():
        (line,) = (line for line in documented.splitlines() if line.startswith(f"| `{view}`"))
        assert re.findall(r"`(\w+)`", line)[1:] == names


def test_a_live_run_is_summarized_soon_after_it_begins_and_ends_and_seldom_between(store):
    clock, run = Later(), Workflow().version(1)
    store.database.engine.update_execution_options(clock=clock)
    worker = Summaries(wired(store.database, clock=clock))

    def after(seconds, *changes):
        store.ingest([each.event() for each in changes], live=True)
        clock.seconds += seconds
        worker.refresh()
        return [row.value for row in store.rows("run_outputs")["run_outputs"]]

    assert after(3, run.node(outputs=outputs(a="1"))) == ["1"]
    assert after(3, run.version(2).node(outputs=outputs(a="2"))) == ["1"]
    assert after(30) == ["2"]
    assert after(3, run.version(3).node(outputs=outputs(b="3")).status(phase="Failed")) == ["3"]
    assert store.rows("todo") == {"todo": []}


@pytest.mark.parametrize("meanwhile", ["changed", "summarized", "purged"])
def test_what_happens_while_a_summary_is_made_is_not_lost(each_store, monkeypatch, meanwhile):
    store, run, rows = each_store, Workflow(), summary.OutputSummarizer.rows
    store.ingest([run.version(1).node(outputs=outputs(a="1")).event()])

    def racing(*arguments):
        found = list(rows(*arguments))
        monkeypatch.undo()
        store.ingest([run.version(2).node(outputs=outputs(b="2")).event()])
        if meanwhile != "changed":
            store.run(*(["outputs"] if meanwhile == "summarized" else ["purge", "run", "--yes"]))
        return found

    monkeypatch.setattr(summary.OutputSummarizer, "rows", racing)
    Summaries(wired(store.database)).refresh()
    assert [row.name for row in store.rows("run_outputs")["run_outputs"]] == ["b"] * (meanwhile != "purged")


def test_a_run_that_cannot_be_summarized_holds_up_no_other(store, monkeypatch):
    rows = summary.OutputSummarizer.rows
    monkeypatch.setattr(
        summary.OutputSummarizer, "rows", lambda *given: (given[2].name == "tune-6" and 1 / 0) or rows(*given)
    )
    store.load(*RUNS)
    assert len(store.json("outputs", "--name", "seed")) == len(RUNS) - 1
    assert "may be missing here: 1." in store.run("outputs").stderr
    with store.database.read() as connection:
        assert todo.find(connection, todo.SUMMARY, RUNS[-1].uid).cause == "ZeroDivisionError"


def test_what_an_earlier_release_erased_or_wrote_is_found_out(each_store, monkeypatch):
    store, (erased, written, *_) = each_store, RUNS[::-1]
    store.load(*RUNS)
    monkeypatch.setattr(finding, "_FIRST_PAGE", 2)
    with store.database.write() as connection:
        connection.execute(schema.workflows.delete().filter_by(uid=erased.uid))
        connection.execute(schema.history.delete().filter_by(workflow_uid=erased.uid))
        for table in schema.SUMMARY:
            connection.execute(table.delete().filter_by(workflow_uid=written.uid))
    assert [row["value"] for row in store.json("outputs", "--name", "seed")] == ["-5", "-4", "-3", "-2", "-1"]
    store.run("purge", "-n", "a", "--yes")
    left = store.rows(*map(str, schema.SUMMARY)).values()
    assert {row.workflow_uid for rows in left for row in rows} == {written.uid}


def test_a_new_worker_soon_finds_what_an_earlier_release_stores_beside_it(each_store, monkeypatch):
    store, run, age = each_store, Workflow().node().version(1), [0]
    wiring = wired(store.database, clock=Later())
    monkeypatch.setattr(wiring.clock, "monotonic", lambda: age[0])
    worker = Indexer(wiring, "")

    def at(seconds, *changes):
        store.ingest([each.event() for each in changes])
        with store.database.write() as connection:
            connection.execute(schema.todo.delete())
        age[0] = seconds
        worker.recheck_early()
        is_noted = bool(store.rows("todo")["todo"])
        Summaries(wiring).refresh()
        return is_noted, [row.value for row in store.rows("run_outputs")["run_outputs"] if row.name == "a"]

    assert at(15, run, Pod(run).main_running()) == (True, [])
    assert at(20, Result(run, a="1")) == (False, [])
    assert at(30) == (True, ["1"])
    assert at(60) == (False, ["1"])


def test_a_folders_maker_is_not_passed_off_as_the_files(store):
    store.load(*RUNS)
    assert "which it would be in" in store.run("outputs", "--artifact", "runs/1/my model.tgz/x").stderr
    assert store.run("outputs", "--artifact", "models/runs/1/my model.tgz").stderr == ""
