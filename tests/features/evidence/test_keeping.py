"""The controllers on a store, with a cluster that answers from memory."""

import json
import threading
from types import SimpleNamespace

import pytest

from caulk.engine.controller import Change
from caulk.engine.reader import Reader
from caulk.features.evidence.events import EventKeeper
from caulk.features.evidence.logic import shares
from caulk.features.evidence.logs import LogKeeper
from caulk.features.evidence.masking import Masking
from caulk.store import derived, evidence, pruning, runs, todo
from caulk_events.faults import ApiError, ApiUnreachableError
from tests.support.driving.wired import Later, Settings, rights_of, wired
from tools.lab.builders import Pod, Workflow, ended, waiting
from tools.lab.waiting import eventually

pytestmark = pytest.mark.usefixtures("apart_from_this_machine")
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


class Stepped(Later):
    def monotonic(self):
        return self.seconds


class Rig:
    def __init__(self, store, **settings):
        self.store, self.clock, self.live, self.asked, self.events = store, Stepped(), {}, [], []
        self.answer = lambda _pod, _lines: OOM
        self.wiring = wired(store.database, clock=self.clock, **settings)
        vars(self.wiring)["cluster"] = SimpleNamespace(client=self)
        self.keeper = LogKeeper(self.wiring, "")

    def get(self, _kind, namespace, name):
        return json.dumps(self.live[namespace, name]).encode() if (namespace, name) in self.live else None

    def log_tail(self, pod, _container, lines, limit):
        self.asked.append(pod["metadata"]["uid"])
        return self.answer(pod, lines)[:limit]

    def events_of(self, pod):
        self.asked.append(pod["metadata"]["uid"])
        return self.events

    def see(self, *objects):
        self.live |= {(each.namespace, each.name): each.obj for each in objects}
        events = [each.event() for each in objects]
        with self.store.database.write(derived.LOCK) as connection:
            return self.keeper.on_stored(Change(connection, events, derived.ingest(connection, events)))

    def turn(self, workflow):
        """Returns whether another is owed."""
        with self.store.database.write() as connection:
            token = todo.claim(connection, todo.LOGS, [workflow.uid])
        self.keeper.keep(workflow.uid, token)
        with self.store.database.read() as connection:
            return todo.find(connection, todo.LOGS, workflow.uid) is not None

    def settle(self, workflow):
        assert not all(self.turn(workflow) for _ in range(100))

    def kept(self, workflow):
        with self.store.database.read() as connection:
            return evidence.of_run(connection, runs.workflows(connection, [workflow.uid])[0])


def failed(namespace="default"):
    workflow = Workflow(namespace=namespace).node("train", "Failed", message="Error (exit code 1)")
    return workflow, Pod(workflow).main_ended(1)


def test_only_a_setting_brings_its_right():
    def added(**settings):
        base = {"rules": ["metadata"]}
        return set(map(str, rights_of(Settings(**base, **settings), "work") - rights_of(Settings(**base), "work")))

    assert (added(keep_logs="*"), added(keep_events="a,b")) == ({"get pods/log"}, {"list events"})


def test_a_kept_log_outlives_its_pod_and_why_names_the_setting_without_one(each_store):
    rig, (workflow, pod), other = Rig(each_store, keep_logs="default"), failed(), failed("other")
    assert not rig.see(*other)
    assert "`keep_logs`" in each_store.run("why", other[0].uid).stderr
    assert rig.see(workflow, pod) == [rig.keeper.key]
    rig.settle(workflow)
    each_store.ingest([pod.event("DELETED")])
    assert rig.kept(workflow).logs == {pod.uid: OOM}
    causes = [
        Reader(rig.wiring, sees_logs=lambda may=may: may).ask("/workflows/{workflow}/why", workflow=workflow.uid).rows
        for may in (True, False)
    ]
    assert [rows[0]["cause"] for rows in causes] == ["GPUOutOfMemory", "ExitCode"]
    done = each_store.run("logs", workflow.uid, "train")
    assert done.stdout == f"{OOM}\n"
    assert "container main, from the last lines that caulk saved" in done.stderr
    assert (
        "saved the last lines of container main" in each_store.run("logs", workflow.uid, "train", "-c", "wait").stderr
    )


def test_with_no_container_named_logs_gives_the_one_that_failed(store):
    rig, (workflow, pod) = Rig(store, keep_logs="*"), failed()
    rig.see(workflow, pod := pod.containers("Failed", init=ended(), wait=ended(64), main=ended()))
    rig.settle(workflow)
    store.ingest([pod.event("DELETED")])
    assert "container wait, from the last lines" in store.run("logs", workflow.uid, "train").stderr


def test_a_namesakes_log_is_not_kept(store):
    rig, (workflow, pod) = Rig(store, keep_logs="*"), failed()
    rig.see(workflow, pod)
    rig.answer = lambda *_: rig.live.update({(pod.namespace, pod.name): pod.meta(uid="another").obj}) or OOM
    rig.settle(workflow)
    assert (rig.kept(workflow).logs, rig.asked) == ({}, [pod.uid])


