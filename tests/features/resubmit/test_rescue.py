import json
import threading
import time
from functools import partial

import pytest

from caulk.domain import times
from caulk.domain.keys import Key
from caulk_events.faults import ApiUnreachableError
from tests.support.driving.holding import slow_down
from tests.support.driving.rescuing import Lanes
from tools.lab import recordings
from tools.lab.builders import Pod, Workflow
from tools.lab.player import play
from tools.lab.servers.cluster import resource_path
from tools.lab.waiting import eventually

ARGO_FINALIZER = "workflows.argoproj.io/status"
DELETING = ("intended", "ContainerLost")


@pytest.fixture
def start(cluster, namespace, redis_server, sqlite_url, monkeypatch):
    slow_down(monkeypatch)
    return partial(Lanes, cluster, namespace, sqlite_url, redis_server.url)


@pytest.fixture
def lanes(start):
    return start()


def crash(*_, **__):
    raise ApiUnreachableError


def test_a_failed_start_is_deleted_once(lanes):
    pod = lanes.failed_pod()
    for _ in range(2):
        assert lanes.rescue(pod) is None
    assert lanes.verdict(pod) == DELETING
    assert lanes.deletions() == [200]


def test_a_refusal_that_precedes_its_node_is_deleted_once_the_watcher_has_caught_up(lanes, cluster, namespace):
    pod = Pod(Workflow(namespace=namespace).create(cluster)).refused().create(cluster)
    assert lanes.rescue(pod) > 0
    assert lanes.verdict(pod) == ("deferred", "NotWatchedYet")
    lanes.publish(pod)
    lanes.rescue(pod)
    assert lanes.live(pod) is None


@pytest.mark.parametrize("stored", [False, True], ids=["only the marks know", "only SQL knows"])
def test_a_refusal_after_init_had_finished_is_left(lanes, cluster, stored):
    pod = Pod(lanes.workflow()).initialized().create(cluster)
    lanes.publish(pod)
    lanes.publish(pod.refused("NodeAffinity").report(cluster))
    if stored:
        lanes.intake()
        assert not lanes.wiring.redis.exists("caulk:marks")
    lanes.rescue(pod)
    assert lanes.verdict(pod) == ("left", "MainMayHaveStarted")
    assert lanes.live(pod)
    assert lanes.events() == [("Pod", "NotResubmitted"), ("Workflow", "NotResubmitted")]


def test_the_recorded_pod_whose_main_ran_unreported_is_left_on_the_marks_alone(lanes, cluster, namespace):
    events = [e for e in recordings.load("argo-4.1-main-ran-unreported") if e["object"]["kind"] != "WorkflowTaskResult"]
    refusal = next(n for n, event in enumerate(events) if event["object"].get("status", {}).get("reason"))
    for event in events:
        if event["object"]["kind"] == "Pod":
            event["object"]["spec"]["containers"][-1]["resources"] = {"limits": {"nvidia.com/gpu": "1"}}

    def watch(*_):
        keys = [Key.of(found) for found in cluster.list("Pod", namespace)]
        for key in keys:
            lanes.publish(key)
        return keys

    play(cluster, events[: refusal + 1], namespace, before=watch)
    (pod,) = watch()
    lanes.rescue(pod)
    assert lanes.verdict(pod) == ("left", "MainMayHaveStarted")
    assert "Init has finished, and the kubelet has erased" in lanes.row(pod).message
    assert lanes.live(pod)


def test_a_refusal_found_by_a_list_is_left(lanes, cluster):
    pod = Pod(lanes.workflow()).refused().create(cluster)
    lanes.publish(pod, "LISTED")
    lanes.rescue(pod)
    assert lanes.verdict(pod) == ("left", "MainMayHaveStarted")


def test_the_nodes_phase_is_read_live(lanes):
    pod = lanes.failed_pod(workflow := lanes.workflow())
    lanes.mark_node(workflow, "Running")
    lanes.rescue(pod)
    assert lanes.verdict(pod) == ("left", "NodeRunning")
    assert lanes.live(pod)


