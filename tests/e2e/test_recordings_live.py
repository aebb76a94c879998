"""Every recording, played into an API server that `caulk run --act all` watches."""

from caulk.store.database import Database
from tests.support.driving import live, tables
from tools.lab import recordings
from tools.lab.player import play
from tools.lab.service import READY
from tools.lab.waiting import eventually

CANARY = "canary-must-not-be-stored"


def test_outputs_match_argos_and_no_secret_is_kept(cluster, caulk, blank_database_url, redis_server):
    namespaces = {name: cluster.new_namespace() for name in recordings.NAMES}
    caulk.env |= {
        "KUBECONFIG": cluster.user(live.ACT),
        "CAULK_DATABASE_URL": blank_database_url,
        "CAULK_REDIS_URL": redis_server.url,
    }
    redis_server.client().config_set("auto-aof-rewrite-percentage", 0)
    service = caulk.start("run", "--act", "all").wait_for_log(READY, 120)
    database = Database(blank_database_url)

    for name, namespace in namespaces.items():
        events = recordings.load(name)
        # The other deletion in a recording was of a pod without a GPU, and is not caulk's to make.
        rescued = name.endswith("gpu-init-delete")
        uids = play(cluster, events, namespace, await_deletion=rescued, timeout=60)
        live.assert_outputs_match(database, events, uids)
        if rescued:
            eventually(lambda at=namespace: tables.rows(database, "ledger", namespace=at, state="done"), 60)
            assert len(live.deletions(cluster, namespace)) == 1

    assert service.stop() == 0
    appended = b"".join(path.read_bytes() for path in redis_server.folder.rglob("*.aof")).decode(errors="replace")
    assert CANARY in str(recordings.load("argo-4.1-outputs"))
    for kept in (appended, tables.everything(database)):
        assert namespaces["argo-4.1-outputs"] in kept
        assert CANARY not in kept
    assert CANARY not in service.log()
    assert "Traceback" not in service.log()
    assert not [row for row in tables.rows(database, "dead_letters") if any(n in str(row) for n in namespaces.values())]
    assert live.deletions(cluster, namespaces["argo-4.1-main-ran-unreported"]) == []
    database.engine.dispose()
