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
from caulk.features.cache.sweep import TableSweeper
from tests.support.driving import live
from tests.support.driving.cached import KEY, Scene, passed_by_kfp, produced, task_pod
from tools.lab.servers.cachedb import OUTPUTS, stored
from tools.lab.waiting import eventually


class Crash(BaseException):
    pass


@pytest.fixture
def scene(cluster, namespace, store, table):
    return Scene(cluster, namespace, store, kfp_cache_url=table.url)


def start(scene, argo="3.4.17", annotations=None):
    workflow = scene.workflow()
    return workflow, scene.start(workflow, passed_by_kfp(task_pod(workflow, argo)).annotated(annotations or {}))


def hit(scene, outputs=""):
    workflow = scene.workflow()
    pod = passed_by_kfp(task_pod(workflow), "1").labelled({cache_labels.REUSED: "true"}).annotated({OUTPUTS: outputs})
    scene.start(workflow, pod)
    return workflow


def kfp_stores(scene, table, pod):
    row = table.add(KEY, stored(None), at=2**31)
    scene.cluster.patch("Pod", pod.namespace, pod.name, {"metadata": {"labels": {cache_labels.ROW_ID: str(row)}}})


def sweep(scene):
    TableSweeper(scene.wiring, "cache").sweep(scene.table)


def unfinished(scene):
    with scene.store.database.read() as connection:
        return {key.name for key in scene.follower.resync(connection)}


def woken_by(scene, pod):
    """By the pod alone, with no node touched."""
    with scene.store.database.read() as connection:
        return {key.uid for key in scene.follower.on_stored(Change(connection, [scene.live(pod).event()], ()))}


def test_a_pod_is_claimed_and_its_row_stored_before_argo_notices_its_end(cluster, namespace, store, each_table):
    rights = [*live.READ, {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}]
    scene = Scene(cluster, namespace, store, kfp_cache_url=each_table.url, kubeconfig=str(cluster.user(rights)))
    workflow, pod = start(scene, annotations={cache_labels.STALENESS: "PT1H"})

    scene.follow(workflow)
    assert cache_labels.label(scene.live(pod).obj, cache_labels.ROW_ID) == "caulk"
    assert (each_table.bytes(), unfinished(scene)) == ({}, {workflow.name})

    scene.end(workflow, pod, ago=600)
    assert [scene.follow(workflow) for _ in range(2)] == [None, None]
    assert each_table.outputs(KEY) == [produced()]
    query = "SELECT MaxCacheStaleness, UNIX_TIMESTAMP() - StartedAtInSec >= 600 FROM execution_caches"
    assert each_table.run(query) == [(3600, 1)]
    assert (scene.ledger("claim"), scene.ledger("store-row"), unfinished(scene)) == (["done"], ["done"], set())


def test_a_task_without_outputs_gets_an_empty_object(scene, table):
    workflow = scene.workflow().spec(templates=[{"name": "step", "container": {}}])
    pod = scene.start(workflow, passed_by_kfp(task_pod(workflow, "3.3.8")))
    scene.end(workflow, pod, {})
    scene.see(workflow.node(phase="Succeeded", outputs={"exitCode": "0"}))

    scene.follow(workflow)

    assert table.outputs(KEY) == [{}]


@pytest.mark.parametrize("label_seen", [True, False])
def test_after_a_late_claim_kfps_row_is_mended(scene, table, label_seen):
    workflow, pod = start(scene)
    scene.end(workflow, pod)
    kfp_stores(scene, table, pod)
    if label_seen:
        scene.see(scene.live(pod))

    scene.follow(workflow)

    assert table.outputs(KEY) == [produced()]
    assert cache_labels.label(scene.live(pod).obj, cache_labels.ROW_ID) != "caulk"
    assert scene.ledger("mend-row") == ["done"]
    assert "done" not in scene.ledger("claim") + scene.ledger("store-row")


