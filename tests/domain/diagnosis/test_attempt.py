"""One attempt, from its pod or its node. The messages follow public reports, and the blames are model-labelled."""

import pytest

from caulk.config.starts import StartSettings
from caulk.domain import queue_labels
from caulk.domain.diagnosis.attempt import Observed, diagnose
from caulk.domain.snapshot import Seen
from caulk.domain.times import to_seconds
from tools.lab.builders import CREATED, ENDED, STARTED, Pod, Workflow, ended, placeholder, running

CATALOGUE = StartSettings().catalogue
LATER = "2026-01-01T00:01:00Z"
POD = Pod()


def told(pod=None, **more):
    found = diagnose(Observed(pod and pod.trimmed(), **more), CATALOGUE)
    return found and f"{found.state} {found.blame} {found.cause}"


def failed(main, wait=None, pod=POD, **others):
    return pod.containers("Failed", init=ended(), wait=wait or ended(), main=main, **others)


def waits(reason, message=""):
    main = {"state": {"waiting": {"reason": reason, "message": message}}}
    return POD.containers("Pending", init=ended(), wait=running(), main=main)


def condition(pod, kind, status, **fields):
    return pod.status(conditions=[{"type": kind, "status": status, **fields}])


def unscheduled(message):
    return condition(Pod(host="").erased(), "PodScheduled", "False", reason="Unschedulable", message=message)


def deleted(pod, at):
    return pod.meta(deletionTimestamp=at, deletionGracePeriodSeconds=0)


def wait_says(message):
    return failed(ended(), ended(1, message=message))


