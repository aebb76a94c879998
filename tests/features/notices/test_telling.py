"""The controllers on a store, with a real receiver and a clock that the test moves."""

import json
import threading

import pytest

from caulk.domain import times
from caulk.engine.controller import Change
from caulk.features.notices.delivery import Delivery
from caulk.features.notices.outbox import key_for
from caulk.features.notices.runs import Runs
from caulk.features.notices.troubles import Troubles
from caulk.store import derived, evidence, ledger, ledger_writes, pruning, runs
from tests.support.driving.wired import Later, Settings, wired
from tests.support.receiver import SECRET
from tools.lab.builders import Pod, Workflow, ended
from tools.lab.waiting import eventually

pytestmark = pytest.mark.usefixtures("apart_from_this_machine")


class Stepped(Later):
    def now(self):
        return 1_800_000_000 + self.seconds


class Rig:
    def __init__(self, store, *notify, **settings):
        if not isinstance(store.database.clock, Stepped):
            store.database.clock = Stepped()
            store.database.engine.update_execution_options(clock=store.database.clock)
        self.store, self.clock, self.names = store, store.database.clock, [each["name"] for each in notify]
        self.wiring = wired(store.database, clock=self.clock, notify=notify, **({"act": "notices"} | settings))
        self.runs, self.troubles, self.delivery = (each(self.wiring, "notices") for each in (Runs, Troubles, Delivery))

    def at(self, ago=0):
        return times.to_text(self.clock.now() - ago)

    def failed(self, name="run", namespace="a", ago=0):
        workflow = Workflow(name, namespace).node("train", "Failed", message="Error (exit code 1)")
        return workflow.status(phase="Failed", finishedAt=self.at(ago))

    def see(self, *objects, how="MODIFIED"):
        events = [each.event(how) for each in objects]
        with self.store.database.write(derived.LOCK) as connection:
            self.runs.on_stored(Change(connection, events, derived.ingest(connection, events)))

    def look(self, seconds=3):
        self.clock.seconds += seconds
        while self.runs.reconcile(self.runs.key) == 0:
            pass
        self.troubles.look()

    def work(self, seconds=3):
        self.look(seconds)
        for name in self.names:
            while self.delivery.reconcile(key_for(name)) == 0:
                pass
        sent()

    def states(self, *actions):
        rows = self.store.json("actions", "--rule", "notices", "--limit", 0)
        return sorted(row["state"] for row in rows if row["action"] in actions)


def sent():
    eventually(lambda: all(each.name != "notice" for each in threading.enumerate()), 60)


def test_all_never_means_notices(receiver):
    notify = [receiver.setting("a", "a")]
    assert not Settings(notify=notify, act="all").enables("notices")
    assert not Settings(notify=notify, rules="all,notices", act="all").acts("notices")
    with pytest.raises(ValueError, match="needs a receiver in notify"):
        Settings(act="notices")


def test_a_failure_is_told_once_to_its_own_receivers_and_again_after_a_retry(each_store, receiver):
    notify = receiver.setting("a", "a"), receiver.setting("b", "b"), receiver.setting("ops", "*")
    rig, second = Rig(each_store, *notify), Rig(each_store, *notify)
    rig.see(workflow := rig.failed().version(1), Pod(workflow).main_ended(3))
    rig.work()
    second.see(workflow.version(2), how="RESYNCED")
    second.work(60)
    assert receiver.titles("a") == receiver.titles("ops") == ["Run run in a failed: ExitCode"]
    assert "Task: train\nBlame: task\nExit code: 3\nHost: gpu-1\n" in receiver.got["a"][0]["message"]
    rig.see(workflow.version(3).status(finishedAt=rig.at()))
    rig.work()
    assert (len(receiver.titles("a")), receiver.titles("b"), rig.states("failed")) == (2, [], ["done"] * 4)


def test_no_log_line_or_message_goes_into_a_notice(store, receiver):
    rig = Rig(store, receiver.setting("a", "a"))
    workflow = rig.failed("www.evil.example").status(message="canary")
    pod = Pod(workflow, host="evil.example").containers("Failed", init=ended(), main=ended(1, message="canary"))
    rig.see(workflow.node("train", "Failed", message="Error (exit code 1): canary"), pod)
    with store.database.write() as connection:
        evidence.save(connection, pod.uid, evidence.LOG, {"container": "main", "text": "CUDA out of memory canary"})
    rig.work()
    text = json.dumps(receiver.got["a"])
    assert f"caulk why {workflow.uid} -n a" in text
    assert [word for word in ("canary", "evil.example", "GPUOutOfMemory") if word in text] == []


