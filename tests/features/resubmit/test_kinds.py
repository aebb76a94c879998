"""Kinds of failed starts from public reports, and their look-alikes. The cases are made up, and model-labelled."""

import json

import pytest

from caulk.domain.snapshot import Seen
from caulk_events.trim import Trimmer
from tests.support.driving.judging import judge
from tests.support.driving.offline import lines
from tools.lab import recordings
from tools.lab.builders import Pod, Workflow, ended, running, start_error

REPORTED = recordings.FOLDER / "reported"
CASES = {file.stem: case for file in sorted(REPORTED.glob("*.json")) if "pod" in (case := json.loads(file.read_text()))}
RUNC = "failed to create containerd task: OCI runtime create failed: runc create failed: "
HOOK = RUNC + "error running hook #0: exit status 1, stdout: , stderr: nvidia-container-cli: "
SOCKET = HOOK + "mount error: file creation failed: /run/x/rootfs/run/nvidia-persistenced/socket: no such device"
EMISSARY = ["/var/run/argo/argoexec", "emissary", "--", "export"]


def explained(store, *items, flags=()):
    (row,) = (r for r in store.json("explain", "-f", "-", *flags, input=lines(items)) if r["rule"] == "resubmit")
    return row["verdict"], row["reason"]


def carrying(pod, **template):
    pod = pod.spec()
    pod.obj["spec"]["initContainers"][0]["env"] = [{"name": "ARGO_TEMPLATE", "value": json.dumps(template)}]
    return pod


@pytest.mark.parametrize("name", CASES)
def test_a_reported_case_gets_its_verdict(store, name, monkeypatch, tmp_path):
    (config := tmp_path / "caulk.yaml").write_text("resubmit_stop_stuck: true")
    monkeypatch.setattr("caulk.clock.Clock.now", lambda _: 1_800_000_000)
    case = CASES[name]
    assert explained(store, case["pod"], flags=["--config", config])[0] == case["verdict"]
    assert explained(store, case["pod"])[0] == ("leave" if "create-error" in name else case["verdict"])


# Host checks


def checked(name, ending):
    return Pod().adding(name, "initContainers").containers("Failed", init=ended(), **{name: ending})


@pytest.mark.parametrize(
    ("name", "ending", "reason"),
    [
        ("linkerd-network-validator", ended(95), "MeshNotReady"),
        ("preflight-dcgm-diag", ended(1), "HostCheckFailed"),
        ("burn-in", ended(3), "ListedCheckFailed"),
        ("burn-in", ended(137), "InitFailed"),
        ("preflight-dcgm-diag", ended(2), "InitFailed"),
        ("preflight-dcgm-diag", ended(137, "OOMKilled"), "OutOfMemory"),
        ("preflight-data", ended(1), "InitFailed"),
        ("istio-init", ended(126), "InitFailed"),
    ],
)
def test_a_check_blames_the_host_by_its_name_and_exit_code(name, ending, reason):
    assert judge(checked(name, ending), settings={"resubmit_host_checks": "burn-in"}).reason == reason


def test_the_authors_own_init_container_is_no_check():
    pod, own = checked("istio-validation", ended(126)), {"initContainers": [{"name": "istio-validation"}]}
    assert judge(carrying(pod, name="step")).act
    assert judge(carrying(pod, **own)).reason == "InitFailed"
    assert judge(pod, workflow=Workflow().node().spec(templates=[{"name": "step", **own}])).reason == "InitFailed"


# Helpers


def beside(name, **fields):
    pod = Pod().adding(name, **fields)
    return pod.containers("Running", init=ended(), wait=running(), main=start_error(), **{name: running()})


@pytest.mark.parametrize(
    ("pod", "act"),
    [
        (beside("linkerd-proxy"), True),
        (beside("artifact-plugin-s3", command=["/var/run/argo/argoexec", "artifact-plugin-sidecar", "--"]), True),
        (carrying(beside("vault-agent"), sidecars=[{"name": "other"}]), True),
        (beside("exporter"), False),
        (beside("istio-proxy-2"), False),
        (beside("istio-proxy", command=EMISSARY, helper=True), False),
        (beside("istio-proxy", command=["/vault/vault-env"], args=EMISSARY), False),
        (carrying(beside("artifact-plugin-mine"), sidecars=[{"name": "artifact-plugin-mine"}]), False),
        (carrying(beside("daprd"), containerSet={"containers": [{"name": "daprd"}]}), False),
    ],
)
def test_only_a_proven_helper_may_have_run(pod, act):
    assert judge(pod).act == act
    for version in (pod, pod.erased()):
        assert Trimmer()("Pod", json.dumps(version.trimmed())) == version.trimmed()


