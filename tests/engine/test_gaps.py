"""Which workflows are said to have run during a gap."""

import pytest

from caulk.domain import times
from caulk.engine.reader import Reader
from caulk.features.outputs.listings import outputs, tasks
from caulk.features.outputs.timeline import Timeline
from caulk.store import schema
from tests.support.driving import offline
from tests.support.driving.wired import wired
from tools.lab.builders import CREATED, Workflow

BORN = times.to_seconds(CREATED)
RUNNING = Workflow(namespace="ours").node()
ENDED = RUNNING.status(phase="Succeeded", finishedAt=times.to_text(BORN + 100))


@pytest.mark.parametrize(
    ("event", "scope", "since", "until", "noted"),
    [
        pytest.param(ENDED.event(), "Pod/*/*", BORN + 10, BORN + 20, True, id="within its life"),
        pytest.param(ENDED.event(), "Workflow/ours/*", BORN - 10, BORN + 200, True, id="around its life"),
        pytest.param(ENDED.event(), "Pod/*/*", BORN + 100.5, BORN + 200, True, id="in its last second"),
        pytest.param(RUNNING.event(), "Pod/*/*", BORN + 500, BORN + 600, True, id="while it still runs"),
        pytest.param(ENDED.event(), "Pod/*/*", BORN - 20, BORN - 10, False, id="before it"),
        pytest.param(ENDED.event(), "Pod/*/*", BORN + 110, BORN + 120, False, id="after it"),
        pytest.param(RUNNING.event("DELETED", BORN + 5), "Pod/*/*", BORN + 10, BORN + 20, False, id="once deleted"),
        pytest.param(ENDED.event(), "Pod/theirs/*", BORN + 10, BORN + 20, False, id="in another namespace"),
        pytest.param(ENDED.event(), "Pod/*/*", None, BORN + 20, False, id="before caulk first ran"),
    ],
)
def test_a_gap_is_noted_on_the_workflows_that_it_can_have_touched(database_url, event, scope, since, until, noted):
    with offline.opened(database_url) as store:
        store.ingest([event])
        with store.database.write() as connection:
            connection.execute(schema.gaps.insert().values(scope=scope, cause="expired", since=since, until=until))
        reader = Reader(wired(store.database))

        page = Timeline(reader, reader.find("run")).causes()
        said = (tasks(reader, "run").notes, outputs(reader, "run").notes, page["notes"])

    assert [any("had a gap" in note for note in notes) for notes in said] == [noted] * 3
