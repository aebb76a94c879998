"""The hold refuses a report until its pod is judged."""

import time
from contextlib import suppress
from functools import partial

import pytest

from caulk.admission.review import User
from caulk.domain.keys import Key, Lane
from caulk.errors import StoreUnavailableError
from caulk.features.resubmit import replacements
from caulk.features.resubmit.holds import MOST_PER_HOST
from caulk.features.resubmit.lag import Lag
from caulk.store import pauses
from caulk_events.faults import ApiError
from tests.support.driving.holding import SLOWER, dropped, hold_of, review, settle, slow_down
from tests.support.driving.rescuing import Lanes
from tests.support.driving.wired import Still
from tools.lab.builders import Pod, Workflow
from tools.lab.waiting import eventually


@pytest.fixture
def start(cluster, namespace, redis_server, sqlite_url, monkeypatch):
    slow_down(monkeypatch)
    return partial(Lanes, cluster, namespace, sqlite_url, redis_server.url)


def send(lanes, failed, worker=None, **fields):
    return hold_of(lanes, worker)(review(lanes.live(failed) or failed.erased(), failed, **fields))


def placed(lanes, phase="Pending"):
    lanes.publish(pod := Pod(lanes.workflow(phase)).erased().create(lanes.cluster))
    return pod


def age(lanes, pod, seconds):
    for field in ("began", "ends"):
        lanes.wiring.redis.hincrby(f"caulk:refusal:{pod.uid}", field, -1000 * seconds)


def test_a_report_is_refused_until_the_pod_is_deleted_and_is_published_once(start):
    lanes = start()
    pod, before = placed(lanes), lanes.wiring.stream.backlog()
    answers = [send(lanes, pod.lost_in_init()) for _ in range(3)]
    assert [answer.outcome for answer in answers] == ["refused"] * 3
    assert "within 60 s the pod is deleted or the report accepted" in answers[0].refusal
    assert lanes.wiring.stream.backlog() == before + 1
    assert send(lanes, pod.refused()).refusal
    assert lanes.wiring.stream.backlog() == before + 2
    settle(lanes, pod)
    assert lanes.live(pod) is None


def test_a_verdict_that_comes_at_once_needs_no_refusal(start, monkeypatch):
    monkeypatch.setattr("caulk.features.resubmit.hold.AT_ONCE_SECONDS", 15)
    pod = placed(lanes := start())
    assert send(lanes, pod.refused(), lambda: lanes.rescue(pod)) == ("held", (), (), None)


def test_the_report_of_a_pod_that_is_left_is_accepted_from_then_on(start):
    pod = placed(lanes := start(), "Running")
    assert send(lanes, pod.lost_in_init()).refusal
    settle(lanes, pod)
    assert (lanes.verdict(pod), send(lanes, pod.lost_in_init()).outcome) == (("left", "NodeRunning"), "passed")


def test_the_refusal_ends_at_its_bound_and_does_not_begin_again(start):
    pod = placed(lanes := start(resubmit_hold_seconds=2))
    assert send(lanes, pod.lost_in_init()).refusal
    eventually(lambda: send(lanes, pod.lost_in_init()).outcome == "expired")
    assert send(lanes, pod.refused()).refusal is None


@pytest.mark.parametrize(
    ("judged_after", "waited", "same_namespace", "outcome"),
    [(31, 61, True, "refused"), (5, 61, True, "expired"), (31, 301, True, "expired"), (31, 61, False, "expired")],
    ids=["a burst", "a prompt verdict", "five bounds", "another namespace's burst"],
)
def test_a_refusal_outlasts_its_bound_only_while_a_burst_is_got_through(
    start, cluster, judged_after, waited, same_namespace, outcome
):
    lanes = start()
    workflow = Workflow("other", lanes.namespace if same_namespace else cluster.new_namespace()).node().create(cluster)
    waiting, judged = placed(lanes), Pod(workflow).create(cluster)
    for pod, seconds in ((waiting, waited), (judged, judged_after)):
        assert send(lanes, pod.lost_in_init()).refusal
        age(lanes, pod, seconds)
    settle(lanes, judged)

    assert (lanes.live(judged), send(lanes, waiting.lost_in_init()).outcome) == (None, outcome)


