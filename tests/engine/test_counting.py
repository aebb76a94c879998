"""`caulk_actions_total` follows the ledger, whoever writes it."""

from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from caulk import metrics
from caulk.store import derived, ledger
from tests.support.driving.wired import Settings
from tools.lab.builders import Pod

ROW = ledger.Action(
    rule="resubmit",
    action="delete",
    target_uid="1",
    target="",
    state="deferred",
    reason="Paused",
    message="",
    inputs="{}",
    at=0,
    updated_at=0,
)


def counted():
    samples = (each for family in metrics.ACTIONS.collect() for each in family.samples if each.name.endswith("_total"))
    return Counter({tuple(sample.labels.values()): sample.value for sample in samples})


def test_cache_hits_and_admission_patches_count_once_however_often_they_are_seen(each_store):
    steered = Pod(task="steered").annotated({"caulk/avoided-hosts": "gpu-7"})
    hit = Pod(task="hit").annotated({"caulk/cached-from": "a-pod", "workflows.argoproj.io/outputs": "{}"})
    hit = hit.labelled({"pipelines.kubeflow.org/reused_from_cache": "true"})
    before = counted()
    for _ in range(2):
        events = [steered.event("ADDED"), hit.event("ADDED")]
        with each_store.database.write(derived.LOCK) as connection:
            triggers.after(connection, Settings(), events, derived.ingest(connection, events))
    assert counted() - before == {("resubmit", "done", "HostsAvoided"): 1, ("cache", "done", "CacheHit"): 1}


def test_only_a_committed_change_counts(each_store):
    before = counted()
    with suppress(KeyError), each_store.database.write(ledger.LOCK) as connection:
        ledger.record(connection, replace(ROW, state="would"))
        raise KeyError
    for row in (ROW, ROW, replace(ROW, state="left")):
        with each_store.database.write(ledger.LOCK) as connection:
            ledger.record(connection, row)
    assert counted() - before == {("resubmit", "deferred", "Paused"): 1, ("resubmit", "left", "Paused"): 1}
