"""What a replay does to a real API server, with no service running."""

import pytest

from tests.support.driving import live, tables
from tests.support.driving.offline import opened
from tools.lab.builders import Pod, Workflow

APPLY = ("replay", "--all", "--apply", "--reason", "missed")


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_only_the_act_flag_writes_and_only_where_live_state_calls_for_it(cluster, namespace, caulk, database_url):
    caulk.env |= {"CAULK_DATABASE_URL": database_url, "KUBECONFIG": cluster.user(live.ACT), "CAULK_ACT": "all"}
    pods = {}
    with opened(database_url) as store:
        for name in ("live", "ended", "noticed", "replaced", "deleted"):
            run = Workflow(name, namespace).node().create(cluster)
            pods[name] = Pod(run).lost_in_init().create(cluster)
            store.ingest([run.event(), pods[name].event()])
            if name == "ended":
                cluster.patch("Workflow", namespace, name, {"status": {"phase": "Failed"}})
            if name == "noticed":
                cluster.patch("Workflow", namespace, name, {"status": run.node(phase="Failed").obj["status"]})
            if name in ("replaced", "deleted"):
                cluster.delete("Pod", namespace, pods[name].name)
            if name == "replaced":
                Pod(run).lost_in_init().create(cluster)

        assert caulk.json("replay", "--all", "--act", "all") == []
        assert caulk.json(*APPLY)["request"]["act"] == []
        assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}
        assert tables.rows(store.database, "ledger") == []

        assert caulk.json(*APPLY, "--act", "resubmit")["state"] == "done"

        assert live.deletions(cluster, namespace) == [pods["live"].name]
        states = {row.workflow: row.state for row in tables.rows(store.database, "ledger")}
        assert states == {"live": "intended", "ended": "left", "noticed": "left"}
