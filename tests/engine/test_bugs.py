"""A bug is logged, counted and given up. It is taken for no outage, and costs no other rule its work."""

import sqlite3
import threading
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from caulk.app import APP
from caulk.clients.redis import connect
from caulk.clock import SYSTEM
from caulk.domain.keys import Key, Lane
from caulk.engine import runner
from caulk.engine.controller import Controller
from caulk.engine.manager import Manager
from caulk.engine.outages import is_outage
from caulk.engine.service import preflight
from caulk.engine.workqueue import WorkQueue
from caulk.errors import StatementError, StoreUnavailableError
from caulk.features.operations.gauges import SharedGauges
from caulk.runtime import periodic
from caulk.store import dead_letters
from caulk.store.database import Database
from tests.support.driving.queued import due
from tests.support.driving.tables import rows
from tests.support.driving.wired import Settings, wired
from tools.lab.servers.daemon import free_port

LANE, KEY = Lane.RECONCILE, "team/run/1"
BUG = "SELECT no_such_column FROM ledger"


@pytest.fixture
def database(each_store):
    return each_store.database


@pytest.fixture
def redis(redis_server):
    return connect(redis_server.url)


def manager(database, method, **rules):
    """Of one controller for each rule, which has that function as its `method`."""
    wiring = wired(database)
    kinds = [
        (rule, type(rule, (Controller,), {method: staticmethod(own), "runs": True})) for rule, own in rules.items()
    ]
    wiring.app = SimpleNamespace(parts=lambda _: kinds)
    return Manager(wiring)


@pytest.fixture
def work(redis, database, monkeypatch):
    """Reconciles `KEY` with these rules, until it is no longer due."""
    monkeypatch.setattr(runner, "FIRST_BACKOFF", 0)
    monkeypatch.setattr(runner, "OUTAGE_SECONDS", 0)
    running = runner.Runner(queue := WorkQueue(redis), database)

    def run(**rules):
        queue.add(LANE, [KEY])
        for _ in range(2 * runner.MAX_FAILURES):
            running.run(LANE, KEY, partial(manager(database, "reconcile", **rules).reconcile, LANE))

    return run


def execute(database, *statements):
    with database.write() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def error_of(function, *args):
    error = runner.attempt(lambda: function(*args))
    assert isinstance(error, Exception)
    return error


def count(name, **labels):
    return REGISTRY.get_sample_value(name, labels) or 0


def letters(database):
    return [row.key for row in rows(database, "dead_letters")]


def seconds_until_due(redis):
    return redis.zscore(f"caulk:due:{LANE}", KEY) / 1000 - redis.time()[0]


@pytest.mark.parametrize("statement", [BUG, "SELECT * FROM no_such_table", "SELEKT 1", "SELECT no_such_function()"])
def test_a_wrong_statement_is_no_outage(database, statement):
    assert not is_outage(error_of(execute, database, statement))


@pytest.mark.parametrize(
    "statements",
    [
        ["SET TRANSACTION READ ONLY", "DELETE FROM ledger"],
        ["SET LOCAL statement_timeout = 1", "SELECT pg_sleep(60)"],
        ["SELECT pg_terminate_backend(pg_backend_pid())"],
        *([f"DO 'BEGIN RAISE {name}; END'"] for name in ("disk_full", "deadlock_detected", "lock_not_available")),
    ],
)
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_postgresql_that_cannot_work_is_an_outage(database, statements):
    assert is_outage(error_of(execute, database, *statements))


def test_a_database_that_is_absent_full_or_broken_is_an_outage(tmp_path):
    (tmp_path / "junk.db").write_text("junk" * 1000)
    filling = ("PRAGMA max_page_count = 1", "CREATE TABLE big AS SELECT zeroblob(100000)")
    files = (f"sqlite:///{tmp_path / name}" for name in ("junk.db", "no/folder.db", "full.db"))

    for url in (f"postgresql://caulk@127.0.0.1:{free_port()}/caulk", *files):
        assert is_outage(error_of(execute, Database(url), *filling)), url


def test_a_full_redis_is_an_outage_and_a_wrong_command_is_none(redis):
    redis.set("text", 1)
    redis.config_set("maxmemory", 1)

    assert (is_outage(error_of(redis.set, "more", 1)), is_outage(error_of(redis.llen, "text"))) == (True, False)