def test_a_poisoned_row_that_comes_after_caulks_is_removed(scene, table):
    workflow, pod = start(scene)
    scene.end(workflow, pod)
    scene.follow(workflow)
    assert woken_by(scene, pod) == set()

    kfp_stores(scene, table, pod)
    scene.see(scene.live(pod))
    assert woken_by(scene, pod) == {workflow.uid}
    scene.follow(workflow)

    assert table.outputs(KEY) == [produced()]


def test_without_the_right_to_claim_rows_are_still_kept(scene, table, cluster):
    scene.configure(kubeconfig=str(cluster.user(live.READ)))
    workflow, pod = start(scene)
    scene.end(workflow, pod)

    scene.follow(workflow)

    assert (table.outputs(KEY), scene.ledger("claim")) == ([produced()], ["left"])


@pytest.mark.parametrize(("argo", "kept"), [("3.5.10", 2), ("3.5.11", 0), ("3.5.15", 0)])
def test_where_argo_ignores_a_hits_outputs_the_table_is_kept_empty(scene, table, argo, kept):
    table.add("0" * 64, stored({}))
    workflow, pod = start(scene, argo)
    scene.end(workflow, pod)

    scene.follow(workflow)
    sweep(scene)

    assert (len(table.bytes()), scene.ledger("claim")) == (kept, ["done"])
    assert any("cache_serve" in row["message"] for row in scene.store.json("actions")) == (not kept)


def test_a_poisoned_hit_is_cured_and_told_once(scene, table, cluster, namespace):
    table.add(KEY, stored(None))
    workflow = hit(scene)

    for _ in range(2):
        scene.follow(workflow)

    assert (table.bytes(), scene.ledger("mend-hit"), scene.ledger("store-row")) == ({}, ["done"], [])
    events = cluster.list("Event", namespace)
    assert sorted(event["involvedObject"]["kind"] for event in events) == ["Pod", "Workflow"]
    assert all("unexpected end of JSON input" in event["message"] for event in events)


def test_rows_go_when_their_artifact_has_gone(scene, table):
    for at, key in enumerate(["older", "gone", "newer"]):
        table.add(KEY, stored(produced("1", key)), at=at)

    scene.lose_artifact(hit(scene, "{}"), "gone")

    assert table.outputs(KEY) == [produced("1", "newer")]


@pytest.mark.parametrize("how", ["observing", "paused"])
def test_nothing_changes_until_caulk_may_act(scene, table, cluster, namespace, how):
    before = table.load_dump().bytes()
    workflow, pod = start(scene)
    scene.end(workflow, pod)
    poisoned = hit(scene)
    if how == "paused":
        scene.store.run("pause", "--rule", "cache")
    else:
        scene.configure(act=())

    again = [scene.follow(each) for each in (workflow, poisoned)]
    sweep(scene)

    assert table.bytes() == before
    assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}
    assert cache_labels.label(scene.live(pod).obj, cache_labels.ROW_ID) == ""
    assert {row["state"] for row in scene.store.json("actions")} == {"would"}
    assert all(again) == (how == "paused")

    scene.store.run("resume", "--all")
    scene.configure()
    for each in (workflow, poisoned):
        scene.follow(each)
    sweep(scene)
    assert (len(table.bytes()), table.outputs(KEY)) == (1, [produced()])
    assert {row["state"] for row in scene.store.json("actions")} == {"done"}
    scene.store.run("pause")
    assert scene.follow(workflow) is None


def crashing(target, name, acted):
    original = getattr(target, name)

    def crash(*args):
        if acted:
            original(*args)
        raise Crash

    return mock.patch.object(target, name, crash)


