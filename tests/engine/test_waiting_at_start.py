"""A process that starts together with the API server."""

import threading

import pytest

from caulk.app import APP
from caulk.engine.service import preflight
from caulk.errors import CaulkError
from tests.support.driving.wired import Settings
from tools.lab.servers.scripted import Scripted

FORBIDDEN = (403, {}, {"message": "forbidden"})
FINE = {"metadata": {}}


@pytest.fixture
def wait(redis_server, tmp_path):
    """The requests get these answers in turn, and then always the last. A 403 is followed by a look at /readyz."""

    def against(*answers):
        with Scripted(lambda _: answers[min(len(server.queries), len(answers)) - 1], tmp_path) as server:
            urls = {"redis_url": redis_server.url, "database_url": f"sqlite:///{tmp_path}/caulk.db"}
            wiring = APP.wire(Settings(kubeconfig=str(server.kubeconfig), **urls))
            return preflight.wait(wiring, threading.Event(), cluster=True)

    return against


@pytest.mark.parametrize("readyz", [FORBIDDEN, (500, {}, {"message": "not yet"}), FINE], ids=["403", "500", "200"])
def test_it_outlasts_a_server_that_has_not_loaded_its_roles(wait, readyz):
    assert wait(FORBIDDEN, readyz, FINE)


def test_a_ready_server_is_believed(wait):
    with pytest.raises(CaulkError, match="Grant"):
        wait(FORBIDDEN, FINE, FORBIDDEN, FINE)


def test_a_server_that_never_says_it_is_ready_is_believed_in_the_end(wait, monkeypatch):
    monkeypatch.setattr(preflight, "STARTING_TRIES", 1)

    with pytest.raises(CaulkError, match="Grant"):
        wait(FORBIDDEN)
