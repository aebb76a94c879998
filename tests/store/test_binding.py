"""Whose an output is, and which source is believed."""

import itertools
import json

import pytest

from tools.lab.builders import ARGO, CREATED, ENDED, Pod, Result, Workflow, outputs

LATER = "2026-01-01T00:00:03Z"


def believed(store, *builders):
    """The latest parameters as {name: (value, source, provisional)}, which every order of arrival must give."""
    answers = []
    for order in itertools.permutations(builders):
        store.clear()
        for builder in order:
            store.ingest([builder.event()])
        rows = (row for row in store.rows("outputs")["outputs"] if row.latest and row.kind == "parameter")
        answers.append({row.name: (row.value, row.source, row.provisional) for row in rows})
    assert all(answer == answers[0] for answer in answers)
    return answers[0]


def annotated(pod, value):
    return pod.annotated({ARGO + "outputs": value if isinstance(value, str) else json.dumps(value)})


def test_sources_are_ranked_per_output(store):
    run = Workflow().node(phase="Succeeded", outputs=outputs(a="node", b="node", c="node"))
    pod = annotated(Pod(run).main_ended(), outputs(a="pod", b="pod"))
    assert believed(store, run, pod, Result(run, a="result")) == {
        "a": ("result", "task-result", False),
        "b": ("pod", "annotation", False),
        "c": ("node", "node-status", False),
    }


def test_an_incomplete_result_only_fills_in(store):
    run = Workflow().node(phase="Succeeded", outputs=outputs(a="node"))
    assert believed(store, run, Pod(run).main_ended(), Result(run, complete=False, a="early", b="early")) == {
        "a": ("node", "node-status", False),
        "b": ("early", "task-result", True),
    }


@pytest.mark.parametrize("bad", ["", "{", "{}", "null", '{"parameters": [{"name": "a"}]}'])
def test_an_empty_or_broken_annotation_replaces_nothing(store, bad):
    pod = Pod().main_ended()
    good = annotated(pod, outputs(a="good")).version(1)
    assert believed(store, good, annotated(pod, bad).version(2)) == {"a": ("good", "annotation", False)}


def test_a_result_that_only_declares_replaces_nothing(store):
    run = Workflow()
    good = Result(run, a="good").version(1)
    hollow = good.version(2)
    del hollow.obj["outputs"]["parameters"][0]["value"]
    assert believed(store, Pod(run).main_ended(), good, hollow) == {"a": ("good", "task-result", False)}


def test_versions_compare_as_numbers(store):
    pod = Pod().main_ended()
    old, new = annotated(pod, outputs(a="old")).version(9), annotated(pod, outputs(a="new")).version(10)
    assert believed(store, old, new)["a"][0] == "new"


def test_without_versions_file_order_decides(store):
    run = Workflow()
    store.load(run.status(phase="Failed"), run.status(phase="Succeeded"))
    assert store.json("workflows")[0]["phase"] == "Succeeded"


@pytest.mark.parametrize(("live", "phase"), [(True, "Running"), (False, "Succeeded")])
def test_only_a_live_list_overrides_a_higher_version(store, live, phase):
    run = Workflow()
    store.ingest([run.status(phase="Succeeded").version(9).event(), run.version(2).event("LISTED")], live)
    assert store.json("workflows")[0]["phase"] == phase


def test_a_result_is_provisional_until_main_has_ended(store):
    run = Workflow()
    assert believed(store, Pod(run).main_running(), Result(run, a="1")) == {"a": ("1", "task-result", True)}


def test_a_result_stays_with_the_pod_that_owns_it(store):
    run = Workflow()
    first, second = Pod(run).main_ended(1), Pod(run).main_ended().meta(creationTimestamp=LATER)
    assert believed(store, first, second, Result(run, pod=first, a="first").written(ENDED)) == {}


@pytest.mark.parametrize(("written", "expected"), [(CREATED, {}), (ENDED, {"a": ("1", "task-result", False)})])
def test_an_unowned_result_goes_to_the_newest_pod_created_before_it(store, written, expected):
    run = Workflow()
    first, second = Pod(run).lost_in_init(), Pod(run).main_ended().meta(creationTimestamp=LATER)
    assert believed(store, first, second, Result(run, a="1").written(written)) == expected


def test_a_result_older_than_every_pod_goes_to_the_first(store):
    run = Workflow()
    pod = Pod(run).main_ended().meta(creationTimestamp=LATER)
    assert believed(store, pod, Result(run, a="cached")) == {"a": ("cached", "task-result", False)}


def test_the_result_of_an_unseen_pod_does_not_outrank_its_successors_outputs(store):
    run = Workflow().node(phase="Succeeded", outputs=outputs(a="real"))
    unseen, successor = Pod(run), Pod(run).main_ended().meta(creationTimestamp=LATER)
    stale = Result(run, pod=unseen, a="DEFAULT")
    assert believed(store, run, successor, stale) == {"a": ("real", "node-status", False)}


def test_namesake_workflows_keep_their_own_outputs(store):
    old, new = Workflow(), Workflow().meta(creationTimestamp=LATER)
    pods = Pod(old).main_ended(), Pod(new).main_ended()
    store.load(Result(old, pod=pods[0], a="old"), Result(new, pod=pods[1], a="new"), *pods, new, old)
    assert store.json("outputs", old.uid)[0]["value"] == "old"
    assert store.json("outputs", "run")[0]["value"] == "new"


def test_a_retry_node_has_no_outputs_of_its_own(store):
    run = Workflow().node("fit", "Succeeded", "Retry", outputs=outputs(a="1"))
    store.load(run.node("fit(0)", "Succeeded", outputs=outputs(a="1")))
    assert [(row["node_id"], row["task"]) for row in store.json("outputs", "run")] == [(run.node_id("fit(0)"), "fit")]


def test_how_far_a_pod_got_is_never_unset(store):
    pod = Pod()
    store.ingest([pod.main_running().version(1).event("DELETED"), pod.erased().version(2).event()])
    (row,) = store.rows("attempts")["attempts"]
    assert (row.version, row.init_finished, row.main_started, row.deleted) == (2, True, True, True)


def test_a_result_without_labels_does_not_leave_its_workflow_nameless(store):
    run = Workflow()
    store.load(Result(run, a="1").meta(labels={}))
    assert [row["name"] for row in store.json("workflows")] == ["run"]


def test_an_object_cannot_join_a_workflow_of_another_namespace(store):
    victim = Workflow().node()
    pod = Pod(victim).main_ended()
    store.load(victim, pod, Result(victim, loss="real"))
    forged = (Pod(victim, "other"), Result(victim, loss="forged"), Result(victim, pod=pod, loss="forged"))
    store.load(*(each.meta(namespace="intruder", creationTimestamp="2026-02-01T00:00:00Z") for each in forged))
    assert [row["pod_uid"] for row in store.json("tasks", victim.uid)] == [pod.uid]
    assert [row["value"] for row in store.json("outputs", victim.uid) if row["name"] == "loss"] == ["real"]
