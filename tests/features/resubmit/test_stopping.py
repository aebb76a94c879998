"""A `main` that its host cannot create: the pod is stopped, and deleted only on its kubelet's last word."""

import time
from functools import partial

import pytest

from caulk.domain import times
from caulk.domain.keys import Key
from caulk.domain.snapshot import Counts, Seen
from caulk.domain.starts.hung import STOPPED
from caulk.store import pauses
from caulk_events.faults import ApiUnreachableError
from tests.support.driving.holding import slow_down
from tests.support.driving.judging import NOW, judge
from tests.support.driving.rescuing import Lanes
from tools.lab.builders import CREATED, Pod, Workflow, ended, placeholder, running, waiting
from tools.lab.servers.cluster import resource_path

NO_CDI = "failed to create containerd container: CDI device injection failed: unresolvable CDI devices a.com/gpu=0"
ON = {"resubmit_stop_stuck": True}
FRESH = {"spec": {"renewTime": times.to_text(NOW - 5)}}
STOP = "stop-stuck"


def hanging(pod, message=NO_CDI, **states):
    main = {"state": {"waiting": {"reason": "CreateContainerError", "message": message}}}
    states = {"init": ended(), "wait": running(), "main": main, **states}
    return pod.containers("Pending", **states).status(startTime=CREATED)


def final(pod, **states):
    states = {"init": ended(), "wait": ended(2), "main": placeholder(), **states}
    return pod.containers("Failed", **states).status(reason="DeadlineExceeded", startTime=CREATED)


POD = Pod()
HUNG = hanging(POD)
OURS = POD.annotated({STOPPED: f"{POD.uid} {NO_CDI}"}).spec(activeDeadlineSeconds=1)
STARTED = {"reason": "Started", "involvedObject": {"fieldPath": "spec.containers{main}"}}
LATELY = {"reason": "Failed", "message": f"Error: {NO_CDI}", "firstTimestamp": times.to_text(NOW - 60)}


@pytest.mark.parametrize(
    "message", [NO_CDI, 'failed to generate spec: failed to stat "/dev/kfd": stat /dev/kfd: no such file or directory']
)
def test_a_missing_device_gets_a_pod_stopped_and_never_deleted(message):
    verdict = judge(hanging(POD, message), settings=ON, lease=FRESH)
    assert (verdict.stop, verdict.act, verdict.reason) == (True, False, "StuckOnHost")


NOT_STOPPED = {
    "the setting is off": (HUNG, {"settings": {}}, "NoFailedStart"),
    "the runtime timed out": (hanging(POD, "context deadline exceeded"), {}, "NoFailedStart"),
    "it timed out on a device": (hanging(POD, "CDI device injection failed: timed out"), {}, "NoFailedStart"),
    "the image has no command": (hanging(POD, "failed to generate spec: no command specified"), {}, "NoFailedStart"),
    "the fault is recent": (HUNG, {"events": [LATELY]}, "NoFailedStart"),
    "its own deadline has passed": (HUNG.spec(activeDeadlineSeconds=900), {}, "NoFailedStart"),
    "its host is silent": (HUNG, {"lease": None}, "HostSilent"),
    "a sidecar runs": (hanging(POD.adding("own"), own=running()), {}, "MainStarted"),
    "main was seen to run": (HUNG, {"seen": Seen(main_started=True)}, "MainStarted"),
    "an Event says that main ran": (HUNG, {"events": [STARTED]}, "MainMayHaveStarted"),
    "its statuses were erased": (HUNG, {"seen": Seen(erased=True)}, "MainMayHaveStarted"),
    "wait could not vouch": (hanging(POD, wait=waiting()), {}, "MainMayHaveStarted"),
    "its tries are used up": (HUNG, {"counts": Counts(others=3)}, "LimitReached"),
    "Argo would not replace it": (HUNG, {"workflow": Workflow().node(phase="Running")}, "NodeRunning"),
}


@pytest.mark.parametrize(("pod", "facts", "reason"), NOT_STOPPED.values(), ids=NOT_STOPPED)
def test_a_pod_is_not_stopped_when(pod, facts, reason):
    verdict = judge(pod, **{"settings": ON, "lease": FRESH, **facts})
    assert (verdict.stop, verdict.act, verdict.reason) == (False, False, reason)


AFTER = {
    "main was never created": (final(OURS), "StuckOnHost"),
    "the kubelet has not answered": (hanging(OURS), "NoFailedStart"),
    "wait still runs": (final(OURS, wait=running()), "MainMayHaveStarted"),
    "the runtime lost its records": (final(OURS, wait=placeholder()), "MainMayHaveStarted"),
    "main was killed": (final(OURS, main=ended(143)), "MainStarted"),
    "main was created": (final(OURS, main=waiting("") | {"containerID": "containerd://2"}), "MainStarted"),
    "the deadline is the author's": (final(POD.spec(activeDeadlineSeconds=1)), "DeadlineExceeded"),
    "the annotation is another pod's": (final(OURS.meta(uid="other")), "DeadlineExceeded"),
}


@pytest.mark.parametrize(("pod", "reason"), AFTER.values(), ids=AFTER)
def test_after_the_stop_the_last_report_decides(pod, reason):
    verdict = judge(HUNG, pod, settings=ON, lease=FRESH)
    assert (verdict.stop, verdict.act, verdict.reason) == (False, reason == "StuckOnHost", reason)


