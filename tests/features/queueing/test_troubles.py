"""What a workflow is told when it cannot go on, and what a dying or refused caulk leaves behind."""

import sys
from contextlib import suppress
from unittest import mock

import pytest

from caulk.domain.keys import Key
from caulk.engine.actions import Actions
from caulk.features.queueing import gather
from caulk.features.queueing.controller import Observer
from caulk_events.faults import ApiError, ApiUnreachableError
from tests.features.queueing.line import TRIO
from tools.lab.builders import Pod, Workflow
from tools.lab.servers import kueue

A, B, C = TRIO


def test_a_wrong_queue_is_reported_before_kueue_says_so(line):
    line.submit(queue="nope").add(A).settle()
    assert line.why().endswith("waits in queue nope: LocalQueue nope doesn't exist")
    assert line.kueue("no_such_queue").events() == [("Warning", "NoSuchQueue")]


def test_a_request_that_can_never_fit_is_reported_even_if_kueue_tells_only_its_twin(line):
    line.submit().add(*TRIO).kueue("too_large")
    assert line.why().startswith("NeverFits: ")
    assert "> maximum capacity (4)" in line.why()
    assert line.submit(name="twin").add(*TRIO).settle(later=5).why().startswith("NeverFits: Workload twin-")


def test_a_missing_priority_class_is_reported(line):
    line.submit(change=lambda workflow: workflow.labelled({"kueue.x-k8s.io/priority-class": "vip"})).add(A).settle()
    assert (line.workloads(), line.why()) == ([], "NoSuchPriorityClass: The WorkloadPriorityClass vip does not exist.")


def test_a_long_wait_beside_held_quota_is_reported(line):
    line.submit().add("go[0].daemon").kueue("admitted").add("go[1].client").kueue("pending")
    assert line.why().startswith("Queued: ")
    assert line.settle(later=601).why().startswith("HoldAndWait: ")


def test_a_task_that_kueue_holds_says_why(line, cluster):
    assert line.submit("task").add(A, kueue_takes=True).settle(later=5).why().endswith("Kueue has not judged it yet")
    meta = {"name": "pod-a", "namespace": line.namespace, "labels": {"kueue.x-k8s.io/job-uid": line.pods[A].uid}}
    kueue.play(cluster, cluster.create({"kind": "Workload", "metadata": meta, "spec": {}}), "pending")
    assert (
        line.settle().why().startswith(f"Queued: Pod {line.pods[A].name} waits in queue gpus: couldn't assign flavors")
    )
    cluster.patch("Pod", line.namespace, line.pods[A].name, {"spec": {"schedulingGates": None}})
    assert (line.settle().why(), line.again) == (None, None)


def test_a_task_that_kueue_did_not_take_is_reported(line):
    assert line.submit("task").add(A).settle().events() == [("Warning", "Unqueued")]


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (ApiError(500, 'failed calling webhook "mworkload.kb.io"', None), "KueueUnavailable"),
        (ApiError(422, "spec.queueName: Invalid value", None), "WriteRefused"),
    ],
    ids=["Kueue is down", "it is invalid"],
)
def test_a_refused_workload_is_reported_and_tried_again(line, error, reason):
    line.submit().add(A)
    with mock.patch.object(line.client, "create", side_effect=error):
        assert line.once() == 1
    assert line.why().startswith(f"{reason}: caulk cannot reserve Workload run-")
    assert (line.settle().sizes(), line.why(), line.ledger()[0]) == ([1], None, ("reserve", "done"))


@pytest.mark.parametrize(
    ("losses", "is_told"),
    [
        ([ApiUnreachableError("the connection broke")], False),
        ([ApiError(500, "etcd timed out")], False),
        ([ApiError(504, "Timeout")] * 3, True),
    ],
    ids=["no answer", "an error", "timeouts"],
)
def test_a_write_that_landed_although_it_failed_is_recorded_as_done(line, losses, is_told):
    request, losses = line.wiring.api.request, list(losses)

    def lossy(method, *args, **options):
        if method == "GET" or not losses:
            return request(method, *args, **options)
        with suppress(ApiError):
            request(method, *args, **options)
        raise losses.pop()

    line.submit().add(A)
    with mock.patch.object(line.wiring.api, "request", lossy), suppress(ApiUnreachableError):
        line.once()
    assert (losses, (line.why() or "").startswith("KueueUnavailable")) == ([], is_told)
    assert (line.settle().sizes(), line.ledger()[0]) == ([1], ("reserve", "done"))


