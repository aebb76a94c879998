import json

import pytest

from caulk.features.queueing.logic import choice, workloads
from tests.features.queueing.line import TRIO
from tools.lab.builders import ARGO, ENDED, Pod
from tools.lab.servers import kueue

A, B, C = TRIO


def gang(pod):
    return pod.annotated({"caulk/min-size": "3"})


def test_a_stage_starts_together_and_gives_quota_back_as_it_ends(line):
    line.submit().add(*TRIO).kueue("pending")
    assert (line.sizes(), line.started()) == ([3], [])
    assert line.why().startswith("Queued: Workload run-")
    assert "insufficient unused quota for nvidia.com/gpu" in line.why()

    line.kueue("admitted")
    assert (line.started(), line.why()) == ([*TRIO], None)
    assert line.pod(A)["spec"]["nodeSelector"] == kueue.GPU_HOSTS
    assert kueue.TOLERATION in line.pod(A)["spec"]["tolerations"]
    assert not kueue.holds(line.report(Pod.main_running, A, B).settle().workloads()[0], "PodsReady")

    (workload,) = line.report(Pod.main_ended, C).settle().workloads()
    assert kueue.holds(workload, "PodsReady")
    assert [*workloads.reclaimed(workload).values()] == [1]

    (workload,) = line.report(Pod.main_ended, A, B).settle().workloads()
    assert workload["status"]["conditions"][-1].items() >= {"type": "Finished", "reason": "Succeeded"}.items()
    assert (line.again, line.events()) == (None, [("Normal", "Queued")])
    assert line.ledger() == [("reserve", "done"), ("report", "left"), *[("start", "done")] * 3, ("finish", "done")]


def test_a_workload_has_one_pod_set_for_each_shape_and_nothing_of_the_command(line):
    secret = {"name": "extra", "image": "i", "command": ["s3cret"], "env": [{"name": "KEY", "value": "s3cret"}]}
    line.submit().add(A, B).add(C, change=lambda pod: pod.spec(initContainers=[secret], nodeSelector={"zone": "b"}))
    (workload,) = line.settle().workloads()
    sets = sorted(workload["spec"]["podSets"], key=lambda each: each["count"])
    assert [(each["count"], each["template"]["spec"].get("nodeSelector")) for each in sets] == [
        (1, {"zone": "b"}),
        (2, None),
    ]
    assert "s3cret" not in json.dumps(workload)
    assert "finalizers" not in workload["metadata"]
    assert workload["metadata"]["ownerReferences"][0]["uid"] == line.workflow.uid


def test_each_step_group_loop_and_dag_is_a_batch_of_its_own(line):
    line.submit().add(
        "go[0].a", "go[0].b(0:x.y)", "go[1].c", "dag.a", "dag.b(0)", "dag.l(0:x)", "dag.l(1:y)", "dag.l(2:z)"
    )
    assert sorted(line.settle().sizes()) == [1, 2, 2, 3]


def test_a_batch_waits_for_the_pods_and_nodes_that_are_to_come(line):
    assert line.submit().add(A, node=False).settle().sizes() == []
    assert line.nodes("Pending", A, B).settle().sizes() == []
    assert 0 < line.again <= 60
    assert line.add(B).nodes("Pending", C, synchronizationStatus={"waiting": "a/Mutex/m"}).settle().sizes() == [2]


def test_a_batch_that_never_becomes_whole_is_sealed_anyway(line):
    assert line.submit().add(A).nodes("Pending", B).settle(later=61).sizes() == [1]


def test_offloaded_nodes_leave_the_pods_to_tell(line):
    line.submit(change=lambda workflow: workflow.status(offloadNodeStatusVersion="fnv:1")).add(A, B, node=False)
    assert line.kueue("admitted").started() == [A, B]
    assert line.report(Pod.main_ended, A).delete(B).settle().sizes() == []


def test_pods_that_parallelism_lets_through_later_form_a_new_batch(line):
    line.submit().add(A, B).kueue("admitted").report(Pod.main_ended, A).add(C).settle()
    assert (line.sizes(), line.started()) == ([2, 1], [A, B])