def test_a_stopped_pod_without_statuses_is_left_even_if_nothing_else_was_seen_of_it():
    assert judge(OURS.erased("Failed").status(reason="DeadlineExceeded")).reason == "MainMayHaveStarted"


@pytest.fixture
def start(cluster, namespace, redis_server, sqlite_url, monkeypatch):
    slow_down(monkeypatch)
    cluster.request("POST", resource_path("Namespace"), {"metadata": {"name": "kube-node-lease"}}, ok=[409])
    spec = {"renewTime": times.to_text(time.time())[:19] + ".000000Z", "leaseDurationSeconds": 120}
    cluster.create({"kind": "Lease", "metadata": {"name": namespace, "namespace": "kube-node-lease"}, "spec": spec})
    return partial(Lanes, cluster, namespace, sqlite_url, redis_server.url, **ON)


def hung_pod(lanes, workflow=None, task="train"):
    pod = hanging(Pod(workflow or lanes.workflow(), task, lanes.namespace)).create(lanes.cluster)
    lanes.publish(pod)
    return pod


def deadline(lanes, pod):
    return lanes.live(pod)["spec"].get("activeDeadlineSeconds")


def before_stopping(lanes, happen):
    patch = lanes.client.patch_unchanged

    def delayed(*args):
        lanes.client.patch_unchanged = patch
        return happen(partial(patch, *args))

    lanes.client.patch_unchanged = delayed


def test_the_sweep_finds_a_hung_pod_which_is_stopped_and_then_deleted(start, cluster):
    lanes = start(resubmit_per_minute=1)
    pod = hung_pod(lanes, workflow := lanes.workflow())
    lanes.intake()
    with lanes.database.read() as connection:
        assert list(lanes.controller.resync(connection)) == [Key.of(pod.obj)]
    for _ in range(2):
        lanes.rescue(pod)
        assert (deadline(lanes, pod), lanes.row(pod, STOP).state, lanes.row(pod)) == (1, "done", None)
    assert lanes.events() == [("Pod", "StoppedStuck"), ("Workflow", "StoppedStuck")]
    lanes.rescue(final(pod).report(cluster))
    assert (lanes.live(pod), lanes.verdict(pod)) == (None, ("intended", "StuckOnHost"))
    lanes.publish(Pod(workflow).create(cluster))
    lanes.intake()
    lanes.follow_up(workflow)
    assert lanes.live(pod)["metadata"]["annotations"]["caulk/attempt"] == "2"


def test_a_main_that_starts_between_verdict_and_stop_runs_on(start, cluster):
    pod = hung_pod(lanes := start())
    before_stopping(lanes, lambda patch: pod.main_running().report(cluster) and patch())
    assert lanes.rescue(pod) == 0
    lanes.rescue(pod)
    assert (deadline(lanes, pod), lanes.row(pod, STOP).state, lanes.deletions()) == (None, "left", [])


def test_a_main_that_starts_unreported_before_the_stop_is_not_run_again(start, cluster):
    lanes = start()
    lanes.rescue(pod := hung_pod(lanes))
    lanes.rescue(final(pod, main=ended(143)).report(cluster))
    assert (lanes.verdict(pod), lanes.deletions()) == (("left", "MainStarted"), [])


def test_a_stop_whose_answer_is_lost_is_found_done(start, cluster):
    def lose(patch):
        patch()
        raise ApiUnreachableError("lost")

    pod = hung_pod(lanes := start())
    before_stopping(lanes, lose)
    with pytest.raises(ApiUnreachableError):
        lanes.rescue(pod)
    assert lanes.controller.key_of(lanes.row(pod, STOP)) == Key.of(pod.obj)
    lanes.rescue(final(pod).report(cluster))
    assert (lanes.row(pod, STOP).state, lanes.live(pod)) == ("done", None)


def test_a_deadline_that_caulk_did_not_set_is_left_whatever_the_annotation_says(start, cluster):
    pod = hung_pod(lanes := start())
    copied = {"metadata": {"annotations": {STOPPED: f"{pod.uid} {NO_CDI}"}}, "spec": {"activeDeadlineSeconds": 1}}
    cluster.patch("Pod", pod.namespace, pod.name, copied)
    lanes.rescue(final(pod).report(cluster))
    assert (lanes.verdict(pod), lanes.deletions()) == (("left", "DeadlineExceeded"), [])


def test_observing_stops_nothing(start):
    lanes = start(act=())
    lanes.rescue(pod := hung_pod(lanes))
    assert (deadline(lanes, pod), lanes.row(pod, STOP).state) == (None, "would")


def test_a_pause_defers_the_stop(start, monkeypatch):
    pod = hung_pod(lanes := start())
    with monkeypatch.context() as patched:
        patched.setattr(pauses, "covering", lambda *_: "Paused")
        lanes.rescue(pod)
    assert (deadline(lanes, pod), lanes.row(pod, STOP).state) == (None, "deferred")
    lanes.rescue(pod)
    assert (deadline(lanes, pod), lanes.row(pod, STOP).state) == (1, "done")


@pytest.mark.parametrize("limit", ["resubmit_per_minute", "resubmit_tasks_per_host"])
def test_the_storm_guard_limits_stops(start, limit):
    lanes = start(**{limit: 1})
    workflow = lanes.workflow()
    pods = [hung_pod(lanes, workflow, task) for task in "ab"]
    for pod in pods:
        lanes.rescue(pod)
    assert [(deadline(lanes, pod), lanes.row(pod, STOP).reason) for pod in pods] == [
        (1, "StuckOnHost"),
        (None, "Throttled"),
    ]
