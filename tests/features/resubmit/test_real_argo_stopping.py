"""`resubmit_stop_stuck` against Argo's real controller, from the folder that CAULK_TEST_ARGO_BIN names."""

import pytest

from tests.bench.race.stage import SECONDS, staged
from tools.lab.builders import CREATED, ended, placeholder, running
from tools.lab.waiting import eventually

pytestmark = pytest.mark.slow

NO_CDI = "failed to create containerd container: CDI device injection failed: unresolvable CDI devices a.com/gpu=0"
STOPPED = {"stop-stuck": ("done", "StuckOnHost")}


@pytest.fixture(scope="module")
def stage():
    with staged({"CAULK_RESUBMIT_STOP_STUCK": "true", "CAULK_SWEEP_SECONDS": 2}) as running:
        yield running


def stopped(stage, name):
    stage.submit(name)
    pod = stage.next_pod(name)
    stage.write_result(pod, complete=False)
    main = {"state": {"waiting": {"reason": "CreateContainerError", "message": NO_CDI}}}
    pod.containers("Pending", init=ended(), wait=running(), main=main).status(startTime=CREATED).report(stage.cluster)
    eventually(lambda: stage.live(pod)["spec"].get("activeDeadlineSeconds") == 1, SECONDS, what="the stop")
    return pod


def end(stage, pod, **main):
    last = pod.containers("Failed", init=ended(), wait=ended(2), **main)
    last.status(reason="DeadlineExceeded", startTime=CREATED).report(stage.cluster)


@pytest.mark.parametrize("wait_finishes", [True, False], ids=["result complete", "result incomplete"])
def test_a_main_that_was_never_created_gets_a_new_pod_without_the_deadline(stage, wait_finishes):
    pod = stopped(stage, name := f"hung-{wait_finishes:d}")
    stage.write_result(pod, complete=wait_finishes)
    end(stage, pod, main=placeholder())
    new = stage.next_pod(name)
    assert "activeDeadlineSeconds" not in new.obj["spec"]
    stage.succeed(new)
    assert stage.end_of(name) == "Succeeded"
    assert stage.verdicts(name) == STOPPED | {"delete": ("done", "StuckOnHost")}


@pytest.mark.parametrize("reported", [True, False], ids=["reported, and then lost", "only in the last report"])
def test_a_main_that_starts_after_all_fails_and_is_not_run_again(stage, reported):
    pod = stopped(stage, name := f"started-{reported:d}")
    if reported:
        pod.main_running().status(startTime=CREATED).report(stage.cluster)
    stage.write_result(pod, complete=True)
    end(stage, pod, main=placeholder() if reported else ended(143))
    assert stage.end_of(name) == "Failed"
    assert stage.verdicts(name) == STOPPED | {"delete": ("left", "MainStarted")}
    assert [each["metadata"]["uid"] for each in stage.pods(name)] == [pod.uid]
