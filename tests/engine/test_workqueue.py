"""Dirty keys, timers and leases, and the reconciles that run under them."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from caulk.app import APP
from caulk.clients.redis import connect
from caulk.domain.keys import Lane
from caulk.engine import runner, workqueue
from caulk.engine.tasks import Tasks
from caulk.engine.workqueue import WorkQueue
from caulk.errors import StoreUnavailableError
from caulk.store.database import Database
from caulk_events.faults import ApiError, ApiUnreachableError
from tests.support.driving.queued import due
from tests.support.driving.tables import rows
from tests.support.driving.wired import Settings
from tools.lab.waiting import eventually

LANE = Lane.RECONCILE


@pytest.fixture
def queue(redis_server, monkeypatch):
    monkeypatch.setattr(workqueue, "LEASE_SECONDS", 600)
    return WorkQueue(connect(redis_server.url))


def held(queue, key="key"):
    queue.add(LANE, [key])
    return queue.get(LANE, key)


def test_a_burst_of_adds_earns_one_run(queue):
    assert [queue.add(LANE, ["key"]) for _ in range(3)] == [["key"], [], []]

    assert not queue.done(queue.get(LANE, "key"))

    assert (due(queue, LANE), queue.get(LANE, "key")) == ([], None)


def test_a_lane_that_answers_is_busy_while_a_key_is_due_or_held(queue, monkeypatch):
    monkeypatch.setattr(workqueue, "ALIVE_SECONDS", 600)
    queue.add(Lane.RESCUE, ["key"])
    assert not queue.is_busy(Lane.RESCUE)
    queue.beat(Lane.RESCUE)
    assert queue.is_busy(Lane.RESCUE)
    lease = queue.get(Lane.RESCUE, "key")
    assert queue.is_busy(Lane.RESCUE)
    queue.done(lease, again=60)
    assert not queue.is_busy(Lane.RESCUE)


def test_spread_keys_all_get_a_turn_and_none_loses_an_earlier_one(queue, redis_server):
    keys = [str(number) for number in range(100)]
    queue.add(Lane.RECONCILE, ["29"])
    queue.add_spread(Lane.RECONCILE, keys, 30_000)
    assert sorted(due(queue, Lane.RECONCILE)) == ["0", "29", "30", "60", "90"]
    assert redis_server.client().zcard("caulk:due:reconcile") == len(keys)


def test_a_key_has_one_worker_however_often_it_is_added(queue):
    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda _: held(queue), range(50)))

    assert len(list(filter(None, leases))) == 1


def test_an_add_during_a_run_earns_another(queue):
    lease = held(queue)
    queue.add(LANE, ["key"])
    queue.renew()

    assert queue.done(lease, again=600)
    assert queue.get(LANE, "key")


def test_a_timer_set_during_a_run_outlasts_it(queue, redis_server):
    lease = held(queue)
    queue.add_after(LANE, ["key"], 3600)

    assert not queue.done(lease)
    assert redis_server.client().zrange(f"caulk:due:{LANE}", 0, -1) == [b"key"]


def test_of_two_timers_the_earlier_fires(queue):
    lease = held(queue)
    queue.add_after(LANE, ["key", "later"], 300)
    queue.done(lease, again=0.1)

    assert eventually(lambda: due(queue, LANE)) == ["key"]
    assert queue.get(LANE, "later") is None


def test_a_dead_workers_key_comes_back_and_its_late_end_is_ignored(queue, monkeypatch):
    with monkeypatch.context() as briefly:
        briefly.setattr(workqueue, "LEASE_SECONDS", 0.1)
        lost = held(queue)
    successor = eventually(lambda: queue.get(LANE, "key"))

    queue.done(lost)

    assert held(queue) is None
    assert queue.done(successor)


def test_renewing_extends_a_lease(queue, redis_server, monkeypatch):
    held(queue)
    monkeypatch.setattr(workqueue, "LEASE_SECONDS", 6000)

    queue.renew()

    assert redis_server.client().ttl(f"caulk:lease:{LANE}:key") > 600


def test_a_full_redis_still_hands_out_leases(queue, redis_server):
    client = redis_server.client()
    client.config_set("maxmemory", 1)
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        client.set("any", "thing")

    lease = held(queue)

    assert lease
    assert not queue.done(lease)
    assert [queue.take_turn("job", 600) for _ in range(2)] == [True, False]


def test_publishing_to_a_frozen_redis_gives_up_and_leaves_the_key_dirty(queue, redis_server):
    tasks = Tasks(APP.wire(Settings(redis_url=redis_server.url)))
    tasks.wake(LANE, ["key"])
    redis_server.process.send_signal(signal.SIGSTOP)

    tasks.send(LANE, ["key"])

    redis_server.process.send_signal(signal.SIGCONT)
    assert (due(queue, LANE), tasks.is_idle(LANE)) == (["key"], False)


@pytest.fixture
def database(database_url, monkeypatch):
    monkeypatch.setattr(runner, "FIRST_BACKOFF", 0)
    monkeypatch.setattr(runner, "OUTAGE_SECONDS", 0)
    (database := Database(database_url)).migrate()
    yield database
    database.engine.dispose()


def raising(error):
    def handler(key):
        if key == "bad":
            raise error

    return handler


def work(queue, database, handler):
    running = runner.Runner(queue, database)
    for _ in range(2 * runner.MAX_FAILURES):
        for key in due(queue, LANE):
            running.run(LANE, key, handler)


def test_a_key_that_keeps_failing_is_a_dead_letter_until_one_succeeds(queue, database):
    queue.add(LANE, ["bad", "good"])

    work(queue, database, raising(ValueError("odd \0 \ud800")))

    assert [(row.key, row.cause) for row in rows(database, "dead_letters")] == [("bad", "ValueError: odd \0 \\ud800")]
    assert due(queue, LANE) == []

    queue.add(LANE, ["bad"])
    work(queue, database, lambda _: None)

    assert rows(database, "dead_letters") == []


def test_an_outage_never_makes_a_dead_letter(queue, database):
    answers = [ApiError(status, "not now") for status in (401, 429, 500, 503)]
    queue.add(LANE, ["bad"])

    for outage in (StoreUnavailableError(), redis.ConnectionError(), ApiUnreachableError(), *answers):
        work(queue, database, raising(outage))

        assert (rows(database, "dead_letters"), due(queue, LANE)) == ([], ["bad"]), outage
