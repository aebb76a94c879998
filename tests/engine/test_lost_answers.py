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


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("loss", [ApiUnreachableError("the connection broke"), ApiError(504, "Timeout")], ids=repr)
def test_the_conflict_of_its_second_try_is_not_taken_for_somebody_elses_change(cluster, namespace, write, loss):
    api, losses = Api(str(cluster.kubeconfig)), [loss]

    def request(*args, **options):
        answer = api.request(*args, **options)
        if losses:
            raise losses.pop()
        return answer

    client = Kubernetes(SimpleNamespace(request=request))
    pod = cluster.get("Pod", namespace, Pod(Workflow(namespace=namespace)).create(cluster).name)

    with pytest.raises(type(loss)):
        write(client, pod)
    assert write(client, pod) is False