@pytest.mark.parametrize("acted", [False, True])
def test_a_crash_while_claiming_or_storing_is_made_good(scene, table, acted):
    workflow, pod = start(scene)
    scene.end(workflow, pod)

    for client, call, action in (
        (scene.wiring.cluster.client, "swap_label", "claim"),
        (scene.table.client, "insert", "store-row"),
    ):
        with crashing(client, call, acted), pytest.raises(Crash):
            scene.follow(workflow)
        assert scene.ledger(action) == ["intended"]
    scene.follow(workflow)

    assert table.outputs(KEY) == [produced()]
    assert scene.ledger("claim") + scene.ledger("store-row") == ["done", "done"]


@pytest.mark.parametrize("acted", [False, True])
def test_a_crash_while_repairing_loses_no_row(scene, table, monkeypatch, acted):
    before = table.load_dump().bytes()
    with crashing(scene.table.client, "delete", acted), pytest.raises(Crash):
        sweep(scene)
    assert scene.ledger("delete-row") == ["intended"] * 2

    monkeypatch.setattr(rows, "_ABANDONED_SECONDS", -1)
    sweep(scene)

    assert (table.bytes(), scene.ledger("delete-row")) == ({}, ["done"] * 2)
    ids = [row["id"] for row in scene.store.json("actions")]
    scene.store.run("cache", "undo", *ids, "--yes", "--kfp-cache-url", table.url)
    assert table.bytes() == before


def test_a_change_that_two_workers_race_for_can_be_undone(scene, table):
    before = table.load_dump().bytes()
    ours = scene.table
    changes, delete = list(ours.repairs(ours.client.rows()))[:1], ours.client.delete
    rival = rows.Table(KfpCache(table.url), scene.wiring)

    def overtaken(row):
        with mock.patch.object(rival.client, "delete", return_value=False):
            rival.apply(changes, 2)
        return delete(row)

    with mock.patch.object(ours.client, "delete", overtaken):
        ours.apply(changes, 1)

    assert scene.ledger("delete-row") == ["done"]
    scene.store.run("cache", "undo", "--yes", "--kfp-cache-url", table.url)
    assert table.bytes() == before


def test_a_row_that_changed_since_it_was_read_is_left(scene, table):
    ours = scene.table
    table.add(KEY, stored(None))
    changes = list(ours.repairs(ours.client.rows()))
    table.run("UPDATE execution_caches SET ExecutionOutput = %s", [stored({})])

    assert ours.apply(changes, 1) == ["left"]
    assert table.outputs(KEY) == [{}]


def test_while_mysql_is_unusable_pods_are_claimed_and_other_rules_run(scene, table):
    workflow, pod = start(scene)
    scene.end(workflow, pod)
    table.run("RENAME TABLE execution_caches TO away")
    manager, other_rule = Manager(scene.wiring), mock.Mock(return_value=None)
    manager.controllers = [scene.follower, mock.Mock(lane=Lane.RECONCILE, rule="retry", run=other_rule)]

    assert manager.reconcile(Lane.RECONCILE, str(Key.of(workflow.obj)))["cache"] > 0
    assert (other_rule.call_count, scene.ledger("claim")) == (1, ["done"])

    table.run("RENAME TABLE away TO execution_caches")
    eventually(lambda: scene.follow(workflow) is None)
    assert table.outputs(KEY) == [produced()]


def test_a_mysql_that_hangs_holds_three_passes_once_and_then_none(scene):
    workflows = [hit(scene) for _ in range(4)]
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(3) as pool:
        silent.settimeout(60)
        # Any pass that waited for this server would outlast the test.
        scene.configure(kfp_cache_url=f"mysql://root@127.0.0.1:{silent.getsockname()[1]}/cachedb?read_timeout=3600")
        held, connections = [], []
        for workflow in workflows[:3]:
            held.append(pool.submit(scene.follow, workflow))
            connections.append(silent.accept()[0])

        assert scene.follow(workflows[3])
        for connection in connections:
            connection.close()
        assert all(each.result() for each in held)
        assert all(scene.follow(workflow) for workflow in workflows)
        with pytest.raises(CacheUnavailableError):
            sweep(scene)
