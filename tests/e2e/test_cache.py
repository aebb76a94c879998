"""The cache rule in a running service."""

from caulk.domain import cache_labels
from tools.lab import recordings
from tools.lab.player import play
from tools.lab.servers.cachedb import MAKE, POISONED, USE, CacheDb, stored
from tools.lab.service import READY
from tools.lab.waiting import eventually


def test_it_sweeps_at_start_claims_a_pod_and_stores_its_row(cluster, namespace, caulk, mysql):
    table = CacheDb(mysql)
    table.add(USE, stored(None))
    service = caulk.start("run", "-n", namespace, "--act", "cache", "--kfp-cache-url", table.url)
    service.wait_for_log(READY, 120)
    eventually(lambda: not table.bytes(), 60, what="the sweep")
    # Up to the first task's end, before Argo has noticed it.
    events = recordings.load(POISONED)[:11]

    play(cluster, events, namespace)

    (outputs,) = eventually(lambda: table.outputs(MAKE), 60)
    assert outputs["parameters"][0]["value"] == "60000"
    done = {"claim", "store-row", "delete-row"}
    eventually(lambda: {row["action"] for row in caulk.json("actions") if row["state"] == "done"} == done, 60)
    assert [cache_labels.key(pod) for pod in cluster.list("Pod", namespace)] == [MAKE]
    assert mysql.password not in service.log()
