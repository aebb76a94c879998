"""The watcher and intake, between a real API server, Redis and SQL."""

import contextlib
import json
import threading
import time

import pytest
from structlog.testing import capture_logs

from caulk.clients.redis import connect
from caulk.engine.intake import Intake
from caulk.errors import StoreUnavailableError
from caulk.store import progress
from caulk.store.database import Database
from caulk_events import argo, source, stream
from caulk_events.api import Api
from caulk_events.models import LISTING, Event
from caulk_events.scopes import Scope
from caulk_events.source import Timing
from caulk_events.stream import Entry, FencedError, Position, Stream
from caulk_events.trim import Trimmer
from caulk_events.watcher import Hooks, Watcher
from tests.support.driving.tables import rows
from tests.support.driving.wired import wired
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.cluster import Cluster
from tools.lab.waiting import eventually


class Spine:
    def __init__(self, cluster, namespace, redis_url, folder):
        self.cluster, self.namespace = cluster, namespace
        self.redis = connect(redis_url)
        self.stream = Stream(self.redis)
        self.scope = Scope(argo.POD, namespace)
        self.workflow = Workflow(namespace=namespace)
        self.use_database(folder / "caulk.db")

    def use_database(self, path):
        self.database = Database(f"sqlite:///{path}")
        self.database.migrate()
        self.intake = Intake(wired(self.database, self.stream))

    def committed(self):
        with self.database.read() as connection:
            return progress.cursors(connection)

    @contextlib.contextmanager
    def watching(self, *scopes, timing=None, wait=True, **hooks):
        stop, settled = threading.Event(), threading.Event()
        usual = {"inspect": lambda _: ((), None), "wake": None, "committed_cursors": self.committed}
        hooks = Hooks(**usual | hooks, beat=settled.set)
        api = Api(str(self.cluster.kubeconfig))
        watcher = Watcher(api, self.stream, scopes or [self.scope], Trimmer(), timing or Timing(), hooks)
        thread = threading.Thread(target=watcher.run, args=(stop,), daemon=True)
        thread.start()
        try:
            assert not wait or settled.wait(60)
            yield settled
        finally:
            stop.set()
            thread.join(60)

    def pod(self, task, **labels):
        return Pod(self.workflow, task).labelled(labels).create(self.cluster)

    def delete(self, pod):
        self.cluster.delete("Pod", self.namespace, pod.name)

    def stored(self, table, count=1, **equal):
        def found():
            self.intake()
            return (found := rows(self.database, table, **equal))[count - 1 :] and found

        return eventually(found, 60, what=f"{count} rows of {table} with {equal}")

    def published(self):
        return [Event.decode(entry.event) for _, entry in self.stream.read(Position(), 10_000).entries]

    def await_published(self, pod, how):
        wanted = (how, pod.uid)
        eventually(lambda: wanted in [(e.type, e.object.get("metadata", {}).get("uid")) for e in self.published()], 60)

    def gaps(self):
        return [gap.cause for gap in rows(self.database, "gaps")]


@pytest.fixture
def spine(cluster, namespace, redis_server, tmp_path):
    return Spine(cluster, namespace, redis_server.url, tmp_path)


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster(crds=False) as running:
        yield running


@pytest.fixture
def own_spine(own_cluster, redis_server, tmp_path):
    return Spine(own_cluster, own_cluster.new_namespace(), redis_server.url, tmp_path)


def said(logs, words):
    return any(words in line["event"] for line in logs)


def test_it_lists_in_pages_and_gives_each_item_its_kind(spine, monkeypatch):
    monkeypatch.setitem(source.PAGE, argo.POD, 2)
    uids = {spine.pod(f"task-{number}").uid for number in range(5)}

    with spine.watching():
        eventually(spine.stream.cursors)

    *pods, listing = spine.published()
    assert {(e.type, e.object["kind"], e.object["metadata"]["uid"]) for e in pods} == {
        ("LISTED", "Pod", uid) for uid in uids
    }
    assert (listing.kind, set(listing.object["uids"])) == (LISTING, uids)


