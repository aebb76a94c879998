import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caulk.domain.snapshot import Counts, Seen
from tests.support.driving.judging import judge
from tools.lab.builders import ENDED, Pod, Workflow, ended, placeholder, running, start_error, waiting

POD = Pod()
LOST = POD.lost_in_init()
CREATE = "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
RUNC = CREATE + "runc create failed: unable to start container process: "
HOOK = RUNC + "error during container init: error running hook #0: "
CLI = HOOK + "exit status 1, stdout: , stderr: nvidia-container-cli: "
AGAIN = {"restartCount": 1}
SIDECAR = POD.adding("proxy")
OPT_OUT = {"caulk/resubmit": "false"}


def table(cases):
    return pytest.mark.parametrize(("case", "reason"), cases.values(), ids=cases)


def killed(**status):
    return POD.containers("Failed", init=ended(137)).status(**status)


def after_init(**states):
    return POD.containers("Failed", **{"init": ended(), "wait": placeholder(), "main": placeholder(), **states})


@table(
    {
        "the host restarts during init": (LOST, "ContainerLost"),
        "the runtime forgets init": (POD.containers("Failed", init=placeholder()), "ContainerLost"),
        "the host restarts between wait and main": (after_init(wait=ended(255, "Unknown")), "ContainerLost"),
        "the GPUs are not advertised yet": (POD.refused(), "KubeletRefused"),
        "the device plugin is not back yet": (POD.refused("UnexpectedAdmissionError"), "KubeletRefused"),
        "no NUMA node has room": (POD.refused("TopologyAffinityError"), "KubeletRefused"),
        "the host is shutting down": (POD.refused("NodeShutdown"), "KubeletRefused"),
        "the host runs out of memory": (killed(reason="Evicted", message="The node was low on resource"), "Evicted"),
        "a spot host is reclaimed": (killed(reason="Terminated"), "HostShutdown"),
        "the host shuts down just after init": (after_init().status(reason="Terminated"), "HostShutdown"),
        "a critical pod needs the room": (killed(reason="Preempting"), "Preempted"),
        "the host is drained": (
            killed().disrupted("EvictionByEvictionAPI").meta(deletionTimestamp=ENDED),
            "Disrupted",
        ),
        "its device is tainted": (
            killed().disrupted("DeletionByDeviceTaintManager").meta(deletionTimestamp=ENDED),
            "Disrupted",
        ),
        "init cannot be started": (POD.containers("Pending", init=start_error()), "GPURuntimeFault"),
        "main and its sidecar both cannot be started": (
            SIDECAR.containers("Running", init=ended(), wait=running(), main=start_error(), proxy=start_error()),
            "GPURuntimeFault",
        ),
        "only Argo's finalizer is on the pod": (
            LOST.meta(finalizers=["workflows.argoproj.io/status"]),
            "ContainerLost",
        ),
    }
)
def test_a_pod_is_resubmitted_when(case, reason):
    verdict = judge(case)
    assert (verdict.act, verdict.reason) == (True, reason)


