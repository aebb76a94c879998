"""A write lands, and the API server dies or times out before it has answered."""

from types import SimpleNamespace

import pytest

from caulk.clients.kubernetes import Kubernetes
from caulk_events.api import Api
from caulk_events.faults import ApiError, ApiUnreachableError
from tools.lab.builders import Pod, Workflow

WRITES = {
    "patch": lambda client, pod: client.patch_unchanged(pod, {"metadata": {"labels": {"a": "b"}}}),
    "status": lambda client, pod: client.put_status(pod | {"status": pod["status"] | {"message": "news"}}),
    "delete": lambda client, pod: client.delete(pod),
}


def losing(cluster, loss):
    api, losses = Api(str(cluster.kubeconfig)), [loss]

    def request(*args, **options):
        answer = api.request(*args, **options)
        if losses:
            raise losses.pop()
        return answer

    return Kubernetes(SimpleNamespace(request=request))


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("loss", [ApiUnreachableError("the connection broke"), ApiError(504, "Timeout")], ids=repr)
def test_an_exact_client_does_not_take_its_own_write_for_somebody_elses(cluster, namespace, write, loss):
    client = losing(cluster, loss).exact()
    pod = cluster.get("Pod", namespace, Pod(Workflow(namespace=namespace)).create(cluster).name)

    with pytest.raises(ApiUnreachableError):
        write(client, pod)
    assert write(client, pod) is False


def test_any_other_caller_goes_on_and_looks_again(cluster, namespace):
    built = Pod(Workflow(namespace=namespace)).meta(finalizers=["a.example/b"]).create(cluster)
    client = losing(cluster, ApiUnreachableError("the connection broke"))
    client.exact()

    assert client.remove_finalizers(cluster.get("Pod", namespace, built.name), ["a.example/b"]) is None
    assert "finalizers" not in cluster.get("Pod", namespace, built.name)["metadata"]