KILLED = failed(ended(137), ended(137))
READY = running() | {"ready": True}
SET = POD.spec(containers=[{"name": "wait"}, {"name": "a"}, {"name": "b"}])
PULL = 'failed to pull and unpack image "r.example/timeout-503:v1": '
PODS = {
    "healthy": (POD.main_running(), None),
    "succeeded": (POD.main_ended(), None),
    "in init": (POD, None),
    "deleted before its task started": (deleted(POD, STARTED), None),
    "exit code": (POD.main_ended(3), "failed task ExitCode"),
    "exit code, while wait still runs": (POD.containers("Running", main=ended(1)), "failed task ExitCode"),
    "segmentation fault": (POD.main_ended(139), "failed task Crashed"),
    "no such command, by the shell": (POD.main_ended(127), "failed spec CommandNotFound"),
    "no such command, by the emissary": (
        failed(ended(64, message='failed to find name in PATH: exec: "pyton": executable file not found in $PATH')),
        "failed spec CommandNotFound",
    ),
    "memory limit": (failed(ended(137, "OOMKilled")), "failed task OutOfMemory"),
    "137 alone": (POD.main_ended(137), "failed task Killed"),
    "137 with wait": (KILLED, "failed unknown KilledFromOutside"),
    "143 alone": (POD.main_ended(143), "failed unknown KilledFromOutside"),
    "143 after a deletion": (deleted(POD.main_ended(143), STARTED), "failed person PodDeleted"),
    "1 after a deletion": (deleted(POD.main_ended(1), STARTED), "failed person PodDeleted"),
    "137, then cleaned up": (deleted(POD.main_ended(137), LATER), "failed task Killed"),
    "1, cleaned up in the same second": (deleted(POD.main_ended(1), ENDED), "failed task ExitCode"),
    "being deleted": (deleted(POD.main_running(), STARTED), "failed person PodDeleted"),
    "spot loss": (KILLED.status(reason="Terminated").disrupted("TerminationByKubelet"), "failed host HostShutdown"),
    "drain": (deleted(POD.main_ended(143).disrupted("EvictionByEvictionAPI"), STARTED), "failed host Disrupted"),
    "taint": (KILLED.disrupted("DeletionByTaintManager"), "failed host Disrupted"),
    "tainted device": (KILLED.disrupted("DeletionByDeviceTaintManager"), "failed host Disrupted"),
    "host removed": (POD.main_running().status(phase="Failed").disrupted("DeletionByPodGC"), "failed host HostLost"),
    "preempted": (KILLED.disrupted("PreemptionByScheduler"), "failed capacity Preempted"),
    "preempted by the kubelet": (KILLED.status(reason="Preempting"), "failed capacity Preempted"),
    "drained after it had failed": (
        condition(
            POD.main_ended(1), "DisruptionTarget", "True", reason="EvictionByEvictionAPI", lastTransitionTime=LATER
        ),
        "failed task ExitCode",
    ),
    "its own storage, with a condition": (
        KILLED.status(reason="Evicted", message='Usage of EmptyDir volume "w" exceeds').disrupted(
            "TerminationByKubelet"
        ),
        "failed task OwnStorageLimit",
    ),
    "reboot": (failed(ended(255, "Unknown"), ended(255, "Unknown")), "failed host ContainerLost"),
    "reboot after its own failure": (failed(ended(2), ended(255, "Unknown")), "failed task ExitCode"),
    "lost, but known to have run out of memory": (
        failed(placeholder() | {"lastState": ended(137, "OOMKilled")["state"]}),
        "failed task OutOfMemory",
    ),
    "silent host": (
        condition(POD.containers("Running", wait=READY, main=READY), "Ready", "False"),
        "stuck host HostLost",
    ),
    "deadline": (KILLED.status(reason="DeadlineExceeded"), "failed task DeadlineExceeded"),
    "Kueue's eviction, which caulk carries out by a deadline": (
        KILLED.status(reason="DeadlineExceeded").annotated({queue_labels.EVICTED: f"{ENDED} Preempted"}),
        "failed capacity EvictedByKueue",
    ),
    "Kueue's own eviction": (condition(KILLED, "TerminationTarget", "True"), "failed capacity EvictedByKueue"),
    "upload": (wait_says("failed to put file: We encountered an internal error"), "failed service ArtifactStoreFault"),
    "store down": (wait_says("dial tcp 10.0.0.9:9000: i/o timeout"), "failed service ArtifactStoreFault"),
    "output not written": (
        wait_says("open /var/run/argo/outputs/artifacts/tmp/m.txt.tgz: no such file or directory"),
        "failed task MissingOutput",
    ),
    "output not written because main failed": (
        failed(ended(2), ended(1, message="failed to put file")),
        "failed task ExitCode",
    ),
    "executor's rights": (
        wait_says('workflowtaskresults.argoproj.io is forbidden: User "system:serviceaccount:a:default" cannot create'),
        "failed spec MissingRights",
    ),
    "executor without a word": (wait_says(""), "failed unknown ExecutorFailed"),
    "sidecar that Argo killed": (
        POD.adding("db").containers("Running", wait=running(), main=ended(), db=ended(137)),
        None,
    ),
    "sidecar that failed": (failed(ended(), pod=POD.adding("db"), db=ended(3)), "failed task ExitCode"),
    "member of a set, and one that waited for it": (
        SET.containers("Failed", a=ended(64, message='dependency "b" exited with non-zero code: 127'), b=ended(127)),
        "failed spec CommandNotFound",
    ),
    "init-less supervisor": (
        POD.initless().containers(
            "Failed", main=ended(65), supervisor=ended(1, message="artifact a failed to load: 404")
        ),
        "failed spec MissingInput",
    ),
    "no such tag": (waits("ErrImagePull", PULL + "r.example/a:v1: not found"), "stuck spec ImageNotFound"),
    "bad name": (waits("InvalidImageName"), "stuck spec ImageNotFound"),
    "private image": (waits("ImagePullBackOff", PULL + "401 Unauthorized"), "stuck spec ImageAccessDenied"),
    "rate limit": (waits("ErrImagePull", PULL + "429 Too Many Requests"), "stuck service RegistryUnavailable"),
    "registry down": (waits("ErrImagePull", PULL + "503 Service Unavailable"), "stuck service RegistryUnavailable"),
    "full disk": (waits("ErrImagePull", PULL + "no space left on device"), "stuck host HostDiskFull"),
    "bare back-off": (waits("ImagePullBackOff", 'Back-off pulling image "a"'), "stuck spec ImagePullFailed"),
    "no Secret": (waits("CreateContainerConfigError", 'secret "s3" not found'), "stuck spec MissingReference"),
    "root": (waits("CreateContainerConfigError", "container has runAsNonRoot"), "stuck spec BadContainerSpec"),
    "no command": (waits("CreateContainerError", "no command specified"), "stuck spec BadContainerSpec"),
    "runtime hangs": (waits("CreateContainerError", "context deadline exceeded"), "stuck host StuckOnHost"),
    "no room": (unscheduled("0/9 nodes are available: 9 Insufficient cpu."), "stuck capacity Unschedulable"),
    "no claim": (unscheduled('persistentvolumeclaim "data" not found'), "stuck spec MissingReference"),
    "queued": (POD.erased().spec(schedulingGates=[{"name": "caulk/queue"}]), "stuck capacity WaitingForKueue"),
    "gated": (POD.erased().spec(schedulingGates=[{"name": "acme.com/x"}]), "stuck capacity Gated"),
}


@pytest.mark.parametrize(("pod", "expected"), PODS.values(), ids=PODS)
def test_a_pod(pod, expected):
    assert told(pod) == expected


