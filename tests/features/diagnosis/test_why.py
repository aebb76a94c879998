"""`why` on whole runs, from files and from the store. The expected blames are model-labelled."""

import json
import random
from pathlib import Path

import pytest
import yaml

from caulk.app import APP
from caulk.domain import queue_labels
from caulk.domain.encoding import dump
from caulk.engine.reader import Reader
from caulk.engine.wiring import Wiring
from caulk.store import schema
from tests.support.driving.offline import lines, recorded
from tools.lab import recordings
from tools.lab.builders import CREATED, ENDED, Pod, Workflow, ended, running

#: Argo's own fixtures stay out of the repository. They are tried too where they lie beside it.
ARGOS_OWN = Path(__file__).resolve().parents[4] / "shared/cases/argo-workflows"
EXIT = "main: Error (exit code 1)"
SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
STOP = "workflow shutdown with strategy:  Terminate"
NO_ROOM = "Unschedulable: 0/3 nodes are available: 3 Insufficient nvidia.com/gpu."


def minute(number):
    return f"2026-01-01T00:{number:02}:00Z"


def brief(rows):
    return [f"{row['task']} {row['state']} {row['blame']} {row['cause']}" for row in rows]


@pytest.fixture
def why(store):
    """What the objects give in a file, which must be what they give in the store."""

    def ask(*items):
        items = [item.version(number) for number, item in enumerate(items, 1)]
        rows = store.json("why", "-f", "-", input=lines(items))
        store.clear()
        store.load(*items)
        assert store.json("why", "run") == rows
        return brief(rows)

    return ask


CASES = {
    "host": "admission-error-after-main-ran admission-no-healthy-mig argo-init-error-255 evicted-before-main-created "
    "evicted-main-used-to-run init-start-error-cgroup init-unknown-255 main-ran-then-unknown-255 main-start-error-nvml "
    "main-start-error-wait-hangs node-shutdown-in-init out-of-gpu rejected-disk-pressure rejected-node-affinity "
    "hook-overflowuid istio-proxy-beside-start-error istio-validation-race kai-fraction main-create-error-cdi-dra "
    "main-create-error-nvidiactl own-sidecar-named-istio-proxy preflight-nccl-failed rootfs-mount-race stuck-dra-mig "
    "stuck-no-ip",
    "task": "deadline-exceeded-in-init evicted-own-storage-limit init-oom-killed user-init-exit-1",
    "spec": "image-needs-newer-driver image-not-found launcher-command-not-found missing-input-artifact "
    "init-memory-limit-ebusy own-var-run-mount",
    "capacity": "preempted-in-init",
    "person": "workflow-terminated-in-init",
}


@pytest.mark.parametrize(("name", "blame"), [(name, blame) for blame, names in CASES.items() for name in names.split()])
def test_a_reported_pod(store, name, blame):
    (file,) = recordings.FOLDER.glob(f"*/{name}.json")
    case = json.loads(file.read_text())
    given = json.dumps(case.get("pod", case))
    (row,) = store.json("why", "-f", "-", input=given)
    assert (row["blame"], row["self_reported"]) == (blame, False)
    assert {(each["cause"], each["blame"]) for each in store.json("explain", "-f", "-", input=given)} == {
        (row["cause"], blame)
    }


RECORDED = {
    "argo-3.3-gpu-init-unattended": ["train failed host ContainerLost"],
    "argo-4.1-gpu-init-delete": ["train recovered host ContainerLost"],
    "argo-4.1-evicted-in-init-recreated": ["train recovered host Disrupted"],
    "argo-4.1-main-ran-unreported": ["train recovered host KubeletRefused"],
    "argo-4.1-outputs-compressed": ["train recovered task ExitCode"],
    "argo-4.1-refused": ["train failed capacity HostTooSmall"],
    "argo-4.1-start-error-delete": ["train recovered spec BadContainerSpec"],
    "argo-4.1-cache-hit": [],
    "kfp-2.2-cache-poisoned": ["make failed service PoisonedCache"],
    "kfp-v2/c": ["vanish failed task Killed", "die recovered task ExitCode", "train recovered host ContainerLost"],
    "kfp-v2/driver-failed": ["square failed service DriverFailed"] * 3,
}


@pytest.mark.parametrize("name", RECORDED)
def test_a_recording(store, name):
    rows = store.json("why", "-f", recordings.path(name))
    assert brief(rows) == RECORDED[name]
    store.ingest(recorded(name))
    assert [row for run in dict.fromkeys(row["workflow"] for row in rows) for row in store.json("why", run)] == rows