def test_a_gang_waits_for_its_minimum_and_says_so(line):
    assert line.submit().add(A, B, change=gang).settle(later=3600).sizes() == []
    assert line.why().startswith("GangIncomplete: Stage run.go[0] has 2 of the 3 pods")
    assert line.add(C, change=gang).settle().sizes() == [3]


def test_other_pods_neither_count_for_a_gang_nor_wait_for_it(line):
    assert line.submit().add(A, change=gang).add(B, C).kueue("admitted").started() == [B, C]


def test_an_earlier_gang_of_a_dag_does_not_count_for_a_later_one(line):
    line.submit().nodes("Running", "dag", type="DAG").add("dag.a", "dag.b", "dag.c", change=gang).kueue("admitted")
    line.report(Pod.main_ended, *line.pods).nodes("Succeeded", *line.pods, finishedAt=ENDED).add("dag.d", change=gang)
    assert line.nodes("Pending", "dag.d", startedAt=ENDED).settle().sizes() == []


def test_with_offloaded_nodes_a_stopped_workflow_starts_only_its_exit_handler(line):
    line.submit(change=lambda workflow: workflow.status(offloadNodeStatusVersion="fnv:1").spec(shutdown="Stop"))
    line.add(A, node=False).add("onExit", node=False, change=lambda pod: pod.labelled({ARGO + "on-exit": "true"}))
    assert (line.kueue("admitted").started(), line.pod(A)) == (["onExit"], None)


def test_an_author_cannot_release_a_workflow(line):
    forged = {"annotations": {"caulk/released": "me"}}
    line.submit(change=lambda workflow: workflow.spec(workflowMetadata=forged)).change({"metadata": forged})
    assert (line.add(A).settle().started(), line.sizes()) == ([], [1])


def test_the_retry_of_one_member_does_not_wait_for_a_second_gang(line):
    line.submit().add(*(f"{task}(0)" for task in TRIO), change=gang).kueue("admitted")
    line.report(Pod.main_running, f"{A}(0)").delete(f"{B}(0)").nodes("Succeeded", B, type="Retry")
    line.report(lambda pod: pod.main_ended(1), f"{C}(0)").nodes("Failed", f"{C}(0)").nodes("Succeeded", f"{B}(0)")
    assert line.add(f"{C}(1)", change=gang).settle().sizes() == [3, 1]


def test_a_resubmitted_pod_keeps_its_place_in_the_gang(line):
    line.submit().add(*TRIO, change=gang).kueue("admitted").report(Pod.main_running, A, B)
    line.report(Pod.refused, C).settle().delete(C).settle()
    assert [*workloads.reclaimed(line.workloads()[0]).values()] == [0]

    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["gpu-1"]}]}
    elsewhere = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
    line.add(C, change=lambda pod: gang(pod).spec(affinity={"nodeAffinity": elsewhere})).settle()
    assert (line.sizes(), line.started()) == ([3], [*TRIO])


def test_a_place_that_was_given_back_is_not_taken_again(line):
    line.submit().add(A, B).kueue("admitted").report(lambda pod: pod.main_ended(1), A).settle()
    line.delete(A).add(A).settle()
    assert (line.sizes(), line.started()) == ([2, 1], [B])


def test_a_replacement_that_asks_for_more_queues_anew(line):
    line.submit().add(A, B).kueue("admitted").delete(A).add(A, change=lambda pod: pod.asking({"nvidia.com/gpu": "2"}))
    assert (line.settle().sizes(), line.started()) == ([2, 1], [B])


def test_a_pod_whose_task_has_ended_is_never_started(line):
    line.submit().add(A, B).settle().nodes("Failed", A).kueue("admitted")
    assert (line.pod(A), line.started()) == (None, [B])


@pytest.mark.parametrize("ending", [{"status": {"phase": "Failed"}}, None], ids=["ended", "deleted"])
def test_a_workflow_that_is_over_holds_nothing(line, cluster, ending):
    line.submit().add(A, B).settle()
    line.change(ending) if ending else cluster.delete("Workflow", line.namespace, "run")
    assert (line.settle().sizes(), line.pod(A), line.again) == ([], None, None)