def test_a_redis_that_forgets_a_script_as_soon_as_it_is_loaded_is_an_outage(redis, monkeypatch):
    def load_and_restart(script, load=redis.script_load):
        digest = load(script)
        redis.script_flush()
        return digest

    monkeypatch.setattr(redis, "script_load", load_and_restart)

    assert is_outage(error_of(redis.register_script("return 1")))


def test_a_rule_with_a_bug_is_given_up_alone_and_the_others_keep_their_timers(work, database, redis):
    broken = mock.Mock(side_effect=lambda _: execute(database, BUG))
    before = count("caulk_passes_total", lane=LANE, outcome="failed")

    with capture_logs() as logs:
        work(cache=broken, retry=lambda _: 3600)

    assert letters(database) == [f"{KEY}#cache"]
    assert broken.call_count == count("caulk_passes_total", lane=LANE, outcome="failed") - before == runner.MAX_FAILURES
    assert [(line["rule"], "no_such_column" in line["cause"]) for line in logs if line["log_level"] == "error"] == [
        ("cache", True)
    ]
    assert 3000 < seconds_until_due(redis) < 3602

    work(cache=broken, retry=lambda _: 3600)
    assert (broken.call_count, seconds_until_due(redis) > 3000) == (runner.MAX_FAILURES + 1, True)

    work(cache=lambda _: None, retry=lambda _: None)
    assert letters(database) == []


def test_one_rules_outage_neither_hides_anothers_bug_nor_is_given_up(work, database, redis):
    work(cache=mock.Mock(side_effect=StoreUnavailableError("down")), retry=lambda _: 1 / 0)

    assert (letters(database), due(WorkQueue(redis), LANE)) == ([f"{KEY}#retry"], [KEY])


def test_a_letter_about_a_whole_workflow_goes_after_a_good_reconcile(work, database):
    with database.write() as connection:
        dead_letters.add(connection, LANE, KEY, "an older release's")

    work(cache=lambda _: None)

    assert letters(database) == []


def sweeping(database, cache, metadata):
    """What a sweep wakes, and how it fails, if the rules find these."""
    woken, sweeper = set(), manager(database, "resync", cache=cache, metadata=metadata)
    return woken, runner.attempt(lambda: sweeper.resync(lambda _, keys: woken.update(keys)))


def test_the_sweep_skips_a_workflow_only_for_the_rule_that_was_given_up(database):
    both, alone = Key("team", "both", "1"), Key("team", "alone", "2")
    with database.write() as connection:
        for key in (both, alone):
            dead_letters.add(connection, LANE, f"{key}#cache", "a bug")

    assert sweeping(database, lambda *_: [both, alone], lambda *_: [both]) == ({str(both)}, None)


def test_a_rule_whose_search_fails_leaves_the_others_their_sweep(database):
    woken, error = sweeping(database, lambda sql: sql.exec_driver_sql(BUG), lambda *_: [Key.parse(KEY)])

    assert (woken, "no_such_column" in str(error), is_outage(error)) == ({KEY}, True, False)


@pytest.mark.parametrize(("cause", "level"), [("error", "error"), ("outage", "warning")])
def test_a_periodic_job_counts_each_failure_and_logs_each_cause(store, tmp_path, cause, level):
    def job():
        execute(store.database if cause == "error" else Database(f"sqlite:///{tmp_path}/no/folder.db"), BUG)

    before = count("caulk_job_failures_total", task="job", cause=cause)

    with capture_logs() as logs:
        jobs = periodic.Jobs(SYSTEM)
        jobs.attempt("job", job, jobs.attempt("job", job))

    assert [line["log_level"] for line in logs] == [level]
    assert count("caulk_job_failures_total", task="job", cause=cause) == before + 2


def test_a_scrape_survives_a_bug_and_tells_of_it(store):
    execute(store.database, "DROP TABLE dead_letters")

    with capture_logs() as logs:
        gauges = list(SharedGauges(wired(store.database)).collect())

    assert [gauge.samples[0].value for gauge in gauges if gauge.name == "caulk_store_up"] == [0]
    assert [(line["job"], line["log_level"]) for line in logs] == [("gauges", "error")]


def test_a_migration_that_is_refused_ends_the_start(redis_server, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE ledger (theirs)")
    wiring = APP.wire(Settings(database_url=f"sqlite:///{tmp_path}/other.db", redis_url=redis_server.url))
    (stop := threading.Event()).set()

    with pytest.raises(StatementError, match="ledger already exists"):
        preflight.wait(wiring, stop, cluster=False)
