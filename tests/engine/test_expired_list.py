"""etcd is compacted while a rule lists."""

import pytest

from caulk.clients.kubernetes import Kubernetes
from caulk.engine.outages import is_outage
from caulk_events.api import Api
from caulk_events.faults import ApiError
from tools.lab.servers.scripted import Scripted

EXPIRED = (410, {}, {"kind": "Status", "code": 410, "message": "The resourceVersion for the provided list is too old."})


def test_a_first_page_is_asked_for_again_and_a_later_one_is_waited_out(tmp_path):
    answers = iter([EXPIRED, {"metadata": {"continue": "more"}, "items": [{}]}])
    with Scripted(lambda _query: next(answers, EXPIRED), tmp_path) as server:
        items = Kubernetes(Api(str(server.kubeconfig))).items("Pod", None, "")
        assert bytes(next(items)) == b"{}"
        with pytest.raises(ApiError) as raised:
            next(items)
    assert is_outage(raised.value)
