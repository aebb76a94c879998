"""Which endings are recovered, and what is said of them."""

import json
import random
from dataclasses import replace

import pytest

from caulk.domain import markers, pods, recovery, repeatable, times
from caulk.domain.derive.fold import Fold
from caulk.domain.diagnosis.attempt import Observed, diagnose
from caulk.domain.snapshot import Seen, Snapshot
from caulk.features.recover.logic import rule
from caulk.features.resubmit.logic import rule as resubmit
from tests.bench.recover.script import OF_HOSTS, OF_TASKS, XID
from tests.support.driving.offline import lines
from tests.support.driving.wired import Settings
from tests.support.objects.pipelines import Compiled, Group, Task
from tools.lab.builders import ARGO, ENDED, Pod, Result, Workflow, ended, placeholder, running, start_error, waiting

SETTINGS = Settings()
NOW, RAN = times.to_seconds(ENDED) + 1, Seen(init_finished=True, main_started=True)
YES, NO = ({repeatable.LABEL: value} for value in ("true", "false"))
CAUSES = {
    "shutdown": "HostShutdown",
    "preemption": "Preempted",
    "drain": "Disrupted",
    "pressure": "Evicted",
    "reboot": "ContainerLost",
    "reboot-refused": "KubeletRefused",
    "lost-host": "HostLost",
    "gpu": "GPUHardwareFault",
}


def ending(kind, workflow=None):
    return Pod(workflow).erased().status(**(OF_HOSTS | OF_TASKS)[kind].status)


def decide(pod, workflow=None, seen=RAN, **more):
    found = Snapshot(NOW, pod.trimmed(), seen, workflow and workflow.trimmed(), **more)
    return recovery.decide(found, SETTINGS.catalogue)


def verdict(*args, **options):
    judged = decide(*args, **options)
    return judged and (judged.verdict.act, judged.verdict.reason)


def marked(pod):
    return pod.status(message=str(recovery.mark_of(pod.trimmed(), decide(pod.repeatable()).diagnosis)))


def told(pod=None, node=None, workflow=None, **more):
    observed = Observed(pod and pod.trimmed(), node or {}, workflow and workflow.trimmed(), **more)
    return diagnose(observed, SETTINGS.catalogue)


@pytest.mark.parametrize("kind", CAUSES)
def test_a_host_fault_is_recovered_only_with_the_label(kind):
    assert (verdict(ending(kind).repeatable()), verdict(ending(kind))) == ((True, CAUSES[kind]), None)
    assert decide(ending(kind).repeatable()).verdict.host_fault == (kind != "gpu")


@pytest.mark.parametrize("kind", OF_TASKS)
def test_the_tasks_own_fault_is_left(kind):
    assert verdict(ending(kind).repeatable())[0] is False


@pytest.mark.parametrize(
    ("on_pod", "on_workflow", "recovered"),
    [({}, YES, True), (YES, NO, True), (NO, YES, False), ({}, NO, False), ({repeatable.LABEL: "no"}, YES, False)],
)
def test_the_pods_word_wins(on_pod, on_workflow, recovered):
    workflow = Workflow().labelled(on_workflow)
    assert bool(verdict(ending("shutdown", workflow).labelled(on_pod), workflow)) == recovered


@pytest.mark.parametrize("version", ["2.2", "2.5"])
def test_a_label_that_kfp_gave_to_every_task_counts_for_its_own_only(version):
    def consent(compiled):
        found = {
            node: repeatable.of_pod(compiled.pod(node).trimmed(), compiled.workflow.trimmed())
            for node in compiled.tasks
        }
        return {node.split(".")[-2]: said for node, said in found.items()}

    leaking = Compiled({"a": Task(YES), "b": Task(), "c": Task(NO)}, version=version)
    assert repeatable.LABEL in leaking.pod("b").obj["metadata"]["labels"]
    assert consent(leaking) == {"a": "true", "b": None, "c": "false"}
    nested = {"a": Group({"first": Task()}), "b": Group({"looped": Task(YES)}, loop=True), "c": Task(YES, retry=True)}
    assert consent(Compiled(nested, version=version)) == {"first": None, "looped": "true", "c": "true"}


def test_a_host_fault_does_not_outweigh_memory_a_stop_or_a_deadline():
    pod = ending("shutdown").repeatable()
    starved = pod.status(**ending("out-of-memory").obj["status"])
    assert verdict(starved) == (False, "OutOfMemory")
    assert verdict(pod, Workflow().spec(shutdown="Stop")) == (False, "StoppedOnPurpose")
    assert verdict(ending("gpu").repeatable(), Workflow().spec(activeDeadlineSeconds=8)) == (False, "DeadlineExceeded")
    assert verdict(pod, Workflow().spec(activeDeadlineSeconds=60))[0]