def test_nothing_is_sent_of_old_runs_an_import_or_a_replay(store, receiver):
    rig = Rig(store, receiver.setting("a", "a"))
    stuck = Workflow("stuck", "a").node(message="Waiting for a/Mutex/m lock. Lock status: 0/1")
    rig.see(rig.failed("before-install", ago=10), rig.failed("long-ago", ago=9999), stuck, how="LISTED")
    store.load(imported := rig.failed("imported"))
    with store.database.read() as connection:
        (row,) = runs.workflows(connection, [imported.uid])
        assert not any(each.on_replay(connection, row) for each in (rig.runs, rig.troubles, rig.delivery))
    rig.work()
    rig.work(8000)
    rig.see(rig.failed("in-a-long-gap", ago=4000), how="LISTED")
    rig.work()
    assert (receiver.tries, rig.states("failed", "stuck")) == (0, [])


def test_a_failure_while_caulk_was_down_is_told(store, receiver):
    Rig(store, notify := receiver.setting("a", "a")).work(600)
    rig = Rig(store, notify)
    rig.see(rig.failed(ago=300), how="LISTED")
    rig.work()
    assert len(receiver.titles("a")) == 1


def test_observing_fills_the_ledger_and_acting_later_sends_none_of_that(store, receiver):
    rig = Rig(store, notify := receiver.setting("a", "a"), rules="notices", act=())
    rig.see(workflow := rig.failed())
    rig.work()
    (acting := Rig(store, notify)).see(workflow)
    acting.work()
    assert (receiver.tries, rig.states("failed")) == (0, ["would"])


def test_a_stuck_run_is_told_once_when_it_is_overdue(store, receiver):
    rig = Rig(store, receiver.setting("a", "a"), receiver.setting("calm", "a", except_causes="Unschedulable"))
    workflow = Workflow("run", "a").node()
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes"}
    pod = Pod(workflow, host="").erased().status(conditions=[condition]).meta(creationTimestamp=rig.at(-200))
    rig.see(workflow, pod)
    rig.work(901)
    assert not receiver.got
    for _ in range(3):
        rig.work(301)
    assert (receiver.titles("a"), receiver.titles("calm")) == (["Run run in a is stuck: Unschedulable"], [])


def test_a_storm_is_one_message_after_the_first(each_store, receiver):
    rig = Rig(each_store, receiver.setting("a", "a"))
    rig.see(rig.failed())
    rig.work()
    rig.see(*(rig.failed(f"run-{n}") for n in range(40)))
    rig.work()
    assert receiver.tries == 1
    rig.work(30)
    assert receiver.titles("a")[1:] == ["40 notices from caulk"]
    assert "And 35 more: 35 ExitCode" in receiver.got["a"][1]["message"]
    assert rig.states("failed") == ["done"] * 41


def test_a_pause_holds_its_namespace_back_until_it_is_lifted(store, receiver):
    rig = Rig(store, receiver.setting("ops", "*"))
    store.run("pause", "--rule", "notices", "-n", "a")
    rig.see(rig.failed(), rig.failed(namespace="b"))
    rig.work(), rig.work(60)
    assert receiver.titles("ops") == ["Run run in b failed: ExitCode"]
    store.run("resume", "--all")
    rig.work()
    assert receiver.titles("ops")[1:] == ["Run run in a failed: ExitCode"]


def test_a_refusal_is_retried_with_backoff_and_shows_no_address(store, receiver, caplog):
    rig, receiver.status = Rig(store, receiver.setting("a", "a")), 503
    rig.see(rig.failed())
    tries = [rig.work(seconds) or receiver.tries for seconds in (3, 4, 1, 9, 1)]
    assert tries == [1, 1, 2, 2, 3]
    receiver.status = 200
    rig.work(20)
    assert (len(receiver.titles("a")), rig.states("send")) == (1, ["done", "failed", "failed", "failed"])
    shown = str(store.rows()) + store.run("status").output + caplog.text
    assert "it answered 503" in shown
    assert "A notice has failed to arrive" in shown
    assert SECRET not in shown


