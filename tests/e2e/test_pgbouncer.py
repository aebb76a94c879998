"""caulk behind a PgBouncer in transaction mode, where each transaction may get another session."""

import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import text

from caulk.errors import StoreUnavailableError
from caulk.features.check.examining import examine
from caulk.store.database import REVISION, Database, is_outage
from tests.support.driving import live, tables
from tools.lab import pgbouncer, recordings
from tools.lab.player import play
from tools.lab.servers.stores import PgBouncer
from tools.lab.service import READY
from tools.lab.waiting import eventually

TIMEOUTS = """SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout'),
  current_setting('statement_timeout')"""


@pytest.fixture
def pooler(postgres):
    if not pgbouncer.find():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(pgbouncer.MISSING)
    with PgBouncer(postgres, sessions=3) as running:
        yield running


@pytest.fixture
def url(pooler):
    return pooler.create_database()


@pytest.fixture
def clients(url):
    yield (databases := [Database(url) for _ in range(6)])
    for database in databases:
        database.engine.dispose()


def together(work, clients):
    with ThreadPoolExecutor(len(clients)) as threads:
        return list(threads.map(work, clients))


def test_more_clients_than_sessions_migrate_at_once(clients):
    together(Database.migrate, clients)

    assert examine(clients[0], 0).revision == REVISION


def test_a_lock_orders_writers_that_repeat_their_statements(clients):
    with clients[0].write() as connection:
        connection.execute(text("CREATE TABLE counter AS SELECT 0 AS n"))

    def count(database):
        for _ in range(20):
            with database.write("counter") as connection:
                before = connection.scalar(text("SELECT n FROM counter"))
                connection.execute(text("UPDATE counter SET n = :n"), {"n": before + 1})

    together(count, clients)

    with clients[0].read() as connection:
        assert connection.scalar(text("SELECT n FROM counter")) == 20 * len(clients)
        assert connection.scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0


def test_a_direct_connection_still_prepares_statements(postgres):
    with (database := Database(postgres.create_database())).read() as connection:
        counts = [connection.scalar(text("SELECT count(*) FROM pg_prepared_statements")) for _ in range(10)]
    database.engine.dispose()

    assert counts[-1] > 0


def test_timeouts_hold_in_every_transaction_and_reach_no_other_client(clients, url):
    limited, plain = clients[:2]
    limited.limit_queries(7)

    with limited.read() as first, limited.write() as second, plain.read() as third:
        found = [tuple(each.execute(text(TIMEOUTS)).one()) for each in (first, second, third)]

    assert found == [("1min", "30s", "7s"), ("1min", "30s", "7s"), ("1min", "30s", "0")]
    with psycopg.connect(url, autocommit=True, prepare_threshold=None) as stranger:
        assert {stranger.execute(TIMEOUTS).fetchone() for _ in range(6)} == {("0", "0", "0")}


def test_a_pooler_that_dies_is_an_outage_and_the_transaction_is_undone(clients, pooler):
    database = clients[0]

    def interrupted():
        with database.write() as connection:
            connection.execute(text("CREATE TABLE half ()"))
            pooler.kill()
            connection.execute(text("SELECT 1"))

    for _moment in ("in a transaction", "when connecting"):
        with pytest.raises(StoreUnavailableError) as raised:
            interrupted()
        assert is_outage(raised.value)

    pooler.start()
    with database.read() as connection:
        assert connection.scalar(text("SELECT to_regclass('half')")) is None


def test_the_service_stores_outputs_and_rescues_a_pod(cluster, namespace, caulk, url, clients):
    caulk.env |= {"CAULK_DATABASE_URL": url, "KUBECONFIG": cluster.user(live.ACT)}
    service = caulk.start("run", "--act", "all", "-n", namespace).wait_for_log(READY, 120)
    events = [*recordings.load("argo-3.4-outputs"), *recordings.load("argo-4.1-gpu-init-delete")]

    uids = play(cluster, events, namespace, timeout=90)

    live.assert_outputs_match(clients[0], events, uids)
    (row,) = eventually(lambda: tables.rows(clients[0], "ledger", action="delete", state="done"), 90)
    assert live.deletions(cluster, namespace) == [row.target]
    assert len(caulk.json("workflows")) == len(tables.rows(clients[0], "workflows")) > 1
    assert [word for word in ("Traceback", "cannot use the database") if word in service.log()] == []
