"""The cache rule beside KFP's cache server, whose part the tests play."""

import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from caulk.domain import cache_labels
from caulk.domain.keys import Key, Lane
from caulk.engine.controller import Change
from caulk.engine.manager import Manager
from caulk.features.cache import kfp_table as rows
from caulk.features.cache.mysql import CacheUnavailableError, KfpCache
from tests.support.driving import live
from tests.support.driving.cached import KEY, Caching, passed_by_kfp, produced, task_pod
from tools.lab.servers.cachedb import OUTPUTS, stored
from tools.lab.waiting import eventually


class Crash(BaseException):
    pass


@pytest.fixture
def caching(cluster, namespace, store, table):
    return Caching(cluster, namespace, store, kfp_cache_url=table.url)


def start(caching, argo="3.4.17", annotations=None):
    workflow = caching.workflow()
    return workflow, caching.start(workflow, passed_by_kfp(task_pod(workflow, argo)).annotated(annotations or {}))


def hit(caching, outputs=""):
    workflow = caching.workflow()
    pod = passed_by_kfp(task_pod(workflow), "1").labelled({cache_labels.REUSED: "true"}).annotated({OUTPUTS: outputs})
    caching.start(workflow, pod)
    return workflow


def kfp_stores(caching, table, pod):
    row = table.add(KEY, stored(None), at=2**31)
    caching.cluster.patch("Pod", pod.namespace, pod.name, {"metadata": {"labels": {cache_labels.ROW_ID: str(row)}}})


def sweep(caching):
    caching.follower.sweep(caching.table)


def unfinished(caching):
    with caching.store.database.read() as connection:
        return {key.name for key in caching.follower.resync(connection)}


def woken_by(caching, pod):
    """By the pod alone, with no node touched."""
    with caching.store.database.read() as connection:
        return {key.uid for key in caching.follower.on_stored(Change(connection, [caching.live(pod).event()], ()))}


def test_a_pod_is_claimed_and_its_row_stored_before_argo_notices_its_end(cluster, namespace, store, each_table):
    rights = [*live.READ, {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}]
    caching = Caching(cluster, namespace, store, kfp_cache_url=each_table.url, kubeconfig=str(cluster.user(rights)))
    workflow, pod = start(caching, annotations={cache_labels.STALENESS: "PT1H"})

    caching.follow(workflow)
    assert cache_labels.label(caching.live(pod).obj, cache_labels.ROW_ID) == "caulk"
    assert (each_table.bytes(), unfinished(caching)) == ({}, {workflow.name})

    caching.end(workflow, pod, ago=600)
    assert [caching.follow(workflow) for _ in range(2)] == [None, None]
    assert each_table.outputs(KEY) == [produced()]
    query = "SELECT MaxCacheStaleness, UNIX_TIMESTAMP() - StartedAtInSec >= 600 FROM execution_caches"
    assert each_table.run(query) == [(3600, 1)]
    assert (caching.ledger("claim"), caching.ledger("store-row"), unfinished(caching)) == (["done"], ["done"], set())


def test_a_task_without_outputs_gets_an_empty_object(caching, table):
    workflow = caching.workflow().spec(templates=[{"name": "step", "container": {}}])
    pod = caching.start(workflow, passed_by_kfp(task_pod(workflow, "3.3.8")))
    caching.end(workflow, pod, {})
    caching.see(workflow.node(phase="Succeeded", outputs={"exitCode": "0"}))

    caching.follow(workflow)

    assert table.outputs(KEY) == [{}]


@pytest.mark.parametrize("label_seen", [True, False])
def test_after_a_late_claim_kfps_row_is_mended(caching, table, label_seen):
    workflow, pod = start(caching)
    caching.end(workflow, pod)
    kfp_stores(caching, table, pod)
    if label_seen:
        caching.see(caching.live(pod))

    caching.follow(workflow)

    assert table.outputs(KEY) == [produced()]
    assert cache_labels.label(caching.live(pod).obj, cache_labels.ROW_ID) != "caulk"
    assert caching.ledger("mend-row") == ["done"]
    assert "done" not in caching.ledger("claim") + caching.ledger("store-row")


