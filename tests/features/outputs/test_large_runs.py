"""A large run's page opens from its summary."""

import pytest

from caulk.domain.encoding import dump, load
from caulk.engine.reader import Reader
from caulk.features.outputs import openings
from caulk.features.outputs.timeline import Timeline
from tests.browser import sample
from tests.support.driving.serving import save_evidence
from tests.support.driving.wired import Later, wired
from tools.lab.builders import ENDED, Pod, Workflow, ended


@pytest.fixture(autouse=True)
def _all_are_large(monkeypatch):
    monkeypatch.setattr(openings, "LARGE", 1)


def test_what_is_stored_is_what_would_be_shown(each_store):
    run, *others = sample.wide(210)
    each_store.load(run.status(phase="Failed", finishedAt=ENDED), *others)
    reader = Reader(wired(each_store.database))
    timeline = Timeline(reader, row := reader.find(run.name))
    pages = {only: timeline.page(only) for only in openings.KEPT}
    assert openings.stored(reader, row) == load(dump({"causes": timeline.causes(), "pages": pages, "as_of": None}))
    assert [(page["total"], len(page["rows"])) for page in pages.values()] == [(210, 200), (2, 2)]


def test_it_says_that_it_may_lag_and_is_not_used_once_no_worker_keeps_it(store):
    run, clock = Workflow().node().node("other"), Later()
    store.load(run.version(1))
    store.ingest([run.version(2).node(phase="Failed").event()], live=True)
    reader = Reader(wired(store.database, clock=clock))
    assert openings.stored(reader, reader.find("run"))["as_of"]
    clock.seconds = 100
    assert openings.stored(reader, reader.find("run")) is None


@pytest.mark.parametrize("sees_logs", [True, False])
def test_lines_of_a_log_are_only_for_those_who_may_read_logs(store, sees_logs):
    run = Workflow().node(phase="Failed").status(phase="Failed")
    pod = Pod(run).containers("Failed", init=ended(1))
    save_evidence(store, run, pod, "zebra: no space left on device")
    store.load(run, pod)
    reader = Reader(wired(store.database), sees_logs=lambda: sees_logs)
    assert ("zebra" in str(openings.stored(reader, reader.find("run")))) == sees_logs
