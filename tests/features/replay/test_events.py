"""`caulk events`: selecting, following, showing and exporting."""

import json
import time

import pytest

from caulk.clock import Clock
from caulk.store import history, schema
from caulk_events.models import Event
from tests.support.driving.offline import DERIVED, opened, recorded
from tests.support.objects.histories import DAY, life, uid_of
from tools.lab import recordings
from tools.lab.builders import Pod, Workflow


@pytest.fixture
def copy(tmp_path):
    with opened(f"sqlite:///{tmp_path / 'copy.db'}") as empty:
        yield empty


def export(store, *selection):
    done = store.run("events", "export", *selection)
    assert done.exit_code == 0, done.stderr
    return done.stdout_bytes


def test_each_selector_narrows_the_listing(each_store, monkeypatch):
    monkeypatch.setattr(history, "PAGE", 3)
    each_store.ingest(old := life("old", "team-a", tasks=1, at=1767225600))
    each_store.ingest(life("new", "team-b", tasks=1))

    def ids(*selection):
        return [row["id"] for row in each_store.json("events", *selection)]

    first, second = list(range(1, 9)), list(range(9, 17))
    assert ids("--all") == first + second
    assert ids("--since", "2h") == ids("-n", "team-b") == ids("--workflow", "new") == second
    assert ids("--until", "2026-01-01T02:00:00+02:00") == ids("--workflow", uid_of(old)) == first
    assert ids("--kind", "workflowtaskresult") == [5, 13]
    assert ids("--from-id", 4, "--to-id", 6) == [4, 5, 6]
    assert ids("--kind", "pod", "-n", "team-a", "--limit", 2) == [4, 6]
    assert ids("-n", "nowhere") == []
    assert each_store.run("events", "--to-id", 1).stdout.split()[7:] == [
        *("1", "2026-01-01T00:00:00Z", "Workflow", "MODIFIED", "team-a", "old", "Running")
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (("--since", "yesterday"), 2, "give a duration"),
        (("--from-id", 5, "--to-id", 4), 2, "selects nothing"),
        (("--kind", "Secret"), 2, "is not one of"),
        (("--workflow", "a\0b"), 1, "no workflow"),
        (("show", 1), 1, "no event 1"),
    ],
)
def test_a_wrong_selection_is_named(store, arguments, code, words):
    done = store.run("events", *arguments)

    assert (done.exit_code, words in done.stderr, done.stdout) == (code, True, "")


def test_follow_prints_each_new_event_once(store, monkeypatch):
    events = life(tasks=1)
    store.ingest(events[:3])
    arriving = [events[3:5], [], events[5:]]

    def wait(_clock, _seconds):
        if not arriving:
            raise KeyboardInterrupt
        store.ingest(arriving.pop(0))

    monkeypatch.setattr(Clock, "sleep", wait)
    done = store.run("events", "--follow", "--kind", "pod", "-o", "json")

    assert (done.exit_code, [json.loads(line)["id"] for line in done.stdout.splitlines()]) == (0, [3, 4, 6])


def test_following_keeps_each_phase_under_its_heading(store, monkeypatch):
    store.ingest(life(tasks=1))

    def interrupt(_clock, _seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(Clock, "sleep", interrupt)
    heading, *lines = store.run("events", "--follow").stdout.splitlines()

    assert {line.rindex(" ") + 1 for line in lines} == {heading.index("PHASE")}


def test_show_gives_a_workflow_whole_although_only_its_difference_is_stored(each_store):
    each_store.ingest(events := life())

    shown = each_store.json("events", "show", len(events))

    assert shown == {"id": len(events), **json.loads(events[-1].encode())}


def test_an_export_of_the_recordings_imports_to_the_same_rows(store, copy):
    for name in recordings.NAMES:
        store.ingest(recorded(name))

    copy.json("import", "-", input=export(store, "--all"))

    assert copy.rows(*DERIVED) == store.rows(*DERIVED)


def test_live_only_events_and_any_characters_survive_an_export(each_store, copy):
    run = Workflow("restored").node()
    pod = Pod(run)
    gone = [
        Event(kind=kind, type="VANISHED", at=5, object={"kind": kind, "metadata": each.trimmed()["metadata"]})
        for kind, each in (("Pod", pod), ("Workflow", run))
    ]
    events = [
        *life(value='\0\uffff0 \x9b\u2028\n---\n"é😀\\'),
        *(each.version(9).event("LISTED", 1) for each in (run, pod.main_running())),
        *(each.version(3).event("RESYNCED", 2) for each in (run.node("other"), pod)),
        pod.lost_in_init().version(3).event("REPORTED", 3),
        Event(kind="Novelty", type="ADDED", at=4, object={"kind": "Pod", "items": [1]}),
        *gone,
    ]
    each_store.ingest(events, live=True)

    copy.json("import", "-", input=export(each_store))

    assert {"RESTORED", "REPORTED", "VANISHED", "LISTED"} < {row["type"] for row in copy.json("events")}
    assert copy.rows("history", *DERIVED) == each_store.rows("history", *DERIVED)


def test_an_export_that_starts_within_a_wide_workflow_holds_whole_objects(store, copy):
    run, events = Workflow(), []
    for step in range(1, 6):
        children = [f"child-{number}" for number in range(300 * step)]
        run = run.node("loop", type="TaskGroup", children=children).node(f"task-{step}")
        events.append(run.version(step).event(at=time.time() - DAY))
    store.ingest(events)

    text = export(store, "--from-id", 4)
    copy.json("import", "-", input=text)

    assert [Event.decode(line) for line in text.splitlines()] == events[3:]
    assert copy.rows(*DERIVED) == store.rows(*DERIVED)


def test_an_export_goes_past_a_hole_and_says_so(store):
    store.ingest([*life("holed", tasks=1), *life("whole", tasks=1)])
    with store.database.write() as connection:
        connection.execute(schema.history.delete().where(schema.history.c.id == 1))

    done = store.run("events", "export")

    assert (done.exit_code, len(done.stdout.splitlines())) == (1, 12)
    assert "3 events were left out" in done.stderr
