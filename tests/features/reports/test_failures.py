"""Failures across runs."""

import csv
import io
import json
import random
import shlex
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import text

from caulk.domain import times
from caulk.domain.diagnosis.terms import Blame
from caulk.errors import BadCursorError, InputError
from caulk.features.operations.gauges import SharedGauges
from caulk.features.reports import queries
from caulk.features.reports.controller import Rechecker
from caulk.features.reports.logic.hosts import cordon
from caulk.store import diagnosis, evidence, runs, schema, summaries
from caulk.store.statements import upsert
from tests.support.driving.offline import lines, recorded
from tests.support.driving.serving import Server
from tests.support.objects.spending import (
    NOW,
    SHUTDOWN,
    ask,
    at,
    backing_off,
    finished,
    lost_in_init,
    pod,
    reader,
    record,
    seconds,
    shut_down,
    working,
)
from tools.lab import recordings
from tools.lab.builders import Workflow, waiting

RUN = Workflow()
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
EVER = ("--since", "2020-01-01")


def counts(store, *namespaces, **params):
    return [(row["key"], row["attempts"]) for row in ask(store, "/failures", *namespaces, **params)]


def mixed(store):
    chance, objects = random.Random(1), []
    for number in range(20):
        run = Workflow(f"run-{number}", f"team-{number % 3}").spec(workflowTemplateRef={"name": f"t{number % 4}"})
        objects.append(run)
        for task in range(chance.randint(1, 3)):
            start, more = chance.randrange(90), {"task": f"t{task}", "host": f"gpu-{chance.randrange(3)}"}
            endings = (
                finished(run, start, start + 2, chance.randrange(2), **more),
                shut_down(run, start, start + 1, **more),
                backing_off(run, start, **more),
            )
            objects.append(chance.choice(endings))
    store.load(*objects)


def paged(store, route, *namespaces, **params):
    rows, cursor = [], None
    while not rows or cursor:
        page, _, cursor = reader(store, *namespaces).ask(route, limit=4, cursor=cursor, **params)
        rows += page
    return rows


@pytest.mark.parametrize("by", ["cause", "blame", "host", "template", "namespace"])
def test_every_figure_leads_to_its_attempts_and_runs(each_store, by):
    mixed(each_store)
    whole, series = (ask(each_store, "/failures", by=by, per=per) for per in (None, "day"))

    assert [row["attempts"] for row in whole] == sorted((row["attempts"] for row in whole), reverse=True) != []
    assert sum(row["attempts"] for row in series) == sum(row["attempts"] for row in whole)
    for row in (*whole, *series):
        span = {name: times.to_seconds(row.get(name)) for name in ("since", "until")}
        within, narrowed = ([row["key"]], span) if by == "namespace" else ([], span | {by: row["key"]})
        attempts, behind = (
            paged(each_store, f"/failures/{what}", *within, **narrowed) for what in ("attempts", "runs")
        )
        assert (len(attempts), len(behind)) == (row["attempts"], row["runs"])
        assert Counter(each["workflow"] for each in attempts) == {each["workflow"]: each["attempts"] for each in behind}
        assert sum(each["gpu_hours"] for each in attempts) == pytest.approx(row["gpu_hours"])


def test_the_recordings_are_counted_as_why_tells_them(store):
    for file in sorted(recordings.FOLDER.glob("*.jsonl.gz")):
        store.ingest(recorded(file.name.removesuffix(".jsonl.gz")))
    told = [(run["uid"], row) for run in store.json("workflows") for row in store.json("why", run["uid"])]
    counted = [(row["workflow_uid"], row) for row in store.json("failures", *EVER, "--attempts")]

    def brief(pairs):
        return Counter((uid, row["pod_uid"], row["state"], row["cause"], row["blame"]) for uid, row in pairs)

    assert brief(counted) == brief(told) != {}


def test_a_wait_counts_on_a_host_or_once_it_is_ended_and_a_stopped_pod_counts_once(store):
    no_room = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient gpu"}]
    unplaced, stuck = pod(RUN, 0, "a", "").erased().status(conditions=no_room), backing_off(RUN, 0, task="b")
    store.load(RUN.node("a").node("b").version(1), unplaced, stuck)
    assert counts(store, since=seconds(NOW - 1)) == [("ImagePullFailed", 1)]

    stop = {"phase": "Failed", "message": "workflow shutdown with strategy:  Terminate", "finishedAt": at(5)}
    store.load(RUN.spec(shutdown="Terminate").node("a", **stop).node("b", **stop).status(**stop).version(2))
    assert counts(store, since=seconds(5), until=seconds(6)) == [("ImagePullFailed", 1), ("Unschedulable", 1)]
    assert counts(store, since=seconds(6)) == []


