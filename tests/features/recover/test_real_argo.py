"""caulk's processes and registered webhooks, also under the controller that CAULK_TEST_ARGO_BIN names."""

from contextlib import ExitStack

import pytest

from caulk.domain.markers import MARKER
from tests.bench.race.stage import CONTAINER, SECONDS, staged
from tests.bench.race.track import Rescuer
from tests.bench.recover import script
from tools.lab.builders import ARGO, Pod, Workflow
from tools.lab.waiting import eventually

pytestmark = pytest.mark.slow
ACT = {"CAULK_ACT": "resubmit,recover"}


def test_the_api_server_stores_the_marker_until_argo_has_labelled_the_pod(cluster, namespace):
    def stored(pod):
        return cluster.set_status(namespace, pod.name, pod.obj["status"])["status"].get("message", "")

    with ExitStack() as stack:
        caulk = Rescuer(stack, cluster, ACT | {"CAULK_NAMESPACES": namespace}, hold=True).caulk
        workflow = Workflow(namespace=namespace).node("a(0)", "Running").node("b").create(cluster)
        pod = Pod(workflow, "a(0)").repeatable().main_running().create(cluster).shut_down()
        eventually(lambda: stored(pod).startswith(f"{MARKER}HostShutdown: "), SECONDS, what="the marker")
        cluster.patch("Pod", namespace, pod.name, {"metadata": {"labels": {ARGO + "completed": "true"}}})
        assert stored(pod) == pod.obj["status"]["message"]
        Pod(workflow, "b").repeatable().create(cluster).lost_in_init().report(cluster)

        def acted():
            found = {(row["rule"], row["task"]) for row in caulk.json("actions") if row["state"] != "left"}
            return found == {("recover", "a"), ("resubmit", "b")}

        eventually(acted, SECONDS, what="one mark and one resubmission")


@pytest.fixture(scope="module")
def stage():
    with staged(ACT, env={"TRANSIENT_ERROR_PATTERN": f"^{MARKER}"}) as running:
        yield running


def ends(stage, name, kind):
    strategy = script.strategy(labelled=False, has_message=stage.has_message) | {"backoff": {"duration": "3s"}}
    labelled = {"metadata": {"labels": {"caulk/repeatable": "true"}}, "retryStrategy": strategy}
    stage.submit(name, {"name": "train", "container": CONTAINER, **labelled})
    pod, fault = stage.next_pod(name).main_running().report(stage.cluster), script.FAULTS[kind]
    stage.write_result(pod, complete=fault.completes_its_result)
    stage.cluster.set_status(stage.namespace, pod.name, fault.status)


@pytest.mark.parametrize("kind", ["shutdown", "gpu", "reboot-refused", "lost-host"])
def test_argo_retries_a_marked_failure_and_shows_its_cause(stage, kind):
    ends(stage, kind, kind)
    stage.succeed(stage.next_pod(kind))
    assert stage.end_of(kind) == "Succeeded"
    nodes = stage.cluster.get("Workflow", stage.namespace, kind)["status"]["nodes"].values()
    assert sum(node.get("message", "").startswith(MARKER) for node in nodes if node["type"] == "Pod") == 1


def test_a_marker_that_the_task_wrote_earns_no_retry(stage):
    ends(stage, "forged", "forged-marker")
    assert (stage.end_of("forged"), len(stage.pods("forged"))) == ("Failed", 1)
