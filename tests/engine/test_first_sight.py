"""A large Workflow is stored in many short transactions, with the same rows as in one."""

import pytest
from sqlalchemy import event

from caulk.engine.intake import Intake
from caulk.store import first_sight
from caulk_events.stream import Entry, Stream
from tests.support.driving.offline import DERIVED
from tests.support.driving.wired import wired
from tools.lab.builders import Pod, Workflow, outputs

RUN = Workflow().version(1)
for number in range(25):
    RUN = RUN.node(f"task-{number}", "Succeeded", outputs=outputs(loss=str(number)))
OWN = Pod(RUN, "task-3").main_ended().version(2)
EARLIER = {"nothing": [], "its pod": [OWN], "a stranger's claim": [OWN.meta(namespace="other", uid="stranger")]}


@pytest.fixture(autouse=True)
def _few_at_once(monkeypatch):
    monkeypatch.setattr(first_sight, "NODES_AT_ONCE", 10)


@pytest.mark.parametrize("cut_off", [False, True], ids=["whole", "after a crash"])
@pytest.mark.parametrize("earlier", EARLIER.values(), ids=EARLIER)
def test_the_rows_are_those_of_one_transaction(each_store, redis_server, earlier, cut_off):
    store, events = each_store, [RUN.event(), RUN.node("task-0", "Failed").version(3).event()]
    store.ingest([each.event() for each in earlier])
    store.ingest(events)
    expected = store.rows(*DERIVED)
    store.clear()
    store.ingest([each.event() for each in earlier])
    if cut_off:
        next(first_sight.store_nodes(store.database, events[0].object), None)
    (stream := Stream(redis_server.client())).append([Entry(each.encode(), ()) for each in events])
    Intake(wired(store.database, stream))()
    assert store.rows(*DERIVED) == expected
    assert store.json("replay", "--all") == []


def test_no_transaction_writes_the_outputs_of_more_than_a_few_nodes(store, redis_server):
    written = [0]

    @event.listens_for(store.database.engine, "before_cursor_execute")
    def note(_connection, _cursor, sql, rows, _context, many):
        if sql.startswith("INSERT INTO outputs"):
            written[-1] += len({row[1] for row in rows}) if many else 1

    event.listen(store.database.engine, "commit", lambda _: written.append(0))
    (stream := Stream(redis_server.client())).append([Entry(RUN.event().encode(), ())])
    Intake(wired(store.database, stream))()
    assert list(filter(None, written)) == [10, 10, 5]