def test_a_late_worker_waits_for_the_report_to_come_again(start):
    pod = placed(lanes := start())
    dropped(lanes, pod.refused(), ago=3 * SLOWER)
    assert (lanes.rescue(pod), lanes.deletions(), lanes.verdict(pod)) == (None, [], None)
    assert send(lanes, pod.refused()).refusal
    settle(lanes, pod)
    assert lanes.deletions() == [200]


def test_an_intent_whose_report_never_comes_again_is_taken_back(start):
    pod = placed(lanes := start())
    dropped(lanes, pod.refused())

    def kubelet_restarts():
        lanes.wiring.redis.delete(f"caulk:report:{pod.uid}")
        lanes.cluster.patch("Pod", pod.namespace, pod.name, {"metadata": {"labels": {"a": "b"}}})

    lanes.before_deleting(kubelet_restarts)
    assert lanes.rescue(pod) == 0
    assert 0 < lanes.rescue(pod) <= 60
    assert lanes.verdict(pod)[0] == "intended"
    settle(lanes, pod.main_running().report(lanes.cluster))
    assert (lanes.verdict(pod), bool(lanes.live(pod))) == (("left", "MainStarted"), True)


@pytest.mark.parametrize("act", ["resubmit", ()], ids=["acting", "observing by then"])
def test_an_intent_whose_deletion_has_begun_is_not_taken_back(start, act):
    """The API server first marks the pod, and then removes it. A finalizer stops it in between."""
    pod = placed(lanes := start())
    dropped(lanes, pod.refused())

    def lose_the_answer_and_the_report():
        lanes.cluster.patch("Pod", pod.namespace, pod.name, {"metadata": {"finalizers": ["example.com/slow"]}})
        lanes.cluster.delete("Pod", pod.namespace, pod.name)
        lanes.wiring.redis.delete(f"caulk:report:{pod.uid}", f"caulk:refusal:{pod.uid}")
        raise StoreUnavailableError

    lanes.before_deleting(lose_the_answer_and_the_report)
    with pytest.raises(StoreUnavailableError):
        lanes.rescue(pod)
    settle(start(act=act), pod)
    assert (lanes.verdict(pod), bool(lanes.row(pod).acted_at)) == (("intended", "KubeletRefused"), True)


@pytest.mark.parametrize("finalizers", [[], ["workflows.argoproj.io/status"]], ids=["bare", "with Argo's finalizer"])
def test_a_deletion_under_way_does_not_land_once_another_worker_has_taken_its_intent_back(start, finalizers):
    lanes, other = start(), start()
    lanes.publish(pod := Pod(lanes.workflow()).meta(finalizers=finalizers).erased().create(lanes.cluster))
    dropped(lanes, pod.refused())

    def redis_is_wiped_and_another_worker_takes_over():
        lanes.wiring.redis.delete(f"caulk:report:{pod.uid}", f"caulk:refusal:{pod.uid}")
        settle(other, pod)

    lanes.before_deleting(redis_is_wiped_and_another_worker_takes_over)
    settle(lanes, pod)
    assert (lanes.verdict(pod), 200 in lanes.deletions()) == (("left", "NoFailedStart"), False)

    dropped(lanes, pod.refused())
    settle(lanes, pod)
    assert (lanes.verdict(pod), lanes.live(pod)) == (("intended", "KubeletRefused"), None)


def test_an_intent_is_not_taken_back_if_its_deletion_lands_while_the_pod_is_judged_again(start, monkeypatch):
    pod = placed(lanes := start())
    dropped(lanes, pod.refused())

    def lose_the_report_and_the_worker():
        lanes.wiring.redis.delete(f"caulk:report:{pod.uid}", f"caulk:refusal:{pod.uid}")
        raise StoreUnavailableError

    def land(found):
        lanes.cluster.delete("Pod", pod.namespace, pod.name)
        return found

    lanes.before_deleting(lose_the_report_and_the_worker)
    with pytest.raises(StoreUnavailableError):
        lanes.rescue(pod)
    monkeypatch.setattr(lanes.controller.stops, "vouched", land)
    settle(lanes, pod)
    assert (lanes.verdict(pod), bool(lanes.row(pod).acted_at)) == (("intended", "KubeletRefused"), True)


