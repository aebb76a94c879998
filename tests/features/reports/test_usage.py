"""GPU time that was held, lost and saved."""

import random

import pytest

from caulk.domain import cache_labels, times
from caulk.engine import fetching
from caulk.features.operations import overview
from caulk.store import tallies
from caulk_events import argo
from caulk_events.models import Event
from tests.support.objects.spending import (
    NOW,
    ask,
    at,
    backing_off,
    finished,
    gone,
    lost_in_init,
    pod,
    reader,
    record,
    seconds,
    shut_down,
    working,
)
from tools.lab.builders import Workflow

RUN = Workflow()
FIGURES = ("gpu_hours", "lost_gpu_hours", "saved_gpu_hours")


def figures(store, **params):
    rows = ask(store, "/usage", **params)
    return tuple(round(sum(row[name] for row in rows), 3) for name in FIGURES)


def bound(made, hour):
    return made.status(conditions=[{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(hour)}])


HELD = {
    "a success, for each GPU": ([finished(RUN, 1, 3, gpus=4)], 8, 0),
    "from its binding, and not from its creation": (
        [bound(finished(RUN, 2, 3).meta(creationTimestamp=at(0)), 1)],
        2,
        0,
    ),
    "its own failure": ([finished(RUN, 1, 3, code=1)], 2, 2),
    "a spot kill": ([shut_down(RUN, 1, 6)], 5, 5),
    "a failed start": ([lost_in_init(RUN, 1, 2)], 1, 1),
    "a back-off, up to now": ([backing_off(RUN, 90)], 10, 10),
    "a back-off, up to its deletion": ([gone(backing_off(RUN, 1).meta(deletionTimestamp=at(4)))], 3, 3),
    "one that runs, up to now": ([working(RUN, 98)], 2, 0),
    "one that was refused": ([pod(RUN, 1).refused().status(startTime=at(1)).meta(deletionTimestamp=at(9))], 0, 0),
    "one that has no host": ([pod(RUN, 1, host="").erased()], 0, 0),
    "one without a GPU": ([finished(RUN, 1, 3, gpus=0)], 0, 0),
    "an unseen end, by its node": ([RUN.node(phase="Succeeded", finishedAt=at(5)), working(RUN, 1)], 4, 0),
    "an unseen end, by its run": ([RUN.status(phase="Failed", finishedAt=at(7)), working(RUN, 1)], 6, 6),
    "an unseen end, by its successor": ([gone(working(RUN, 1)), finished(RUN, 4, 5)], 4, 3),
    "an end of which nothing tells": ([gone(working(RUN, 1))], 0, 0),
}


@pytest.mark.parametrize("case", HELD)
def test_the_time_that_a_pod_held(store, case):
    objects, used, lost = HELD[case]
    store.load(RUN, *objects)

    assert figures(store) == (used, lost, 0)


def test_a_pod_that_vanished_counts_until_that_was_noticed(store):
    made = working(RUN, 1)
    store.ingest([RUN.event(at=seconds(0)), made.event(at=seconds(1)), made.event("VANISHED", seconds(8))])

    assert figures(store) == (7, 7, 0)


def test_any_range_and_series_gives_the_overlap_and_its_runs_add_up(each_store):
    chance, spans, objects = random.Random(1), [], []
    for number in range(25):
        run, gpus = Workflow(f"run-{number}", f"team-{number % 3}"), chance.randint(1, 8)
        start = chance.randrange(380) / 4
        end, code = min(start + chance.randrange(1, 200) / 4, NOW), chance.randrange(2)
        is_open = end == NOW
        objects += [run, working(run, start, gpus=gpus) if is_open else finished(run, start, end, code, gpus=gpus)]
        spans.append((gpus, start, end, code and not is_open))
    each_store.load(*objects)

    def overlap(since, until, only_lost):
        held = (
            gpus * max(min(end, until) - max(start, since), 0) for gpus, start, end, lost in spans if lost >= only_lost
        )
        return round(sum(held), 3)

    for _ in range(6):
        since, until = sorted(chance.sample(range(440), 2))
        asked = {"since": seconds(since / 4), "until": seconds(until / 4)}
        expected = overlap(since / 4, until / 4, False), overlap(since / 4, until / 4, True), 0
        assert [figures(each_store, **asked, per=per) for per in (None, "hour", "day")] == [expected] * 3
    for row in ask(each_store, "/usage", per="day"):
        span = {name: times.to_seconds(row[name]) for name in ("since", "until")}
        behind = ask(each_store, "/usage/runs", row["key"], **span, figure="lost")
        assert sum(run["lost_gpu_hours"] for run in behind) == pytest.approx(row["lost_gpu_hours"])
    first, _, cursor = reader(each_store).ask("/usage/runs", limit=20)
    listed = [*first, *ask(each_store, "/usage/runs", cursor=cursor)]
    assert [row["gpu_hours"] for row in listed] == sorted(
        (n * (end - start) for n, start, end, _ in spans), reverse=True
    )


def rescued(store):
    with store.database.read() as connection:
        return overview.runs_rescued(connection, (), 0)


