"""Timers fire as fast as workers take them, and no faster."""

import pytest

from caulk.domain.keys import Lane
from caulk.engine import workqueue
from caulk.engine.tasks import Tasks
from tests.support.driving.wired import wired
from tests.support.driving.working import SLOTS, working
from tools.lab.waiting import eventually

LANE, BATCH = Lane.RECONCILE, 2 * SLOTS
MESSAGES = f"caulk:celery:{LANE}"
KEYS = [f"team/run-{number:03}/uid" for number in range(400)]


@pytest.fixture
def wiring(redis_server, monkeypatch):
    monkeypatch.setattr(workqueue, "LEASE_SECONDS", 600)
    monkeypatch.setattr(workqueue, "OFFER_SECONDS", 600)
    return wired(redis_url=redis_server.url)


def test_a_backlog_needs_no_tick_after_the_first_and_never_floods_the_broker(wiring, redis_server, tmp_path):
    wiring.queue.add(LANE, KEYS)
    with working(LANE, redis_server, tmp_path) as handled:
        (tasks := Tasks(wiring)).fire_timers(LANE, SLOTS)

        eventually(lambda: len(handled()) > len(KEYS) - BATCH, 120)
        eventually(lambda: tasks.fire_timers(LANE, SLOTS) or not wiring.redis.exists(f"caulk:due:{LANE}"), 120)

        assert sorted(key for key, _ in handled()) == KEYS
        assert max(waiting for _, waiting in handled()) <= 2 * BATCH
        assert wiring.redis.info("commandstats")["cmdstat_lpush"]["calls"] < 2 * len(KEYS)


def test_no_timer_fires_while_messages_wait(wiring):
    wiring.queue.add(LANE, KEYS)

    for _ in range(3):
        Tasks(wiring).fire_timers(LANE, SLOTS)

    assert wiring.redis.llen(MESSAGES) == BATCH


def test_one_worker_at_a_time_is_offered_keys(wiring):
    wiring.queue.add(LANE, KEYS)

    assert [wiring.queue.offer(LANE, MESSAGES, 1, 2) for _ in range(2)] == [KEYS[:2], []]
    wiring.queue.end_offer(LANE)
    assert wiring.queue.offer(LANE, MESSAGES, 1, 2) == KEYS[:2]


def test_less_than_a_batch_waits_for_the_tick(wiring):
    wiring.queue.add(LANE, KEYS[: BATCH - 1])

    (tasks := Tasks(wiring)).fire_timers(LANE, SLOTS, backlog_only=True)
    assert tasks.is_idle(LANE)
    tasks.fire_timers(LANE, SLOTS)
    assert wiring.redis.llen(MESSAGES) == BATCH - 1


def test_keys_that_are_dirty_while_processing_hold_no_others_up(wiring):
    queue, slow = wiring.queue, KEYS[:5]
    queue.add(LANE, slow)
    assert all(queue.get(LANE, key) for key in slow)
    queue.add(LANE, KEYS)

    assert queue.offer(LANE, MESSAGES, 1, 2) == KEYS[5:7]
