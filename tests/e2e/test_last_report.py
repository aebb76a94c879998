"""A kubelet's report meets a pod between the two steps of its deletion, and a webhook is slow to answer."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from caulk.admission import registration
from caulk.app import APP
from tests.support.driving.wired import Settings
from tools.lab.builders import CREATED, Pod, Workflow
from tools.lab.servers.cluster import resource_path
from tools.lab.waiting import eventually

RULES = [feature.rule_name for feature, webhook in APP.webhooks if webhook.resource == "pods/status"]


def in_etcd(cluster, method, pod, **fields):
    key = f"/registry/pods/{pod.namespace}/{pod.name}"
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in ({"key": key} | fields).items()}
    cluster.etcd.call(method, encoded)


@pytest.mark.parametrize("rule", RULES)
def test_it_does_not_delete_the_replacement(cluster, namespace, rule):
    """The test writes both steps to etcd, since no request stops between them."""
    workflow = Workflow(namespace=namespace).create(cluster)
    pod = Pod(workflow).erased().create(cluster)
    path, report = resource_path("Pod", namespace, pod.name, "status"), {"status": pod.refused().obj["status"]}

    def send(query=""):
        return cluster.request("PATCH", path + query, report, "application/merge-patch+json", ok=[404, 409])

    with socket.create_server(("127.0.0.1", 0)) as slow, ThreadPoolExecutor(1) as pool:
        slow.settimeout(0.1)

        def call_during(request):
            """The webhook's connection, or None if the request ends without one."""
            while not request.done():
                try:
                    return slow.accept()[0]
                except TimeoutError:
                    continue
            return None

        def is_registered():
            if call := call_during(probe := pool.submit(send, "?dryRun=All")):
                call.close()
            return probe.result() and call

        settings = Settings(
            act=(rule,),
            rules=(rule,),
            namespaces=(namespace,),
            webhook_secret="a-secret-for-the-tests",
        )
        address = f"https://127.0.0.1:{slow.getsockname()[1]}"
        (made,) = registration.objects(APP, settings, registration.Endpoint(address, b""))
        cluster.create(made | {"metadata": {"name": namespace}})
        try:
            eventually(is_registered, 60)
            stored = cluster.get("Pod", namespace, pod.name)
            del stored["metadata"]["resourceVersion"]
            stored["metadata"] |= {"deletionTimestamp": CREATED, "deletionGracePeriodSeconds": 0}
            in_etcd(cluster, "put", pod, value=json.dumps(stored))
            call = call_during(last := pool.submit(send))
            in_etcd(cluster, "deleterange", pod)
            Pod(workflow).erased().create(cluster)
            if call:
                call.close()
            last.result()
        finally:
            cluster.delete(made["kind"], None, namespace)
    assert cluster.get("Pod", namespace, pod.name)