@pytest.mark.parametrize("cursor_in", ["redis", "sql"])
def test_it_resumes_from_its_cursor_and_sees_a_pod_that_came_and_went(spine, cursor_in):
    with spine.watching():
        eventually(spine.stream.cursors)
    if cursor_in == "sql":
        spine.intake()
        spine.redis.flushall()
    spine.delete(pod := spine.pod("brief"))

    with spine.watching():
        spine.stored("history", uid=pod.uid, type="DELETED")

    assert spine.gaps() == ["start"]


@pytest.mark.parametrize("loss", ["wiped", "rewound"])
def test_it_publishes_again_what_redis_lost_although_nothing_else_happens(spine, loss):
    with spine.watching():
        spine.stored("gaps")
        before = spine.stream.cursors()
        spine.delete(pod := spine.pod("brief"))
        spine.await_published(pod, "DELETED")

        if loss == "wiped":
            spine.redis.flushall()
        else:
            spine.redis.pipeline().delete(stream.EVENTS).hset(stream.CURSORS, mapping=before).execute()

        assert spine.stored("attempts", uid=pod.uid, deleted=True)


def test_a_new_database_beside_an_old_redis_gets_a_list(spine, tmp_path):
    pod = spine.pod("old")
    with spine.watching():
        spine.stored("gaps")
    spine.use_database(tmp_path / "new.db")

    with spine.watching():
        assert spine.stored("attempts", uid=pod.uid)


def test_it_publishes_while_sql_is_down(spine):
    def down():
        raise StoreUnavailableError("down")

    with spine.watching():
        spine.stored("gaps")

    with spine.watching(committed_cursors=down):
        assert spine.stored("history", uid=spine.pod("new").uid, type="ADDED")


def test_after_a_410_it_lists_again_records_the_gap_and_notices_a_missed_deletion(own_spine):
    spine = own_spine
    gone, kept = spine.pod("gone"), spine.pod("kept")
    with spine.watching():
        spine.stored("gaps")
    spine.delete(gone)
    new = spine.pod("new")
    spine.cluster.compact()

    with spine.watching():
        (gap,) = spine.stored("gaps", cause="expired")

    assert gap.since < gap.until
    assert {row.uid: row.deleted for row in spine.stored("attempts")} == {
        gone.uid: True,
        kept.uid: False,
        new.uid: False,
    }
    assert [row.uid for row in spine.stored("history", type="VANISHED")] == [gone.uid]


def test_a_gap_covers_the_loss_although_intake_stored_the_last_cursor_late(own_spine):
    spine = own_spine
    with spine.watching():
        spine.await_published(spine.pod("seen"), "ADDED")
    lost_at = time.time()
    spine.delete(spine.pod("unseen"))
    spine.cluster.compact()
    spine.stored("attempts")

    with spine.watching():
        (gap,) = spine.stored("gaps", cause="expired")

    assert gap.since < lost_at < gap.until
    assert list(spine.committed()) == [str(spine.scope)]


def test_a_cursor_from_the_future_brings_a_list_that_overrides_higher_versions(spine):
    pod = spine.pod("restored")
    future = pod.main_ended().version(10**12)
    spine.stream.append([Entry(future.event().encode())], moves={str(spine.scope): ("", str(10**12))})
    spine.stored("attempts", phase="Succeeded")

    with spine.watching():
        spine.stored("gaps", cause="restore")
        assert [row.phase for row in spine.stored("attempts")] == ["Pending"]
        pod.main_running().report(spine.cluster)
        assert spine.stored("attempts", phase="Running")


def test_a_routine_list_notices_a_deletion_and_is_no_gap(spine):
    with spine.watching(timing=Timing(watch_seconds=1, relist_seconds=1)):
        spine.stored("gaps")
        spine.stream.append([Entry(Pod(spine.workflow).version(1).event().encode())])

        assert spine.stored("attempts", deleted=True)

    assert spine.gaps() == ["start"]


def test_it_waits_for_crds_and_watches_pods_meanwhile(own_spine):
    spine = own_spine
    with capture_logs() as logs, spine.watching(*(Scope(kind, spine.namespace) for kind in argo.KINDS)):
        spine.stored("attempts", uid=spine.pod("early").uid)
        assert said(logs, "waiting for the CRD of Workflow")

        spine.cluster.install_crds()

        assert spine.stored("workflows", uid=spine.workflow.create(spine.cluster).uid, phase="Running")


