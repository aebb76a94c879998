import pytest

from caulk.features.queueing.logic import workloads
from caulk.store import pauses, tallies
from tests.features.queueing.line import TRIO
from tests.support.driving.rescuing import Lanes
from tools.lab.builders import Pod, ended
from tools.lab.builders import running as running_container
from tools.lab.servers import kueue

A, B, C = TRIO


def killed(pod):
    return pod.main_ended(143).status(reason="DeadlineExceeded")


def running(line, by="stage"):
    line.submit(by).add(A, B).kueue("admitted")
    return line.report(Pod.main_running, A, B).settle()


def test_quota_is_given_up_only_when_the_pods_have_stopped_and_none_is_deleted(line, cluster):
    assert running(line).kueue("preempted").stopped() == [A, B]
    assert line.why().startswith("EvictedByKueue: Kueue evicted Workload run-")
    assert line.report(killed, A).settle().sizes() == [2]
    assert line.report(killed, B).settle().sizes() == []
    assert [write for write in cluster.writes(line.namespace) if write["verb"] == "delete"] == []


def test_a_pod_that_does_not_stop_holds_the_preemptor_up_only_for_a_while(line):
    (workload,) = running(line).kueue("preempted").settle(later=121).workloads()
    assert not kueue.holds(workload, "QuotaReserved")
    assert ("Warning", "Unqueued") in line.events()


def test_a_batch_that_no_host_took_keeps_its_workload(line):
    (workload,) = line.submit().add(A, B).kueue("admitted").kueue("preempted").workloads()
    assert (line.pod(A), line.pod(B), "admission" in workload["status"]) == (None, None, False)
    assert [kueue.holds(workload, kind) for kind in ("QuotaReserved", "Admitted", "Requeued")] == [False, False, True]
    assert (line.add(A, B).kueue("admitted").started(), line.sizes()) == ([A, B], [2])


def test_an_evicted_gang_gathers_anew(line):
    def add(*tasks):
        return line.add(*tasks, change=lambda pod: pod.annotated({"caulk/min-size": "2"})).settle()

    line.submit()
    add(f"{A}(0)", f"{B}(0)").kueue("admitted").report(Pod.main_running, f"{A}(0)").kueue("preempted")
    line.report(killed, f"{A}(0)").settle()
    assert add(f"{B}(0)").sizes() == []
    line.nodes("Failed", f"{A}(0)")
    assert add(f"{A}(1)").sizes() == [2]


def test_a_preempted_workflow_waits_again_under_the_same_workload(line):
    running(line, "workflow").kueue("preempted").report(killed, A, B).add(C).settle()
    (workload,) = line.workloads()
    assert (workloads.state(workload).name, C in line.started()) == ("WAITING", False)
    assert C in line.kueue("admitted").started()


@pytest.mark.parametrize("by", ["stage", "workflow"])
def test_a_deactivated_workload_stops_its_pods_and_their_retries(line, by):
    first = (f"{A}(0)", f"{B}(0)")
    line.submit(by).nodes("Running", A, B, type="Retry").add(*first).kueue("admitted").report(Pod.main_running, *first)
    line.kueue("deactivated").report(killed, *first).nodes("Failed", *first).add(f"{A}(1)").settle()
    (workload,) = line.workloads()
    assert [kueue.holds(workload, kind) for kind in ("QuotaReserved", "Requeued", "Finished")] == [False] * 3
    assert line.started() == line.stopped() == [*first]
    assert line.why().startswith("Deactivated: ")


def test_a_deactivated_batch_holds_no_other_task_back(line):
    line.submit().add("a").kueue("admitted").report(Pod.main_running, "a").kueue("deactivated").report(killed, "a")
    assert line.add("onExit").settle().sizes() == [1, 1]
    assert line.nodes("Failed", "a").settle().sizes() == [1]


def test_a_workload_that_vanished_is_an_eviction(line, cluster):
    cluster.delete("Workload", line.namespace, workloads.name(running(line).workloads()[0]))
    assert line.settle().stopped() == [A, B]


def test_a_pause_stops_no_pod_but_keeps_releasing(line):
    running(line)
    with line.database.write() as connection:
        pauses.add(connection, [pauses.Pause("", "", "ada", "", 0)])
    assert (line.kueue("preempted").settle(later=999).stopped(), line.sizes()) == ([], [2])
    assert "next" in line.add("next").kueue("admitted").started()


@pytest.fixture
def lanes(line, redis_server):
    return Lanes(line.cluster, line.namespace, str(line.database.url), redis_server.url)


def test_a_pod_evicted_in_init_is_made_again_and_its_host_is_not_blamed(line, lanes):
    line.submit().add(A).kueue("admitted").report(
        lambda pod: pod.containers("Pending", init=running_container()), A
    ).kueue("preempted")
    line.report(lambda pod: pod.containers("Failed", init=ended(143)).status(reason="DeadlineExceeded"), A)
    lanes.rescue(line.pods[A])
    assert (line.pod(A), lanes.verdict(line.pods[A])) == (None, ("intended", "EvictedByKueue"))
    with line.database.read() as connection:
        assert tallies.hosts(connection, 0) == []


def test_a_pod_evicted_after_main_started_is_not(line, lanes):
    running(line).kueue("preempted").report(killed, A)
    lanes.rescue(line.pods[A])
    assert line.pod(A)


@pytest.mark.parametrize("others", [[], ["workflows.argoproj.io/status"]], ids=["alone", "beside Argo's"])
def test_kueues_finalizer_does_not_defeat_a_rescue(lanes, cluster, others):
    pod = Pod(lanes.workflow()).meta(finalizers=["kueue.x-k8s.io/managed", *others]).lost_in_init().create(cluster)
    lanes.rescue(pod)
    assert lanes.live(pod) is None


def test_kueues_own_eviction_is_no_hosts_fault(lanes, cluster):
    stopped = [{"type": "TerminationTarget", "status": "True", "reason": "WorkloadEvictedDueToPreempted"}]
    pod = Pod(lanes.workflow()).lost_in_init().status(conditions=stopped).create(cluster)
    lanes.rescue(pod)
    assert (lanes.verdict(pod), lanes.row(pod).host_fault) == (("left", "EvictedByKueue"), False)