def test_an_outage_of_the_workers_sql_does_not_end_the_refusal(start):
    pod = placed(lanes := start())
    dropped(lanes, pod.lost_in_init())

    def fail():
        raise StoreUnavailableError

    lanes.before_deleting(fail)
    with pytest.raises(StoreUnavailableError):
        lanes.rescue(pod)
    assert send(lanes, pod.lost_in_init()).refusal


@pytest.mark.parametrize("forbidden", [1, 2], ids=["the deletion", "the next request too"])
def test_an_api_server_that_has_not_loaded_its_roles_costs_no_rescue(start, forbidden):
    pod, left = placed(lanes := start()), [forbidden]
    dropped(lanes, pod.lost_in_init())
    request = lanes.wiring.api.request

    def starting(method, *args, **options):
        if left[0] and (method == "DELETE" or left[0] < forbidden):
            left[0] -= 1
            raise ApiError(403, "forbidden")
        return request(method, *args, **options)

    lanes.wiring.api.request, lanes.controller.pods.read_log = starting, lambda _: None
    with suppress(ApiError):
        lanes.rescue(pod)
    settle(lanes, pod)
    assert (left, lanes.live(pod), lanes.verdict(pod)) == ([0], None, ("intended", "ContainerLost"))


def test_what_follows_a_deletion_waits_for_a_burst_to_end_but_not_for_ever(start, cluster, monkeypatch):
    lanes = start(resubmit_hold_seconds=600)
    workflow = lanes.workflow()
    follow_up = partial(replacements.Replacements(lanes.wiring, "resubmit").run, Key.of(workflow.obj))
    monkeypatch.setattr(replacements, "BURST", 1)

    def replaced(task):
        lanes.rescue(pod := lanes.failed_pod(workflow, task=task))
        Pod(workflow, task).create(cluster)
        return pod

    first, burst = replaced("first"), [Pod(workflow, task).create(cluster) for task in "ab"]
    for pod in burst:
        dropped(lanes, pod.lost_in_init())
    assert (follow_up() > 0, lanes.row(first).state, lanes.events()) == (True, "intended", [])
    with monkeypatch.context() as late:
        late.setattr(replacements, "MOST_BOUNDS", 0)
        follow_up()
    second = replaced("second")
    follow_up()
    assert [lanes.row(pod).state for pod in (first, second)] == ["done", "intended"]
    for pod, state in zip(burst, ("intended", "done"), strict=True):
        settle(lanes, pod)
        follow_up()
        assert lanes.row(second).state == state


def test_one_namespaces_burst_puts_off_nothing_in_another(start, cluster, monkeypatch):
    lanes = start(resubmit_hold_seconds=600)
    monkeypatch.setattr(replacements, "BURST", 0)
    lanes.rescue(pod := lanes.failed_pod(workflow := lanes.workflow()))
    Pod(workflow).create(cluster)
    other = Workflow(namespace=cluster.new_namespace()).node().create(cluster)
    assert send(lanes, Pod(other).create(cluster).lost_in_init()).refusal

    lanes.follow_up(workflow)

    assert lanes.row(pod).state == "done"


def lagging(lanes, seconds):
    """Calls of the API server in this namespace have lately taken so long."""
    lag = Lag(clock := Still())
    lanes.controller.pods.lag = lambda namespace, real=lanes.controller.pods.lag: (
        lag if namespace == lanes.namespace else real(namespace)
    )
    for _ in range(10):
        clock.seconds = time.monotonic() - seconds
        with lag.timing():
            clock.seconds += seconds


def test_no_deletion_is_sent_that_would_land_after_its_report_has_grown_old(start):
    refused, lost = placed(lanes := start()), Pod(Workflow("other", lanes.namespace).node().create(lanes.cluster))
    lanes.publish(lost.create(lanes.cluster))
    lagging(lanes, 2 * SLOWER)
    for pod in (refused.refused(), lost.lost_in_init()):
        dropped(lanes, pod)
        lanes.rescue(pod)

    assert (lanes.live(lost), bool(lanes.live(refused)), lanes.verdict(refused)) == (None, True, None)
    assert send(lanes, refused.refused()).refusal
    lagging(lanes, 0)
    settle(lanes, refused)
    assert lanes.deletions() == [200, 200]