NODES = {
    "main: OOMKilled (exit code 137)": "task OutOfMemory",
    "OOMKilled": "task OutOfMemory",
    "Error (exit code 137)": "unknown KilledFromOutside",
    "init: Unknown (exit code 255)": "host ContainerLost",
    "pod deleted": "unknown PodVanished",
    "Pod was terminated in response to imminent node shutdown.": "host HostShutdown",
    "The node was low on resource: memory. Threshold quantity: 100Mi": "host Evicted",
    "Pod ephemeral local storage usage exceeds the total limit of containers 2Gi.": "task OwnStorageLimit",
    "Pod Allocate failed due to no healthy devices present": "host KubeletRefused",
    "Pod was active on the node longer than the specified deadline": "task DeadlineExceeded",
    "Step exceeded its deadline": "task DeadlineExceeded",
    "workflow shutdown with strategy:  Terminate": "person Stopped",
    "wait: Error (exit code 64): failed to put file: Access Denied.": "service ArtifactStoreFault",
    "init: Error (exit code 1): artifact in failed to load: The specified key does not exist.": "spec MissingInput",
    "init: Error (exit code 1): artifact in failed to load: connection refused": "service ArtifactStoreFault",
    'pods "a" is forbidden: exceeded quota: gpu, requested: 1': "capacity QuotaExceeded",
    'admission webhook "q" denied the request: pods "a" is forbidden: exceeded quota: q': "capacity QuotaExceeded",
    'pods "a" is forbidden: failed quota: q: must specify limits.cpu': "spec PodRejected",
    'pods "a" is forbidden: error looking up service account: serviceaccount "x" not found': "spec MissingReference",
    'Pod "a" is invalid: spec.containers[1].image: Required value': "spec PodRejected",
    'Internal error occurred: failed calling webhook "m.example": connection refused': "service APIServerFault",
    "etcdserver: request is too large": "spec InvalidWorkflow",
    "Unable to resolve: {{tasks.a.outputs.parameters.x}}": "spec UnresolvedReference",
    'workflowtemplates.argoproj.io "x" not found': "spec InvalidWorkflow",
    "withParam value could not be parsed as a JSON list: x: unexpected end of JSON input": "spec InvalidWorkflow",
    "You need to configure artifact storage": "service ArgoFault",
    "unexpected end of JSON input": "unknown Unknown",
    "workflows must use workflowTemplateRef to be executed": "spec InvalidWorkflow",
    "may not change when the controller is set `templateReferencing: Secure`": "spec InvalidWorkflow",
    'failed to look-up entrypoint/cmd for image "a": unexpected status code 503': "service RegistryUnavailable",
    'failed to look-up entrypoint/cmd for image "a": x509: unknown authority': "service RegistryUnavailable",
    'failed to look-up entrypoint/cmd for image "a": UNAUTHORIZED': "spec ImageNotFound",
    "Error (exit code 1): failed to put file: Access Denied": "service ArtifactStoreFault",
    'Error (exit code 64): failed to read exit-code of dependency "a"': "service ArgoFault",
    "task 'a' errored: failed to resolve {{tasks.b.outputs.parameters.x}}": "spec UnresolvedReference",
    "words that nobody has seen": "unknown Unknown",
    "main: Error (exit code 1): The node was low on resource: memory": "task ExitCode",
    "main: Error (exit code 1): Stopped with strategy 'Stop'": "task ExitCode",
}


@pytest.mark.parametrize(("message", "expected"), NODES.items(), ids=NODES)
def test_a_node_whose_pod_is_gone(message, expected):
    assert told(node={"type": "Pod", "phase": "Failed", "message": message}) == f"failed {expected}"


WRITTEN = {
    "RuntimeError: CUDA error: uncorrectable ECC error encountered": "host GPUHardwareFault",
    "NVRM: Xid (PCI:0000:3b:00): 79, pid=0": "host GPUHardwareFault",
    "Unable to determine the device handle for GPU 0000:3B:00.0: GPU is lost": "host GPUHardwareFault",
    "NVRM: Xid (PCI:0000:3b:00): 31, pid=7, MMU Fault": "task ExitCode",
    "Volatile Uncorr. ECC: 0, uncorrectable ECC errors: 0": "task ExitCode",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB": "task GPUOutOfMemory",
    "RuntimeError: CUDA error: device-side assert triggered": "task GPUCodeFault",
    "RuntimeError: No CUDA GPUs are available": "host GPUNotVisible",
    "CUDA driver version is insufficient for CUDA runtime version": "spec DriverTooOld",
    "OSError: [Errno 28] No space left on device": "task DiskFull",
    "failed to execute component: failed to create task: rpc error: code = Unavailable": "service MetadataUnavailable",
    "ConnectionError: connection refused": "task ExitCode",
}


