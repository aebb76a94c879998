"""Evidence that resembles another cause's. The blames are model-labelled."""

import pytest

from caulk.domain import queue_labels, times
from caulk.domain.diagnosis.attempt import Observed, diagnose
from tests.domain.diagnosis.test_attempt import CATALOGUE, KILLED, POD, condition, event, failed, told, wait_says, waits
from tools.lab.builders import ENDED, Pod, Workflow, ended

OOM = ended(137, "OOMKilled")


def after(seconds):
    return times.to_text(times.to_seconds(ENDED) + seconds)


@pytest.mark.parametrize(
    ("main", "reason", "late", "expected"),
    [
        (ended(1), "TerminationByKubelet", 3000, "task ExitCode"),
        (ended(1), "TerminationByKubelet", 30, "host HostShutdown"),
        (ended(143), "TerminationByKubelet", 3000, "host HostShutdown"),
        (OOM, "TerminationByKubelet", 1, "task OutOfMemory"),
        (OOM, "EvictionByEvictionAPI", 3, "task OutOfMemory"),
        (OOM, "EvictionByEvictionAPI", -3, "host Disrupted"),
        (ended(1), "EvictionByEvictionAPI", 3, "host Disrupted"),
        (OOM, "Kueue", 3, "task OutOfMemory"),
        (ended(1), "Kueue", 60, "task ExitCode"),
        (ended(1), "Kueue", -3, "capacity EvictedByKueue"),
    ],
)
def test_a_failure_that_came_before_a_disruption_is_the_tasks(main, reason, late, expected):
    pod = failed(main).status(reason="Terminated") if reason == "TerminationByKubelet" else failed(main)
    kind = "TerminationTarget" if reason == "Kueue" else "DisruptionTarget"
    assert told(condition(pod, kind, "True", reason=reason, lastTransitionTime=after(late))) == f"failed {expected}"


def test_the_deadline_of_an_eviction_that_came_too_late_explains_nothing():
    pod = failed(OOM).status(reason="DeadlineExceeded").annotated({queue_labels.EVICTED: f"{after(9)} Preempted"})
    assert told(pod) == "failed task OutOfMemory"


@pytest.mark.parametrize("padding", ["", "x" * 1200])
def test_a_termination_message_shows_no_secret_of_a_url(padding):
    words = f"Error: cannot get https://me:hunter2@s.example/a?pad={padding}&sig=hunter2 in time"
    for pod in (failed(ended(1, message=words)), wait_says(words)):
        found = diagnose(Observed(pod.trimmed()), CATALOGUE)
        assert "cannot get" in found.message
        assert "hunter2" not in repr(found)


PULLS = {
    "failed to extract layer: write /var/lib/containerd/x: input/output error": "host HostPullFault",
    "mkdir /var/lib/containerd/x: read-only file system": "host HostPullFault",
    "content digest sha256:cd: not found": "host HostPullFault",
    "dial unix /run/containerd/containerd.sock: connect: connection refused": "host HostPullFault",
    'Head "https://r.example/v2/a": EOF': "service RegistryUnavailable",
    "stream error: stream ID 5; INTERNAL_ERROR": "service RegistryUnavailable",
    "dial tcp: lookup registry-1.docker.io on 10.0.0.1:53: no such host": "service RegistryUnavailable",
    "dial tcp: lookup dokcer.io on 10.0.0.1:53: no such host": "spec ImageNotFound",
    "dial tcp: lookup dokcer.io: no such host": "spec ImageNotFound",
    "context canceled": "unknown PullUnexplained",
}


@pytest.mark.parametrize(("message", "expected"), PULLS.items(), ids=PULLS)
def test_a_failed_pull_is_not_guessed_to_be_the_authors(message, expected):
    bare, said = 'Back-off pulling image "a"', event("Failed", f'Failed to pull image "a": {message}')
    assert told(waits("ErrImagePull", message)) == f"stuck {expected}"
    assert told(waits("ImagePullBackOff", f"{bare}: ErrImagePull: {message}")) == f"stuck {expected}"
    assert told(waits("ImagePullBackOff", bare), events=[said]) == f"stuck {expected}"


def test_a_subpath_that_cannot_be_prepared_is_the_volumes():
    pod = waits("CreateContainerConfigError", 'failed to prepare subPath for volumeMount "data" of container "main"')
    assert told(pod) == "stuck service VolumeUnavailable"