def test_a_rescue_saves_what_had_succeeded_once_and_as_soon_as_the_ledger_says_so(each_store):
    first, second = lost_in_init(RUN, 3, 4), lost_in_init(RUN, 11, 12, task="last")
    pods = [finished(RUN, 0, 3, task="prepare", gpus=2), gone(first), finished(RUN, 5, 10), gone(second)]
    each_store.load(RUN, *pods, working(RUN, 13, task="last"))
    assert figures(each_store)[2] == 0

    record(each_store, RUN, first, 4)
    assert figures(each_store)[2] == 6
    record(each_store, RUN, second, 12)
    assert [figures(each_store, **asked)[2] for asked in ({}, {"since": seconds(11)}, {"per": "hour"})] == [11, 5, 11]
    assert [row["saved_gpu_hours"] for row in ask(each_store, "/usage/runs", figure="saved")] == [11]
    assert (rescued(each_store), ask(each_store, "/usage", "another")) == ({"done": 1}, [])


@pytest.mark.parametrize("why", ["at its limit", "another task at its limit", "not yet started", "by Argo", "observed"])
def test_a_run_that_did_not_go_on_by_caulk_is_not_rescued(each_store, why):
    run = RUN.status(phase="Failed") if "limit" in why else RUN
    first, again = lost_in_init(run, 3, 4), lost_in_init(run, 5, 6, task="other" if "another" in why else "train")
    later = [again] if why in ("at its limit", "not yet started") else [finished(run, 5, 7)]
    each_store.load(run, finished(run, 0, 3, task="prepare"), gone(first), *later)
    record(each_store, run, first, 4, "would" if why == "observed" else "done", unaided=why == "by Argo")
    if "limit" in why:
        record(each_store, run, again, 6, "left")

    assert (rescued(each_store), figures(each_store)[2]) == ({"would": 1} if why == "observed" else {}, 0)
    assert ("failed all the same" in each_store.run("actions", "--summary").stdout) == ("limit" in why)


def test_a_run_is_rescued_once_whatever_its_rows_and_workflows(each_store):
    old = Workflow().labelled({argo.KFP_RUN_LABEL: "id"}).status(phase="Failed")
    new = Workflow().labelled({argo.KFP_RUN_LABEL: "id"}).status(phase="Succeeded")
    lost = lost_in_init(new, 3, 4)
    each_store.load(gone(old), new, gone(lost), finished(new, 5, 6))
    record(each_store, old, lost_in_init(old, 0, 1), 1, "would")
    record(each_store, old, old, 2)
    assert rescued(each_store) == {"done": 1}
    record(each_store, new, lost, 4)
    assert rescued(each_store) == {"done": 1}


def test_a_list_of_hosts_is_in_the_order_of_its_failed_starts(store):
    for task, host in [("a", "often")] * 3 + [("b", "wide"), ("c", "wide")]:
        record(store, RUN, lost_in_init(RUN, 0, 1, task=task, host=host), 1)

    with store.database.read() as connection:
        assert [each.host for each in tallies.hosts(connection, 0)] == ["often", "wide"]
        assert [each.host for each in tallies.hosts(connection, 0, tasks=2)] == ["wide"]


@pytest.mark.parametrize(("namespace", "saved"), [("default", 12), ("another", 0)])
def test_a_cache_hit_saves_the_time_of_its_maker_in_the_same_namespace(each_store, namespace, saved):
    key, later = {cache_labels.KEY: "a" * 64}, Workflow("later", namespace)
    maker = finished(RUN, 0, 3, gpus=2).annotated(key)
    hit = finished(later, 5, 5, gpus=0).annotated(key | {cache_labels.SOURCE: maker.uid})
    hit = hit.labelled({cache_labels.REUSED: "true"}).annotated(
        {argo.OUTPUTS: '{"parameters":[{"name":"a","value":"1"}]}'}
    )
    later = later.labelled({argo.KFP_RUN_LABEL: "id"})
    each_store.load(RUN, maker, later, hit)
    meta = hit.trimmed()["metadata"] | {"name": "7", "uid": "7"}
    execution = {"metadata": meta, "id": 7, "state": "CACHED", "origin": {"podUid": maker.uid}}
    fetching.store(each_store.database, [Event(kind=argo.EXECUTION, type="ADDED", at=None, object=execution)])

    assert [row["cache_saved_gpu_hours"] for row in ask(each_store, "/usage", since=seconds(4))] == [saved] * bool(
        saved
    )


def test_a_run_is_counted_under_its_template_or_else_its_name(store):
    runs = [Workflow("a").spec(workflowTemplateRef={"name": "fit"}), Workflow("sweep-x7k2p"), Workflow("my-model")]
    store.load(*runs, *(finished(run, 0, hours) for hours, run in enumerate(runs, 1)))

    assert [row["key"] for row in ask(store, "/usage", by="template")] == ["my-model", "sweep", "fit"]
    assert [row["workflow"] for row in store.json("usage", "--since", at(0), "--template", "fit", "--runs")] == ["a"]
    assert store.run("usage", "--since", at(0)).stdout.split()[-4:] == ["default", "6.00", "0.00", "0.00"]


def test_a_pod_that_runs_on_after_its_node_has_failed_still_holds_its_gpus(store):
    run = RUN.node(phase="Failed", message="Step exceeded its deadline", finishedAt=at(2))
    store.load(run.status(phase="Failed", finishedAt=at(2)), working(RUN, 1))

    assert figures(store)[0] == NOW - 1