def test_every_run_that_argo_has_failed_gets_a_cause(store):
    runs = [json.loads(file.read_text()) for file in sorted(ARGOS_OWN.glob("*.json"))]
    for run in (Workflow().status(phase="Error").obj, *(run for run in runs if "name" in run.get("metadata", {}))):
        states = {row["state"] for row in store.json("why", "-f", "-", input=json.dumps(run))}
        if run["status"].get("phase") in ("Failed", "Error"):
            assert "failed" in states, run["metadata"]["name"]
        elif run["status"].get("phase") == "Succeeded":
            assert states <= {"recovered"}, run["metadata"]["name"]


def test_the_first_cause_comes_first_and_what_followed_is_left_out(why):
    run = (
        Workflow()
        .status(phase="Failed", message="child 'x' failed")
        .node("flaky(0)", "Failed", message=EXIT, finishedAt=minute(1))
        .node("flaky(1)", "Succeeded")
        .node("inner", "Failed", "DAG", message="template has failed or errored children and failFast enabled")
        .node("inner.a-peer", "Failed", message=f"{EXIT}: ncclRemoteError", finishedAt=minute(2))
        .node("inner.fit", "Failed", message=SHUTDOWN, finishedAt=minute(3))
        .node("inner.late", "Pending", message=NO_ROOM)
        .node("next", "Omitted", "Skipped", message="omitted: depends condition not met")
        .node("onExit", "Failed", message=EXIT, finishedAt=minute(4))
    )
    assert why(run) == ["fit failed host HostShutdown", "onExit failed task ExitCode", "flaky recovered task ExitCode"]


def test_an_earlier_try_counts_only_if_the_last_failed_alike(why):
    run = Workflow().status(phase="Failed")
    for number, message in enumerate((SHUTDOWN, EXIT, EXIT)):
        run = run.node(f"fit({number})", "Failed", message=message, finishedAt=minute(number))
    assert why(run) == [*["fit failed task ExitCode"] * 2, "fit recovered host HostShutdown"]


@pytest.mark.parametrize(
    "expecting", [{"name": "a", "continueOn": {"failed": True}}, {"name": "b", "depends": "a.Failed"}]
)
def test_a_failure_that_the_author_expects_comes_last(why, expecting):
    run = Workflow().spec(templates=[{"name": "dag", "dag": {"tasks": [expecting]}}]).status(phase="Failed")
    inside = {"boundaryID": run.node_id("in"), "message": EXIT}
    run = run.node("in", "Failed", "DAG", templateName="dag").node("in.b", "Succeeded")
    run = run.node("in.a", "Failed", finishedAt=minute(1), children=[run.node_id("in.b")], **inside)
    assert why(run) == ["a failed task ExitCode"]
    both = run.node("in.c", "Failed", finishedAt=minute(2), **inside)
    assert why(both) == ["c failed task ExitCode", "a recovered task ExitCode"]


def test_a_container_set_has_the_cause_of_the_member_that_failed_first(why):
    run = Workflow().node(
        "set", "Failed", message='b: Error (exit code 64): dependency "a" exited with non-zero code: 1'
    )
    run = run.node("set.a", "Failed", "Container", message="a: OOMKilled (exit code 137): ")
    assert why(run) == ["set failed task OutOfMemory"]


def test_a_group_can_have_a_cause_of_its_own(why):
    words = "withParam value could not be parsed as a JSON list: x"
    run = Workflow().status(phase="Error", message=words).node("in", "Error", "DAG", message=words)
    assert why(run.node("in.loop", "Error", "Skipped", message=words)) == ["loop failed spec InvalidWorkflow"]


HEADERS = {
    "failed spec InvalidWorkflow": Workflow().status(phase="Failed", message="invalid spec: template name x undefined"),
    "failed unknown Unknown": Workflow().status(phase="Failed"),
    "failed person WorkflowDeleted": Workflow().meta(deletionTimestamp=ENDED),
    "stuck person Suspended": Workflow().spec(suspend=True),
    "stuck capacity WaitingForKueue": Workflow().spec(suspend=True).annotated({queue_labels.SUSPENDED: "true"}),
    "stuck spec NoSuchQueue": Workflow().annotated({queue_labels.WAITING: "NoSuchQueue: gpu"}),
    "stuck capacity WaitingForLock": Workflow().status(message="Waiting for a/Mutex/m lock. Lock status: 0/1"),
    "stuck capacity ParallelismLimit": Workflow().status(message="because too many workflows are already running"),
    "stuck service ResultIncomplete": Workflow()
    .node("a", "Succeeded", finishedAt=ENDED)
    .status(taskResultsCompletionStatus={"a": False}),
    "stuck service NotPickedUp": Workflow().status(phase="", startedAt=None),
}


@pytest.mark.parametrize(("expected", "run"), HEADERS.items(), ids=HEADERS)
def test_the_workflow_itself(why, expected, run):
    assert why(run) == [f"None {expected}"]


