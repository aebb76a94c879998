"""From the stream into SQL, with events and servers that go wrong."""

from types import SimpleNamespace

import pytest

from caulk.clients.redis import connect
from caulk.domain.keys import Key, Lane
from caulk.engine.intake import Intake
from caulk.errors import StoreUnavailableError
from caulk.features.operations import letters
from caulk.store import progress
from caulk.store.database import Database
from caulk_events.models import LISTING, Event
from caulk_events.stream import EVENTS, Entry, Position, Stream
from tests.support.driving.tables import rows
from tests.support.driving.wired import wired
from tools.lab.builders import Pod


@pytest.fixture
def database(database_url):
    yield (database := Database(database_url))
    database.engine.dispose()


@pytest.fixture
def stream(redis_server):
    return Stream(connect(redis_server.url))


@pytest.fixture
def woken():
    return []


@pytest.fixture
def intake(database, stream, woken):
    return Intake(wired(database, stream, woken=woken))


def entry(pod, *facts):
    return Entry(pod.event().encode(), facts)


def execute(database, statement):
    with database.write() as connection:
        connection.exec_driver_sql(statement)


def stored(database):
    return {row.uid for row in rows(database, "attempts")}


def test_unreadable_events_become_dead_letters_and_block_nothing(intake, stream, database, redis_server):
    first, last = Pod(task="first"), Pod(task="last")
    bad = [b"\xff\0", b'{"v": 2, "kind": "Pod"}', b'{"kind": "Pod", "type": "ADDED", "object": {}}']
    stream.append([entry(first), *map(Entry, bad)])
    redis_server.client().xadd(EVENTS, {"foreign": "entry"})
    redis_server.client().xadd(EVENTS, {"cursors": "garbled"})
    stream.append([entry(last)])

    intake()

    dead = sorted(rows(database, "dead_letters"))
    assert (stored(database), stream.backlog(), len(dead)) == ({first.uid, last.uid}, 0, 5)
    assert [letter.body for letter in dead[:3]] == bad
    assert [letter.cause.partition(":")[0] for letter in dead[:3]] == [
        "not an event",
        "not a version 1 event",
        "it could not be stored",
    ]


@pytest.mark.parametrize("act", [(), ("resubmit",)])
def test_it_gives_way_to_a_deletion_but_not_for_ever(database, stream, act):
    stream.append([entry(pod := Pod())])
    stored_while_rescuing = []

    def rescuing(lane):
        assert lane == Lane.RESCUE
        stored_while_rescuing.append(stored(database))
        return True

    wiring = wired(database, stream, act=act)
    wiring.queue = SimpleNamespace(is_busy=rescuing)
    Intake(wiring)()

    assert bool(stored_while_rescuing) == bool(act)
    assert (any(stored_while_rescuing), stored(database)) == (False, {pod.uid})


def listing(*pods, **times):
    found = {"kind": "Pod", "namespace": None, "instance_id": None, "uids": [pod.uid for pod in pods], "gap": "expired"}
    return Entry(Event(kind=LISTING, type="LISTED", at=times.pop("at"), object=found | times).encode())


def test_a_rewind_to_before_intakes_first_read_stores_nothing_again(intake, stream, database, redis_server):
    stream.append([listing(at=100)])
    client = redis_server.client()
    earlier = {key: client.dump(key) for key in client.scan_iter()}
    intake()
    client.flushall()
    for key, value in earlier.items():
        client.restore(key, 0, value)

    intake()

    assert (len(rows(database, "gaps")), stream.backlog()) == (1, 0)


@pytest.mark.parametrize(
    ("how", "seen", "times", "vanishes"),
    [
        pytest.param("ADDED", 90, {"began": 95, "at": 100}, True, id="seen before"),
        pytest.param("ADDED", 90, {"at": 100}, True, id="seen before a released watcher's"),
        pytest.param("ADDED", 110, {"at": 100}, False, id="an old list that comes again"),
        pytest.param("REPORTED", 97, {"began": 95, "at": 100}, False, id="reported while it was made"),
    ],
)
def test_a_list_ends_only_what_was_last_seen_before_it(intake, stream, database, how, seen, times, vanishes):
    pod, listed = Pod().lost_in_init(), Pod(task="listed")
    stream.append([Entry(pod.event(how, seen).encode()), Entry(listed.event("LISTED", 96).encode())])
    stream.append([listing(listed, **times)])

    intake()

    assert {row.uid: row.deleted for row in rows(database, "attempts")} == {pod.uid: vanishes, listed.uid: False}


