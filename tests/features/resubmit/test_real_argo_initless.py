"""The init-less layout against Argo's real controller, from the folder that CAULK_TEST_ARGO_BIN names."""

import pytest

from tests.bench.race.stage import staged
from tools.lab.builders import ended, placeholder, running, start_error

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stage():
    with staged({}, initless=True) as running:
        yield running


def first_pod(stage, name):
    stage.submit(name)
    pod = stage.next_pod(name)
    assert [each["name"] for each in pod.obj["spec"]["containers"]] == ["supervisor", "main"]
    return pod


def is_replaced(stage, name, reason):
    stage.succeed(stage.next_pod(name))
    return (stage.end_of(name), stage.verdicts(name)) == ("Succeeded", {"delete": ("done", reason)})


def test_a_start_error_beside_the_running_supervisor_is_rescued(stage):
    pod = first_pod(stage, "unstarted").containers("Pending").report(stage.cluster)
    stage.write_result(pod, complete=False)
    pod.containers("Running", supervisor=running(), main=start_error()).report(stage.cluster)
    assert is_replaced(stage, "unstarted", "GPURuntimeFault")


def test_a_refusal_that_is_the_first_report_is_rescued(stage):
    first_pod(stage, "refused").refused().report(stage.cluster)
    assert is_replaced(stage, "refused", "KubeletRefused")


LEFT = {
    "refused-later": lambda pod: pod.refused(),
    "rebooted": lambda pod: pod.containers("Failed", supervisor=ended(255, "Unknown"), main=placeholder()),
}


@pytest.mark.parametrize("name", LEFT)
def test_any_other_failure_is_left_to_argo(stage, name):
    pod = first_pod(stage, name).containers("Pending").report(stage.cluster)
    LEFT[name](pod).report(stage.cluster)
    assert stage.end_of(name) in ("Failed", "Error")
    assert stage.verdicts(name) == {"delete": ("left", "InitlessLayout")}
    assert [each["metadata"]["uid"] for each in stage.pods(name)] == [pod.uid]