QUEUED = {
    "ClusterQueue cq doesn't exist": "service QueueInactive",
    "ClusterQueue cq is inactive": "service QueueInactive",
    "LocalQueue q is inactive": "service QueueInactive",
    "LocalQueue q doesn't exist": "spec NoSuchQueue",
    "Workload namespace doesn't match ClusterQueue selector": "spec WrongQueue",
    "resource memory unavailable in ClusterQueue": "spec WrongQueue",
    "in flavor t4, request > maximum capacity (8 > 4)": "capacity NeverFits",
    "request > maximum capacity (8 > 4), insufficient unused quota for cpu in flavor b": "capacity WaitingForKueue",
}


@pytest.mark.parametrize(("message", "expected"), QUEUED.items(), ids=QUEUED)
def test_only_a_busy_queue_is_worth_waiting_for(message, expected):
    pod = Pod(host="").erased().spec(schedulingGates=[{"name": queue_labels.GATE}])
    unmet = {"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": message}
    assert told(pod, workload={"metadata": {"name": "w"}, "status": {"conditions": [unmet]}}) == f"stuck {expected}"


STOPS = {
    "Exceeded the PodsReady timeout a/b": "unknown PodsNotReady",
    "The ClusterQueue is stopped": "person QueueStopped",
    "Workload is deleted": "person WorkloadDeleted",
    "Workload eviction triggered due to unhealthy node(s): h1": "host EvictedForItsHost",
    "Preempted to accommodate a workload": "capacity EvictedByKueue",
}


@pytest.mark.parametrize(("message", "expected"), STOPS.items(), ids=STOPS)
def test_not_every_stop_by_kueue_is_a_preemption(message, expected):
    assert told(condition(KILLED, "TerminationTarget", "True", message=message)) == f"failed {expected}"


LOAD, STORE = "artifact d failed to load: ", "service ArtifactStoreFault"
ARTIFACTS = {
    "upload /tmp/x: writer close: googleapi: Error 503: Service Unavailable": STORE,
    "unable to upload file x to Azure: RESPONSE 403: AuthorizationFailure": STORE,
    "failed to put file: no space left on device": STORE,
    "write /tmp/argo/x.tgz: no space left on device": "task DiskFull",
    LOAD + "failed to create new S3 client: open /var/run/secrets/a/token: no such file or directory": STORE,
    LOAD + "Get http://minio/not found/x: dial tcp 10.0.0.1:9000: connect: connection refused": STORE,
    LOAD + "Get http://minio/run-404/x: Access Denied": STORE,
    LOAD + "status code: 404": "spec MissingInput",
    LOAD + "failed to clone: authentication required": "spec InputAccessDenied",
}


@pytest.mark.parametrize(("message", "expected"), ARTIFACTS.items(), ids=ARTIFACTS)
def test_an_artifact_is_missing_only_if_its_store_says_so(message, expected):
    assert told(wait_says(message)) == f"failed {expected}"


LOGS = {
    "W tensorflow: CUDA driver version is insufficient\nKeyError: 'label'": "task ExitCode",
    "WARNING: CUDA out of memory, retrying\nFileNotFoundError: x.csv": "task ExitCode",
    "a.py:1: UserWarning: Error 802: system not yet initialized\nValueError: bad": "task ExitCode",
    "DeadlockDetected: xid 79 aborted": "task ExitCode",
    "ERROR: no space left on device, skipping\nRuntimeError: CUDA out of memory": "task GPUOutOfMemory",
    "RuntimeError: CUDA out of memory\nChildFailedError: train.py": "task GPUOutOfMemory",
    "NVRM: Xid 79\nRuntimeError: Connection closed by peer": "host GPUHardwareFault",
    "NCCL WARN Cuda failure 'uncorrectable ECC error encountered'": "host GPUHardwareFault",
    "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error": "host GPUHardwareFault",
}


@pytest.mark.parametrize(("log", "expected"), LOGS.items())
def test_the_last_error_counts_first_and_a_warning_never(log, expected):
    assert told(POD.main_ended(1), log=log) == f"failed {expected}"


def test_empty_json_is_a_poisoned_hit_only_in_a_run_of_kfps():
    node, run = {"phase": "Error", "message": "unexpected end of JSON input"}, Workflow().obj
    kfps = run | {"metadata": run["metadata"] | {"labels": {"pipeline/runid": "1"}}}
    assert told(node=node, workflow=kfps) == "failed service PoisonedCache"
    assert told(node=node, workflow=run) == "failed unknown Unknown"


def test_kept_events_are_not_advised_for_a_pod_that_had_started():
    for observed in (Observed(KILLED.trimmed()), Observed(POD.main_running().trimmed(), gone=True)):
        assert diagnose(observed, CATALOGUE).lacks is None