@table(
    {
        "it is healthy": (POD, "NoFailedStart"),
        "its image cannot be pulled": (POD.containers("Pending", init=waiting("ImagePullBackOff")), "NoFailedStart"),
        "it is being deleted and main reads waiting": (
            POD.initialized().meta(deletionTimestamp=ENDED),
            "NoFailedStart",
        ),
        "the kubelet will restart init": (LOST.spec(restartPolicy="OnFailure"), "NoFailedStart"),
        "main failed": (POD.main_ended(1), "MainStarted"),
        "the host restarts under main": (after_init(main=ended(255, "Unknown")), "MainStarted"),
        "a sidecar started beside a main that could not": (
            SIDECAR.containers("Running", init=ended(), wait=running(), main=start_error(), proxy=running()),
            "MainStarted",
        ),
        "a sidecar can still start": (SIDECAR.main_not_started(), "MainMayHaveStarted"),
        "the runtime timed out after telling main to run": (
            POD.main_not_started('failed to start containerd task "a1": context deadline exceeded'),
            "MainStarted",
        ),
        "the runtime has no record of anything after init": (after_init(), "MainMayHaveStarted"),
        "a host that was cut off comes back with no record": (
            after_init().disrupted("DeletionByTaintManager"),
            "MainMayHaveStarted",
        ),
        "init ran a second time before main could not start": (
            POD.containers("Running", init=ended() | AGAIN, wait=running(), main=start_error()),
            "MainMayHaveStarted",
        ),
        "its host is gone": (POD.status(phase="Failed").disrupted("DeletionByPodGC"), "MainMayHaveStarted"),
        "a restarted kubelet refuses it after init": (after_init().status(reason="NodeAffinity"), "MainMayHaveStarted"),
        "someone deleted it": (killed().meta(deletionTimestamp=ENDED), "StoppedOnPurpose"),
        "init failed by itself": (POD.containers("Failed", init=ended(1)), "InitFailed"),
        "init ran out of memory": (POD.containers("Failed", init=ended(137, "OOMKilled")), "OutOfMemory"),
        "its deadline ran out": (killed(reason="DeadlineExceeded"), "DeadlineExceeded"),
        "it outgrew its emptyDir": (
            killed(reason="Evicted", message='Usage of EmptyDir volume "x" exceeds the limit "1Gi".'),
            "OwnStorageLimit",
        ),
        "it asks for a forbidden sysctl": (POD.refused("SysctlForbidden"), "RefusedForItsSpec"),
        "another finalizer would keep it": (LOST.meta(finalizers=["example.com/keep"]), "FinalizerWillStay"),
        "it opts out": (LOST.annotated(OPT_OUT), "OptedOut"),
        "it is no task": (LOST.meta(labels={}, ownerReferences=[]), "NotATask"),
    }
)
def test_a_pod_is_left_when(case, reason):
    verdict = judge(case)
    assert (verdict.act, verdict.reason) == (False, reason)


@table(
    {
        "a driver and library that differ": (CLI + "nvml error: driver/library version mismatch", "GPURuntimeFault"),
        "a GPU that fell off the bus": (CLI + "detection error: nvml error: gpu is lost", "GPURuntimeFault"),
        "a MIG slice that was reconfigured": (CLI + "device error: MIG-1f: unknown device", "GPURuntimeFault"),
        "no CDI spec yet": ("CDI device injection failed: unresolvable CDI devices k8s.io/gpu=0", "GPURuntimeFault"),
        "no AMD device": (RUNC + "error creating device nodes: open /dev/kfd: no such device", "GPURuntimeFault"),
        "CRI-O's hook failing": ("error executing hook `/usr/bin/oci-hook` (exit code: 1)", "GPURuntimeFault"),
        "a hook that is not installed yet": (
            HOOK + "fork/exec /usr/bin/nvidia-container-runtime-hook: no such file or directory",
            "RuntimeMissing",
        ),
        "a runtime that is not on the PATH": (
            CREATE + 'exec: "nvidia-container-runtime": executable file not found in $PATH',
            "RuntimeMissing",
        ),
        "a host out of processes": (
            CREATE + "fork/exec /usr/bin/runc: resource temporarily unavailable",
            "RuntimeFault",
        ),
        "systemd not answering": (RUNC + "unable to apply cgroup configuration: Timeout waiting", "RuntimeFault"),
        "a shim that died": ("failed to create containerd task: ttrpc: closed", "RuntimeFault"),
        "a full disk": (CREATE + "mkdir /run/containerd/x: no space left on device", "RuntimeFault"),
        "an image that needs a newer driver": (CLI + "requirement error: unsatisfied condition: cuda", "DriverTooOld"),
        "an image with the driver's files in it": (
            CLI + "mount error: file creation failed: /rootfs/usr/lib/libnvidia-ml.so.1: file exists: unknown",
            "BadContainerSpec",
        ),
        "an image without nvidia-smi": (
            RUNC + 'exec: "nvidia-smi": executable file not found in $PATH',
            "BadContainerSpec",
        ),
        "a script that may not be run": (RUNC + "exec /opt/nvidia/run.sh: permission denied", "BadContainerSpec"),
        "a command that crun cannot find": ("executable file `train` not found in $PATH", "BadContainerSpec"),
        "a tiny memory limit": (RUNC + "container init was OOM-killed (memory limit too low?)", "BadContainerSpec"),
        "a user that the image lacks": ("mount callback failed on /tmp/m1: no users found", "BadContainerSpec"),
        "words that nobody knows": ("the flux capacitor is flat", "UnknownCause"),
    }
)
def test_a_start_error_is_blamed_by_its_message(case, reason):
    verdict = judge(POD.main_not_started(case))
    assert (verdict.act, verdict.reason) == (reason in ("GPURuntimeFault", "RuntimeMissing", "RuntimeFault"), reason)