def test_what_a_stopped_run_was_stuck_on_comes_first(why):
    run = Workflow().node("a", "Running").node("fit", "Pending", message=NO_ROOM)
    stopped = run.spec(shutdown="Terminate").status(phase="Failed", message="Stopped with strategy 'Terminate'")
    stopped = stopped.node("a", "Failed", message=STOP).node("fit", "Failed", message=STOP)
    stops = ["a failed person Stopped", "fit failed person Stopped"]
    assert why(run, stopped) == ["fit stuck capacity Unschedulable", *stops]
    assert why(run, run.node("fit", "Running"), stopped) == stops


def test_so_does_what_the_whole_workflow_waited_for(why):
    run = Workflow().status(phase="Pending", message="Waiting for a/Mutex/m lock. Lock status: 0/1")
    stopped = run.spec(shutdown="Stop").status(phase="Failed", message="Stopped with strategy 'Stop'")
    assert why(run, stopped) == ["None stuck capacity WaitingForLock", "None failed person Stopped"]


def test_a_deadline_that_ran_out_in_a_pull_is_the_pulls(why):
    def pulling(reason, message):
        return pod.containers(
            "Pending", init=ended(), main={"state": {"waiting": {"reason": reason, "message": message}}}
        )

    pod = Pod(run := Workflow())
    steps = pulling("ErrImagePull", "toomanyrequests"), pulling("ImagePullBackOff", "Back-off pulling image")
    late = pod.erased("Failed").status(reason="DeadlineExceeded")
    assert why(run, *steps, late) == ["train failed service RegistryUnavailable"]


@pytest.mark.parametrize("with_pods", [True, False])
def test_a_cause_survives_argo_retry_and_stays_on_its_attempt(store, why, with_pods):
    run = Workflow()
    first, second = Pod(run, host="gpu-1"), Pod(run, host="gpu-2").meta(creationTimestamp=minute(5))
    stopped = run.spec(activeDeadlineSeconds=0).status(phase="Failed")
    stopped = stopped.node("train", "Failed", message="Step exceeded its deadline", finishedAt=minute(1))
    again = run.status(phase="Failed").node("train", "Failed", message=EXIT, startedAt=minute(5), finishedAt=minute(6))
    pods = (first.main_ended(143), second.main_ended(1)) if with_pods else ()
    assert why(stopped, run, again, *pods) == ["train failed task ExitCode", "train recovered person Stopped"]
    assert [row["host"] for row in store.json("why", "run")] == (["gpu-2", "gpu-1"] if with_pods else [None, None])
    assert why(stopped, run, *pods[:1]) == ["train recovered person Stopped"]


def test_a_poisoned_hit_is_blamed_for_the_task_that_needed_its_outputs(why):
    run = Workflow().node("make", "Succeeded").node("use", "Error", message="Unable to resolve: tasks.make.outputs.x")
    hit = Pod(run, "make").main_ended().labelled({"pipelines.kubeflow.org/reused_from_cache": "true"})
    assert why(run, hit.annotated({"workflows.argoproj.io/outputs": ""})) == ["use failed service PoisonedCache"]


