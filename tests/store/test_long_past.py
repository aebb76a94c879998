"""A store's past makes no read longer, and no answer wrong."""

import itertools

import pytest
from sqlalchemy import event

from caulk.engine.reader import Reader
from caulk.engine.summaries import Summaries
from caulk.features.cache import store as cache
from caulk.features.outputs import listings
from caulk.store import runs as runs_store
from caulk_events import argo
from tests.support.driving.offline import opened
from tests.support.driving.questions import RARE_TEXT, questions, reports
from tests.support.driving.wired import wired
from tests.support.objects import past
from tools.lab.builders import Workflow


def steps_by_question(url, attempts, asking=questions, seconds_apart=600):
    """Instructions of SQLite's virtual machine, which no load on this machine changes."""
    with opened(url) as store:
        asked, ticks, steps = asking(store.database, past.fill(store.database, attempts, seconds_apart)), [], {}
        event.listen(
            store.database.engine, "checkout", lambda raw, *_: raw.set_progress_handler(lambda: ticks.append(1), 10)
        )
        for title, question in asked.items():
            ticks.clear()
            assert question(), title
            steps[title] = len(ticks)
    return steps


def test_ten_times_the_past_is_no_more_work_but_for_a_rare_part_of_a_name(tmp_path):
    small, large = (steps_by_question(f"sqlite:///{tmp_path}/{size}.db", size) for size in (2000, 20_000))

    assert [title for title in small if large[title] > 1.3 * small[title] + 10] == [RARE_TEXT]


def test_ten_times_the_past_is_no_more_work_for_the_reports_of_a_week(tmp_path):
    small, large = (
        steps_by_question(f"sqlite:///{tmp_path}/{size}.db", size, lambda database, _: reports(database), 4000)
        for size in (1500, 15_000)
    )

    assert [title for title in small if large[title] > 1.3 * small[title] + 10] == []


def test_the_bench_has_a_whole_week_in_its_small_store(store):
    runs = past.fill(store.database, 10_000, past.WEEKS_APART)

    assert runs[0]["at"] - next(run for run in runs if run["namespace"] == past.DORMANT)["at"] > 7 * 86400


def test_every_filter_gives_the_newest_runs_that_match(each_store):
    runs = past.fill(each_store.database, 1500)
    stored = sorted(each_store.rows("workflows")["workflows"], key=lambda row: row.created_at, reverse=True)
    uid, run_id = past.ids_of(next(run for run in runs if (run["shape"], run["namespace"]) == (past.KFP, past.BUSY)))
    scopes = ([], [past.OTHER], [past.BUSY, past.DORMANT], [f"team-{number}" for number in range(30)])

    def matches(row, namespaces, phase, search):
        in_phase = not phase or (row.phase == phase and (phase in argo.FINISHED_PHASES or not row.deleted))
        found = not search or search.lower() in row.name or search in (row.uid, row.run_id)
        return in_phase and found and row.namespace in (namespaces or [row.namespace])

    filters = itertools.product(scopes, (None, "Running", "Error"), (None, "LINE-1", uid, run_id, "%"))
    for namespaces, phase, search in filters:
        queries = Reader(wired(each_store.database), namespaces)
        rows, _, cursor = listings.workflows(queries, phase, search, 15, None)
        rows += listings.workflows(queries, phase, search, 15, cursor).rows if cursor else []
        expected = [row.uid for row in stored if matches(row, namespaces, phase, search)][:30]
        assert [row["uid"] for row in rows] == expected, (namespaces, phase, search)


def test_postgresql_reads_every_summary_only_for_a_rare_part_of_a_name(postgres):
    def scans(search):
        with store.database.read() as connection:
            assert len(runs_store.page(connection, (), 20, search=search)) == 20
            statement, values = sent[-1]
            plan = connection.exec_driver_sql(f"EXPLAIN ANALYZE {statement}", values).scalars()
            return [line for line in plan if "Seq Scan on summaries" in line and "never executed" not in line]

    with opened(postgres.create_database()) as store:
        past.fill(store.database, 8000)
        sent = []
        event.listen(store.database.engine, "before_cursor_execute", lambda *call: sent.append(call[2:4]))

        assert not scans("line-1")
        assert scans(past.FORGOTTEN)


def test_a_name_in_kfp_finds_the_newest_runs_and_the_older(each_store, monkeypatch):
    monkeypatch.setattr(runs_store, "_LOOKED_UP", 2)
    made = [Workflow(f"run-{day}").meta(creationTimestamp=f"2026-01-0{day}T00:00:00Z") for day in range(1, 6)]
    each_store.load(*(run.meta(annotations={argo.KFP_RUN_NAME: f"Sweep {n % 2}"}) for n, run in enumerate(made)))
    Summaries(wiring := wired(each_store.database)).refresh()

    found = listings.workflows(Reader(wiring), search="sweep 0").rows

    assert [row["name"] for row in found] == ["run-5", "run-3", "run-1"]


def test_the_caches_statistics_count_the_attempts_of_their_time(each_store):
    runs = past.fill(each_store.database, 1000)
    attempts = each_store.rows("attempts")["attempts"]

    for since in ("", runs[100]["began"]):
        with each_store.database.read() as connection:
            found = cache.statistics(connection, (), since)
        assert found["hits"] == sum(row.cache_hit == "hit" and row.created_at >= since for row in attempts) > 0
        assert {type(value) for value in found.values()} <= {int, float}


@pytest.mark.parametrize(("namespaces", "expected"), [([], 3), (["a"], 1), (["a", "c"], 1), (["c"], 0)])
def test_a_name_means_its_newest_run_in_the_namespaces(each_store, namespaces, expected):
    made = [("c", 1), ("a", 2), ("a", 1), ("b", 3), ("b", 3)]
    runs = [
        Workflow("nightly", namespace).meta(creationTimestamp=f"2026-01-0{day}T00:00:00Z").version(10 - number)
        for number, (namespace, day) in enumerate(made)
    ]
    each_store.load(*runs)

    assert Reader(wired(each_store.database), namespaces).find("nightly").uid == runs[expected].uid