def test_a_failure_that_argo_retry_removed_stays_counted(store):
    failed = RUN.node(phase="Failed", message="main: Error (exit code 1)", finishedAt=at(1)).status(phase="Failed")
    retried = RUN.node(phase="Succeeded", startedAt=at(2)).status(phase="Succeeded", startedAt=at(2))
    store.load(failed.version(1), retried.version(2))

    assert [(row["state"], row["cause"], row["at"]) for row in ask(store, "/failures/attempts")] == [
        ("recovered", "ExitCode", at(1))
    ]


def test_a_stop_that_only_the_message_tells_of_is_counted(store):
    store.load(RUN.status(message="Stopped with strategy 'Stop'"))

    assert counts(store) == [("Stopped", 1)]


def test_a_healthy_run_is_summarized_without_its_history(store, monkeypatch):
    monkeypatch.delattr(diagnosis, "extras")
    store.load(RUN.node(phase="Succeeded").node("next", "Running"), finished(RUN, 0, 1), working(RUN, 1, task="next"))

    assert reader(store).ask("/failures") == ([], [], None)


def test_by_host_counts_no_fault_of_a_task_and_nothing_that_a_tenant_wrote_gets_a_command(store):
    forged = Workflow("forged").node(phase="Failed", message=SHUTDOWN, hostNodeName="gpu-4", finishedAt=at(1))
    own = finished(RUN, 0, 1, 1, task="a", host="gpu-2"), finished(RUN, 0, 1, 1, ECC, task="b", host="gpu-3")
    store.load(RUN, forged, shut_down(RUN, 0, 2), *own)

    assert counts(store, by="blame") == [("host", 3), ("task", 1)]
    rows, notes, _ = reader(store).ask("/failures", by="host")
    assert [(row["key"], row["cordon"]) for row in rows] == [("gpu-1", "kubectl cordon gpu-1"), ("gpu-4", None)]
    assert "a tenant can write" in notes[0]
    assert ask(store, "/failures/attempts", host="gpu-3") == []
    assert "kubectl cordon gpu-1" in store.run("failures", *EVER, "--by", "host").stdout


@given(st.text(min_size=1) | st.sampled_from(["a; reboot", "$(id)", "--all", "-l=a", "a b", "it's"]))
def test_a_hosts_name_stays_one_argument(host):
    *command, name = shlex.split(cordon(host))

    assert (command, name) == (["kubectl", "cordon", *(["--"] if host[0] == "-" else [])], host)


def test_a_kept_log_decides_the_cause_only_for_those_who_may_read_logs(each_store):
    failed = finished(RUN, 0, 1, 1)
    each_store.load(RUN, failed, shut_down(RUN, 0, 2, task="other"))
    body = json.dumps({"container": "main", "text": f"{ECC} secret"})
    with each_store.database.write() as connection:
        upsert(connection, schema.evidence, [evidence.Row(failed.uid, evidence.LOG, "default", RUN.uid, 0, body)])
        summaries.outdate(connection, runs.workflows(connection, [RUN.uid]))

    for sees, cause in ((True, "GPUHardwareFault"), (False, "ExitCode")):
        asking = reader(each_store, sees_logs=lambda sees=sees: sees)
        told = [row["cause"] for row in asking.ask("/workflows/{workflow}/why", workflow="run").rows]
        assert [row["key"] for row in asking.ask("/failures").rows] == told[::-1] == ["HostShutdown", cause]
        assert [row["attempts"] for row in asking.ask("/failures", by="host").rows] == [1]
    assert "secret" not in repr(each_store.rows("failures"))


def test_time_and_a_log_in_the_ledger_outdate_a_summary(each_store):
    creating = pod(RUN, 0).containers("Pending", init=waiting("ContainerCreating")).status(startTime=at(0))
    other = Workflow("other")
    failed = lost_in_init(other, 0, 0)
    each_store.ingest([RUN.event(), creating.event(), other.event(), failed.event("DELETED")])

    def outdated():
        Rechecker(reader(each_store).wiring, "").recheck()
        return {row.workflow_uid for row in each_store.rows("todo")["todo"]}

    assert counts(each_store, now=0.1) == counts(each_store) == [("ContainerLost", 1)]
    assert outdated() == {RUN.uid}
    assert len(counts(each_store)) == 2
    assert outdated() == set()
    record(each_store, other, failed, NOW, log="words")
    assert outdated() == {other.uid}


