"""Facts that intake did not remove."""

from caulk.engine.leftovers import Leftovers
from caulk_events.stream import Entry
from tests.support.driving.rescuing import Lanes
from tools.lab.builders import Pod


def test_a_fact_stays_only_while_it_can_still_prevent_a_rerun(cluster, namespace, redis_server, sqlite_url):
    lanes = Lanes(cluster, namespace, sqlite_url, redis_server.url)
    workflow, stream = lanes.workflow(), lanes.wiring.stream
    stored, unstored = (Pod(workflow, task).initialized().create(cluster) for task in ("stored", "unstored"))
    lanes.publish(stored)
    needed = {f"{stored.uid}:main_started", f"{unstored.uid}:init_finished"}
    spent = {f"{stored.uid}:init_finished", "long-gone:main_started"}
    lanes.intake()
    stream.append([Entry(b"a dead letter", [*needed, *spent])])
    lanes.intake()
    leftovers = Leftovers(lanes.wiring)
    leftovers.remove()
    assert stream.facts() == needed | spent
    leftovers.remove()
    assert stream.facts() == needed