def test_a_pod_that_argo_saw_first_is_not_read_again(lanes):
    pod = lanes.failed_pod(lanes.workflow("Failed"))
    lanes.rescue(pod)
    lanes.controller.pods.read = crash
    assert (lanes.rescue(pod), lanes.verdict(pod)) == (None, ("left", "ArgoWasFirst"))


def test_an_observer_writes_nothing_and_its_verdict_can_be_acted_on_later(start, cluster, namespace):
    observer = start(act=())
    pod = observer.failed_pod()
    observer.rescue(pod)
    assert observer.verdict(pod) == ("would", "ContainerLost")
    assert observer.live(pod)
    assert observer.events() == []
    start().rescue(pod)
    assert observer.live(pod) is None


@pytest.mark.parametrize(("label", "state"), [("on", "intended"), ("off", "would")])
def test_the_selector_chooses_where_to_act(start, cluster, namespace, label, state):
    cluster.patch("Namespace", None, namespace, {"metadata": {"labels": {"caulk": label}}})
    lanes = start(act_namespace_selector="caulk=on")
    lanes.rescue(pod := lanes.failed_pod())
    assert (lanes.row(pod).state, lanes.live(pod) is None) == (state, label == "on")


def test_a_pause_defers_the_deletion_until_it_is_lifted(lanes, caulk, namespace):
    scope = ["-n", namespace, "--database-url", lanes.settings.database_url]
    assert caulk.run("pause", "--reason", "driver upgrade", *scope).returncode == 0
    pod = lanes.failed_pod()
    assert lanes.rescue(pod) > 0
    assert lanes.verdict(pod) == ("deferred", "Paused")
    assert "driver upgrade" in lanes.row(pod).message
    assert lanes.live(pod)
    assert caulk.run("resume", *scope).returncode == 0
    lanes.rescue(pod)
    assert lanes.live(pod) is None


@pytest.mark.parametrize(("phase", "verdict"), [("Pending", DELETING), ("Error", ("left", "ArgoWasFirst"))])
def test_after_a_crash_before_the_deletion_the_pod_is_judged_again(start, phase, verdict):
    lanes = start(resubmit_limit=1)
    pod = lanes.failed_pod(workflow := lanes.workflow())
    lanes.before_deleting(crash)
    with pytest.raises(ApiUnreachableError):
        lanes.rescue(pod)
    lanes.mark_node(workflow, phase)
    start(resubmit_limit=1).rescue(pod)
    assert lanes.verdict(pod) == verdict
    assert (lanes.live(pod) is None) == (verdict == DELETING)


def test_after_a_crash_behind_the_deletion_the_new_pod_is_spared(start, lanes, cluster):
    pod = lanes.failed_pod(workflow := lanes.workflow())
    delete = lanes.client.delete_pod
    lanes.client.delete_pod = lambda *args, **options: crash(delete(*args, **options))
    with pytest.raises(ApiUnreachableError):
        lanes.rescue(pod)
    new = Pod(workflow).create(cluster)
    start().rescue(pod)
    lanes.follow_up(workflow)
    assert (lanes.row(pod).state, lanes.row(pod).result_uid) == ("done", new.uid)
    assert lanes.deletions() == [200]


def test_a_worker_that_stalled_does_not_undo_the_record_of_the_one_that_took_over(start, lanes):
    pod = lanes.failed_pod()
    lanes.before_deleting(lambda: start().rescue(pod))
    lanes.rescue(pod)
    assert lanes.verdict(pod) == DELETING


