"""The scripted status manager, against an API server of one dictionary."""

import queue
import threading

import pytest

from tools.lab.kubelet import Outcome, StatusManager
from tools.lab.servers.cluster import ApiError

NEVER = 10**9
PENDING, RUNNING, FAILED = ({"phase": phase} for phase in ("Pending", "Running", "Failed"))


def meta(name):
    return {"namespace": "team", "name": name, "uid": f"{name}-1"}


class Api:
    """It refuses every failure."""

    def __init__(self):
        self.uids, self.patches = {"a": "a-1", "b": "b-1"}, queue.Queue()
        self.open, self._answers = threading.Event(), queue.Queue()
        self.open.set()

    def request(self, method, path, body=None, _content_type=None):
        if (name := path.split("/")[6]) not in self.uids:
            raise ApiError(404, "not found")
        if method == "PATCH":
            assert body[0] == {"op": "test", "path": "/metadata/uid", "value": self.uids[name]}
            self.patches.put(name)
            self.open.wait(30)
            if body[1]["value"] == FAILED:
                raise ApiError(400, "denied the request: caulk is keeping this failed start from Argo")
        return {"metadata": {"uid": self.uids[name]}}

    def note(self, report, outcome):
        self._answers.put((report.name, report.status, outcome))

    def answers(self, count=1):
        return sorted((self._answers.get(timeout=30) for _ in range(count)), key=lambda answer: answer[0])

    def is_quiet(self):
        threading.Event().wait(0.05)
        return self._answers.empty()


@pytest.fixture
def api():
    return Api()


@pytest.fixture
def kubelet(api):
    with StatusManager(api, api.note, NEVER) as manager:
        yield manager


def test_a_refused_report_is_sent_again_with_any_news_until_a_restart(api, kubelet):
    kubelet.set(meta("a"), FAILED)
    assert api.answers() == [("a", FAILED, Outcome.REFUSED)]
    kubelet.set(meta("a"), FAILED)
    assert api.is_quiet()

    kubelet.set(meta("b"), PENDING)
    assert api.answers(2) == [("a", FAILED, Outcome.REFUSED), ("b", PENDING, Outcome.STORED)]

    kubelet.restart()
    kubelet.set(meta("b"), RUNNING)
    assert api.answers() == [("b", RUNNING, Outcome.STORED)]
    assert api.is_quiet()


def test_it_is_sent_again_at_each_tick(api):
    with StatusManager(api, api.note, tick=0.01) as kubelet:
        kubelet.set(meta("a"), FAILED)
        assert api.answers(3) == 3 * [("a", FAILED, Outcome.REFUSED)]


def test_reports_go_one_at_a_time_and_only_the_newest_waits(api, kubelet):
    api.open.clear()
    kubelet.set(meta("a"), PENDING)
    assert api.patches.get(timeout=30) == "a"
    kubelet.set(meta("b"), PENDING)
    kubelet.set(meta("b"), RUNNING)
    assert api.is_quiet()
    assert api.patches.empty()

    api.open.set()
    assert api.answers(2) == [("a", PENDING, Outcome.STORED), ("b", RUNNING, Outcome.STORED)]
    assert api.is_quiet()


@pytest.mark.parametrize("uids", [{}, {"a": "a-2"}])
def test_a_deleted_pod_or_its_namesake_gets_no_report(api, kubelet, uids):
    api.uids = uids
    kubelet.set(meta("a"), FAILED)
    assert api.answers() == [("a", FAILED, Outcome.GONE)]
    assert api.patches.empty()