def test_slow_calls_in_one_namespace_hold_up_no_deletion_in_another(start, cluster):
    lanes, elsewhere = start(), Workflow(namespace=cluster.new_namespace()).node().create(cluster)
    lanes.publish(pod := Pod(elsewhere).erased().create(cluster))
    lagging(lanes, 2 * SLOWER)
    dropped(lanes, pod.refused())
    settle(lanes, pod)
    assert lanes.live(pod) is None


def test_a_finalizer_stays_unless_there_is_time_for_the_deletion_too(start):
    lanes, finalizers = start(), ["workflows.argoproj.io/status"]
    lanes.publish(pod := Pod(lanes.workflow()).meta(finalizers=finalizers).erased().create(lanes.cluster))
    lagging(lanes, 0.7 * SLOWER)
    dropped(lanes, pod.refused())
    lanes.rescue(pod)
    assert (lanes.verdict(pod)[0], lanes.live(pod)["metadata"]["finalizers"]) == ("intended", finalizers)


def test_a_pod_that_is_put_off_for_a_slow_api_server_is_refused_for_five_bounds_at_most(start):
    pod = placed(lanes := start(resubmit_hold_seconds=600))
    lagging(lanes, 2 * SLOWER)
    dropped(lanes, pod.refused())
    age(lanes, pod, 350)
    outcomes = []
    for _ in range(6):
        lanes.rescue(pod)
        age(lanes, pod, 500)
        outcomes.append(send(lanes, pod.refused()).outcome)

    assert outcomes == ["refused"] * 5 + ["expired"]


@pytest.mark.parametrize("why", ["paused", "not selected"])
def test_nothing_is_refused_where_caulk_will_not_act_even_if_no_worker_says_so(start, why):
    pod = placed(lanes := start())
    assert send(lanes, pod.refused()).refusal
    if why == "paused":
        with lanes.database.write() as connection:
            pauses.add(connection, [pauses.Pause("", pod.namespace, "someone", "", 0)])
    else:
        lanes = start(act_namespace_selector="caulk=on")
    eventually(lambda: send(lanes, pod.refused()).outcome == "passed")


def test_nothing_is_refused_in_a_namespace_that_the_selector_may_leave_out(start):
    pod = placed(lanes := start(act_namespace_selector="caulk=on"))
    lanes.client.namespace_matches = lambda *_: 1 / 0
    assert send(lanes, pod.refused(), seconds=0.2).outcome == "timeout"


@pytest.mark.parametrize(("silence", "outcome"), [(30, "refused"), (61, "unattended"), (None, "unattended")])
def test_reports_are_refused_only_while_a_worker_was_lately_seen(start, silence, outcome):
    pod = placed(lanes := start())
    if silence:
        lanes.wiring.redis.set("caulk:seen:rescue", 1, ex=3600 - silence)
    assert not lanes.wiring.queue.alive(Lane.RESCUE)
    assert hold_of(lanes, alive=False)(review(lanes.live(pod), pod.refused())).outcome == outcome


@pytest.mark.parametrize(
    ("user", "refused"),
    [
        ("system:node:gpu-1", True),
        ("system:kube-controller-manager", False),
        ("system:kube-scheduler", False),
        ("system:serviceaccount:kube-system:pod-garbage-collector", False),
    ],
)
def test_the_control_plane_is_never_refused(start, user, refused):
    pod = placed(lanes := start())
    assert bool(send(lanes, pod.refused(), seconds=0.2, user_info=User(user)).refusal) == refused


def test_only_so_many_pods_of_one_host_are_refused_at_a_time(start):
    first = placed(lanes := start())
    others = [Pod(Workflow(namespace=lanes.namespace), f"task-{n}").erased() for n in range(MOST_PER_HOST)]

    def refused(pod):
        return bool(hold_of(lanes)(review(pod, pod.refused(), seconds=0)).refusal)

    assert [refused(pod) for pod in (first, *others)] == [True] * MOST_PER_HOST + [False]
    assert refused(others[-1].spec(nodeName="another"))
    strangers = [Pod(Workflow(namespace="quiet"), f"task-{n}").erased() for n in range(2)]
    assert [refused(pod) for pod in strangers] == [True, False]
    lanes.holds._release(strangers[0].uid)
    settle(lanes, first)
    assert refused(others[-1].meta(uid="next"))
