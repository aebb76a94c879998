"""A deletion that a slow API server has not carried out when its evidence runs out is called off."""

import socket

import pytest

from caulk.clients.kubernetes import Kubernetes, is_brief
from caulk.engine.runner import attempt
from caulk_events.api import Api
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.daemon import free_port
from tools.lab.waiting import eventually


@pytest.fixture
def slow_deletions(cluster, namespace):
    """Each waits for a webhook that accepts the connection and never answers."""
    with socket.create_server(("127.0.0.1", port := free_port())):
        hook = {
            "name": "slow.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 3,
            "clientConfig": {"url": f"https://127.0.0.1:{port}"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}],
        }
        kind = "ValidatingWebhookConfiguration"
        cluster.create({"kind": kind, "metadata": {"name": namespace}, "webhooks": [hook]})
        yield
        cluster.delete(kind, None, namespace)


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