def test_a_read_stops_at_its_size_however_many_entries_are_asked_for(stream):
    stream.append([Entry(b"x" * 400_000)] * 40)
    first = stream.read(Position(), 1000)
    rest = stream.read(first.end, 1000)
    assert [(len(batch.entries), batch.is_full) for batch in (first, rest)] == [(25, True), (15, False)]


def test_an_event_that_sql_refuses_is_singled_out_of_its_batch(intake, stream, database):
    good = [Pod(task=f"task-{number}") for number in range(6)]
    too_large = Pod().main_ended(2**63)
    stream.append(map(entry, [*good[:3], too_large, *good[3:]]))

    intake()

    (letter,) = rows(database, "dead_letters")
    assert "could not be stored" in letter.cause
    assert stored(database) == {row.uid for row in rows(database, "history")} == {pod.uid for pod in good}


def test_an_unknown_kind_is_kept_in_the_history(intake, stream, database):
    stream.append([Entry(Event(kind="Novelty", type="ADDED", object={"size": 1}).encode())])

    intake()

    assert [(row.kind, row.body) for row in rows(database, "history")] == [("Novelty", '{"size":1}')]
    assert rows(database, "dead_letters") == []


def test_a_statement_that_sql_refuses_makes_a_dead_letter_that_can_be_retried(intake, stream, database):
    stream.append([entry(pod := Pod())])
    execute(database, "ALTER TABLE history RENAME TO away")

    intake()

    (letter,) = letters.choose(database)
    assert ("history" in letter.cause, stream.backlog()) == (True, 0)
    assert "history" in letters.retry(wired(database), letter)
    execute(database, "ALTER TABLE away RENAME TO history")
    assert (letters.retry(wired(database), letter), stored(database)) == (None, {pod.uid})


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_an_outage_keeps_events_and_facts_in_the_stream(intake, stream, database):
    stream.append([entry(pod := Pod(), "fact")], moves={"scope": ("", "5")})
    crash = "BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END"
    execute(database, f"CREATE FUNCTION crash() RETURNS trigger LANGUAGE plpgsql AS '{crash}'")
    execute(database, "CREATE TRIGGER crash BEFORE INSERT ON history EXECUTE FUNCTION crash()")
    with pytest.raises(StoreUnavailableError, match="terminating connection"):
        intake()
    assert (rows(database, "dead_letters"), rows(database, "cursors")) == ([], [])
    assert stream.progress("scope", ["fact"]) == ("5", {"fact"})

    execute(database, "DROP TRIGGER crash ON history")
    intake()

    assert (stored(database), stream.progress("scope", ["fact"])) == ({pod.uid}, ("5", set()))


def test_only_what_is_committed_is_trimmed(stream):
    stream.append(Entry(b"%d" % number) for number in range(3))

    stream.trim(stream.read(Position(), 2).end)

    assert [each.event for _, each in stream.read(Position(), 9).entries] == [b"2"]


def test_a_wiped_stream_is_read_from_its_start_whatever_its_ids(intake, stream, database, redis_server):
    stream.append([entry(before := Pod(task="before"))])
    intake()
    redis_server.client().flushall()
    redis_server.client().xadd(EVENTS, {"event": (after := Pod(task="after")).event().encode()}, id="1-1")

    intake()

    assert stored(database) == {before.uid, after.uid}


def test_only_a_suspect_pod_wakes_anything(intake, stream, woken):
    failed = Pod(task="failed").lost_in_init()
    stream.append([entry(Pod().main_ended()), entry(failed)])

    intake()

    assert woken == [(Lane.RESCUE, str(Key.of(failed.obj)))]


def test_a_gap_begins_when_its_own_scope_last_moved(database):
    with database.write() as connection:
        progress.advance(connection, Position("epoch", "1-0"), {"broken": "1", "busy": "1"})
    (cursor,) = rows(database, "cursors", name="broken")

    with database.write() as connection:
        progress.advance(connection, Position("epoch", "2-0"), {"broken": "1", "busy": "2"})
        progress.record_gap(connection, "broken", "expired", cursor.at + 1000)

    assert [gap.since for gap in rows(database, "gaps")] == [cursor.at]
