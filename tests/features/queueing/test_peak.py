import pytest

from caulk.features.queueing.logic.choice import Choice
from tests.features.queueing.line import TRIO
from tools.lab.builders import Pod
from tools.lab.servers import kueue

A, B, C = TRIO


def test_a_workflow_starts_once_its_peak_is_reserved_and_stays_within_it(line):
    (workload,) = line.submit("workflow").kueue("pending").workloads()
    assert workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]["resources"]["requests"] == {
        "nvidia.com/gpu": "2"
    }
    assert line.live()["spec"]["suspend"] is True

    line.nodes("Running", "approve", type="Suspend").kueue("admitted")
    assert "suspend" not in line.live()["spec"]
    assert line.live()["status"]["nodes"][line.workflow.node_id("approve")]["phase"] == "Running"
    assert kueue.holds(line.workloads()[0], "PodsReady")

    assert line.add(*TRIO).settle().started() == [A, B]
    assert line.report(Pod.main_ended, A).settle().started() == [*TRIO]
    assert line.report(Pod.main_ended, B, C).settle().sizes() == [1]
    assert line.change({"status": {"phase": "Succeeded"}}).settle().sizes() == []


def test_a_workflow_that_waits_for_argos_own_locks_reserves_nothing(line):
    assert line.submit("workflow", lambda workflow: workflow.status(phase="Pending")).settle().workloads() == []
    assert line.change({"status": {"phase": "Running"}}).settle().sizes() == [1]


def test_a_pod_that_asks_for_a_stage_runs_under_the_peak(line):
    line.submit("workflow").kueue("admitted").choice = Choice(kueue.QUEUE, "stage")
    assert (line.add(A).settle().started(), line.sizes()) == ([A], [1])


def test_a_retried_workflow_asks_again(line):
    line.submit("workflow").kueue("admitted").change({"status": {"phase": "Failed"}}).settle()
    line.change({"status": {"phase": "Running"}}).add(A).settle()
    assert (len(line.workloads()), line.sizes(), line.started()) == (2, [1], [])


def test_a_suspension_that_the_user_made_is_left_alone(line):
    line.submit("workflow", lambda workflow: workflow.spec(suspend=True)).settle()
    assert (line.workloads(), line.live()["spec"]["suspend"]) == ([], True)
    assert line.change({"spec": {"suspend": None}}).add(A).settle().started() == []
    assert line.change({"spec": {"suspend": True}}).kueue("admitted").live()["spec"]["suspend"] is True


def test_resuming_by_hand_does_not_jump_the_queue(line):
    line.submit("workflow").kueue("pending").change({"spec": {"suspend": None}}).add(A).settle()
    assert line.started() == []
    assert line.change({"spec": {"suspend": True}}).kueue("admitted").live()["spec"]["suspend"] is True


@pytest.mark.parametrize("spec", [{"shutdown": "Terminate"}, {"activeDeadlineSeconds": 60}], ids=str)
def test_a_waiting_workflow_that_must_end_is_let_end(line, spec):
    assert "suspend" not in line.submit("workflow").kueue("pending").change({"spec": spec}).settle().live()["spec"]


def test_a_pod_above_the_peak_is_reported_until_the_peak_is_raised(line):
    line.submit("workflow").kueue("admitted").add(A, change=lambda pod: pod.asking({"memory": "2Gi"})).settle()
    assert line.why().startswith("NeverFits: Pod ")
    assert "asks for memory=2Gi, and the declared peak has 0" in line.why()
    assert line.sizes() == []
    line.change({"metadata": {"annotations": {"caulk/peak": "nvidia.com/gpu=2,memory=2Gi"}}}).kueue("admitted")
    assert (line.sizes(), line.started(), line.why()) == ([1], [A], None)


def test_ignored_resources_need_no_place_in_the_peak(line):
    line.configure(queue_ignore_resources=("ephemeral",))
    line.submit("workflow").kueue("admitted").add(A, change=lambda pod: pod.asking({"ephemeral-storage": "1Gi"}))
    assert line.settle().started() == [A]


def test_a_cpu_step_is_not_tied_to_the_gpu_flavor(line):
    line.submit("workflow", peak="nvidia.com/gpu=1,cpu=1").kueue("admitted")
    line.add(A).add(B, change=lambda pod: pod.asking({"cpu": "500m"})).settle()
    assert [line.pod(task)["spec"].get("nodeSelector") for task in line.started()] == [kueue.GPU_HOSTS, None]


def test_a_pod_that_contradicts_the_flavor_is_reported(line):
    line.submit("workflow").kueue("admitted").add(A, change=lambda pod: pod.spec(nodeSelector={"accelerator": "t4"}))
    assert line.add(B).settle().started() == [B]
    assert line.why().endswith("it needs a host with accelerator=t4, and flavor a100 gives accelerator=a100.")


def test_a_gang_takes_its_turn_as_one(line):
    line.submit("workflow").kueue("admitted").add("first").settle()
    assert line.add(A, B, change=lambda pod: pod.annotated({"caulk/min-size": "2"})).settle().started() == ["first"]
    assert line.report(Pod.main_ended, "first").settle().started() == ["first", A, B]


def test_a_cache_hit_waits_for_nothing(line):
    hit = {"pipelines.kubeflow.org/reused_from_cache": "true"}
    line.submit("workflow").kueue("admitted").add(A, B).add(
        C, change=lambda pod: pod.labelled(hit).asking({"cpu": "10m"})
    )
    assert (line.settle().started(), line.events()) == ([*TRIO], [])


def test_a_pod_that_was_never_gated_is_reported_and_counted(line, cluster):
    line.submit("workflow").kueue("admitted")
    Pod(line.workflow, "stray").create(cluster)
    assert (line.add(A, B).settle().started(), line.events()) == ([A], [("Warning", "Unqueued")])