def test_the_metric_counts_a_failure_once_however_often_it_is_stored(each_store):
    objects = RUN, shut_down(RUN, 0, NOW - 0.5), finished(RUN, 0, 1, 1, task="long-ago")
    for _ in range(2):
        each_store.load(*objects)
        assert each_store.run("replay", "--all", "--apply", "--reason", "again").exit_code == 0
        counts(each_store)
        (gauge,) = (
            each for each in SharedGauges(reader(each_store).wiring)._of_store() if each.name == "caulk_recent_failures"
        )
        assert {each.labels["blame"]: each.value for each in gauge.samples} == dict.fromkeys(Blame, 0) | {"host": 1}


def test_the_migration_has_stored_runs_summarized_again(each_store):
    each_store.load(RUN, shut_down(RUN, 0, 2))
    before = counts(each_store)
    with each_store.database.write() as connection:
        for table in (schema.failures, schema.gpu_time):
            table.drop(connection)
        connection.execute(text("ALTER TABLE summaries DROP COLUMN last_event"))
        connection.execute(text("UPDATE alembic_version SET version_num = '0004'"))
    each_store.database.migrate()

    assert counts(each_store) == before == [("HostShutdown", 1)]


@pytest.mark.parametrize(("suspend", "causes"), [({"duration": "20m"}, []), ({}, ["Suspended"])])
def test_a_step_that_only_sleeps_is_not_stuck(store, suspend, causes):
    run = RUN.spec(templates=[{"name": "step", "suspend": suspend}])
    asleep = run.node(phase="Running", type="Suspend").version(1)
    stop = {"phase": "Failed", "message": "workflow shutdown with strategy:  Terminate", "finishedAt": at(1)}
    stopped = run.spec(shutdown="Terminate").node(type="Suspend", **stop).status(**stop).version(2)

    for objects, more in (([asleep], []), ([asleep, stopped], ["Stopped"])):
        assert [row["cause"] for row in store.json("why", "-f", "-", input=lines(objects))] == causes + more


@pytest.mark.parametrize(
    "args",
    [
        ("failures", "--attempts", "--runs"),
        ("failures", "--runs", "--by", "host"),
        ("failures", "--limit", "3"),
        ("usage", "--figure", "lost"),
        ("usage", "--since", "1h", "--until", "2h"),
        ("usage", "--since", "2000-01-01", "--per", "hour"),
    ],
)
def test_flags_that_do_not_fit_are_refused(store, args):
    assert store.run(*args).exit_code == 2


def test_odd_questions_get_no_rows_or_a_refusal(each_store):
    each_store.load(RUN, backing_off(RUN, 0))
    for route in (query.route for query in queries.ALL):
        for params in ({"template": "\0\udcff'"}, {"since": 1e11}, {"until": 1}):
            assert ask(each_store, route, **params) == []
        with pytest.raises(InputError):
            ask(each_store, route, since=2, until=1)
    for cursor in ("x", "nan_a_b", "1"):
        with pytest.raises(BadCursorError):
            ask(each_store, "/failures/attempts", cursor=cursor)


def test_the_flag_offers_every_blame():
    assert next(each for each in queries.FAILURES.params if each.name == "blame").choices == tuple(Blame)


def test_a_server_answers_as_the_store_does(store, caulk):
    mixed(store)
    server, span = Server(caulk, database_url=str(store.database.url)), ("--since", at(0), "--until", at(95))
    asked = (
        ("failures", "--by", "host", "--per", "day"),
        ("failures", "--attempts", "--blame", "host", "--limit", "3", "-n", "team-1"),
        ("failures", "--runs", "--cause", "ExitCode"),
        ("usage", "--by", "template"),
        ("usage", "--runs", "--figure", "lost"),
    )
    for args in asked:
        assert store.json(*args, *span, "--server", server.url) == store.json(*args, *span) != []
    answer = server.get("/api/v1/usage", since=at(0), until=at(95), format="csv")
    assert answer.text == store.run("usage", *span, "-o", "csv").stdout_bytes.decode()
    assert len(list(csv.DictReader(io.StringIO(answer.text)))) == 3


def test_what_an_author_can_provoke_gets_a_command_only_from_several_namespaces(store):
    for namespace, expected in (("a", None), ("b", None), ("c", "kubectl cordon gpu-1")):
        run = Workflow(f"run-{namespace}", namespace)
        store.load(run, finished(run, 0, 1, 143).disrupted("EvictionByEvictionAPI"))

        assert [row["cordon"] for row in ask(store, "/failures", by="host")] == [expected]
