"""The webhook and the controller in the test's own process, on a real API server."""

import json
from functools import partial

import msgspec
import pytest

from caulk.admission.review import Review
from caulk.clock import SYSTEM
from caulk.domain.keys import Key
from caulk.engine import sightings
from caulk.engine.reader import Reader
from caulk.features.recover.controller import Recoveries
from caulk.features.recover.owners import Owners
from caulk.features.recover.webhooks import Marker
from caulk.features.resubmit.place import Place
from caulk.store import ledger, pauses, tallies
from caulk_events.faults import ApiError
from caulk_events.stream import Entry
from tests.support.driving.rescuing import Lanes
from tools.lab.builders import ARGO, Pod, Result, Workflow

YES = {"caulk/repeatable": "true"}
MARKED = "caulk/host-fault: HostShutdown: Pod was terminated in response to imminent node shutdown."
TRY = "train(0)"


@pytest.fixture
def start(cluster, namespace, redis_server, sqlite_url):
    return partial(Lanes, cluster, namespace, sqlite_url, redis_server.url, act="recover")


@pytest.fixture
def workflow(cluster, namespace):
    return Workflow(namespace=namespace).labelled(YES).node(TRY, "Running").create(cluster)


def review(lanes, new, old=None):
    raw = {"object": new, "old_object": old or new.main_running()}
    raw = {name: msgspec.Raw(json.dumps(pod.obj)) for name, pod in raw.items()}
    asked = Review("1", "UPDATE", new.namespace, "status", deadline=SYSTEM.monotonic() + 600, **raw)
    patch = Marker(lanes.wiring, "recover")(asked).patch
    return patch[0]["value"] if patch else None


def store(lanes, workflow, *pods):
    lanes.wiring.stream.append([entry(workflow)])
    for pod in pods:
        lanes.publish(pod)
    lanes.intake()


def entry(built, how="MODIFIED"):
    return Entry(built.event(how).encode())


def reconcile(lanes, workflow):
    return Recoveries(lanes.wiring, "recover").run(Key.of(workflow.obj))


def rows(lanes):
    with lanes.database.read() as connection:
        return [(row.action, row.state, row.reason) for row in ledger.newest(connection, rule="recover")]


def pause(monkeypatch):
    found = pauses.Pause(rule="", namespace="", who="someone", why="a test", at=0)
    monkeypatch.setattr(pauses, "every", lambda *_: [found])
    monkeypatch.setattr(pauses, "covering", lambda *_: found)


def test_a_report_is_marked_on_the_workflows_label_until_argo_is_done(start, workflow):
    lanes, pod = start(), Pod(workflow, TRY).shut_down()
    assert review(lanes, pod) == review(lanes, pod, pod.status(message=MARKED)) == MARKED
    assert review(lanes, pod.status(message=MARKED)) == MARKED
    left = (pod.repeatable("false"), pod.main_ended(1), pod.labelled({ARGO + "completed": "true"}))
    assert [review(lanes, each) for each in left] == [None] * 3


def test_another_namespaces_workflow_gives_no_consent(start, workflow, cluster):
    assert review(start(), Pod(workflow, TRY).shut_down().meta(namespace=cluster.new_namespace())) is None


def test_a_failed_start_is_left_to_the_hold(start, workflow):
    pod = Pod(workflow, TRY)
    assert review(start(), pod.refused(), pod) is None


def test_a_refusal_after_a_reset_is_marked_if_main_was_seen_to_start(start, workflow, cluster):
    lanes, pod = start(), Pod(workflow, TRY).main_running().create(cluster)
    reset = pod.erased().status(startTime="2026-01-01T00:00:00Z")
    assert review(lanes, pod.refused(), reset) is None
    store(lanes, workflow, pod)
    assert review(lanes, pod.refused(), reset).startswith("caulk/host-fault: KubeletRefused: Pod was rejected")


def test_nothing_is_marked_where_caulk_may_not_act(start, workflow, monkeypatch):
    pod = Pod(workflow, TRY).shut_down()
    assert review(start(act="all"), pod) is None
    assert review(start(act_namespace_selector="caulk=on"), pod) is None
    pause(monkeypatch)
    assert review(start(), pod) is None


def test_the_pods_own_label_or_the_store_stands_in_for_a_workflow_that_cannot_be_read(start, workflow, monkeypatch):
    def refuse(*_):
        raise ApiError(503, "down")

    monkeypatch.setattr(Owners, "get", refuse)
    pod = Pod(workflow, TRY).shut_down()
    assert review(start(), pod.repeatable()) == MARKED
    for other in (pod, pod.repeatable().labelled({"pipelines.kubeflow.org/v2_component": "true"})):
        with pytest.raises(ApiError):
            review(start(), other)
    store(lanes := start(), workflow)
    assert review(lanes, pod) == MARKED