RUN = Workflow()


@table(
    {
        "has no node for it yet": (RUN, "ContainerLost"),
        "has its node Pending": (RUN.node(), "ContainerLost"),
        "has its node Running": (RUN.node(phase="Running"), "NodeRunning"),
        "has seen it fail": (RUN.node(phase="Error"), "ArgoWasFirst"),
        "has ended": (RUN.node().status(phase="Failed"), "ArgoWasFirst"),
        "is told to stop": (RUN.spec(shutdown="Terminate"), "StoppedOnPurpose"),
        "is past its deadline": (RUN.spec(activeDeadlineSeconds=60), "StoppedOnPurpose"),
        "is being deleted": (RUN.meta(deletionTimestamp=ENDED), "WorkflowGone"),
        "has offloaded its nodes": (RUN.status(offloadNodeStatusVersion="fnv:1"), "NodePhaseUnknown"),
        "opts out": (RUN.annotated(OPT_OUT), "OptedOut"),
    }
)
def test_the_workflow_has_a_say_when_it(case, reason):
    verdict = judge(Pod(case).lost_in_init(), workflow=case)
    assert (verdict.act, verdict.reason) == (reason == "ContainerLost", reason)


@pytest.mark.parametrize(
    "pod",
    [POD.refused(), POD.status(phase="Failed", reason="NodeAffinity"), POD.containers("Failed", init=placeholder())],
    ids=["erased", "stale", "placeholder"],
)
def test_without_a_record_of_its_containers_a_pod_needs_a_clean_history(pod):
    assert judge(POD, pod).act
    assert judge(POD.initialized(), pod).reason == "MainMayHaveStarted"
    assert judge(pod, seen=Seen(gap=True)).reason == "MainMayHaveStarted"
    assert judge(pod, result_written_at=ENDED).reason == "MainMayHaveStarted"
    assert judge(pod, watched=False).state(acting=True) == "deferred"


def test_a_killed_init_waits_for_the_pod_to_say_why():
    assert judge(POD.containers("Pending", init=ended(137))).state(acting=True) == "deferred"
    assert judge(killed()).state(acting=True) == "left"


@pytest.mark.parametrize(
    "resource",
    ["amd.com/gpu", "gpu.intel.com/i915", "nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared", "habana.ai/gaudi"],
)
def test_any_vendors_gpu_is_covered(resource):
    assert judge(LOST.asking({resource: "1"})).act


def test_a_dra_claim_is_covered():
    assert judge(LOST.asking({}).spec(resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])).act


@pytest.mark.parametrize("limits", [{"cpu": "1"}, {"nvidia.com/gpu": "0"}, {"nvidia.com/hostdev": "1"}], ids=str)
def test_a_pod_without_a_gpu_is_covered_only_by_the_setting(limits):
    assert judge(LOST.asking(limits)).reason == "NoGPU"
    assert judge(LOST.asking(limits), settings={"resubmit_pods": "all"}).act