def test_a_deletion_is_called_off_by_the_worker_that_took_over_and_left_the_pod(start, lanes):
    pod = lanes.failed_pod(workflow := lanes.workflow())
    lanes.before_deleting(lambda: (lanes.mark_node(workflow, "Error"), start().rescue(pod)))
    assert [lanes.rescue(pod), lanes.rescue(pod)] == [0, None]
    assert (lanes.deletions(), lanes.verdict(pod)) == ([409], ("left", "ArgoWasFirst"))


def test_a_deletion_is_recorded_although_a_worker_that_only_observes_took_over_and_left_the_pod(start, lanes):
    pod = lanes.failed_pod(workflow := lanes.workflow())
    lanes.before_deleting(lambda: (lanes.mark_node(workflow, "Error"), start(act=()).rescue(pod)))
    lanes.rescue(pod)
    lanes.follow_up(workflow)
    assert (lanes.live(pod), lanes.verdict(pod)) == (None, ("lost", "ContainerLost"))


def test_a_deletion_that_was_cut_off_half_way_is_finished(start, lanes, cluster):
    """The API server first marks the pod, and then removes it. A finalizer stops it in between."""
    pod = Pod(lanes.workflow()).meta(finalizers=[ARGO_FINALIZER]).lost_in_init().create(cluster)
    lanes.before_deleting(lambda: crash(cluster.delete("Pod", pod.namespace, pod.name)))
    with pytest.raises(ApiUnreachableError):
        lanes.rescue(pod)
    start().rescue(pod)
    assert (lanes.live(pod), lanes.verdict(pod)) == (None, DELETING)


@pytest.mark.parametrize("finalizers", [[], [ARGO_FINALIZER]], ids=["plain", "with Argo's finalizer"])
def test_a_namesake_is_never_touched(lanes, cluster, namespace, finalizers):
    healthy = Pod(lanes.workflow()).meta(finalizers=finalizers)
    pod = healthy.lost_in_init().create(cluster)

    def replace():
        cluster.patch("Pod", namespace, pod.name, {"metadata": {"finalizers": None}})
        cluster.delete("Pod", namespace, pod.name)
        healthy.create(cluster)

    lanes.before_deleting(replace)
    lanes.rescue(pod)
    assert lanes.verdict(pod) == ("left", "PodGone")
    assert lanes.live(pod)["metadata"].get("finalizers", []) == finalizers
    assert "deletionTimestamp" not in lanes.live(pod)["metadata"]


@pytest.mark.parametrize("terminating", [False, True])
def test_argos_finalizer_is_removed(lanes, cluster, terminating):
    pod = Pod(lanes.workflow()).meta(finalizers=[ARGO_FINALIZER]).lost_in_init().disrupted("EvictionByEvictionAPI")
    pod = pod.create(cluster)
    if terminating:
        cluster.delete("Pod", pod.namespace, pod.name)
    lanes.rescue(pod)
    assert lanes.live(pod) is None
    assert lanes.row(pod).acted_at


def test_with_another_finalizer_neither_is_removed(lanes, cluster):
    finalizers = [ARGO_FINALIZER, "example.com/keep"]
    lanes.rescue(pod := Pod(lanes.workflow()).meta(finalizers=finalizers).lost_in_init().create(cluster))
    assert lanes.verdict(pod) == ("left", "FinalizerWillStay")
    assert lanes.live(pod)["metadata"]["finalizers"] == finalizers


def test_a_finalizer_that_may_not_be_removed_ends_the_rescue(lanes, cluster):
    pod = Pod(lanes.workflow()).meta(finalizers=[ARGO_FINALIZER]).lost_in_init().create(cluster)
    lanes.client.remove_finalizers = lambda *_, **__: None  # an admission policy's 422 looks like a failed test
    assert lanes.rescue(pod) is None
    assert lanes.verdict(pod) == ("failed", "DeletionRefused")


def test_without_the_right_to_delete_the_row_says_so(start, cluster):
    reader = cluster.user([{"apiGroups": ["", "argoproj.io"], "resources": ["pods", "workflows"], "verbs": ["get"]}])
    lanes = start(kubeconfig=str(reader))
    lanes.rescue(pod := lanes.failed_pod())
    assert lanes.verdict(pod) == ("failed", "DeletionRefused")
    assert "403" in lanes.row(pod).message


