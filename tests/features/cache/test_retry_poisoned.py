"""A run that failed on a poisoned hit is retried, but only once the row that it hit is mended."""

import pytest

from caulk.domain.keys import Key
from caulk.features.cache.controller import Follower
from tests.support.driving.unattended import Unattended, recording
from tests.support.driving.wired import wired
from tools.lab.player import play
from tools.lab.servers.kfp_server import KfpServer

NAME = "cached-second"


@pytest.fixture
def kfp(cluster):
    with KfpServer(cluster) as running:
        yield running


def test_it_is_retried_after_the_repair(cluster, namespace, redis_server, table, kfp, sqlite_url):
    table.load_dump()
    last = {event["object"]["metadata"]["uid"]: event for event in recording(name="kfp-2.2-cache-poisoned")}
    play(cluster, [event for event in last.values() if event["type"] != "DELETED"], namespace, await_deletion=False)
    with Unattended(cluster, namespace, redis_server.url, sqlite_url) as run:
        run.key = Key.of(cluster.get("Workflow", namespace, NAME))
        run.store()
        kfp.persist(namespace, NAME)
        run.settings |= {"kfp_url": kfp.url, "kfp_cache_url": table.url, "act": "retry,cache"}
        assert run.reconcile()
        assert (run.outcomes(), kfp.retries) == ([("deferred", "NotSettled")], [])
        Follower(wired(run.database, **run.settings), "cache").run(run.key)
        assert run.reconcile() is None
        assert run.outcomes() == [("done", "OnlyFailedStarts")]
        assert "poisoned cache hit" in run.rows()[0].message
    assert kfp.retries == ["/apis/v2beta1/runs/0b8f6c1e-0000-4000-8000-000000000011:retry"]
