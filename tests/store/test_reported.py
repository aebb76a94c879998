"""A status that the webhook saw, and that the API server may never have stored."""

import pytest

from tools.lab.builders import Pod, Workflow, running

POD = Pod(Workflow()).erased().version(1)
IN_INIT = POD.containers("Pending", init=running())


@pytest.mark.parametrize(
    ("stored", "reported", "later", "failed"),
    [
        (POD, POD.refused(), POD.labelled({"edited": "yes"}), True),
        (POD, POD.refused(), IN_INIT, False),
        (POD, POD.refused(), POD.main_running(), False),
        (IN_INIT, POD.lost_in_init(), IN_INIT.labelled({"edited": "yes"}), True),
    ],
    ids=["only edited", "init runs after all", "main runs after all", "the stored status is stale"],
)
def test_a_failure_counts_until_the_kubelet_runs_the_pod_after_all(store, stored, reported, later, failed):
    store.ingest([stored.event(), reported.event("REPORTED"), later.version(2).event()])
    assert [row["failed_start"] for row in store.json("tasks", "run")] == [failed]