def test_a_poisoned_row_that_comes_after_caulks_is_removed(caching, table):
    workflow, pod = start(caching)
    caching.end(workflow, pod)
    caching.follow(workflow)
    assert woken_by(caching, pod) == set()

    kfp_stores(caching, table, pod)
    caching.see(caching.live(pod))
    assert woken_by(caching, pod) == {workflow.uid}
    caching.follow(workflow)

    assert table.outputs(KEY) == [produced()]


def test_without_the_right_to_claim_rows_are_still_kept(caching, table, cluster):
    caching.configure(kubeconfig=str(cluster.user(live.READ)))
    workflow, pod = start(caching)
    caching.end(workflow, pod)

    caching.follow(workflow)

    assert (table.outputs(KEY), caching.ledger("claim")) == ([produced()], ["left"])


@pytest.mark.parametrize(("argo", "kept"), [("3.5.10", 2), ("3.5.11", 0), ("3.5.15", 0)])
def test_where_argo_ignores_a_hits_outputs_the_table_is_kept_empty(caching, table, argo, kept):
    table.add("0" * 64, stored({}))
    workflow, pod = start(caching, argo)
    caching.end(workflow, pod)

    caching.follow(workflow)
    sweep(caching)

    assert (len(table.bytes()), caching.ledger("claim")) == (kept, ["done"])
    assert any("cache_serve" in row["message"] for row in caching.store.json("actions")) == (not kept)


def test_a_poisoned_hit_is_cured_and_told_once(caching, table, cluster, namespace):
    table.add(KEY, stored(None))
    workflow = hit(caching)

    for _ in range(2):
        caching.follow(workflow)

    assert (table.bytes(), caching.ledger("mend-hit"), caching.ledger("store-row")) == ({}, ["done"], [])
    events = cluster.list("Event", namespace)
    assert sorted(event["involvedObject"]["kind"] for event in events) == ["Pod", "Workflow"]
    assert all("unexpected end of JSON input" in event["message"] for event in events)


def test_rows_go_when_their_artifact_has_gone(caching, table):
    for at, key in enumerate(["older", "gone", "newer"]):
        table.add(KEY, stored(produced("1", key)), at=at)

    caching.lose_artifact(hit(caching, "{}"), "gone")

    assert table.outputs(KEY) == [produced("1", "newer")]


@pytest.mark.parametrize("how", ["observing", "paused"])
def test_nothing_changes_until_caulk_may_act(caching, table, cluster, namespace, how):
    before = table.load_dump().bytes()
    workflow, pod = start(caching)
    caching.end(workflow, pod)
    poisoned = hit(caching)
    if how == "paused":
        caching.store.run("pause", "--rule", "cache")
    else:
        caching.configure(act=())

    again = [caching.follow(each) for each in (workflow, poisoned)]
    sweep(caching)

    assert table.bytes() == before
    assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}
    assert cache_labels.label(caching.live(pod).obj, cache_labels.ROW_ID) == ""
    assert {row["state"] for row in caching.store.json("actions")} == {"would"}
    assert all(again) == (how == "paused")

    caching.store.run("resume", "--all")
    caching.configure()
    for each in (workflow, poisoned):
        caching.follow(each)
    sweep(caching)
    assert (len(table.bytes()), table.outputs(KEY)) == (1, [produced()])
    assert {row["state"] for row in caching.store.json("actions")} == {"done"}
    caching.store.run("pause")
    assert caching.follow(workflow) is None


def crashing(target, name, acted):
    original = getattr(target, name)

    def crash(*args):
        if acted:
            original(*args)
        raise Crash

    return mock.patch.object(target, name, crash)