def test_a_run_that_is_purged_during_the_read_stays_purged(each_store):
    rig, (workflow, pod) = Rig(each_store, keep_logs="*"), failed()
    rig.see(workflow, pod)
    rig.answer = lambda *_: pruning.erase(each_store.database, workflow.uid) or OOM
    rig.settle(workflow)
    assert each_store.rows("evidence", "todo", "workflows") == {"evidence": [], "todo": [], "workflows": []}


def test_lines_too_long_to_read_whole_still_give_their_end(store):
    rig, (workflow, pod) = Rig(store, keep_logs="*"), failed()
    rig.see(workflow, pod)
    rig.answer = lambda _pod, lines: ("50%\r" * 10_000 + "\n") * (lines - 1) + OOM
    rig.settle(workflow)
    assert rig.kept(workflow).logs[pod.uid].endswith(f"\n{OOM}")


def test_a_loop_gets_its_share_and_takes_none_from_another_step(store):
    rig, (workflow, pod) = Rig(store, keep_logs="*"), failed()
    refused = [
        Pod(workflow, f"loop({n}:r)").refused().meta(creationTimestamp="2025-01-01T00:00:00Z") for n in range(25)
    ]
    rig.see(workflow, pod, *refused, *(Pod(workflow, f"loop({n}:x)").main_ended(1) for n in range(60)))
    rig.settle(workflow)
    assert len(rig.asked) == len(rig.kept(workflow).logs) == shares.OF_A_STEP + 1
    assert pod.uid in rig.asked


@pytest.mark.parametrize("error", [ApiUnreachableError("silent"), ApiError(500, "no kubelet"), ApiError(403, "no")])
def test_a_host_that_fails_is_rested_and_given_up(store, error):
    rig, (workflow, pod) = Rig(store, keep_logs="*"), failed()

    def answer(asked, _lines):
        if asked["metadata"]["uid"] == pod.uid:
            raise error
        return OOM

    rig.answer = answer
    rig.see(workflow, pod, other := Pod(workflow, "other", host="gpu-2").main_ended(1))
    for tries in (1, 2, 3):
        rig.turn(workflow), rig.turn(workflow)
        assert rig.asked.count(pod.uid) == tries
        rig.clock.seconds += 16
    rig.settle(workflow)
    assert (rig.asked.count(pod.uid), list(rig.kept(workflow).logs)) == (3, [other.uid])


def test_kubelets_that_hang_for_one_namespace_hold_up_neither_the_lane_nor_another(store):
    rig, over = Rig(store, keep_logs="*"), threading.Event()
    rig.answer = lambda pod, _lines: OOM if pod["metadata"]["namespace"] == "quick" or over.wait() else ""
    for _ in range(40):
        rig.see(*failed("slow"))
    rig.see(*(quick := failed("quick")))
    try:
        eventually(lambda: rig.keeper.reconcile(rig.keeper.key) and rig.kept(quick[0]).logs, 60)
        assert len(rig.asked) <= 5
    finally:
        over.set()
        eventually(lambda: all(each.name != "keep_logs" for each in threading.enumerate()), 60)


def test_masking_results_keeps_no_log_of_main_and_removes_those_there_are(each_store):
    rig, (workflow, pod) = Rig(each_store, keep_logs="*"), failed()
    rig.see(workflow, pod, init := Pod(workflow, "other").containers("Failed", init=ended(1)))
    rig.settle(workflow)
    masked = Rig(each_store, keep_logs="*", mask_outputs="result")
    Masking(masked.wiring, "").forget()
    masked.see(pod, init)
    masked.settle(workflow)
    assert (list(rig.kept(workflow).logs), masked.asked) == ([init.uid], [])


def test_a_stuck_pods_events_are_kept_read_again_later_and_dropped_once_it_runs(each_store):
    rig, workflow = Rig(each_store, keep_events="default"), Workflow().node()
    pod, other = (Pod(workflow, task).containers("Pending", init=waiting()) for task in ("train", "other"))
    rig.see(workflow, pod, Pod(Workflow(namespace="other")).containers("Pending"))
    told = {"type": "Warning", "reason": "FailedMount", "message": "gone", "lastTimestamp": "2026-01-01T00:01:00Z"}
    rig.events, keeper = [told | {"source": {"host": "gpu-1"}}], EventKeeper(rig.wiring, "")
    keeper.keep(), keeper.keep()
    assert (rig.kept(workflow).events, rig.asked) == ({pod.uid: [told]}, [pod.uid])
    rig.clock.seconds += 301
    keeper.keep()
    assert rig.asked == [pod.uid] * 2
    rig.see(pod.main_running(), other)
    keeper.keep()
    assert list(rig.kept(workflow).events) == [other.uid]


def test_a_pending_pod_that_is_gone_is_not_asked_for_at_every_sweep(store):
    rig, workflow = Rig(store, keep_events="default"), Workflow().node()
    rig.see(workflow, pod := Pod(workflow).containers("Pending", init=waiting()))
    rig.events, keeper = [{"type": "Warning", "reason": "FailedMount"}], EventKeeper(rig.wiring, "")
    rig.live.clear()
    keeper.keep(), keeper.keep()
    assert rig.asked == [pod.uid]