def test_a_worker_that_looked_before_another_acted_records_no_second_act(line, cluster):
    kueue.play(cluster, line.submit().add(A).settle().workloads()[0], "admitted")
    look = gather.everything

    def stall(*args):
        seen = look(*args)
        with mock.patch.object(gather, "everything", look):
            line.once()
        return seen

    with (
        mock.patch.object(gather, "everything", stall),
        mock.patch.object(Actions, "conclude_all", dying_after(1, Actions.conclude_all)),
        suppress(SystemExit),
    ):
        line.once()
    assert [row for row in line.settle().ledger() if row[0] == "start"] == [("start", "done")]


@pytest.mark.parametrize("error", [ApiUnreachableError("no answer"), ApiError(504, "Timeout")], ids=repr)
def test_a_discard_that_keeps_failing_is_recorded_once_it_is_done(line, error):
    line.submit().add(A).settle().nodes("Failed", A)
    with mock.patch.object(line.client, "delete", side_effect=error) as delete:
        for _ in range(3):
            with suppress(ApiUnreachableError):
                line.once()
    assert (delete.call_count, ("discard", "done") in line.ledger()) == (3, False)
    assert [row for row in line.settle().ledger() if row[0] == "discard"] == [("discard", "done")]


def dying_after(calls, function):
    left = iter(range(calls))
    return lambda *args: sys.exit() if next(left, None) is None else function(*args)


def test_a_write_that_lands_after_the_next_look_is_recorded_as_done(line, cluster):
    kueue.play(cluster, line.submit().add(A).settle().workloads()[0], "admitted")
    patch = line.client.patch_unchanged
    with (
        mock.patch.object(line.client, "patch_unchanged", side_effect=ApiUnreachableError("no answer")) as sent,
        pytest.raises(ApiUnreachableError),
    ):
        line.once()

    with mock.patch.object(line.client, "patch_unchanged", lambda *args: patch(*sent.call_args.args) and patch(*args)):
        line.once()
    assert [row for row in line.settle().ledger() if row[0] == "start"] == [("start", "done")]


def test_a_batch_does_not_start_around_a_pod_that_is_refused(line, cluster):
    kueue.play(cluster, line.submit().add(*TRIO).settle().workloads()[0], "admitted")
    with mock.patch.object(
        line.client, "patch_unchanged", side_effect=ApiError(403, "a policy forbids it", None)
    ) as patch:
        line.once()
    assert (patch.call_count, line.why().partition(":")[0]) == (1, "WriteRefused")


def test_the_next_reconcile_completes_a_start_that_was_cut_short(line, cluster):
    kueue.play(cluster, line.submit().add(*TRIO).settle().workloads()[0], "admitted")
    patch = line.client.patch_unchanged

    def patch_and_die(*args):
        patch(*args)
        raise SystemExit

    with mock.patch.object(line.client, "patch_unchanged", patch_and_die), pytest.raises(SystemExit):
        line.once()
    assert line.started() == [A]
    assert line.settle().started() == [*TRIO]
    assert line.ledger() == [("reserve", "done"), *[("start", "done")] * 3]


def test_no_pod_starts_under_a_workload_that_was_evicted_meanwhile(line, cluster):
    (workload,) = line.submit().add(*TRIO).settle().workloads()
    kueue.play(cluster, workload, "admitted")
    lookup = line.wiring.cluster.lookup

    def evict_first(*args):
        kueue.play(cluster, workload, "preempted")
        return lookup(*args)

    with mock.patch.object(line.wiring.cluster, "lookup", evict_first):
        assert line.once() < 1
    assert line.started() == []


def test_the_live_sweep_finds_all_that_is_held(line):
    held = [
        line.submit("workflow", name="suspended").workflow,
        line.submit(name="gated").add(A).workflow,
        line.submit(name="leaking").add(A).kueue("admitted").delete(A).change({"status": {"phase": "Failed"}}).workflow,
    ]
    line.submit(name="done").add(A).kueue("admitted").report(Pod.main_ended, A).settle()
    settings = line.settings.model_copy(update={"namespaces": (line.namespace,)})
    assert gather.keys(gather.holdings(line.wiring.cluster, settings)) == sorted(Key.of(each.obj) for each in held)


def test_a_workflow_that_is_suspended_and_resumed_in_a_watch_gap_has_both_in_the_ledger(line):
    line.submit("workflow").kueue("admitted")
    assert [row for row in line.ledger() if row[0] != "report"] == [(a, "done") for a in ("hold", "reserve", "resume")]


def test_observing_records_what_would_be_queued_and_writes_nothing(line, cluster):
    line.workflow = Workflow(namespace=(namespace := cluster.new_namespace({"caulk/queue": "gpus"}))).create(cluster)
    line.configure(act=(), rules=("queueing",))
    Observer(line.wiring, "queueing").run(Key.of(line.workflow.obj))
    assert line.ledger() == [("hold", "would")]
    assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}
    assert cluster.list("Workload", namespace) == []
