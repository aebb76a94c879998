"""An API server that has just started forbids everything, so one 403 is no last word on a write."""

from types import SimpleNamespace

import pytest

from caulk.clients.kubernetes import Kubernetes, is_brief
from caulk.engine.runner import attempt
from caulk_events.faults import ApiError
from tools.lab.builders import Pod

POD = Pod().version(1).obj
WRITES = {
    "delete": lambda client: client.delete_pod(POD),
    "patch": lambda client: client.patch_unchanged(POD, {}),
    "create": lambda client: client.create(POD),
}


def server(forbids):
    sent = []

    def request(method, *_, **__):
        sent.append(method)
        if forbids(method, len(sent)):
            raise ApiError(403, "forbidden")
        return b"{}"

    return Kubernetes(SimpleNamespace(request=request)), sent


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_403_is_final_only_if_it_comes_again_once_the_roles_are_loaded(write):
    assert write(server(lambda _, count: count == 1)[0])
    assert is_brief(attempt(lambda: write(server(lambda *_: True)[0])))
    assert attempt(lambda: write(server(lambda method, _: method != "GET")[0])).status == 403


def test_a_deletion_is_not_sent_again_once_its_evidence_is_too_old():
    client, sent = server(lambda _, count: count == 1)
    assert is_brief(attempt(lambda: client.delete_pod(POD, seconds=0)))
    assert sent.count("DELETE") == 1
