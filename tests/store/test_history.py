"""History holds what changed, and every version can be rebuilt from it."""

import json
import random

import pytest

from caulk.domain.derive.parts import Parts
from tests.support.driving.offline import recorded
from tools.lab import recordings
from tools.lab.builders import Workflow, outputs


def rebuilt(store):
    versions = {}
    for row in sorted(store.rows("history")["history"], key=lambda row: row.id):
        if row.kind == "Workflow":
            versions[row.digest] = versions[row.base].patched(row.body) if row.base else Parts.of(json.loads(row.body))
            assert versions[row.digest].digest() == row.digest
    return {digest: parts.whole() for digest, parts in versions.items()}


def versions_in(events):
    parts = (Parts.of(event.object) for event in events if event.kind == "Workflow")
    return {each.digest(): each.whole() for each in parts}


def wide_loop(width):
    """One update for each item of a loop."""
    run, children = Workflow().spec(templates=[{"name": f"template-{number}"} for number in range(200)]), []
    nodes = {}
    for number in range(width):
        task = f"shard({number}:item)"
        children = [*children, run.node_id(task)]
        news = (
            Workflow()
            .node(task, "Succeeded", outputs=outputs(a="1"))
            .node("shard", type="TaskGroup", children=children)
        )
        nodes = nodes | news.obj["status"]["nodes"]
        yield run.version(number + 1).status(nodes=nodes).event()


@pytest.mark.parametrize("name", recordings.NAMES)
def test_every_recorded_version_is_rebuilt(store, name):
    events = list(recorded(name))
    for _ in range(2):
        store.clear()
        store.ingest(events[:10])
        store.ingest(events[10:])
        assert rebuilt(store) == versions_in(events)
        random.Random(1).shuffle(events)


@pytest.mark.slow
def test_history_grows_with_nodes_and_not_with_their_square(store):
    events, sizes = list(wide_loop(270)), []
    for third in (events[:90], events[90:180], events[180:]):
        store.ingest(third)
        sizes.append(sum(len(row.body) for row in store.rows("history")["history"]))
    assert sizes[2] - sizes[1] <= sizes[0]
    assert rebuilt(store) == versions_in(events)


def test_removed_nodes_a_new_spec_and_offloading_are_rebuilt(each_store):
    run = Workflow().node("a")
    steps = [run.node("b"), run, run.spec(suspend=True), run.status(nodes={}, offloadNodeStatusVersion="1"), run]
    events = [step.version(number).event() for number, step in enumerate(steps, 1)]
    for event in events:
        each_store.ingest([event])
    assert rebuilt(each_store) == versions_in(events)
    assert [row.node_id for row in each_store.rows("nodes")["nodes"]] == [run.node_id("a")]
