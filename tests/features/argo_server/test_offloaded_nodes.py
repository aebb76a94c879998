"""A watch has only the header of a Workflow whose nodes are offloaded. Argo Server has both."""

import itertools

import pytest

from tests.support.driving.offline import DERIVED
from tools.lab.builders import ENDED, Workflow, outputs

RUN = Workflow()
WHOLE = RUN.node(phase="Succeeded", outputs=outputs(loss="1")).status(phase="Succeeded", finishedAt=ENDED).version(10)
BARE = WHOLE.status(nodes=None, offloadNodeStatusVersion="fnv:2")


def test_the_nodes_of_its_end_serve_every_later_version_in_any_order(store):
    events = [BARE.version(9).status(phase="Running", finishedAt=None).event(), BARE.event(), WHOLE.event()]
    seen = []
    for order in itertools.permutations([*events, BARE.version(12).event("DELETED")]):
        store.clear()
        for event in order:
            store.ingest([event])
        seen.append(store.rows(*DERIVED))
    assert all(rows == seen[0] for rows in seen)
    assert (store.json("workflows")[0]["lacks"], store.json("outputs", "run")[0]["value"]) == (None, "1")
    assert store.json("replay", "--all") == []


@pytest.mark.parametrize("ended", [None, "2026-01-02T00:00:00Z"])
def test_after_a_retry_they_are_lacking_again(store, ended):
    store.load(WHOLE, BARE.version(11).status(phase="Failed" if ended else "Running", finishedAt=ended))
    assert "offloaded" in store.json("workflows")[0]["lacks"]