@pytest.mark.parametrize("why", ["TerminationByKubelet", "PreemptionByScheduler", "DeletionByPodGC"])
def test_nor_the_pods_own_deadline(why):
    assert verdict(ending("deadline").disrupted(why).repeatable()) == (False, "DeadlineExceeded")


def test_an_exit_handler_outlives_a_stop_but_not_a_termination():
    pod = ending("shutdown").repeatable().labelled({ARGO + "on-exit": "true"})
    assert [verdict(pod, Workflow().spec(shutdown=how))[0] for how in ("Stop", "Terminate")] == [True, False]


def test_a_pod_that_has_not_failed_since_its_start_gets_no_verdict():
    pod = Pod().repeatable()
    unsaved = pod.containers("Failed", init=ended(), wait=ended(1), main=ended())
    unstarted = pod.containers("Failed", init=ended(), wait=ended(), main=start_error())
    others = (pod, pod.main_running(), pod.main_ended(), pod.lost_in_init(), pod.refused(), unsaved, unstarted)
    assert [verdict(each, seen=Seen()) for each in others] == [None] * len(others)


def test_a_pod_that_vanished_is_recovered_only_if_the_cluster_says_why():
    pod = Pod().repeatable().main_running().meta(deletionTimestamp=ENDED)
    assert verdict(pod.disrupted("DeletionByTaintManager"), pod_gone=True) == (True, "Disrupted")
    assert verdict(pod, pod_gone=True) == (False, "PodDeleted")


@pytest.mark.parametrize("kind", CAUSES)
def test_the_diagnosis_is_the_same_with_the_marker_and_outlives_the_pod(kind):
    pod = ending(kind).repeatable()
    message = marked(pod).obj["status"]["message"]
    assert message.startswith(f"caulk/host-fault: {CAUSES[kind]}")
    assert marked(marked(pod)).obj == marked(pod).obj
    node = {"type": "Pod", "phase": "Failed", "message": message}
    assert told(marked(pod), node, seen=RAN) == told(pod, node, seen=RAN)
    for found in (told(node=node), told(pod.main_running(), node, gone=True)):
        assert (found.cause, found.self_reported) == (CAUSES[kind], kind == "gpu")
        assert "would have saved" not in found.advice
    assert (XID in told(node=node).message) == (kind == "gpu")


def test_a_marker_that_the_task_wrote_is_no_marker():
    node = {"type": "Pod", "phase": "Failed", "message": f"main: Error (exit code 1): {markers.MARKER}HostShutdown"}
    assert told(node=node).cause == told(ending("forged-marker"), node).cause == "ExitCode"


def test_the_advice_names_the_label_only_where_it_would_have_helped():
    def advises(*args, **options):
        return 'caulk/repeatable: "true"` would have saved the run' in told(*args, **options).advice

    node = {"type": "Pod", "phase": "Failed", "message": "Unknown (exit code 255)", "outputs": {"exitCode": "255"}}
    assert all(advises(ending(kind), seen=RAN) for kind in CAUSES)
    assert advises(node=node, workflow=Workflow())
    assert not advises(node=node, workflow=Workflow().labelled(YES))
    assert not advises(ending("shutdown"), workflow=Workflow().labelled(YES))
    others = (ending("shutdown").repeatable("false"), ending("exit-code"), Pod().lost_in_init())
    assert not any(map(advises, others))


def test_no_pod_is_both_resubmitted_and_recovered_and_a_marker_changes_no_verdict():
    chance, acted = random.Random(1), [0, 0]
    states = [waiting(), running(), placeholder(), start_error(), ended(1, message=XID), ended(255, "Unknown")]
    states += [ended(), ended(1), ended(137), ended(137, "OOMKilled")]
    for _ in range(1500):
        init = chance.choice([ended(), chance.choice(states)])
        pod = Pod().repeatable().containers("Failed", init=init, wait=chance.choice(states), main=chance.choice(states))
        pod = chance.choice([pod, pod, pod.refused(), pod.status(reason="Evicted"), pod.disrupted("DeletionByPodGC")])
        seen = Seen(*(chance.random() < 0.2 for _ in range(4)))
        found = Snapshot(NOW, pod.trimmed(), seen)
        deletes, judged = resubmit.decide(found, SETTINGS.judging).act, recovery.decide(found, SETTINGS.catalogue)
        recovers = bool(judged and judged.verdict.act)
        assert not (deletes and recovers), json.dumps(pod.obj["status"])
        if recovers:
            again = replace(found, pod=pod.status(message=str(recovery.mark_of(found.pod, judged.diagnosis))).trimmed())
            assert recovery.decide(again, SETTINGS.catalogue).diagnosis == judged.diagnosis
            assert not resubmit.decide(again, SETTINGS.judging).act
            assert not pods.ran_out_of_memory(found.pod)
        acted = [acted[0] + deletes, acted[1] + recovers]
    assert min(acted) > 20


