"""What a Workload's conditions mean. Kueue leaves old ones standing, so no single one tells."""

import pytest

from caulk.features.queueing.logic import workloads
from tools.lab.servers import kueue

#: The conditions, with a minus before a false one; whether the Workload is active; and its state.
CASES = {
    "not judged yet": ("", True, "WAITING"),
    "short of quota": ("-QuotaReserved -Admitted", True, "WAITING"),
    "an admission check is open": ("QuotaReserved -Admitted", True, "WAITING"),
    "admitted": ("QuotaReserved Admitted", True, "ADMITTED"),
    "running": ("QuotaReserved Admitted PodsReady", True, "ADMITTED"),
    "preempted": ("QuotaReserved Admitted Evicted Preempted", True, "EVICTED"),
    "evicted for another cause": ("QuotaReserved Admitted Evicted", True, "EVICTED"),
    "requeued": ("-QuotaReserved -Admitted Evicted Preempted Requeued", True, "WAITING"),
    "admitted again": ("QuotaReserved Admitted -Evicted -Preempted Requeued", True, "ADMITTED"),
    "out of time": ("QuotaReserved Admitted Evicted DeactivationTarget", False, "EVICTED"),
    "deactivated before Kueue has noticed": ("QuotaReserved Admitted", False, "EVICTED"),
    "deactivated and off its quota": ("-QuotaReserved -Admitted Evicted -Requeued", False, "WAITING"),
    "finished": ("QuotaReserved Admitted PodsReady Finished", True, "FINISHED"),
    "finished while evicted": ("QuotaReserved Admitted Evicted Preempted Requeued Finished", True, "FINISHED"),
}


@pytest.mark.parametrize(("conditions", "active", "state"), CASES.values(), ids=CASES)
def test_the_state_follows_from_all_conditions(conditions, active, state):
    listed = [{"type": word.lstrip("-"), "status": str(word[0] != "-")} for word in conditions.split()]
    workload = {"metadata": {}, "spec": {"active": active}} | ({"status": {"conditions": listed}} if listed else {})
    assert workloads.state(workload).name == state


def test_every_recorded_state_is_read_rightly():
    assert {name: workloads.state({"metadata": {}} | each).name for name, each in kueue.recorded().items()} == {
        "admitted": "ADMITTED",
        **dict.fromkeys(["preempted", "deactivated"], "EVICTED"),
        **dict.fromkeys(["pending", "too_large", "no_such_queue"], "WAITING"),
    }