def test_the_evidence_is_kept_although_the_log_comes_after_the_deletion(
    cluster, namespace, redis_server, database_url, caulk, monkeypatch
):
    monkeypatch.setattr("caulk.features.resubmit.rescue.BEHIND_SECONDS", 300)
    lanes = Lanes(cluster, namespace, database_url, redis_server.url)
    secret = [{"name": "TOKEN", "value": "canary-value"}]
    pod = Pod(lanes.workflow()).adding("proxy", env=secret, command=["canary"]).lost_in_init().create(cluster)
    asked = threading.Event()

    def slow_log(_pod, container, *_):
        asked.set()
        eventually(lambda: lanes.row(pod) and lanes.row(pod).acted_at)
        return f'template={{"canary"}}\n{container} got\0 canary-value'

    lanes.client.log_tail = slow_log
    lanes.before_deleting(lambda: asked.wait(30))
    lanes.rescue(pod)
    eventually(lambda: lanes.row(pod).log)
    (row,) = caulk.json("actions", "--database-url", database_url)
    assert row["evidence"]["log"] == "<template omitted>\ninit got\0 <omitted>"
    assert row["evidence"]["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] == 255
    assert "canary" not in json.dumps(row) + lanes.row(pod).inputs


def stuck_pod(lanes, lease_age):
    cluster, namespace, now = lanes.cluster, lanes.namespace, time.time()
    pod = Pod(lanes.workflow(), host=namespace).containers("Pending").status(startTime=times.to_text(now - 900))
    pod = pod.create(cluster)
    event = {
        "kind": "Event",
        "metadata": {"name": "sandbox", "namespace": namespace},
        "involvedObject": {"kind": "Pod", "namespace": namespace, "name": pod.name, "uid": pod.uid},
        "reason": "FailedCreatePodSandBox",
        "firstTimestamp": times.to_text(now - 800),
        "lastTimestamp": times.to_text(now),
    }
    cluster.create(event)
    cluster.request("POST", resource_path("Namespace"), {"metadata": {"name": "kube-node-lease"}}, ok=[409])
    spec = {"renewTime": times.to_text(now - lease_age)[:19] + ".000000Z", "leaseDurationSeconds": 120}
    cluster.create({"kind": "Lease", "metadata": {"name": namespace, "namespace": "kube-node-lease"}, "spec": spec})
    lanes.publish(pod)
    return pod


@pytest.mark.parametrize(("age", "verdict"), [(0, ("intended", "StuckOnHost")), (300, ("left", "HostSilent"))])
def test_a_stuck_pod_is_deleted_only_while_its_host_is_heard(lanes, age, verdict):
    lanes.rescue(pod := stuck_pod(lanes, age))
    assert lanes.verdict(pod) == verdict
    assert (lanes.live(pod) is None) == (age == 0)


def test_a_stuck_pod_that_starts_at_the_last_moment_is_spared(lanes, cluster):
    pod = stuck_pod(lanes, 0)
    lanes.before_deleting(lambda: pod.main_running().report(cluster))
    assert lanes.rescue(pod) == 0
    lanes.rescue(pod)
    assert lanes.verdict(pod) == ("left", "MainStarted")
    assert lanes.live(pod)


def test_a_storm_gives_each_workflow_one_event(start):
    lanes = start(resubmit_tasks_per_host=1)
    workflow = lanes.workflow()
    pods = [lanes.failed_pod(workflow, task=f"task-{n}") for n in range(4)]
    for pod in pods:
        lanes.rescue(pod)
    assert [lanes.verdict(pod) for pod in pods] == [DELETING, *[("left", "Throttled")] * 3]
    assert lanes.events() == [("Workflow", "Throttled")]
