"""Runs that ended because a host ended a repeatable task. The rule only observes, so no server is called."""

import time

import pytest

from caulk.domain import times
from caulk.domain.keys import Key
from caulk.engine.actions import Actions
from caulk.features.retry import store as candidates
from caulk.features.retry.controller import Retrier
from caulk.store import pauses
from tests.bench.recover.script import FAULTS, OF_HOSTS, OF_TASKS
from tests.support.driving.unattended import Unattended
from tools.lab.builders import ARGO, Pod, Workflow

WOULD, OTHER, RUNNING = ("would", "OnlyHostFaults"), ("left", "OtherFailure"), ("deferred", "MayBeRunning")
INTENDED = ("intended", "OnlyHostFaults")
YES = {"caulk/repeatable": "true"}


@pytest.fixture
def run(cluster, namespace, redis_server, database_url, monkeypatch):
    monkeypatch.setattr(Retrier, "_route", lambda *_: "/retry")
    with Unattended(cluster, namespace, redis_server.url, database_url) as made:
        made.settings |= {"act": (), "rules": "retry", "argo_server_url": "http://127.0.0.1:1"}
        yield made


def end(run, *, labels=YES, gone=False, node=None, handler=None, **endings):
    """Each task runs, ends as its function of a pod says, and fails the workflow."""
    workflow = Workflow(namespace=run.namespace).labelled(labels | {ARGO + "completed": "true"})
    root = {"id": "run", "name": "run", "type": "DAG", "phase": "Failed"}
    workflow = workflow.status(phase="Failed", finishedAt=times.to_text(time.time() - 300), nodes={"run": root})
    for task in endings:
        workflow = workflow.node(task, "Failed", boundaryID="run", **node or {})
    if handler is not None:
        workflow = workflow.node("onExit", "Succeeded")
    workflow = run.made = workflow.create(run.cluster)
    run.key = Key.of(workflow.obj)
    if handler is not None:
        Pod(workflow, "onExit").labelled(handler).main_ended().create(run.cluster)
    for task, ending in endings.items():
        pod = Pod(workflow, task, host=run.namespace).main_running().create(run.cluster)
        run.store()
        ending(pod).report(run.cluster)
        if gone:
            last = run.cluster.get("Pod", run.namespace, pod.name)
            run.cluster.delete("Pod", run.namespace, pod.name)
            run.see("DELETED", last)
    return run.store()


def by(kind):
    return lambda pod: pod.erased().status(**FAULTS[kind].status)


def tainted(pod):
    return pod.disrupted("DeletionByTaintManager")


def withhold(run):
    name = run.cluster.list("Pod", run.namespace)[0]["metadata"]["name"]
    run.cluster.patch("Pod", run.namespace, name, {"metadata": {"labels": {"caulk/repeatable": "false"}}})


def outcome(run):
    run.reconcile()
    return run.outcomes()


@pytest.mark.parametrize("gone", [False, True])
def test_every_host_fault_is_revived_also_when_the_pod_has_gone(run, gone):
    end(run, gone=gone, **{kind: by(kind) for kind in OF_HOSTS})
    assert outcome(run) == [WOULD]


def test_a_fault_that_only_the_task_reported_is_found_by_a_resync(run):
    with end(run, a=by("gpu")).database.read() as connection:
        assert [row.uid for row in candidates.ended_by_failed_starts(connection, "0")] == [run.key.uid]


def test_an_unlabelled_task_is_never_revived(run):
    assert outcome(end(run, labels={}, a=by("shutdown"))) == []


def test_tasks_that_failed_by_their_own_fault_keep_the_run_from_being_revived(run):
    assert outcome(end(run, a=by("shutdown"), **{kind: by(kind) for kind in OF_TASKS})) == [OTHER]


def test_one_task_that_withholds_its_consent_does_too(run):
    end(run, a=by("shutdown"), b=by("shutdown"))
    withhold(run)
    assert outcome(run) == [OTHER]


@pytest.mark.parametrize(("labels", "expected"), [({}, WOULD), ({"caulk/repeatable": "false"}, OTHER)])
def test_so_does_an_exit_handler_that_must_not_run_twice(run, labels, expected):
    assert outcome(end(run, handler=labels, a=by("shutdown"))) == [expected]


@pytest.mark.parametrize(("change", "expected"), [("label", OTHER), ("pause", ("left", "Paused")), (None, INTENDED)])
def test_what_changes_while_the_intent_is_recorded_stops_the_call(run, monkeypatch, change, expected):
    def slowly(*args):
        row = propose(*args)
        if change == "label":
            withhold(run)
        elif change == "pause":
            monkeypatch.setattr(
                pauses, "covering", lambda *_: pauses.Pause(rule="", namespace="", who="", why="", at=0)
            )
        return row

    propose, calls = Actions.propose, []
    monkeypatch.setattr(Actions, "propose", slowly)
    monkeypatch.setattr(Retrier, "_call", lambda *args, **_: calls.append(args))
    end(run, a=by("shutdown")).settings["act"] = "retry"
    assert (outcome(run), len(calls)) == ([expected], not change)
    if change == "pause":
        assert run.reconcile()
        monkeypatch.setattr(pauses, "covering", lambda *_: None)
        monkeypatch.setattr(Actions, "propose", propose)
        assert (outcome(run), len(calls)) == ([INTENDED], 1)


@pytest.mark.parametrize(("first", "expected"), [("shutdown", WOULD), ("out-of-memory", OTHER)])
def test_a_failed_start_does_not_hide_how_its_namesake_ended(run, first, expected):
    end(run, gone=True, a=by(first))
    Pod(run.made, "a", host=run.namespace).lost_in_init().create(run.cluster)
    assert outcome(run.store()) == [expected]


def test_a_pod_that_argo_did_not_see_end_so_speaks_for_nothing(run):
    assert outcome(end(run, gone=True, node={"outputs": {"exitCode": "1"}}, a=by("shutdown"))) == [OTHER]


def test_it_waits_while_the_pod_exists_on_a_silent_host(run):
    assert outcome(end(run, a=tainted)) == [RUNNING]


def test_a_deleted_pod_may_run_until_its_silent_host_is_removed(run):
    run.cluster.create({"kind": "Node", "metadata": {"name": run.namespace}})
    assert outcome(end(run, gone=True, node={"message": "pod deleted"}, a=tainted)) == [RUNNING]
    run.cluster.delete("Node", None, run.namespace)
    assert outcome(run) == [WOULD]