def test_the_workflows_template_overrules_the_note():
    own, run = {"sidecars": [{"name": "istio-proxy"}]}, Workflow().node()
    inline = {"name": "all", "steps": [[{"name": "train", "inline": own}]]}
    for spec in ({"templates": [{"name": "step", **own}]}, {"templateDefaults": own}, {"templates": [inline]}):
        assert judge(beside("istio-proxy"), workflow=run.spec(**spec)).reason == "MainStarted"
    assert judge(beside("istio-proxy"), workflow=run.spec(templates=[{"name": "step"}, {"name": "b", **own}])).act


def test_an_operator_adds_helpers_but_never_main(store, tmp_path):
    (config := tmp_path / "caulk.yaml").write_text("helper_containers: [acme-*, m*]")
    assert explained(store, beside("acme-agent"), flags=["--config", config])[0] == "resubmit"
    assert Seen.of(Trimmer(helpers=["m*"])("Pod", json.dumps(Pod().main_running().obj))).main_started


@pytest.mark.parametrize("name", ["istio-proxy-beside-start-error", "own-sidecar-named-istio-proxy"])
def test_an_export_keeps_the_note(store, name):
    store.load(CASES[name]["pod"])
    exported = [json.loads(line) for line in store.run("events", "export").stdout.splitlines()]
    assert explained(store, *exported)[0] == CASES[name]["verdict"]


def test_a_pod_that_was_trimmed_without_the_note_gains_no_helper(store):
    old = beside("istio-proxy", command=EMISSARY).trimmed()
    del old["spec"]["containers"][-1]["helper"]
    for given in (old, {"v": 1, "kind": "Pod", "type": "ADDED", "object": old}):
        assert explained(store, given) == ("leave", "MainStarted")
    del old["status"]
    assert Trimmer()("Pod", json.dumps(old), again=True) == old


def test_a_helper_keeps_no_output_provisional(store):
    store.json("import", REPORTED / "annotation-with-hung-proxy.yaml")
    (seed,) = (row for row in store.json("outputs", "score-ann01") if row["name"] == "seed")
    assert (seed["value"], seed["provisional"]) == ("17", False)


# Whose fault


def failing(message, mount=None, memory=None):
    pod = Pod().asking({"nvidia.com/gpu": "1"} | ({"memory": memory} if memory else {})).main_not_started(message)
    pod.obj["spec"]["containers"][1]["volumeMounts"] = [{"name": "v", "mountPath": mount or "/var/run/argo"}]
    return pod


def mounting(target, error):
    return f'{RUNC}error mounting "/var/lib/x" to rootfs at "{target}": {error}'


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        (failing(SOCKET), "GPURuntimeFault"),
        (failing(SOCKET, "/data"), "GPURuntimeFault"),
        (failing(SOCKET, "/run/nvidia"), "GPURuntimeFault"),
        (failing(SOCKET, "/run/"), "BadContainerSpec"),
        (failing(HOOK + "initialization error: nvml error", "/var/run"), "GPURuntimeFault"),
        (failing(HOOK + "ldcache error: mount /proc: not a directory"), "GPURuntimeFault"),
        (failing(mounting("/opt/nvidia", "no such file or directory"), "/opt/nvidia"), "BadContainerSpec"),
        (failing(mounting("/sys/fs/cgroup/x", "operation not permitted"), "/sys/fs/cgroup"), "BadContainerSpec"),
        (failing(mounting("/data", "transport endpoint is not connected"), "/data"), "RuntimeFault"),
        (failing("failed to mount rootfs component &{overlay}: read-only file system"), "RuntimeFault"),
        (failing(RUNC + "mkdir /run/containerd/runc/k8s.io/a1: read-only file system"), "RuntimeFault"),
        (failing(RUNC + "mkdir /run/containerd/a1/rootfs/data: read-only file system"), "UnknownCause"),
        (failing(RUNC + "open /proc/sys/net/ipv4/nothing: no such file or directory"), "BadContainerSpec"),
        (failing(RUNC + 'unable to start container process: exec: "runc": not found'), "BadContainerSpec"),
        (
            failing(RUNC + 'failed to write "4096": write /sys/fs/cgroup/a/memory.max: invalid argument'),
            "BadContainerSpec",
        ),
        (failing(RUNC + "write /sys/fs/cgroup/a/memory.limit_in_bytes: no such file or directory"), "RuntimeFault"),
        (failing(RUNC + "read init-p: connection reset by peer", memory="8Gi"), "RuntimeFault"),
        (failing(RUNC + "read init-p: connection reset by peer", memory="4Mi"), "BadContainerSpec"),
        (failing(RUNC + "can't get final child's PID from pipe: EOF", memory="512m"), "BadContainerSpec"),
    ],
)
def test_the_blame_goes_by_what_failed_and_by_the_pods_own_mounts_and_limits(pod, reason):
    assert judge(pod).reason == reason