@pytest.mark.parametrize(
    ("reason", "message", "expected"),
    [
        ("WaitingForQuota", "insufficient unused quota for cpu", "capacity WaitingForKueue"),
        ("Pending", "current podset request (9) > maximum capacity (8)", "capacity NeverFits"),
        ("Misconfigured", "LocalQueue nope doesn't exist", "spec NoSuchQueue"),
    ],
)
def test_a_file_may_hold_the_workload(store, reason, message, expected):
    pod = Pod(host="").erased().spec(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    workload = {
        "kind": "Workload",
        "metadata": {"name": "w", "ownerReferences": [{"kind": "Pod", "uid": pod.uid}]},
        "status": {"conditions": [{"type": "QuotaReserved", "status": "False", "reason": reason, "message": message}]},
    }
    (row,) = store.json("why", "-f", "-", input=lines([pod, workload]))
    assert brief([row]) == [f"train stuck {expected}"]
    assert message in row["message"]


def test_a_cached_artifact_that_is_gone_is_the_caches_fault(why):
    run = Workflow().node("make", "Succeeded", outputs={"artifacts": [{"name": "make-out"}]})
    made = Pod(run, "make").main_ended()
    use = Pod(run, "use").containers("Failed", init=ended(1, message="artifact make-out failed to load: NoSuchKey"))
    assert why(run, made, use) == ["use failed spec MissingInput"]
    hit = made.labelled({"pipelines.kubeflow.org/reused_from_cache": "true"})
    assert why(run, hit, use) == ["use failed service StaleCache"]


def test_a_pod_of_no_workflow_is_diagnosed_too(store):
    pod = Pod().meta(labels={}, annotations={}, ownerReferences=[]).main_ended(1)
    assert brief(store.json("why", "-f", "-", input=lines([pod]))) == ["None failed task ExitCode"]


def test_the_ledgers_log_is_used_only_for_those_who_may_read_logs(store, monkeypatch):
    pod = Pod(run := Workflow()).containers("Failed", init=ended(1))
    store.load(run, pod)
    assert "log lines" in store.run("why", "run").stderr
    row = dict.fromkeys(("target", "reason", "message", "workflow", "node_id", "task", "budget"), "")
    row |= dict.fromkeys(("host_fault", "free", "first_try", "relapse", "unaided"), False)
    row |= {"rule": "resubmit", "action": "delete", "state": "left", "target_uid": pod.uid, "at": 1, "updated_at": 1}
    row |= {"namespace": "default", "workflow_uid": run.uid, "inputs": dump({"pod": pod.trimmed()})}
    with store.database.write() as connection:
        connection.execute(schema.ledger.insert().values(row | {"log": "failed to get file: SlowDown"}))
    (found,) = store.json("why", "run")
    assert (found["cause"], found["self_reported"], found["lacks"]) == ("ArtifactStoreFault", True, None)
    monkeypatch.setattr(Wiring, "database", store.database)
    reader = Reader(APP.wire(APP.settings()), sees_logs=lambda: False)
    for route in ("why", "verdicts"):
        assert "SlowDown" not in str(reader.ask(f"/workflows/{{workflow}}/{route}", workflow="run"))


def test_one_task_can_be_asked_about(store):
    store.load(Workflow().node("a", "Failed", message=EXIT).node("b", "Failed", message=SHUTDOWN).node("c", "Running"))
    assert brief(store.json("why", "run", "b")) == ["b failed host HostShutdown"]
    assert "c has not failed" in store.run("why", "run", "c").stderr
    assert store.run("why", "run", "d").exit_code == 1
    assert store.run("why").exit_code == 2
    assert yaml.safe_load(store.run("why", "run", "-o", "yaml").stdout) == store.json("why", "run")


def test_a_wide_loop_is_one_paragraph_and_a_tasks_text_stays_text(store):
    run = Workflow()
    pod = Pod(run, "fit").containers(
        "Failed", init=ended(), wait=running(), main=ended(1, message="\x1b[2JGPU is lost")
    )
    for item in range(5):
        run = run.node(f"shard({item}:x)", "Failed", message=EXIT, finishedAt=minute(1))
    shown = store.run("why", "-f", "-", input=lines([run, pod])).stdout
    assert "fit: failed, GPUHardwareFault (blame: host, by its own word)\n" in shown
    assert "The task wrote: \\x1b[2JGPU is lost" in shown
    assert "shard(0:x), shard(1:x), shard(2:x) and 2 more: failed, ExitCode (blame: task)\n" in shown
    assert "Cause: GPUHardwareFault" in store.run("explain", "-f", "-", input=lines([run, pod])).stdout


@pytest.mark.parametrize("seed", range(3))
def test_any_run_gives_ordered_rows_whatever_the_order_of_its_nodes(store, seed):
    rng = random.Random(seed)
    for _ in range(10):
        run = Workflow().status(phase=rng.choice(["Running", "Failed", "Succeeded"]))
        run = run.spec(shutdown="Stop") if rng.random() < 0.3 else run
        for name in ("a", "a(0)", "a(1)", "g", "g.b", "g.c", "g.b.onExit"):
            kind = rng.choice(["Pod", "Pod", "Pod", "Retry", "DAG", "Suspend", "Container"])
            phase = rng.choice(["Failed", "Error", "Pending", "Running", "Succeeded"])
            message = rng.choice(["", EXIT, SHUTDOWN, STOP, NO_ROOM, "pod deleted", "child 'x' failed"])
            run = run.node(name, phase, kind, message=message, finishedAt=rng.choice([CREATED, ENDED, None]))
        rows = store.json("why", "-f", "-", input=lines([run]))
        recovered = [row["state"] == "recovered" for row in rows]
        assert recovered == sorted(recovered)
        if run.obj["status"]["phase"] != "Running":
            assert all(recovered) == (run.obj["status"]["phase"] == "Succeeded")
        nodes = list(run.obj["status"]["nodes"].items())
        rng.shuffle(nodes)
        assert store.json("why", "-f", "-", input=lines([run.status(nodes=dict(nodes))])) == rows


def test_a_revived_failure_whose_node_had_no_end_time_is_listed_once(why):
    run = Workflow()
    first, second = Pod(run, host="gpu-1"), Pod(run, host="gpu-2").meta(creationTimestamp=minute(5))
    failed = run.status(phase="Failed").node("train", "Failed", message=EXIT, finishedAt=None)
    again = run.node("train", "Running", startedAt=minute(5))
    assert why(failed, again, first.main_ended(1), second.main_running()) == ["train recovered task ExitCode"]
