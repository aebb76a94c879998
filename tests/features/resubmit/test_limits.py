"""Limits and the storm guard: real verdicts in a real store, on a simulated clock."""

import random
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from structlog.testing import capture_logs

from caulk.clock import Clock
from caulk.domain.snapshot import Snapshot
from caulk.domain.starts import guard
from caulk.domain.starts.judge import budget
from caulk.errors import ChangedError
from caulk.features.operations.gauges import SharedGauges
from caulk.features.resubmit.logic import rule
from caulk.features.resubmit.rescue import Rescue
from caulk.store import ledger, tallies
from caulk.store.database import Database
from tests.support.driving.wired import Settings, wired
from tools.lab.builders import ARGO, Pod, Workflow

RUN = Workflow()
LOST, REFUSED = Pod(RUN).lost_in_init().trimmed(), Pod(RUN).refused().trimmed()


class Simulation:
    def __init__(self, url, **settings):
        self.database, self.now = Database(url), time.time()
        if url.startswith("sqlite"):  # thousands of commits need not each wait for the disk
            with self.database.read() as connection:
                connection.exec_driver_sql("PRAGMA synchronous=OFF")
        clock = Clock()
        clock.now = lambda: self.now
        self.rescue = Rescue(wired(self.database, clock=clock, **settings), "resubmit")

    def judge(self, pod, **known):
        found = Snapshot(self.now, pod, **known)
        return self.rescue.record_verdict(found, rule.decide(found, self.rescue.settings.judging), None, acting=True)

    def fail(self, pod, task="train", host="gpu-1", namespace="default"):
        """A new pod of the task fails. Returns `deleted`, or the reason why it is left."""
        meta = {"uid": str(uuid.uuid4()), "namespace": namespace, "annotations": {ARGO + "node-name": f"run.{task}"}}
        pod = pod | {"metadata": pod["metadata"] | meta, "spec": pod["spec"] | {"nodeName": host}}
        while True:
            with self.database.read() as connection:
                counts = ledger.counts(connection, budget(pod), meta["uid"])
            with suppress(ChangedError):
                row = self.judge(pod, counts=counts)
                return "deleted" if row.state == "intended" else row.reason


@pytest.fixture(autouse=True)
def quiet():
    with capture_logs():
        yield


def test_a_task_has_three_tries_across_argos_retries(database_url):
    simulation = Simulation(database_url)
    assert [simulation.fail(LOST, f"train({n})") for n in range(4)] == [*["deleted"] * 3, "LimitReached"]
    assert simulation.fail(LOST, "train(0:item)") == "deleted"
    assert simulation.fail(REFUSED, "train(4)") == "deleted"


def test_concurrent_workers_share_the_limit(database_url):
    workers = [Simulation(database_url) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(lambda worker: worker.fail(LOST), workers)) == {"deleted": 3, "LimitReached": 5}


def test_a_late_verdict_does_not_replace_another_workers_intent(database_url):
    simulation = Simulation(database_url)
    simulation.judge(LOST)
    simulation.judge(LOST, pod_gone=True)
    with simulation.database.read() as connection:
        assert [row.state for row in ledger.newest(connection)] == ["intended"]


def test_a_namespace_has_a_share_of_the_clusters_rate(database_url):
    simulation = Simulation(database_url, resubmit_per_minute=4)
    for namespace, deleted in (("a", 2), ("b", 2), ("c", 0)):
        assert [simulation.fail(LOST, n, namespace=namespace) for n in range(3)].count("deleted") == deleted
    simulation.now += 61
    assert simulation.fail(LOST, namespace="c") == "deleted"


@pytest.mark.slow
def test_a_host_that_refuses_5000_pods_causes_bounded_deletions_and_starves_nobody(sqlite_url):
    simulation, outcomes = Simulation(sqlite_url), Counter()
    tasks = range(5000)
    while tasks:
        results = {task: simulation.fail(REFUSED, task, "sick", "flood") for task in tasks}
        outcomes.update(results.values())
        assert simulation.fail(LOST, simulation.now, "sick", "quiet") == "deleted"
        tasks = [task for task, result in results.items() if result == "deleted"]
        simulation.now += 10
    assert outcomes == {"deleted": 110 * 40, "LimitReached": 110, "Throttled": 5000 - 110}


