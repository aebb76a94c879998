"""The connection and the watch loop, against a server that misbehaves."""

import contextlib
import functools
import json
import threading
import time

import pytest
from kubernetes.config import incluster_config
from structlog.testing import capture_logs

from caulk_events import argo
from caulk_events.api import Api
from caulk_events.faults import ApiError, ApiUnreachableError
from caulk_events.models import LISTING
from caulk_events.scopes import Scope
from caulk_events.source import Source, Timing
from caulk_events.trim import Trimmer
from tools.lab.builders import Pod
from tools.lab.servers.scripted import SILENCE, Scripted, exec_kubeconfig
from tools.lab.waiting import eventually

BUSY = (429, {"Retry-After": "1"}, {"message": "too many requests"})


def page(*pods, version=100, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": [p.obj for p in pods] or None}


def line(version, how="MODIFIED", note=""):
    pod = Pod().version(version).annotated({"note": note})
    return json.dumps({"type": how, "object": pod.obj}, ensure_ascii=False).encode() + b"\n"


@pytest.fixture
def follow(tmp_path):
    """Run a source against these answers to its watches and lists. Returns the server and the events."""
    with contextlib.ExitStack() as stack:

        def start(watches=(), lists=(), cursor="1", cursors=None):
            watches, lists = iter(watches), iter(lists)

            def answer(query):
                if "watch" in query:
                    return next(watches, [SILENCE])
                return next(lists) if "labelSelector" in query else page()

            server, events, stop = stack.enter_context(Scripted(answer, tmp_path)), [], threading.Event()
            stack.callback(stop.set)

            def emit(scope, event, cursor):
                events.extend(filter(None, [event]))
                if cursors is not None:
                    cursors.append((str(scope), cursor))

            source = Source(Api(str(server.kubeconfig)), Scope(argo.POD), Trimmer(), Timing(watch_seconds=1), emit)
            threading.Thread(target=source.run, args=(cursor, stop), daemon=True).start()
            return server, events

        yield start


def versions(events):
    return [event.object["metadata"]["resourceVersion"] for event in events]


def resumed_from(server):
    return [query["resourceVersion"] for query in server.queries if "watch" in query]


@pytest.mark.parametrize(
    "rest",
    [[SILENCE], [line(3)[:50]], [b"garbled\n"], [b'{"type": "\xff"}\n'], [line(3, "NOVEL")]],
    ids=["silence", "unfinished line", "garbled line", "not UTF-8", "unknown type"],
)
def test_a_broken_watch_resumes_after_the_last_whole_event(follow, rest):
    server, events = follow([[line(2), *rest], [line(3)]])

    eventually(lambda: len(events) == 2)

    assert versions(events) == ["2", "3"]
    assert resumed_from(server)[:2] == ["1", "2"]


def test_lines_may_be_split_anywhere_joined_or_blank(follow):
    bytewise = [bytes([byte]) for byte in line(2, note="żółć 🙂")]
    _, events = follow([[*bytewise, b"\n" + line(3) + line(4), SILENCE]])

    eventually(lambda: len(events) == 3)

    assert versions(events) == ["2", "3", "4"]
    assert events[0].object["metadata"]["annotations"]["note"] == "żółć 🙂"


def test_a_bookmark_moves_the_cursor(follow):
    server, events = follow([[b'{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}\n']])

    eventually(lambda: resumed_from(server)[1:])

    assert (resumed_from(server)[:2], events) == (["1", "7"], [])
    assert all(query["allowWatchBookmarks"] == "true" for query in server.queries if "watch" in query)


def test_a_lasting_refusal_is_logged_once_and_outlived(follow):
    with capture_logs() as logs:
        _, events = follow([BUSY, *[(403, {}, {"message": "no right to watch"})] * 3, [line(2)]])
        eventually(lambda: events)

    assert sum("no right to watch" in entry["event"] for entry in logs) == 1


def test_a_watch_vouches_for_a_time_only_once_it_has_caught_up_with_it(follow):
    began, cursors = time.time(), []
    _, events = follow([[line(99), line(100), line(101), SILENCE]], cursors=cursors)

    eventually(lambda: len(cursors) == 4)

    scope, stamp = cursors.pop(2)
    assert [cursor for _, cursor in cursors] == ["99", "100", "101"]
    assert scope == "Pod/*/*@"
    assert began <= float(stamp) <= events[0].at


def test_a_list_starts_over_when_its_continue_token_expires(follow):
    gone, kept = Pod(task="gone"), Pod(task="kept")
    expired = (410, {}, {"message": "the token is too old"})
    server, events = follow(lists=[page(gone, more="token"), expired, page(kept, version=9)], cursor=None)

    eventually(lambda: resumed_from(server))

    assert [event.object["uids"] for event in events if event.kind == LISTING] == [[kept.uid]]
    assert [query.get("continue") for query in server.queries[:3]] == [None, "token", None]
    assert resumed_from(server)[0] == "9"


@pytest.mark.parametrize(("answer", "fault"), [(BUSY, ApiError), ([SILENCE], ApiUnreachableError)])
def test_a_request_is_never_repeated_behind_the_callers_back(tmp_path, answer, fault):
    with Scripted(lambda _: answer, tmp_path) as server:
        with pytest.raises(fault) as raised:
            Api(str(server.kubeconfig)).request("GET", "/", timeout=2)

        assert len(server.queries) == 1
        assert getattr(raised.value, "retry_after", 1) == 1


def test_it_recovers_when_an_exec_plugin_works_again(cluster, tmp_path):
    api = Api(str(exec_kubeconfig(tmp_path, cluster, "expired")))
    (tmp_path / "token").unlink()
    for _ in range(2):
        with pytest.raises(ApiError, match="401"):
            api.request("GET", "/api/v1/namespaces")
    (tmp_path / "token").write_text(cluster.server.tokens["admin"])
    with pytest.raises(ApiError, match="401"):
        api.request("GET", "/api/v1/namespaces")

    assert b"NamespaceList" in api.request("GET", "/api/v1/namespaces")


def test_in_a_pod_it_uses_the_service_account_and_follows_its_token(cluster, tmp_path, monkeypatch):
    (token := tmp_path / "token").write_text("expired")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.server.certificate))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.server.port))
    namespaces = functools.partial(Api().request, "GET", "/api/v1/namespaces")
    token.write_text(cluster.server.tokens["admin"])

    with pytest.raises(ApiError, match="401"):
        namespaces()

    assert b"NamespaceList" in namespaces()
