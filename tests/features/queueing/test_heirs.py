"""The next try of a repeatable task whose host ended it."""

import pytest

from caulk.features.queueing.logic import workloads
from tools.lab.builders import Pod

A, B, NEXT = "go[0].a(0)", "go[0].b(0)", "go[0].a(1)"
YES = {"caulk/repeatable": "true"}


def gang(pod):
    return pod.annotated({"caulk/min-size": "2"})


def struck(line, labels):
    line.submit(change=lambda workflow: workflow.labelled(labels)).nodes("Running", A[:-3], B[:-3], type="Retry")
    line.add(A, B, change=gang).kueue("admitted").report(Pod.main_running, A, B).nodes("Running", A, B).settle()
    return line.report(Pod.shut_down, A).settle()


def given_back(line):
    return sum(workloads.reclaimed(line.workloads()[0]).values())


@pytest.mark.parametrize("vanishes", [False, True])
def test_it_starts_in_the_dead_pods_place_and_the_place_is_given_back_once(line, vanishes):
    struck(line, YES)
    if vanishes:
        line.delete(A).settle()
    line.nodes("Failed", A).settle().add(NEXT, change=gang).settle()
    assert (NEXT in line.started(), line.sizes(), given_back(line)) == (True, [2], 0)
    line.change({"metadata": {"labels": {"caulk/repeatable": None}}}).report(Pod.main_running, NEXT).settle()
    assert given_back(line) == 0
    assert given_back(line.report(Pod.main_ended, NEXT).settle()) == 1
    assert line.report(Pod.main_ended, B).settle().sizes() == []


def test_the_place_goes_back_if_there_is_no_next_try(line):
    assert given_back(struck(line, YES).nodes("Failed", A).nodes("Failed", A[:-3], type="Retry").settle()) == 1


def test_a_try_of_another_shape_queues_by_itself(line):
    larger = (
        struck(line, YES).nodes("Failed", A).add(NEXT, change=lambda pod: gang(pod).asking({"nvidia.com/gpu": "2"}))
    )
    assert (larger.settle().sizes(), given_back(line)) == ([2, 1], 1)
    assert NEXT in line.kueue("admitted").started()


def test_an_unlabelled_task_queues_again(line):
    struck(line, {}).nodes("Failed", A).add(NEXT, change=gang).settle()
    assert (NEXT in line.started(), line.sizes(), given_back(line)) == (False, [2, 1], 1)


@pytest.mark.parametrize("by", ["stage", "workflow"])
def test_a_revived_run_is_admitted_again(line, by):
    one, other = A[:-3], B[:-3]
    line.submit(by).add(one, other, change=gang).kueue("admitted").report(Pod.main_ended, other)
    line.report(Pod.shut_down, one).nodes("Failed", one).nodes("Succeeded", other)
    assert line.change({"status": {"phase": "Failed"}}).settle().sizes() == []
    line.delete(one).change({"status": {"phase": "Running"}}).add(one, change=gang).settle()
    assert one not in line.started()
    assert one in line.kueue("admitted").started()
