import json
import sqlite3
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import inspect, text

from caulk.domain import components
from caulk.store import schema
from caulk.store.database import REVISION, Database
from tests.support.driving.checking import checked
from tools.lab.builders import Workflow
from tools.lab.servers.cachedb import CacheDb, stored
from tools.lab.servers.daemon import free_port
from tools.lab.servers.stores import Redis


@pytest.fixture
def check(tmp_path):
    return lambda **settings: checked(tmp_path / "no-kubeconfig", **settings)


def test_redis_is_judged_by_its_durability_and_eviction(check, redis_server):
    def statuses():
        return {each.check: each.status for each in check(redis_url=redis_server.url) if "redis" in each.check}

    assert statuses() == {"redis": "ok", "redis/eviction": "ok", "redis/durability": "ok"}
    with redis_server.client() as client:
        assert client.dbsize() == 0
        client.config_set("appendonly", "no", "maxmemory-policy", "volatile-lru", "maxmemory", "100kb")
    bad = {"redis/eviction": "failure", "redis/memory": "failure", "redis/durability": "warning"}
    assert statuses() == {"redis": "ok", **bad}


def test_a_replica_and_a_wrong_password_fail(check, redis_server):
    with Redis("--replicaof", "127.0.0.1", redis_server.port) as replica:
        assert "replica" in check(redis_url=replica.url).text("redis")
    report = check(redis_url=redis_server.url.replace("//", "//nobody:hunter2@"))
    assert report.status("redis") == ["failure"]
    assert "hunter2" not in str(report)


def test_the_schema_is_told_and_never_migrated(check, blank_database_url):
    report, database = check(database_url=blank_database_url), Database(blank_database_url)
    assert report.status("database") == report.status("database/schema") == ["ok"]
    assert "no tables yet" in report.text("database/schema")
    assert inspect(database.engine).get_table_names() == []
    database.migrate()
    assert f"{REVISION}, which is current" in check(database_url=blank_database_url).text("database/schema")
    for revision, words in (("0000", "will migrate"), ("9999", "ahead"), ("a1b2c3", "another program")):
        with database.write() as connection:
            connection.execute(text("UPDATE alembic_version SET version_num = :to"), {"to": revision})
        report = check(database_url=blank_database_url)
        assert words in report.text("database/schema") + report.text("database")
        with database.read() as connection:
            assert connection.scalar(text("SELECT version_num FROM alembic_version")) == revision
    assert "database" in report.having("failure")


def test_runs_that_the_reports_lack_are_counted(check, each_store):
    url = each_store.database.url.render_as_string(hide_password=False)
    each_store.ingest([Workflow().event()], live=True)
    assert check(database_url=url).status("database/summaries") == ["ok"]
    with each_store.database.write() as connection:
        connection.execute(schema.todo.update().values(due=0))
    assert "may lack: 1." in check(database_url=url).text("database/summaries")


def test_what_only_a_workers_pod_can_reach_fails_only_there(check, tmp_path):
    nowhere = f"127.0.0.1:{free_port()}"
    notify = [{"name": "ops", "url_file": str(tmp_path / "absent"), "namespaces": ["*"]}]
    settings = {"act": ["retry"], "kfp_metadata_address": nowhere, "kfp_url": f"http://{nowhere}", "notify": notify}

    inside = check(users={components.WORK: None}, **settings)
    outside = check(users={components.WORK: "system:serviceaccount:caulk:caulk-worker"}, **settings)

    for name in ("kfp-metadata", "servers/kfp", "notices/ops"):
        assert (inside.status(name), outside.status(name)) == (["failure"], ["unknown"])
        assert "in a worker's pod" in outside.text(name)


LICENCE = {"name": "Licence", "blame": "service", "advice": "Ask."}
OF_EVENTS = {"causes": [LICENCE | {"match": {"source": "event", "message": "FLEXlm"}}]}
STOPS = {"resubmit_stop_stuck": True, "act": ["resubmit"]}


@pytest.mark.parametrize(
    ("settings", "mended", "words"),
    [
        (OF_EVENTS, {"keep_events": ["*"]}, "Licence matches only Events"),
        (OF_EVENTS, {"causes": [LICENCE | {"match": {"message": "FLEXlm"}}]}, "Set keep_events"),
        ({"keep_logs": ["b"], "namespaces": ["a"]}, {"namespaces": ["a", "b"]}, "keep_logs names b"),
        ({"keep_logs": ["*"], "mask_outputs": ["result"]}, {"mask_outputs": []}, "no log of `main`"),
        (STOPS | {"act": []}, STOPS, "resubmit_stop_stuck changes no pod"),
        (STOPS | {"resubmit_stuck_seconds": 0}, {"resubmit_stuck_seconds": 1}, "resubmit_stop_stuck stops no pod"),
    ],
)
def test_a_setting_that_can_have_no_effect_is_named(check, settings, mended, words):
    def warnings(given):
        report = check(**given)
        return report.text("settings/evidence") + report.text("settings/idle")

    assert words in warnings(settings)
    assert warnings(settings | mended) == ""


def test_no_file_is_made_or_touched(check, tmp_path):
    path = tmp_path / "what #1.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA journal_mode=WAL; CREATE TABLE other (a)")
    before = path.read_bytes()
    for url in (None, f"sqlite:///{tmp_path}/new.db", f"sqlite:///{path}"):
        assert check(database_url=url).status("database") == ["ok"]
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_file_that_cannot_be_a_store_fails(check, tmp_path):
    (tmp_path / "text").write_text("not a database, " * 100)
    for name in ("text", "no-folder/caulk.db", "text/caulk.db", ""):
        assert check(database_url=f"sqlite:///{tmp_path}/{name}").status("database") == ["failure"], name


def test_a_postgresql_user_needs_to_migrate_and_to_write(check, postgres):
    url = postgres.create_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE USER checked PASSWORD '{postgres.password}'")
        weak = url.replace("//caulk:", "//checked:")
        assert check(database_url=weak).status("database/schema") == ["failure"]
        Database(url).migrate()
        connection.execute("GRANT SELECT ON ALL TABLES IN SCHEMA public TO checked")
        assert check(database_url=weak).status("database") == ["failure"]
        connection.execute("GRANT ALL ON ALL TABLES IN SCHEMA public TO checked")
    report = check(database_url=weak)
    assert report.status("database") == report.status("database/schema") == ["ok"]
    assert report.status("database/durability") == ["warning"]


def test_poisoned_rows_are_counted(check, mysql):
    table = CacheDb(mysql)
    table.add("a" * 64, stored({}))
    assert check(kfp_cache_url=table.url).status("kfp-cache") == ["ok"]
    table.add("b" * 64, "{}")
    assert "newest 2: 1." in check(kfp_cache_url=table.url).text("kfp-cache")


def test_with_everything_down_each_is_named(caulk):
    place = f"user:hunter2@127.0.0.1:{free_port()}"
    urls = ["--redis-url", f"redis://{place}", "--database-url", f"postgresql://{place}/caulk"]
    done = caulk.run("check", *urls, "--kfp-cache-url", f"mysql://{place}/cachedb", "-o", "json")
    failed = {row["check"] for row in json.loads(done.stdout) if row["status"] == "failure"}
    assert (done.returncode, failed) == (1, {"redis", "database", "kfp-cache", "kubernetes"})
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize("accounts", [["caulk"], ["worker=a/b"], ["work=a/b", "work=a/c"]])
def test_a_malformed_account_is_refused(caulk, accounts):
    done = caulk.run("check", *(f"--service-account={each}" for each in accounts))
    assert (done.returncode, "--service-account" in done.stderr) == (2, True)
