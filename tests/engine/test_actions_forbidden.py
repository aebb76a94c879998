"""An API server that has just started forbids everything, so one 403 is no last word."""

from types import SimpleNamespace

import pytest

from caulk.clients.kubernetes import Kubernetes, is_brief
from caulk.engine.runner import attempt
from caulk_events.faults import ApiError
from tools.lab.builders import Pod

POD = Pod().version(1).obj
CALLS = {
    "get": lambda client: client.get("Pod", "a", "b"),
    "delete": lambda client: client.delete_pod(POD),
    "patch": lambda client: client.patch_unchanged(POD, {}),
    "create": lambda client: client.create(POD),
}


def server(forbids):
    sent = []

    def request(method, path, *_, **__):
        sent.append(method)
        if forbids(path, len(sent)):
            raise ApiError(403, "forbidden")
        return b"{}"

    return Kubernetes(SimpleNamespace(request=request)), sent


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_403_is_final_only_if_it_comes_again_once_the_roles_are_loaded(call):
    assert call(server(lambda _, count: count == 1)[0])
    assert is_brief(attempt(lambda: call(server(lambda *_: True)[0])))
    assert attempt(lambda: call(server(lambda path, _: path != "/api")[0])).status == 403


def test_a_deletion_is_not_sent_again_once_its_evidence_is_too_old():
    client, sent = server(lambda _, count: count == 1)
    assert is_brief(attempt(lambda: client.delete_pod(POD, seconds=0)))
    assert sent.count("DELETE") == 1
