"""Whatever the order of events, and wherever caulk dies: no pod runs beyond quota, and none is left held."""

import contextlib
import random
from collections import Counter

import pytest

from caulk.domain.keys import Key
from caulk.features.queueing.controller import Queuer
from caulk.store import ledger
from caulk_events.api import Api
from tests.features.queueing.world import OVER, QUOTA, Run, World
from tests.support.driving.wired import wired
from tools.lab.servers import kueue
from tools.lab.servers.memory_cluster import MemoryApi, MemoryCluster


class KilledError(Exception):
    pass


class Unlucky:
    """The world moves on between any two of caulk's calls, and caulk may die before or after any write."""

    def __init__(self, api, world):
        self._api, self._world = api, world

    def request(self, method, *args, **options):
        world = self._world
        while world.stormy and world.random.random() < 0.25:
            world.step()
        luck = world.random.random() if world.stormy and method != "GET" else 1
        if luck >= 0.08:
            answer = self._api.request(method, *args, **options)
            if method != "GET":
                world.check()
        if luck < 0.16:
            world.seen["killed"] += 1
            raise KilledError
        return answer


def stages(chance):
    found = [[chance.choice([1, 1, 2]) for _ in range(chance.randint(1, 3))] for _ in range(chance.randint(1, 2))]
    return [tasks if sum(tasks) <= QUOTA else tasks[:2] for tasks in found]


def play(cluster, api, store, seed, steps):
    kueue.add_queue(cluster, namespace := cluster.new_namespace())
    world = World(cluster, namespace, chance := random.Random(seed))
    for number in range(2):
        by = chance.choice(["stage", "stage", "workflow"])
        world.runs.append(Run(world, f"run{number}", by, stages(chance), gang=chance.random() < 0.5))
    patient = {"queue_quiet_seconds": 0, "queue_gather_seconds": 3600, "queue_stop_seconds": 3600}
    wiring = wired(store.database, act=("queueing",), **patient)
    wiring.api = Unlucky(api, world)
    caulk = Queuer(wiring, "queueing").run
    keys = [Key.of(run.workflow.obj) for run in world.runs]
    for _ in range(steps):
        world.step()
        with contextlib.suppress(KilledError):
            caulk(chance.choice(keys))
    world.stormy = False
    for _ in range(150):
        is_over = all(run.phase in OVER for run in world.runs)
        for move in world.moves():
            move()
        again = [caulk(key) for key in keys]
        world.check()
        if is_over and again == [None, None]:
            break
    assert [run.phase in OVER for run in world.runs] == [True, True], "a workflow waits for ever"
    assert world.open_workloads() == []
    assert not any(pod["spec"].get("schedulingGates") for pod in world.pods())
    with store.database.read() as connection:
        assert ledger.still_open(connection, "queueing") == []
    return world.seen


@pytest.mark.slow
def test_quota_is_neither_exceeded_nor_leaked(store):
    seen = Counter()
    for seed in range(20):
        kueue.install(cluster := MemoryCluster())
        seen += play(cluster, MemoryApi(cluster), store, seed, steps=120)
    assert seen.keys() == {"killed", "preempted", "deactivated", "deleted", "resubmitted"}


def test_the_same_holds_on_a_real_api_server(cluster, store):
    kueue.install(cluster)
    # The server's own UIDs and times steer a game too, so not every one has a kill.
    assert any(play(cluster, Api(str(cluster.kubeconfig)), store, seed, steps=60)["killed"] for seed in range(1, 8))
