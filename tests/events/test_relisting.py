"""The routine list, which runs beside the watch."""

import contextlib
import json
import queue
import threading

import pytest

from caulk.clients.redis import connect
from caulk.engine.intake import Intake
from caulk_events import argo, source
from caulk_events.api import Api
from caulk_events.models import LISTING
from caulk_events.scopes import Scope
from caulk_events.stream import Entry, Stream
from caulk_events.trim import Trimmer
from tests.support.driving.tables import rows
from tests.support.driving.wired import wired
from tools.lab.builders import Pod
from tools.lab.servers.scripted import Scripted
from tools.lab.waiting import eventually


class Relisting:
    """A source whose routine list is due. The server answers each list and each watch when the test says what."""

    def __init__(self, stack, folder, redis_url, database):
        self._lists, self._watches, self.events = queue.SimpleQueue(), queue.SimpleQueue(), []
        self._stream, self._database = Stream(connect(redis_url)), database
        self.server, stop = stack.enter_context(Scripted(self._answer, folder)), threading.Event()
        stack.callback(stop.set)
        timing = source.Timing(watch_seconds=600, relist_seconds=0)
        watched = source.Source(Api(str(self.server.kubeconfig)), Scope(argo.POD), Trimmer(), timing, self._emit)
        threading.Thread(target=watched.run, args=("10", stop), daemon=True).start()
        self.await_lists(1)

    def _answer(self, query):
        if "watch" in query:
            return self._watches.get()
        return self._lists.get() if "labelSelector" in query else {"metadata": {"resourceVersion": "99"}}

    def _emit(self, _scope, event, _cursor):
        if event and event.type:
            self.know(event)
            self.events.append(event)

    def know(self, *events):
        self._stream.append(Entry(event.encode()) for event in events)

    def await_lists(self, count):
        eventually(lambda: sum("labelSelector" in q and "watch" not in q for q in self.server.queries) >= count)

    def page(self, *pods, version=20, more=""):
        self._lists.put(
            {"metadata": {"resourceVersion": str(version), "continue": more}, "items": [p.obj for p in pods]}
        )

    def refuse_page(self):
        self._lists.put((410, {}, {"message": "the token is too old"}))

    def watch(self, *changes):
        self._watches.put([json.dumps({"type": how, "object": obj}).encode() + b"\n" for how, obj in changes])

    def await_event(self, kind, how):
        return eventually(lambda: [event for event in self.events if (event.kind, event.type) == (kind, how)])

    def history(self, how):
        Intake(wired(self._database, self._stream))()
        return [row.uid for row in rows(self._database, "history", type=how)]


@pytest.fixture
def relisting(tmp_path, redis_server, store, monkeypatch):
    monkeypatch.setattr(source, "MAX_BACKOFF", 0)
    with contextlib.ExitStack() as stack:
        yield Relisting(stack, tmp_path, redis_server.url, store.database)


def test_the_watch_reports_during_the_list_and_only_a_missed_deletion_vanishes(relisting):
    quiet, changed, deleted, missed = (Pod(task=name).version(5) for name in ("a", "b", "c", "d"))
    relisting.know(*(pod.event(at=1) for pod in (quiet, changed, deleted, missed)))
    relisting.page(quiet, more="rest")
    relisting.await_lists(2)

    new = Pod(task="new").version(21)
    relisting.watch(("ADDED", new.obj), ("MODIFIED", changed.version(22).obj), ("DELETED", deleted.version(23).obj))
    relisting.await_event(argo.POD, "DELETED")
    relisting.page(changed.version(5), deleted.version(5))

    relisting.await_event(LISTING, "RESYNCED")
    assert (relisting.history("VANISHED"), relisting.history("RESTORED")) == ([missed.uid], [])


def test_a_deletion_that_the_watch_has_yet_to_bring_has_not_vanished(relisting):
    kept, deleted = Pod(task="kept").version(5), Pod(task="deleted").version(5)
    relisting.know(kept.event(at=1), deleted.event(at=1))
    relisting.page(kept)
    relisting.await_event(argo.POD, "RESYNCED")

    relisting.watch(("DELETED", deleted.version(15).obj), ("BOOKMARK", {"metadata": {"resourceVersion": "20"}}))

    relisting.await_event(LISTING, "RESYNCED")
    assert (relisting.history("VANISHED"), relisting.history("DELETED")) == ([], [deleted.uid])


def test_a_list_that_breaks_off_closes_nothing_and_is_tried_again(relisting):
    first, second = Pod(task="first").version(5), Pod(task="second").version(5)
    relisting.know(first.event(at=1), second.event(at=1))
    relisting.page(first, more="rest")
    relisting.refuse_page()
    relisting.page(first, second)

    eventually(lambda: relisting.watch() or any(event.kind == LISTING for event in relisting.events))

    assert set(relisting.await_event(LISTING, "RESYNCED")[0].object["uids"]) == {first.uid, second.uid}
    assert relisting.history("VANISHED") == []