def test_a_mark_has_one_row_and_uses_no_resubmission_nor_counts_against_the_host(start, workflow, cluster):
    lanes, pod = start(), Pod(workflow, TRY).shut_down().status(message=MARKED).create(cluster)
    store(lanes, workflow, pod, pod)
    reconcile(lanes, workflow)
    assert rows(lanes) == [("mark", "done", "HostShutdown")]
    with lanes.database.read() as connection:
        assert tallies.hosts(connection, 0) == []
    assert sightings.of_pod(lanes.wiring, Pod(workflow, "train(1)").trimmed()).counts.others == 0


def test_observing_counts_the_runs_that_would_be_saved(start, workflow, cluster):
    lanes = start(act=(), rules="recover")
    made = [Pod(workflow, task).shut_down().create(cluster) for task in "ab"]
    store(lanes, workflow, *made, Pod(workflow, "c").main_ended(1).create(cluster))
    with lanes.database.read() as connection:
        assert set(Recoveries(lanes.wiring, "recover").resync(connection)) == {Key.of(workflow.obj)}
    assert reconcile(lanes, workflow) is None
    with lanes.database.read() as connection:
        assert not Recoveries(lanes.wiring, "recover").resync(connection)
    summary = [(row["outcome"], row["pods"], row["workflows"]) for row in Reader(lanes.wiring).ask("/summary").rows]
    assert summary == [("would rescue", 2, 1), ("left", 1, 1)]


@pytest.mark.parametrize("reason", ["NotMarked", "Paused"])
def test_a_report_that_was_stored_unmarked_says_why(start, workflow, cluster, monkeypatch, reason):
    store(lanes := start(), workflow, Pod(workflow, TRY).shut_down().create(cluster))
    if reason == "Paused":
        pause(monkeypatch)
    reconcile(lanes, workflow)
    assert rows(lanes) == [("mark", "left", reason)]


@pytest.fixture
def abandoned(start, workflow, cluster, namespace):
    """A pod that the control plane failed, and a function that tells whether its result is complete."""
    pod = Pod(workflow, TRY, host=namespace).collected().create(cluster)
    result = Result(workflow, TRY, complete=False).create(cluster)
    store(start(), workflow, pod)

    def is_complete():
        labels = cluster.get("WorkflowTaskResult", namespace, result.name)["metadata"]["labels"]
        return labels[ARGO + "report-outputs-completed"] == "true"

    return pod, is_complete


def fail_node(lanes, workflow):
    nodes = {workflow.node_id(TRY): {"phase": "Failed", "taskResultSynced": False}}
    lanes.cluster.patch("Workflow", workflow.namespace, workflow.name, {"status": {"nodes": nodes}})
    store(lanes, workflow.node(TRY, "Failed"))


def test_a_dead_pods_result_is_completed_once_argo_waits_for_it(start, workflow, cluster, abandoned, monkeypatch):
    lanes, (_, is_complete) = start(), abandoned
    assert reconcile(lanes, workflow)
    assert not is_complete()
    fail_node(lanes, workflow)
    with monkeypatch.context() as patched:
        pause(patched)
        assert reconcile(lanes, workflow)
    assert not is_complete()
    assert reconcile(lanes, workflow) is None
    assert is_complete()
    assert rows(lanes)[-1] == ("complete-result", "done", "ResultIncomplete")


def test_the_result_stays_while_the_host_is_silent_or_a_new_pod_has_it(start, workflow, cluster, namespace, abandoned):
    lanes, (pod, is_complete) = start(), abandoned
    fail_node(lanes, workflow)
    cluster.create({"kind": "Node", "metadata": {"name": namespace}})
    assert reconcile(lanes, workflow)
    cluster.delete("Node", None, namespace)
    cluster.delete("Pod", namespace, pod.name)
    Pod(workflow, TRY).create(cluster)
    reconcile(lanes, workflow)
    assert not is_complete()


def test_the_next_try_prefers_another_host(start, workflow, cluster, monkeypatch):
    def avoided(lanes, task):
        pod = Pod(workflow, task, host="").erased()
        asked = Review("1", "CREATE", pod.namespace, object=msgspec.Raw(json.dumps(pod.obj)))
        patch = Place(lanes.wiring, "resubmit")(asked).patch
        return patch[-1]["value"] if patch else None

    lanes = start(avoid_bad_hosts=True)
    endings = {"dead": Pod.shut_down, "unheard": Pod.main_running, "buggy": lambda pod: pod.main_ended(1)}
    store(
        lanes, workflow, *(end(Pod(workflow, f"{task}(0)", host=task)).create(cluster) for task, end in endings.items())
    )
    assert [avoided(lanes, f"{task}(1)") for task in (*endings, "other")] == ["dead", "unheard", None, None]
    assert avoided(start(avoid_bad_hosts=True, act="resubmit"), "dead(1)") is None
    pause(monkeypatch)
    assert avoided(lanes, "dead(1)") is None
