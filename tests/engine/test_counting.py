"""`caulk_actions_total` follows the ledger, whoever writes it."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from caulk import metrics
from caulk.domain.verdicts import Verdict
from caulk.domain.wishes import Target, Wish
from caulk.engine.actions import Actions
from caulk.engine.controller import Change
from caulk.engine.manager import Manager
from caulk.store import derived
from tests.support.driving.wired import wired
from tools.lab.builders import Pod

PAUSED = Verdict(False, "Paused", "", wait=True)


def wish(verdict):
    return Wish("delete", Target("1", ""), verdict)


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
            Manager(wired(each_store.database)).on_stored(
                Change(connection, events, derived.ingest(connection, events))
            )
    assert counted() - before == {("resubmit", "done", "HostsAvoided"): 1, ("cache", "done", "CacheHit"): 1}


def test_only_a_committed_change_counts(each_store):
    before, actions = counted(), Actions(wired(each_store.database), "resubmit")
    with suppress(KeyError), actions.transaction() as connection:
        assert actions.record(connection, wish(replace(PAUSED, act=True)), acting=False)
        raise KeyError
    for verdict in (PAUSED, PAUSED, replace(PAUSED, wait=False)):
        actions.settle(wish(verdict))
    assert counted() - before == {("resubmit", "deferred", "Paused"): 1, ("resubmit", "left", "Paused"): 1}