def test_marking_goes_on_while_a_retry_still_rests_on_the_message():
    def is_done(workflow, task="train(0)", labels=None):
        return rule.argo_is_done(Pod(workflow, task).labelled(labels or {}).trimmed(), workflow.trimmed())

    backing_off = Workflow().node("train", "Running", "Retry").node("train(0)", "Failed")
    assert not is_done(backing_off)
    assert not is_done(Workflow().node("train", "Running"), "train")
    assert is_done(backing_off, labels={ARGO + "completed": "true"})
    assert is_done(backing_off.node("train(1)"))
    assert is_done(backing_off.node("train", "Failed", "Retry"))
    assert is_done(backing_off.status(phase="Failed"))
    assert is_done(Workflow().node("train", "Failed"), "train")


def test_a_result_is_looked_at_although_argo_saw_its_executor_fail():
    (attempt,) = folded(ending("reboot")).attempts.values()
    assert rule.may_leave_its_result(attempt)
    workflow = Workflow().node("train", "Failed", taskResultSynced=True)
    assert rule.awaits_result(workflow.trimmed(), workflow.node_id())


def folded(pod):
    (fold := Fold()).add([pod.event()])
    return fold


def host(ready, since=0, taints=()):
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": times.to_text(since)}
    return recovery.Host({"spec": {"taints": [{"key": key} for key in taints]}, "status": {"conditions": [condition]}})


@pytest.mark.parametrize(
    ("found", "gone_since", "may_run"),
    [
        (recovery.Host(None), NOW, False),
        (recovery.Host(None), None, True),
        (recovery.Host(None, readable=False), 0, True),
        (host("Unknown"), 0, True),
        (host("Unknown", taints=["node.kubernetes.io/out-of-service"]), NOW, False),
        (host("True"), NOW - 10, True),
        (host("True", since=NOW - 10), 0, True),
        (host("True"), NOW - 200, False),
    ],
)
def test_a_silent_host_is_not_a_dead_one(found, gone_since, may_run):
    pod = Pod().main_running().disrupted("DeletionByTaintManager").trimmed()
    assert not recovery.kubelet_saw_it_end(pod)
    assert bool(recovery.may_be_running(pod, found, gone_since, NOW)) == may_run


def test_explain_has_a_row_only_for_a_labelled_pod_whose_main_failed(store):
    workflow = Workflow().labelled(YES)
    kinds = {"a": "shutdown", "b": "exit-code", "overruled": "shutdown"}
    made = [Pod(workflow, task).erased().status(**ending(kind).obj["status"]) for task, kind in kinds.items()]
    made[2] = made[2].labelled(NO)
    others = (Pod(workflow, "c").lost_in_init(), Pod(workflow, "d").main_ended(), Pod(Workflow("bare")).shut_down())
    rows = store.json("explain", "-f", "-", input=lines([workflow, *made, *others]))
    found = {row["task"]: (row["verdict"], row["reason"]) for row in rows if row["rule"] == "recover"}
    assert found == {"a": ("recover", "HostShutdown"), "b": ("leave", "ExitCode")}


@pytest.mark.parametrize(("kind", "provisional"), [("shutdown", True), ("gpu", True), ("exit-code", False)])
def test_what_a_dead_attempt_reported_is_not_final(store, kind, provisional):
    message = marked(ending(kind)).obj["status"]["message"] if kind == "gpu" else ""
    workflow = Workflow().node("train", "Failed", message=message)
    store.load(workflow, Result(workflow, score="0.5"), ending(kind, workflow).repeatable())
    assert [(row["value"], row["provisional"]) for row in store.json("outputs", "run")] == [("0.5", provisional)]


def test_all_does_not_include_the_rule():
    assert not Settings(act="all").enables("recover")
    assert Settings(act="recover").acts("recover")