@pytest.mark.slow
def test_every_task_survives_50_new_hosts_whose_drivers_take_three_minutes(sqlite_url):
    """Each host has eight GPUs, and the scheduler puts each replacement wherever it likes."""
    simulation, outcomes, chance = Simulation(sqlite_url), Counter(), random.Random(1)
    for _ in range(18):
        places = chance.sample(range(400), 400)
        outcomes.update(simulation.fail(REFUSED, task, f"new-{place // 8}") for task, place in enumerate(places))
        simulation.now += 10
    assert outcomes == {"deleted": 18 * 400}


def relapse(simulation, **hosts):
    """Each namespace has a task on each of its hosts, whose pod and its replacement fail."""
    for _ in ("first pods", "their replacements"):
        for namespace, numbers in hosts.items():
            for number in numbers:
                simulation.fail(LOST, number, f"gpu-{number}", namespace)


def gauges_of(simulation):
    gauges = SharedGauges(wired(simulation.database)).collect()
    values = {gauge.name: gauge.samples[0].value for gauge in gauges if gauge.samples}
    return values["caulk_breaker_open"], values["caulk_namespace_breakers_open"]


def test_one_namespace_opens_only_its_own_breaker(database_url, caulk):
    relapse(Simulation(database_url), a=range(11))
    other = Simulation(database_url)
    assert [other.fail(LOST, "new", namespace=name) for name in "ab"] == ["BreakerOpen", "deleted"]
    said = {name: caulk.run("actions", "-n", name, "--database-url", database_url).stderr for name in "ab"}
    assert "The breaker is open in namespace a" in said["a"]
    assert "breaker" not in said["b"]
    assert gauges_of(other) == (0, 1)
    other.now += 601
    assert other.fail(LOST, "newer", namespace="a") == "deleted"


def test_several_namespaces_open_the_common_breaker_until_a_quiet_time(database_url, caulk):
    relapse(Simulation(database_url), a=range(4), b=range(4, 7), c=range(7, 10))
    other = Simulation(database_url)
    assert other.fail(LOST, "new", namespace="other") == "BreakerOpen"
    assert "The breaker is open:" in caulk.run("actions", "-n", "other", "--database-url", database_url).stderr
    assert gauges_of(other) == (1, 0)
    other.now += 601
    assert other.fail(LOST, "newer") == "deleted"


def test_one_namespace_cannot_turn_the_stray_relapses_of_others_into_an_outage(sqlite_url):
    relapse(simulation := Simulation(sqlite_url), b=[100], c=[101], a=range(50))
    assert simulation.fail(LOST, "new", namespace="b") == "deleted"


@pytest.mark.parametrize("own", [4, 5, 6, 50])
def test_one_namespace_cannot_tip_the_common_breaker_whether_or_not_it_is_the_worst(own):
    def relapses(first, pods, tries):
        return guard.Relapses(pods, frozenset(map(str, range(first, first + pods))), tries)

    honest = {"b": relapses(0, 5, 100), "c": relapses(5, 1, 2)}
    found = guard.open_breakers(honest | {"a": relapses(10, own, own)}, Settings().guard)
    assert {breaker.namespace for breaker in found} <= {"a"}


def test_a_host_is_bad_for_others_only_on_the_word_of_several_namespaces(database_url):
    simulation = Simulation(database_url)
    for task, (namespace, host) in enumerate([*[("a", "framed")] * 9, *((name, "sick") for name in "abc")]):
        simulation.fail(LOST, task, host, namespace)
    with simulation.database.read() as connection:
        bad = {name: set(tallies.bad_hosts_for(connection, name, 0, 3, 20)) for name in "ad"}
    assert bad == {"a": {"framed", "sick"}, "d": {"sick"}}


def test_a_few_relapses_among_many_rescues_leave_the_breaker_closed(sqlite_url):
    simulation = Simulation(sqlite_url)
    assert {simulation.fail(LOST, n, f"gpu-{n}") for n in (*range(100), *range(15))} == {"deleted"}