# Accelerators

LOST = Pod().asking({}).lost_in_init()


@pytest.mark.parametrize(
    ("pod", "act"),
    [
        (LOST.annotated({"gpu-memory": "2000"}), True),
        (LOST.asking({"tencent.com/vcuda-core": "50"}), True),
        (LOST.asking({"kunlunxin.com/xpu": "1"}), True),
        (LOST.asking({"acme.com/chip-a": "1"}), True),
        (LOST.annotated({"acme.com/slice": "half"}), True),
        (LOST.asking({"acme.com/chip-a": "0"}), False),
        (LOST.annotated({"gpu-fraction": "0"}), False),
        (LOST.annotated({"gpu-fraction": "nan"}), False),
        (LOST.annotated({"nvidia.com/use-gputype": "A100"}), False),
        (LOST.asking({"intel.com/sriov": "1"}), False),
    ],
)
def test_a_gpu_can_be_asked_for_in_other_ways(pod, act):
    assert judge(pod, settings={"resubmit_gpu_names": ["acme.com/chip-*", "acme.com/slice"]}).act == act


# Events and Leases in a file


def stuck(name="stuck-no-ip"):
    return json.loads((REPORTED / f"{name}.json").read_text())["items"]


@pytest.mark.parametrize("name", ["stuck-no-ip", "stuck-dra-mig"])
def test_explain_judges_a_stuck_pod_by_the_events_and_the_lease(store, name):
    assert explained(store, *stuck(name)) == ("resubmit", "StuckOnHost")


def test_events_can_come_in_a_file_of_their_own_and_from_the_newer_api(store, tmp_path):
    pod, event, lease = stuck()
    newer = {"kind": "Event", "metadata": event["metadata"], "regarding": event["involvedObject"]}
    newer |= {"reason": event["reason"], "note": event["message"], "eventTime": event["firstTimestamp"]}
    (file := tmp_path / "more").write_text(lines([newer | {"series": {"lastObservedTime": event["lastTimestamp"]}}]))
    assert explained(store, pod, lease, flags=["-f", file]) == ("resubmit", "StuckOnHost")


def test_another_pods_events_and_another_lease_count_for_nothing(store):
    pod, event, lease = stuck()
    for other in ({"involvedObject": event["involvedObject"] | {"uid": "older"}}, {"metadata": {"namespace": "b"}}):
        assert explained(store, pod, event | other, lease) == ("leave", "NoFailedStart")
    stale, elsewhere = {"spec": {"renewTime": "2026-11-03T09:50:00Z"}}, lease["metadata"] | {"namespace": "team"}
    for other in (stale, {"metadata": elsewhere}):
        assert explained(store, pod, event, lease | other) == ("leave", "HostSilent")


def test_events_without_a_pod_are_refused(store):
    done = store.run("explain", "-f", "-", input=lines(stuck()[1:]))
    assert (done.exit_code, "holds no pod" in done.stderr) == (2, True)


def test_an_event_of_another_shape_is_refused(store):
    pod, event, _ = stuck()
    done = store.run("explain", "-f", "-", input=lines([pod, event | {"involvedObject": []}]))
    assert (done.exit_code, "line 2: this Event cannot be read" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("DRA driver gpu.nvidia.com is not registered", "StuckOnHost"),
        ("NodePrepareResources failed: rpc error: code = DeadlineExceeded", "NoFailedStart"),
        ('pod "a": ResourceClaim not created yet', "NoFailedStart"),
        ("error validating GPU config: unknown time-slice interval", "BadDeviceClaim"),
    ],
)
def test_a_claim_is_stuck_only_by_its_hosts_driver(store, message, reason):
    pod, event, lease = stuck("stuck-dra-mig")
    assert explained(store, pod, event | {"message": message}, lease)[1] == reason
