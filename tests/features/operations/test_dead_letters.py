"""Dead letters, and the flood of them that a bad release makes."""

import pytest

from caulk.clients.redis import connect
from caulk.engine import intake as module
from caulk.features.operations.gauges import SharedGauges
from caulk.store import dead_letters, derived, schema
from caulk_events.stream import Entry, Stream
from tests.support.driving import tables
from tests.support.driving.wired import wired
from tools.lab.builders import Pod


def add(store, *letters):
    with store.database.write() as connection:
        for letter in letters:
            dead_letters.add(connection, *letter)


def test_they_are_listed_by_cause_shown_retried_and_discarded(each_store):
    store, pod = each_store, Pod()
    add(
        store,
        ("intake", "1-0", "a fault at byte 12", pod.event().encode()),
        ("intake", "2-0", "a fault at byte 345", b"\xff"),
        ("reconcile", "default/run/1", "cannot reach mysql://me:hunter2@db"),
        ("rescue", "default/pod/2", "KeyError"),
    )

    assert [line.split()[0] for line in store.run("dead-letters").stdout.splitlines()] == ["COUNT", "2", "1", "1"]
    assert [row["id"] for row in store.json("dead-letters", "list", "--cause", "FAULT")] == [1, 2]
    assert store.json("dead-letters", "show", 2)["body"] == "\\xff"
    assert store.json("dead-letters", "show", 3)["cause"] == "cannot reach mysql://me:***@db"

    assert store.run("dead-letters", "retry", 3).exit_code == 0
    retried = store.run("dead-letters", "retry", "--cause", "fault")
    assert (retried.exit_code, "not an event" in retried.stdout) == (1, True)
    assert [row.uid for row in tables.rows(store.database, "attempts")] == [pod.uid]

    for arguments, code in ((["discard"], 2), (["discard", "--all"], 2), (["discard", 2, 99], 1)):
        assert store.run("dead-letters", *arguments).exit_code == code
    assert [row["id"] for row in store.json("dead-letters")] == [2, 4]
    assert store.run("dead-letters", "discard", "--all", "--yes").exit_code == 0
    assert store.json("dead-letters") == []
    with store.database.read() as connection:
        assert dead_letters.keys(connection, "rescue") == {"default/pod/2"}  # which the sweep goes on skipping


@pytest.fixture
def stream(redis_server):
    return Stream(connect(redis_server.url))


@pytest.mark.parametrize("every", [1, 3], ids=["all events", "a third of them"])
def test_a_flood_stops_intake_alerts_and_loses_nothing(store, stream, monkeypatch, every):
    wiring, ingest = wired(store.database, stream, dead_letter_limit=3), derived.ingest
    intake = module.Intake(wiring)
    pods = [Pod(task=f"task-{number}") for number in range(60)]
    stream.append(Entry(pod.event().encode()) for pod in pods)

    def bad_release(connection, events, **options):
        if {event.object["metadata"]["uid"] for event in events} & {pod.uid for pod in pods[::every]}:
            raise KeyError("status")
        return ingest(connection, events, **options)

    def alerts():
        gauges = SharedGauges(wiring).collect()
        return next(gauge.samples[0].value for gauge in gauges if gauge.name == "caulk_dead_letter_flood")

    with monkeypatch.context() as patch:
        patch.setattr(derived, "ingest", bad_release)
        patch.setattr(module, "FLOOD_SECONDS", 0)
        intake()
        intake()
    assert (stream.backlog(), alerts()) == (50, True)

    while intake.step():
        pass
    assert store.run("dead-letters", "retry", "--all").exit_code == 0

    assert (stream.backlog(), alerts(), len(tables.rows(store.database, "attempts"))) == (0, False, 60)


def test_old_dead_letters_do_not_make_a_flood_of_one_more(store, stream):
    add(store, ("intake", "1-0", "cause", b""))
    with store.database.write() as connection:
        connection.execute(schema.dead_letters.update().values(at=1))
    stream.append([Entry(b"bad"), *(Entry(Pod().event().encode()) for _ in range(2))])

    module.Intake(wired(store.database, stream, dead_letter_limit=1))()

    assert (stream.backlog(), len(store.json("dead-letters"))) == (0, 2)
