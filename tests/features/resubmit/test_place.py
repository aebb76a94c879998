"""First tries that avoid bad hosts."""

import json
from functools import partial

import msgspec
import pytest

from caulk.admission.review import Review
from caulk.features.resubmit.place import Place
from caulk.store import pauses
from tests.support.driving.rescuing import Lanes
from tests.support.driving.wired import Settings
from tools.lab.builders import Pod, Workflow

ALWAYS = {"avoid_bad_hosts": True, "avoid_bad_hosts_always": True}


@pytest.fixture
def start(cluster, namespace, redis_server, sqlite_url):
    """The host `sick` has failed one task of the namespace, which is enough here."""
    start = partial(Lanes, cluster, namespace, sqlite_url, redis_server.url, bad_host_tasks=1)
    lanes = start()
    lanes.rescue(lanes.failed_pod(host="sick"))
    return start


@pytest.fixture
def pod(namespace):
    return Pod(Workflow("next", namespace), host="").erased()


def avoided(lanes, pod):
    review = Review("1", "CREATE", pod.namespace, object=msgspec.Raw(json.dumps(pod.obj)))
    patch = Place(lanes.wiring, "resubmit")(review).patch
    return patch[-1]["value"] if patch else None


def test_a_first_try_avoids_bad_hosts_only_on_request(start, pod):
    assert avoided(start(**ALWAYS), pod) == "sick"
    assert avoided(start(avoid_bad_hosts=True), pod) is None


def test_other_pods_are_not_steered(start, pod):
    lanes = start(**ALWAYS, resubmit_pods="all")
    others = (pod.asking({}), pod.annotated({"caulk/resubmit": "false"}), pod.meta(namespace="other"))
    assert [avoided(lanes, other) for other in others] == [None] * 3


def test_nothing_is_steered_where_caulk_may_not_act(start, pod, monkeypatch):
    assert avoided(start(**ALWAYS, act=()), pod) is None
    assert avoided(start(**ALWAYS, act_namespace_selector="caulk=on"), pod) is None
    assert avoided(start(**ALWAYS, act_namespace_selector="caulk!=off"), pod) == "sick"
    monkeypatch.setattr(pauses, "covering", lambda *_: "Paused")
    assert avoided(start(**ALWAYS), pod) is None


def test_the_setting_is_refused_alone():
    with pytest.raises(ValueError, match="needs `avoid_bad_hosts` too"):
        Settings(avoid_bad_hosts_always=True)