def test_it_covers_only_task_pods_of_the_chosen_namespace_and_instance(spine, cluster):
    ours = {argo.INSTANCE_LABEL: "ours"}
    with spine.watching(Scope(argo.POD, spine.namespace, "ours")):
        Pod(Workflow(namespace=cluster.new_namespace())).labelled(ours).create(cluster)
        spine.pod("theirs", **{argo.INSTANCE_LABEL: "theirs"})
        spine.pod("nobodys")
        spine.pod("agent", **ours, **{argo.COMPONENT_LABEL: "agent"})
        pod = spine.pod("ours", **ours)
        spine.await_published(pod, "MODIFIED")

    assert {event.object["metadata"]["uid"] for event in spine.published() if event.kind == argo.POD} == {pod.uid}


def test_it_pauses_near_a_full_redis_and_loses_nothing(spine):
    with capture_logs() as logs, spine.watching():
        spine.stored("gaps")
        spine.redis.set("ballast", bytes(16 << 20))
        spine.redis.config_set("maxmemory", 21 << 20)
        pods = [spine.pod(f"task-{number}") for number in range(5)]
        for pod in pods:
            spine.delete(pod)
        eventually(lambda: said(logs, "nearly full"))
        assert spine.published() == []

        spine.redis.delete("ballast")

        assert {row.uid for row in spine.stored("attempts", 5, deleted=True)} == {pod.uid for pod in pods}


def test_a_second_watcher_stands_by_and_takes_over_without_doubling(spine):
    with capture_logs() as logs, contextlib.ExitStack() as first:
        first.enter_context(spine.watching())
        with spine.watching(wait=False) as leads:
            eventually(lambda: said(logs, "standing by"))
            spine.await_published(early := spine.pod("early"), "MODIFIED")
            assert not leads.is_set()
            first.close()
            spine.await_published(late := spine.pod("late"), "MODIFIED")

    added = [event.object["metadata"]["uid"] for event in spine.published() if event.type == "ADDED"]
    assert added == [early.uid, late.uid]


@pytest.mark.parametrize(("token", "previous"), [("deposed", "1"), ("leader", "")], ids=["deposed", "repeated"])
def test_a_fenced_append_writes_nothing(redis_server, token, previous):
    events = Stream(connect(redis_server.url))
    events.lead("leader", 60)
    events.append([Entry(b"first")], "leader", {"scope": ("", "1")})

    with pytest.raises(FencedError):
        events.append([Entry(b"second", ["fact"])], token, {"scope": (previous, "2")})

    assert [entry.event for _, entry in events.read(Position(), 10).entries] == [b"first"]
    assert events.progress("scope", ["fact"]) == ("1", set())


def test_an_event_that_cannot_be_inspected_is_still_published(spine):
    with spine.watching(inspect=lambda _: 1 / 0):
        assert spine.stored("attempts", uid=spine.pod("odd").uid)


def test_odd_workflows_block_neither_the_list_nor_the_watch(spine, cluster):
    def create_all(prefix):
        Workflow(f"{prefix}-unreadable", spine.namespace).status(nodes="text").create(cluster)
        deep = Workflow(f"{prefix}-deep", spine.namespace).spec(junk="DEEP").obj
        body = json.dumps(deep).encode().replace(b'"DEEP"', b'["]\\"",' * 3000 + b"0" + b"]" * 3000)
        assert cluster.server.send("POST", argo.path(argo.WORKFLOW, spine.namespace), body).status == 201
        Workflow(f"{prefix}-plain", spine.namespace).create(cluster)

    create_all("a")
    try:
        with spine.watching(Scope(argo.WORKFLOW, spine.namespace)):
            create_all("b")
            names = {row.name for row in spine.stored("workflows", 4)}
    finally:
        cluster.server.send("DELETE", argo.path(argo.WORKFLOW, spine.namespace))

    assert names == {"a-deep", "a-plain", "b-deep", "b-plain"}
    letters = rows(spine.database, "dead_letters")
    assert ["could not read a Workflow" in letter.cause for letter in letters] == [True, True]