def test_a_notice_is_given_up_after_an_hour(store, receiver):
    rig, receiver.status = Rig(store, receiver.setting("a", "a")), 404
    rig.see(rig.failed())
    rig.work(), rig.work(3000), rig.work(700)
    assert (rig.states("failed"), receiver.tries) == (["failed"], 2)


def test_a_receiver_that_hangs_keeps_no_slot_and_gets_no_second_copy(each_store, receiver):
    rig = Rig(each_store, notify := receiver.setting("a", "a"))
    rig.see(workflow := rig.failed())
    rig.look()
    receiver.open.clear()
    assert rig.delivery.reconcile(key_for("a"))
    eventually(lambda: receiver.tries, 60)
    assert Rig(each_store, notify).delivery.reconcile(key_for("a"))
    pruning.erase(each_store.database, workflow.uid)
    receiver.open.set()
    sent()
    assert (receiver.tries, rig.states("send"), rig.states("failed")) == (1, ["done"], [])


def test_a_dead_workers_message_is_sent_by_another(store, receiver, monkeypatch):
    rig = Rig(store, receiver.setting("a", "a"))
    rig.see(rig.failed())
    with monkeypatch.context() as dead:
        dead.setattr(Delivery, "_send", lambda *_: None)
        rig.work()
    rig.work(121), rig.work(5)
    assert (receiver.tries, rig.states("send")) == (1, ["done", "failed"])


def test_what_waits_for_a_receiver_that_lost_the_namespace_is_dropped(store, receiver):
    rig = Rig(store, receiver.setting("a", "a"))
    rig.see(rig.failed())
    rig.look()
    Rig(store, receiver.setting("a", "b")).work()
    assert (receiver.tries, rig.states("failed")) == (0, ["left"])


def test_what_waits_when_notices_are_turned_off_is_dropped(store, receiver):
    rig = Rig(store, receiver.setting("a", "a"))
    rig.see(rig.failed())
    rig.look()
    off = Rig(store, act=()).delivery
    assert off.runs
    assert off.reconcile(key_for("a")) is None
    assert (receiver.tries, rig.states("failed")) == (0, ["left"])


def test_hosts_and_breakers_are_told_once_and_a_tenant_hears_only_of_its_own(each_store, receiver):
    notify = receiver.setting("a", "a"), receiver.setting("b", "b"), receiver.setting("ops", "*", about="host")
    rig = Rig(each_store, *notify, breaker_hosts=2)
    same = {"rule": "resubmit", "action": "delete", "state": "done", "reason": "", "message": "", "inputs": "{}"}
    same |= {"at": rig.clock.now(), "updated_at": 0, "host_fault": True, "target": "pod"}
    with each_store.database.write() as connection:
        for n, (namespace, host) in enumerate([("a", "gpu-1")] * 3 + [("a", "gpu-2"), ("b", "gpu-1")]):
            own = {"target_uid": str(n), "budget": str(n), "namespace": namespace, "host": host}
            ledger_writes.insert(connection, ledger.Action(**same, **own, relapse=namespace == "a"))
    rig.work(), rig.work(60)
    ((tenants,), (operators,)) = receiver.got.pop("a"), receiver.got.pop("ops")
    assert tenants["message"].startswith("The breaker is open in a\nHost gpu-1 fails many starts in a\n")
    assert operators["message"].startswith("It has failed 4 starts of 4 tasks.")
    assert not receiver.got


def test_an_excepted_wait_silences_no_failure(store, receiver):
    rig = Rig(store, receiver.setting("a", "a"), receiver.setting("calm", "a", except_causes="Stopped"))
    stop, end = "Stopped with strategy 'Stop'", {"phase": "Failed", "finishedAt": rig.at()}
    stopped = Workflow("run", "a").spec(shutdown="Stop").node("gate", "Failed", type="Suspend", message=stop)
    rig.see(stopped.node("train", "Failed", message="OOMKilled (exit code 137)").status(**end))
    rig.work()
    assert receiver.titles("a") == receiver.titles("calm") == ["Run run in a failed: OutOfMemory"]
    late = Workflow("late", "a").node("gate", "Failed", type="Suspend", message="Step exceeded its deadline")
    rig.see(late.status(**end))
    rig.work(600)
    assert receiver.titles("a")[1:] == ["Run late in a failed: Suspended"]