@pytest.mark.parametrize(("line", "expected"), WRITTEN.items(), ids=WRITTEN)
def test_what_a_task_wrote_is_marked_as_its_own(line, expected):
    logged = Observed(POD.main_ended(1).trimmed(), log=f"step 9\n{line}\nError: exit status 1")
    on_node = Observed(node={"phase": "Failed", "message": f"main: Error (exit code 1): {line}"})
    for observed in (logged, Observed(failed(ended(1, message=line)).trimmed()), on_node):
        found = diagnose(observed, CATALOGUE)
        assert f"{found.blame} {found.cause}" == expected
        assert found.self_reported == (found.cause != "ExitCode")
        assert [each.text for each in found.evidence if each.self_reported] == [line]


def test_the_kubelets_word_outweighs_the_tasks():
    assert told(failed(ended(137, "OOMKilled")), log="GPU has fallen off the bus") == "failed task OutOfMemory"


def test_a_task_that_finds_no_gpu_may_have_asked_for_none():
    pod = POD.asking({}).main_ended(1)
    assert told(pod, log="RuntimeError: Found no NVIDIA driver on your system") == "failed spec NoGPURequested"


def test_a_driver_is_kfps_unless_its_log_shows_a_bad_input():
    pod = Pod(task="fit-driver").labelled({"pipelines.kubeflow.org/v2_component": "true"}).main_ended(1)
    assert told(pod) == "failed service DriverFailed"
    assert told(pod, log="KFP driver: failed to resolve inputs: n") == "failed spec BadPipelineInput"


def event(reason, message="", at=CREATED):
    return {"reason": reason, "message": message, "lastTimestamp": at}


def test_events_explain_only_the_step_at_which_the_pod_still_is():
    creating = POD.containers("Pending")
    secret = event("FailedMount", 'MountVolume.SetUp failed for volume "a" : secret "a" not found')
    timeout = event("FailedMount", "Unable to attach or mount volumes: timed out", LATER)
    assert told(creating, events=[secret, timeout]) == "stuck spec MissingReference"
    assert told(creating, events=[event("FailedAttachVolume", "Multi-Attach")]) == "stuck service VolumeUnavailable"
    assert told(creating, events=[event("FailedScheduling")]) is None
    assert told(creating, events=[secret, event("Pulling", at=LATER)]) is None
    assert told(POD, events=[secret]) is None
    assert (
        told(waits("ImagePullBackOff"), events=[event("Failed", "i/o timeout")]) == "stuck service RegistryUnavailable"
    )


def test_a_pod_that_gives_no_reason_is_stuck_only_after_a_while():
    creating, start = POD.containers("Pending"), to_seconds(CREATED)
    assert told(creating, now=start + 60) is None
    assert told(creating, now=start + 3600) == "stuck unknown NotStarting"
    node = {"phase": "Pending", "message": "ContainerCreating", "startedAt": CREATED}
    assert [told(node=node, now=start + late) for late in (60, 3600)] == [None, "stuck unknown NotStarting"]


def test_it_says_what_would_have_helped_only_if_nobody_looked():
    pod = POD.main_ended(1).trimmed()
    assert diagnose(Observed(pod), CATALOGUE).lacks == "logs"
    assert diagnose(Observed(pod, log=""), CATALOGUE).lacks is None


def test_a_pod_that_vanished_is_explained_by_its_events_or_not_at_all():
    node = {"phase": "Error", "message": "pod deleted"}
    assert told(POD.main_running(), gone=True) == "failed unknown PodVanished"
    assert told(POD.main_running(), gone=True, node=node) == "failed unknown PodVanished"
    assert told(node=node, events=[event("Preempted")]) == "failed capacity Preempted"
    assert told(deleted(POD.main_running(), STARTED), node=node) == "failed person PodDeleted"


def test_a_stop_explains_a_signal_but_not_a_failure_that_came_before():
    stopped = Workflow().spec(shutdown="Terminate").obj
    assert told(POD.main_ended(143), workflow=stopped) == "failed person Stopped"
    assert told(POD.main_ended(137), workflow=stopped) == "failed task Killed"
    late = {"phase": "Failed", "message": "workflow shutdown with strategy:  Stop", "finishedAt": LATER}
    assert told(POD.main_ended(1), workflow=stopped, node=late) == "failed task ExitCode"
    assert told(POD.main_ended(1), workflow=stopped, node=late | {"finishedAt": STARTED}) == "failed person Stopped"


def test_kfp_stops_a_run_by_giving_it_no_time():
    node, workflow = (
        {"phase": "Failed", "message": "Step exceeded its deadline"},
        Workflow().spec(activeDeadlineSeconds=0),
    )
    assert told(POD.main_ended(143), node=node, workflow=workflow.obj) == "failed person Stopped"


def test_a_daemon_that_argo_killed_has_not_failed():
    assert told(POD.main_ended(143), node={"phase": "Succeeded"}, seen=Seen(True, True)) is None