def test_refusals_have_a_limit_of_their_own():
    assert judge(LOST, counts=Counts(refusals=40, others=2)).act
    assert judge(LOST, counts=Counts(others=3)).reason == "LimitReached"
    assert judge(POD.refused(), counts=Counts(refusals=39, others=3)).act
    assert judge(POD.refused(), counts=Counts(refusals=40)).reason == "LimitReached"


def test_a_new_entry_comes_first_and_has_its_own_limit():
    match = {"container": "init", "exit_code": [1, 2], "message": "(?i)slow ?down", "namespace": "default"}
    policy = {"resubmit_policy": [{"name": "Busy", "match": match, "verdict": "resubmit", "limit": 5, "hint": "S3."}]}
    busy = POD.containers("Failed", init=ended(1, message="SlowDown"))
    assert judge(busy, settings=policy, counts=Counts(others=4)).message.startswith("S3. Main never started")
    assert judge(busy, settings=policy, counts=Counts(others=5)).reason == "LimitReached"
    assert judge(busy.meta(namespace="other"), settings=policy).reason == "InitFailed"


def test_an_entry_with_a_built_in_name_takes_its_place_in_the_order():
    policy = {"resubmit_policy": [{"name": "Evicted", "match": {"reason": "Evicted"}, "verdict": "leave"}]}
    assert not judge(killed(reason="Evicted"), settings=policy).act
    assert judge(POD.refused("Evicted"), settings=policy).reason == "KubeletRefused"


RAN = [
    running(),
    ended(),
    ended(137, "OOMKilled"),
    ended(255, "Unknown"),
    placeholder() | {"lastState": placeholder()["state"]},
    start_error() | AGAIN,
    waiting() | {"lastState": ended(1)["state"]},
]
STATES = st.sampled_from([*RAN, *[waiting(), placeholder(), start_error()] * 4])


@st.composite
def versions(draw, ran=False):
    states = {name: draw(STATES) for name in ("init", "wait", "main", "proxy")}
    if ran:
        states[draw(st.sampled_from(["main", "proxy"]))] = draw(st.sampled_from(RAN))
    phase = draw(st.sampled_from(["Pending", "Running", "Failed"]))
    pod = SIDECAR.containers(phase, **states) if ran or draw(st.booleans()) else SIDECAR.erased(phase)
    if reason := draw(st.sampled_from([None, "Evicted", "Terminated", "NodeAffinity", "OutOfcpu"])):
        pod = pod.status(reason=reason)
    cause = draw(st.sampled_from([None, "TerminationByKubelet", "PreemptionByScheduler"]))
    return pod.disrupted(cause) if cause else pod


MATCHES = st.sampled_from([{}, {"refused": True}, {"reason": "Unknown"}, {"container": "main"}])


@settings(max_examples=300)
@given(st.lists(versions(), max_size=2), versions(ran=True), st.lists(versions(), max_size=3), st.lists(MATCHES))
def test_no_history_in_which_main_started_and_no_policy_gives_resubmit(before, ran, after, matches):
    policy = [{"name": f"Eager{n}", "match": match, "verdict": "resubmit"} for n, match in enumerate(matches)]
    assert not judge(*before, ran, *after, settings={"resubmit_policy": policy, "resubmit_pods": "all"}).act


@pytest.mark.parametrize("second_life", [POD.main_not_started(), after_init().status(reason="Evicted")])
def test_a_pod_that_was_erased_after_init_is_left_although_it_got_that_far_again(second_life):
    reset = POD.erased().status(startTime=ENDED)
    assert judge(POD.erased(), POD.initialized(), second_life).act
    assert judge(POD.initialized(), reset, POD.initialized(), second_life).reason == "MainMayHaveStarted"


def test_a_pod_that_was_erased_during_init_and_then_lost_is_resubmitted_only_if_it_was_watched():
    life = (POD, POD.erased().status(startTime=ENDED), LOST)
    assert judge(*life).act
    assert judge(*life, seen=Seen(gap=True)).reason == "MainMayHaveStarted"
