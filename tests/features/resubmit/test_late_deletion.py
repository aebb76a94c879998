"""A deletion that a slow API server has not carried out when its evidence runs out is called off."""

import pytest

from caulk.clients.kubernetes import Kubernetes, is_brief
from caulk.engine.runner import attempt
from caulk_events.api import Api
from tests.support.stalling import stalled
from tools.lab.builders import Pod, Workflow
from tools.lab.waiting import eventually


@pytest.fixture
def slow_deletions(cluster, namespace):
    with stalled(cluster, namespace, "DELETE", "pods", 3):
        yield


def test_it_does_not_land_later(cluster, namespace, slow_deletions):
    client, workflow = Kubernetes(Api(str(cluster.kubeconfig))), Workflow(namespace=namespace)
    pods = (Pod(workflow, f"task-{number}").create(cluster) for number in range(1000))

    def is_called_off():
        live = cluster.get("Pod", namespace, (pod := next(pods)).name)
        outcome = attempt(lambda: client.delete_pod(live, seconds=1))
        return is_brief(outcome) and cluster.get("Pod", namespace, pod.name) and pod

    pod = eventually(is_called_off, 120, what="the webhook to be in force")
    # This one begins later and waits the webhook out, so the first would have landed by its end.
    assert client.delete_pod(cluster.get("Pod", namespace, next(pods).name), seconds=60)

    assert "deletionTimestamp" not in cluster.get("Pod", namespace, pod.name)["metadata"]
