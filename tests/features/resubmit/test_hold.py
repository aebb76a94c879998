"""The hold's two sides, the webhook's and the worker's, each taking its step when the test says."""

import time
from functools import partial

import pytest
from redis import RedisError

from caulk.store import pauses
from tests.support.driving.holding import SLOWER, dropped, hold_of, review, settle, slow_down
from tests.support.driving.rescuing import Lanes
from tools.lab.builders import Pod, ended, running


@pytest.fixture
def start(cluster, namespace, redis_server, sqlite_url, monkeypatch):
    slow_down(monkeypatch)
    return partial(Lanes, cluster, namespace, sqlite_url, redis_server.url, resubmit_hold_seconds=0)


@pytest.mark.parametrize("failure", [Pod.lost_in_init, Pod.refused, Pod.main_not_started])
def test_the_pod_is_deleted_for_a_failure_that_was_only_reported(start, cluster, failure):
    lanes = start()
    lanes.publish(pod := Pod(lanes.workflow()).create(cluster))
    assert hold_of(lanes, lambda: lanes.rescue(pod))(review(lanes.live(pod), failure(pod))).outcome == "held"
    assert lanes.live(pod) is None


FINALIZERS = pytest.mark.parametrize("finalizers", [[], ["workflows.argoproj.io/status"]], ids=["bare", "finalized"])


@FINALIZERS
@pytest.mark.parametrize("failure", [Pod.refused, Pod.lost_in_init])
def test_a_pod_that_starts_after_the_verdict_stays(start, cluster, failure, finalizers):
    lanes = start()
    lanes.publish(pod := Pod(lanes.workflow()).meta(finalizers=finalizers).erased().create(cluster))
    dropped(lanes, failure(pod))
    lanes.before_deleting(lambda: pod.main_running().report(cluster))
    settle(lanes, pod)
    assert lanes.live(pod)["metadata"].get("finalizers", []) == finalizers
    assert "deletionTimestamp" not in lanes.live(pod)["metadata"]
    assert lanes.verdict(pod) == ("left", "MainStarted")


@FINALIZERS
@pytest.mark.parametrize("stored", [False, True], ids=["only reported", "stored"])
@pytest.mark.parametrize("failure", [Pod.refused, Pod.lost_in_init])
def test_a_label_that_is_edited_after_the_verdict_does_not_cost_the_rescue(start, cluster, failure, stored, finalizers):
    lanes = start()
    lanes.publish(pod := Pod(lanes.workflow()).meta(finalizers=finalizers).erased().create(cluster))
    failure(pod).report(cluster) if stored else dropped(lanes, failure(pod))
    lanes.before_deleting(lambda: cluster.patch("Pod", pod.namespace, pod.name, {"metadata": {"labels": {"a": "b"}}}))
    settle(lanes, pod)
    assert lanes.live(pod) is None
    assert lanes.row(pod).acted_at


@pytest.mark.parametrize(
    ("failure", "age", "deleted"),
    [(Pod.refused, 1, True), (Pod.refused, 3, False), (Pod.lost_in_init, 3, True), (Pod.lost_in_init, 16, False)],
)
def test_a_report_that_was_never_stored_permits_a_deletion_only_while_it_is_fresh(
    start, cluster, failure, age, deleted
):
    lanes = start()
    lanes.publish(pod := Pod(lanes.workflow()).erased().create(cluster))
    dropped(lanes, failure(pod), ago=age * SLOWER)
    settle(lanes, pod)
    assert (lanes.live(pod) is None) == deleted


def test_a_report_that_grows_old_after_the_verdict_permits_nothing_and_bars_no_later_rescue(
    start, cluster, monkeypatch
):
    lanes = start()
    lanes.publish(pod := Pod(lanes.workflow()).erased().create(cluster))
    dropped(lanes, pod.refused())
    with monkeypatch.context() as patch:

        def hours_pass(now=time.monotonic):
            patch.setattr(time, "monotonic", lambda: now() + 10_000)
            lanes.wiring.redis.delete(f"caulk:report:{pod.uid}")

        lanes.before_deleting(hours_pass)
        settle(lanes, pod)
    assert (lanes.deletions(), lanes.verdict(pod)) == ([], ("left", "NoFailedStart"))
    settle(lanes, pod.lost_in_init().report(cluster))
    assert lanes.deletions() == [200]


def test_a_report_says_nothing_of_a_status_that_came_after_it(start, cluster):
    lanes = start()
    lanes.publish(pod := Pod(lanes.workflow()).erased().create(cluster))
    dropped(lanes, pod.refused())
    settle(lanes, pod.report(cluster).containers("Pending", init=running()).report(cluster))
    assert lanes.deletions() == []


POD = Pod()
PASSED = {
    "the task's own fault": (review(POD, POD.containers("Failed", init=ended(1))), {}),
    "a refusal after init": (review(POD.initialized(), POD.refused()), {}),
    "a pod without a GPU": (review(POD, POD.asking({}).lost_in_init()), {}),
    "a dry run": (review(POD, POD.lost_in_init(), dry_run=True), {}),
    "observe mode": (review(POD, POD.lost_in_init()), {"act": ()}),
    "another namespace": (review(POD, POD.lost_in_init()), {"namespaces": "other"}),
}


@pytest.mark.parametrize(("asked", "settings"), PASSED.values(), ids=PASSED)
def test_nothing_is_held_or_published_for(start, asked, settings):
    lanes = start(**settings)
    assert hold_of(lanes)(asked).outcome == "passed"
    assert lanes.wiring.stream.backlog() == 0


@pytest.mark.parametrize("why", ["paused", "not selected"])
def test_where_caulk_will_not_act_the_report_does_not_even_wait_for_the_watcher(start, cluster, why):
    lanes = start(act_namespace_selector="caulk=on" if why == "not selected" else None)
    if why == "paused":
        with lanes.database.write() as connection:
            pauses.add(connection, [pauses.Pause("", "", "someone", "", 0)])
    pod = Pod(lanes.workflow()).create(cluster)
    assert hold_of(lanes, lambda: lanes.rescue(pod))(review(lanes.live(pod), pod.refused())).outcome == "held"
    assert lanes.live(pod)


def test_a_pod_that_the_worker_leaves_is_let_go(start, cluster):
    lanes = start()
    pod = Pod(lanes.workflow("Running")).create(cluster)
    assert hold_of(lanes, lambda: lanes.rescue(pod))(review(lanes.live(pod), pod.lost_in_init())).outcome == "held"
    assert lanes.verdict(pod) == ("left", "NodeRunning")


def test_nothing_is_held_while_no_worker_beats(start):
    assert hold_of(start(), alive=False)(review(POD, POD.lost_in_init())).outcome == "unattended"


def test_holding_rests_when_live_workers_give_no_verdict(start):
    hold = hold_of(start())
    outcomes = [hold(review(POD, POD.lost_in_init(), seconds=0.2)).outcome for _ in range(3)]
    assert outcomes == ["timeout", "timeout", "unattended"]


def test_holding_rests_when_redis_does_not_answer(start, redis_server):
    hold = hold_of(start())
    redis_server.kill()
    for _ in range(2):
        with pytest.raises(RedisError):
            hold(review(POD, POD.lost_in_init()))
    assert hold(review(POD, POD.lost_in_init())).outcome == "unattended"