@pytest.mark.parametrize("acted", [False, True])
def test_a_crash_while_claiming_or_storing_is_made_good(caching, table, acted):
    workflow, pod = start(caching)
    caching.end(workflow, pod)

    for client, call, action in (
        (caching.wiring.cluster.client, "swap_label", "claim"),
        (caching.table.client, "insert", "store-row"),
    ):
        with crashing(client, call, acted), pytest.raises(Crash):
            caching.follow(workflow)
        assert caching.ledger(action) == ["intended"]
    caching.follow(workflow)

    assert table.outputs(KEY) == [produced()]
    assert caching.ledger("claim") + caching.ledger("store-row") == ["done", "done"]


@pytest.mark.parametrize("acted", [False, True])
def test_a_crash_while_repairing_loses_no_row(caching, table, monkeypatch, acted):
    before = table.load_dump().bytes()
    with crashing(caching.table.client, "delete", acted), pytest.raises(Crash):
        sweep(caching)
    assert caching.ledger("delete-row") == ["intended"] * 2

    monkeypatch.setattr(rows, "_ABANDONED_SECONDS", -1)
    sweep(caching)

    assert (table.bytes(), caching.ledger("delete-row")) == ({}, ["done"] * 2)
    ids = [row["id"] for row in caching.store.json("actions")]
    caching.store.run("cache", "undo", *ids, "--yes", "--kfp-cache-url", table.url)
    assert table.bytes() == before


def test_a_change_that_two_workers_race_for_can_be_undone(caching, table):
    before = table.load_dump().bytes()
    ours = caching.table
    changes, delete = list(ours.repairs(ours.client.rows()))[:1], ours.client.delete
    rival = rows.Table(KfpCache(table.url, caching.wiring.clock), caching.wiring)

    def overtaken(row):
        with mock.patch.object(rival.client, "delete", return_value=False):
            rival.apply(changes, 2)
        return delete(row)

    with mock.patch.object(ours.client, "delete", overtaken):
        ours.apply(changes, 1)

    assert caching.ledger("delete-row") == ["done"]
    caching.store.run("cache", "undo", "--yes", "--kfp-cache-url", table.url)
    assert table.bytes() == before


def test_a_row_that_changed_since_it_was_read_is_left(caching, table):
    ours = caching.table
    table.add(KEY, stored(None))
    changes = list(ours.repairs(ours.client.rows()))
    table.run("UPDATE execution_caches SET ExecutionOutput = %s", [stored({})])

    assert ours.apply(changes, 1) == ["left"]
    assert table.outputs(KEY) == [{}]


def test_while_mysql_is_unusable_pods_are_claimed_and_other_rules_run(caching, table):
    workflow, pod = start(caching)
    caching.end(workflow, pod)
    table.run("RENAME TABLE execution_caches TO away")
    manager, other_rule = Manager(caching.wiring), mock.Mock(return_value=None)
    manager.controllers = [caching.follower, mock.Mock(lane=Lane.RECONCILE, rule="retry", run=other_rule)]

    assert manager.reconcile(Lane.RECONCILE, str(Key.of(workflow.obj)))["cache"] > 0
    assert (other_rule.call_count, caching.ledger("claim")) == (1, ["done"])

    table.run("RENAME TABLE away TO execution_caches")
    eventually(lambda: caching.follow(workflow) is None)
    assert table.outputs(KEY) == [produced()]


def test_a_mysql_that_hangs_holds_three_reconciles_once_and_then_none(caching):
    workflows = [hit(caching) for _ in range(4)]
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(3) as pool:
        silent.settimeout(60)
        # Any reconcile that waited for this server would outlast the test.
        caching.configure(kfp_cache_url=f"mysql://root@127.0.0.1:{silent.getsockname()[1]}/cachedb?read_timeout=3600")
        held, connections = [], []
        for workflow in workflows[:3]:
            held.append(pool.submit(caching.follow, workflow))
            connections.append(silent.accept()[0])

        assert caching.follow(workflows[3])
        for connection in connections:
            connection.close()
        assert all(each.result() for each in held)
        assert all(caching.follow(workflow) for workflow in workflows)
        with pytest.raises(CacheUnavailableError):
            sweep(caching)
