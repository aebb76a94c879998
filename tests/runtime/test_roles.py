"""The parts of one process start and stop together, and a console that cannot start stops none."""

import socket
import subprocess
import sys
import threading

import pytest

from caulk.runtime import serve
from caulk.runtime.roles import Roles
from caulk.runtime.sockets import listen
from tests.support.driving.wired import wired
from tools.lab.waiting import eventually

STUCK = """
import threading
from concurrent.futures import ThreadPoolExecutor
from caulk.runtime import roles

roles.STOP_SECONDS = 0.1
with roles.Roles(threading.Event()) as running:
    running.callback(print, "tidied", flush=True)
    running.start("stuck", lambda _: ThreadPoolExecutor().submit(threading.Event().wait).result())
"""


def test_one_that_fails_stops_the_others_in_reverse_order_and_is_raised():
    stop, stopped = threading.Event(), []

    def run():
        with Roles(stop) as roles:
            for name in "ab":
                roles.start(name, lambda own, name=name: own.wait() and stopped.append(name))
            roles.start("c", lambda _: 1 / 0)
            assert stop.wait(60)

    with pytest.raises(ZeroDivisionError):
        run()
    assert stopped == ["b", "a"]


@pytest.mark.slow
def test_one_that_is_stuck_does_not_keep_the_process():
    done = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "tidied")


def test_a_console_whose_store_is_away_at_its_first_request_starts_once_that_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(serve, "_BEAT_SECONDS", 0.05)
    wiring, stop, faults = wired(database_url=f"sqlite:///{tmp_path}/later/caulk.db"), threading.Event(), []
    monkeypatch.setattr(serve.outages, "report", lambda _job, error, _said: faults.append(error))
    with listen("127.0.0.1:0", "") as listening, Roles(stop) as roles:
        roles.start("serve", lambda own: serve.on_demand(wiring, listening, own))
        with socket.create_connection(listening.getsockname(), 60) as client:
            client.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
            eventually(lambda: faults, 60)
            (tmp_path / "later").mkdir()
            assert client.recv(12) == b"HTTP/1.1 200"
        assert not stop.is_set()
