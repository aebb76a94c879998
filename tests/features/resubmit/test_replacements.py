import pytest

from caulk.features.resubmit.logic.wishes import COMPLETE_RESULT
from caulk.store import pauses
from caulk_events.faults import ApiError
from tests.support.driving.rescuing import Lanes
from tools.lab.builders import Pod, Result, ended

COMPLETE = "workflows.argoproj.io/report-outputs-completed"


@pytest.fixture
def lanes(cluster, namespace, redis_server, sqlite_url):
    return Lanes(cluster, namespace, sqlite_url, redis_server.url)


@pytest.fixture
def workflow(lanes):
    return lanes.workflow()


def test_the_new_pod_is_confirmed_annotated_and_announced(lanes, workflow, cluster):
    lanes.rescue(pod := lanes.failed_pod(workflow))
    assert lanes.follow_up(workflow) > 0
    assert lanes.row(pod).state == "intended"
    new = Pod(workflow, host="gpu-2").create(cluster)
    for _ in range(2):
        assert lanes.follow_up(workflow) is None
    assert (lanes.row(pod).state, lanes.row(pod).result_uid) == ("done", new.uid)
    notes = lanes.live(new)["metadata"]["annotations"]
    assert (notes["caulk/attempt"], notes["caulk/previous-host"]) == ("2", "gpu-1")
    assert notes["caulk/cause"] == "ContainerLost: container init ended with exit code 255 (Unknown)"
    assert lanes.events() == [("Pod", "Resubmitted"), ("Workflow", "Resubmitted")]
    assert {event["involvedObject"]["uid"] for event in cluster.list("Event", new.namespace)} == {new.uid, workflow.uid}


def test_a_new_pod_that_came_and_went_is_confirmed_from_the_store(lanes, workflow, cluster):
    lanes.rescue(pod := lanes.failed_pod(workflow))
    lanes.publish(new := Pod(workflow).main_ended(1).create(cluster))
    lanes.intake()
    cluster.delete("Pod", new.namespace, new.name)
    lanes.mark_node(workflow, "Failed")
    lanes.follow_up(workflow)
    assert (lanes.row(pod).state, lanes.row(pod).result_uid) == ("done", new.uid)


def test_the_race_is_lost_if_argo_fails_the_task(lanes, workflow):
    lanes.rescue(pod := lanes.failed_pod(workflow))
    lanes.mark_node(workflow, "Error")
    assert lanes.follow_up(workflow) is None
    assert lanes.row(pod).state == "lost"
    assert lanes.events() == [("Workflow", "ResubmissionLost")]


def test_the_race_is_lost_if_the_workflow_goes(lanes, workflow, cluster):
    lanes.rescue(pod := lanes.failed_pod(workflow))
    cluster.delete("Workflow", workflow.namespace, workflow.name)
    lanes.follow_up(workflow)
    assert lanes.row(pod).state == "lost"


def test_an_eviction_that_argo_would_mend_earns_no_credit(lanes, workflow, cluster, caulk):
    pod = Pod(workflow).create(cluster)
    cluster.delete("Pod", pod.namespace, pod.name, grace=30)
    lanes.rescue(pod.disrupted("EvictionByEvictionAPI").report(cluster))
    assert lanes.row(pod) is None
    lanes.rescue(pod.containers("Failed", init=ended(143)).disrupted("EvictionByEvictionAPI").report(cluster))
    Pod(workflow).create(cluster)
    lanes.follow_up(workflow)
    (row,) = caulk.json("actions", "--summary", "--database-url", lanes.settings.database_url)
    assert row["outcome"] == "mended by Argo"
    assert not any("by caulk" in event["message"] for event in cluster.list("Event", pod.namespace))


@pytest.fixture
def last(lanes, workflow, cluster):
    """The first pod's `wait` began a result, and the last pod died before its own ran."""
    lanes.rescue(Pod(workflow).main_not_started().create(cluster))
    lanes.publish(pod := Pod(workflow).containers("Failed", init=ended(1)).create(cluster))
    lanes.intake()
    lanes.mark_node(workflow, "Error", taskResultSynced=False)
    return pod


def result_of(lanes, workflow):
    return lanes.cluster.get("WorkflowTaskResult", workflow.namespace, workflow.node_id())


@pytest.mark.parametrize("exists", [True, False], ids=["completed", "created"])
def test_an_abandoned_result_is_mended(lanes, workflow, cluster, last, exists):
    if exists:
        Result(workflow, complete=False).create(cluster)
    lanes.follow_up(workflow)
    meta = result_of(lanes, workflow)["metadata"]
    assert (meta["labels"][COMPLETE], meta["ownerReferences"][0]["uid"]) == ("true", workflow.uid)
    assert lanes.row(last, COMPLETE_RESULT).state == "done"


def test_a_result_is_left_while_a_new_pod_can_finish_it(lanes, workflow, cluster, last):
    Result(workflow, complete=False).create(cluster)
    cluster.delete("Pod", last.namespace, last.name)
    Pod(workflow).main_running().create(cluster)
    lanes.follow_up(workflow)
    assert result_of(lanes, workflow)["metadata"]["labels"][COMPLETE] == "false"


def refuse(status):
    def create(_obj):
        raise ApiError(status, "no")

    return create


def test_a_result_that_may_not_be_written_ends_as_failed(lanes, workflow, last):
    lanes.client.create = refuse(403)
    lanes.follow_up(workflow)
    assert lanes.row(last, COMPLETE_RESULT).state == "failed"


def test_a_pause_keeps_an_unfinished_mend_open(lanes, workflow, last):
    lanes.client.create = refuse(503)
    with pytest.raises(ApiError):
        lanes.follow_up(workflow)
    with lanes.database.write() as connection:
        pauses.add(connection, [pauses.Pause("", "", "someone", "", 0)])
    lanes.follow_up(workflow)
    assert lanes.row(last, COMPLETE_RESULT).state == "intended"


def test_a_result_that_changes_after_it_was_judged_is_judged_again(lanes, workflow, cluster, last):
    result, patch = Result(workflow, complete=False).create(cluster), lanes.client.patch_unchanged

    def overtaken(*args):
        cluster.delete("Pod", last.namespace, last.name)
        Pod(workflow).main_running().create(cluster)
        cluster.patch("WorkflowTaskResult", result.namespace, result.name, {"outputs": {"result": "new"}})
        return patch(*args)

    lanes.client.patch_unchanged = overtaken
    assert [lanes.follow_up(workflow), lanes.follow_up(workflow)] == [0, None]
    assert result_of(lanes, workflow)["metadata"]["labels"][COMPLETE] == "false"
