"""Lanes that share a worker keep their own slots, and an idle worker beats without a message."""

import subprocess
import sys
from contextlib import ExitStack

from caulk.domain.keys import Lane
from caulk.engine.slots import Slots
from caulk.engine.tasks import Service, Tasks
from tests.support.driving.wired import wired

# Every reconcile hangs, and there are many more of them than the worker has threads.
WORKER = """
import os, sys, threading
from caulk.app import APP
from caulk.domain.keys import Lane
from caulk.engine.tasks import Service, Tasks

wiring = APP.wire(APP.settings(redis_url=sys.argv[1], database_url=sys.argv[2]))
tasks, keys, begun = Tasks(wiring), [f"a/{n}/{n}" for n in range(60)], []

def flood():
    wiring.queue.add(Lane.RECONCILE, keys)
    tasks.send(Lane.RECONCILE, keys)
    while not tasks.is_idle(Lane.RECONCILE):
        wiring.clock.sleep(0.05)
    tasks.wake(Lane.INTAKE, ["stream"])

services = {
    Lane.INTAKE: Service.of(lambda _: os._exit(40 + len(begun)), 1, alone=False),
    Lane.RECONCILE: Service.of(lambda key: (begun.append(key), threading.Event().wait()), 2, alone=False),
}
tasks.work(services, threading.Thread(target=flood).start, threading.Event())
"""


def test_a_lane_that_hangs_keeps_to_its_slots_and_holds_no_other_up(redis_server, tmp_path):
    command = [sys.executable, "-c", WORKER, redis_server.url, f"sqlite:///{tmp_path}/caulk.db"]
    assert subprocess.run(command, timeout=120).returncode == 42


def test_a_slot_is_given_back_and_none_waits_where_none_may():
    slots = Slots(2)
    with ExitStack() as stack:
        assert [stack.enter_context(slots.take()) for _ in range(3)] == [True, True, False]
        assert (slots.has_free, slots.has_waiting) == (False, False)
    assert slots.has_free


def test_a_worker_beats_only_while_it_has_a_free_slot_and_takes_its_messages(redis_server):
    wiring, service = wired(redis_url=redis_server.url), Service.of(lambda _: None, 1)

    def beats():
        wiring.redis.delete(f"caulk:alive:{Lane.RESCUE}")
        Tasks(wiring).attend(Lane.RESCUE, service, 1)
        return wiring.queue.alive(Lane.RESCUE)

    with service.slots.take():
        assert not beats()
    assert beats()
    Tasks(wiring).ping(Lane.RESCUE)
    assert not beats()


def test_an_idle_worker_is_stirred_by_a_timer_that_is_about_to_fire(redis_server):
    wiring, service = wired(redis_url=redis_server.url), Service.of(lambda _: None, 1)
    for seconds, is_stirred in ((600, False), (30, True)):
        wiring.queue.add_after(Lane.RESCUE, ["a/b/c"], seconds)
        Tasks(wiring).attend(Lane.RESCUE, service, 60)
        assert service.stirred.is_set() == is_stirred