def test_a_pod_that_outlives_its_workflow_keeps_the_quota_only_for_a_while(line):
    line.submit().add(A).kueue("admitted").report(Pod.main_running, A)
    assert line.change({"status": {"phase": "Failed", "finishedAt": "2026-01-01T00:00:00Z"}}).settle().sizes() == [1]
    assert (line.stopped(), line.settle(later=121).sizes()) == ([A], [])


def test_old_finished_workloads_go_and_numbers_are_not_used_again(line):
    line.submit().add(*(f"go[{index}].a" for index in range(12))).settle().nodes("Failed", *line.pods).settle()
    assert [workloads.number(each) for each in line.add("last").settle().workloads()] == [*range(3, 14)]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda pod: pod.labelled({"kueue.x-k8s.io/priority-class": kueue.URGENT}), ("kueue.x-k8s.io", 1000)),
        (lambda pod: pod.spec(priorityClassName="system-cluster-critical"), ("scheduling.k8s.io", 2000000000)),
    ],
    ids=["Kueue's class", "the pod's class"],
)
def test_priority_is_written_as_both_reference_and_number(line, change, expected):
    limited = line.submit(change=lambda workflow: workflow.labelled({"kueue.x-k8s.io/max-exec-time-seconds": "60"}))
    spec = limited.add(A, change=change).settle().workloads()[0]["spec"]
    assert (spec["priorityClassRef"]["group"], spec["priority"]) == expected
    assert spec["maximumExecutionTimeSeconds"] == 60


def test_a_pod_that_kueue_took_itself_is_not_charged_twice(line):
    line.submit().add(A, kueue_takes=True)
    assert line.settle().workloads() == []
    assert choice.gates(line.pod(A)) == ["kueue.x-k8s.io/topology", "kueue.x-k8s.io/admission"]
    assert ("Warning", "QueuedByTask") in line.events()


def admitted(check=None, **assignment):
    """The recorded admission, with an admission check or with more in its assignment."""
    workload = kueue.recorded()["admitted"]
    workload["status"]["admission"]["podSetAssignments"][0] |= assignment
    workload["status"]["admissionChecks"] = [{"name": "capacity", "message": ""} | check] if check else []
    return workload


def placed():
    slices = [{"domainCount": 1, "podCounts": {"universal": 1}, "valuesPerLevel": [{"universal": "rack-7"}]}]
    return admitted(topologyAssignment={"levels": ["rack"], "slices": slices})


def test_pods_wait_for_admission_checks(line):
    reserved = admitted({"state": "Pending"})
    (verdict,) = (each for each in reserved["status"]["conditions"] if each["type"] == "Admitted")
    verdict |= {"status": "False", "reason": "UnsatisfiedAdmissionChecks", "message": "A check is open"}
    assert line.submit().add(A).kueue(reserved).started() == []
    assert line.why().endswith("A check is open; capacity: Pending")


def test_an_admission_checks_updates_reach_the_pod(line):
    line.submit().add(A).kueue(admitted({"state": "Ready", "podSetUpdates": [{"nodeSelector": {"x": "y"}}]}))
    assert line.pod(A)["spec"]["nodeSelector"] == kueue.GPU_HOSTS | {"x": "y"}


def test_a_pod_placed_by_topology_is_handed_to_kueue(line):
    rack = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    line.submit().add(A, change=lambda pod: pod.annotated(rack)).kueue(placed())
    (workload,), pod = line.workloads(), line.pod(A)
    assert workload["spec"]["podSets"][0]["topologyRequest"] == {"required": "rack"}
    assert pod["spec"]["schedulingGates"] == [{"name": "kueue.x-k8s.io/topology"}]
    assert pod["metadata"]["labels"]["kueue.x-k8s.io/podset"] == workload["spec"]["podSets"][0]["name"]
    assert pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"] == workload["metadata"]["name"]


def test_a_peak_placed_by_topology_is_reported(line):
    assert line.submit("workflow").kueue(placed()).add(A).settle().started() == []
    assert line.why().startswith("CannotPlace: ")
