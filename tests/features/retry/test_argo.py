"""The retry rule against the real `argo server`."""

from unittest import mock

import pytest

from caulk.domain import names, times
from caulk.engine.actions import Actions
from caulk.features.retry import store as candidates
from caulk.store import pauses
from caulk_events import argo
from tests.support.driving import unattended
from tests.support.driving.unattended import NAME, TRAIN, Unattended
from tools.lab.builders import Pod
from tools.lab.player import play
from tools.lab.servers.argo_programs import ArgoServer, install_other_crds
from tools.lab.servers.daemon import free_port
from tools.lab.service import READY
from tools.lab.waiting import eventually

DONE = ("done", "OnlyFailedStarts")


@pytest.fixture(scope="module")
def argo_server(cluster):
    install_other_crds(cluster)
    with ArgoServer(cluster, cluster.new_namespace()) as running:
        yield running


@pytest.fixture
def server_settings(cluster, argo_server, tmp_path):
    """With a token that has the rights which docs/retry.md lists."""
    user = cluster.user(
        [
            {"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["get", "update"]},
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]},
        ]
    )
    (tmp_path / "token").write_text(f"Bearer {cluster.server.tokens[user.name]}\n")
    return {"argo_server_url": argo_server.url, "argo_server_token_file": str(tmp_path / "token")}


@pytest.fixture
def run(cluster, namespace, redis_server, server_settings, sqlite_url):
    with Unattended(cluster, namespace, redis_server.url, sqlite_url) as made:
        made.settings |= server_settings
        yield made


def test_a_caulk_that_was_down_retries_the_workflow_when_it_starts(cluster, namespace, caulk, server_settings):
    play(cluster, unattended.recording(), namespace)
    env = {f"CAULK_{name.upper()}": value for name, value in server_settings.items()} | {"CAULK_SWEEP_SECONDS": 1}
    caulk.start("run", "-n", namespace, "--act", "retry", env=env).wait_for_log(READY, 120)
    eventually(lambda: any(event["reason"] == "Retried" for event in cluster.list("Event", namespace)), 120)
    assert [(row["state"], row["reason"]) for row in caulk.json("actions", NAME) if row["rule"] == "retry"] == [DONE]
    assert not cluster.get("Workflow", namespace, NAME)["status"].get("finishedAt")


def test_the_failed_task_is_reset_once(run, database_url):
    with Unattended(run.cluster, run.namespace, run.settings["redis_url"], database_url) as stored:
        stored.settings = run.settings | stored.settings
        stored.happen().store()
        with stored.database.read() as connection:
            assert [row.uid for row in candidates.ended_by_failed_starts(connection, times.to_text(0))] == [
                stored.key.uid
            ]
            assert candidates.ended_by_failed_starts(connection, "9999") == []
        assert [stored.reconcile(), stored.reconcile()] == [None, None]
        assert (stored.outcomes(), stored.events()) == ([DONE], ["Retried"])
    nodes = run.workflow()["status"]["nodes"].values()
    assert {node["displayName"]: node["phase"] for node in nodes} == {NAME: "Running", "train": "Running"}
    assert run.pod() is None


def test_observing_changes_nothing_until_caulk_may_act(run):
    run.happen().store().reconcile(rules="retry", act="all")
    assert (run.outcomes(), run.has_ended(), run.events()) == ([("would", "OnlyFailedStarts")], True, [])
    run.reconcile()
    assert (run.outcomes(), run.has_ended()) == ([DONE], False)


def test_it_waits_for_pods_that_are_listed_after_their_workflow(run):
    run.happen()
    second = run.workflow()["status"]["nodes"]["gpu-init-1666198533"] | {"id": "other", "name": f"{NAME}.other"}
    second |= {"children": [], "nodeFlag": {}}
    nodes = {"other": second, NAME: {"children": ["gpu-init-2913712518", "other"]}}
    run.cluster.patch("Workflow", run.namespace, NAME, {"status": {"nodes": nodes}})
    run.store()
    pod = run.pod()
    pod["metadata"]["name"] = names.pod_name(NAME, "other", second, "v2")
    pod["metadata"]["annotations"]["workflows.argoproj.io/node-id"] = "other"
    run.cluster.create_pod(pod | {"status": Pod().lost_in_init().obj["status"]})
    assert run.reconcile()
    assert (run.outcomes(), run.has_ended()) == ([("deferred", "NotSettled")], True)
    run.store().reconcile()
    assert run.outcomes() == [DONE]


def test_the_live_pod_outweighs_the_stored_failure(run):
    run.happen().store()
    status = run.pod()["status"] | {"containerStatuses": Pod().main_ended(1).obj["status"]["containerStatuses"]}
    run.cluster.set_status(run.namespace, TRAIN, status | {"initContainerStatuses": []})
    assert run.reconcile() is None
    assert (run.outcomes(), run.has_ended(), run.events()) == ([("left", "OtherFailure")], True, ["NotRetried"])
    assert "MainStarted" in run.rows()[0].message


def test_a_refusal_that_nobody_watched_may_hide_a_main(run):
    run.happen()
    run.cluster.set_status(run.namespace, TRAIN, Pod().refused().obj["status"])
    run.store().reconcile()
    assert (run.outcomes(), run.has_ended()) == ([("left", "OtherFailure")], True)
    assert "MainMayHaveStarted" in run.rows()[0].message


def test_a_pod_that_argo_has_collected_is_judged_from_the_store(run):
    pod = run.happen().store().pod()
    run.cluster.delete("Pod", run.namespace, TRAIN)
    run.see("DELETED", pod)
    run.reconcile()
    assert (run.outcomes(), run.has_ended()) == ([DONE], False)


def test_it_waits_until_argo_has_collected_the_pod(run):
    run.happen().cluster.patch("Workflow", run.namespace, NAME, {"spec": {"podGC": {"strategy": "OnPodCompletion"}}})
    run.cluster.patch("Pod", run.namespace, TRAIN, {"metadata": {"labels": {argo.COMPLETED_LABEL: "false"}}})
    assert run.store().reconcile()
    assert (run.outcomes(), run.has_ended()) == ([("deferred", "NotSettled")], True)
    run.see("DELETED", run.cluster.delete("Pod", run.namespace, TRAIN))
    assert run.reconcile(retry_pod_gc_seconds=1800)
    assert run.has_ended()
    run.reconcile()
    assert (run.outcomes(), run.has_ended()) == ([DONE], False)


def test_a_change_while_the_intent_is_recorded_is_judged_again(run):
    def slowly(*args, record=Actions.propose):
        run.cluster.patch("Workflow", run.namespace, NAME, {"spec": {"ttlStrategy": {"secondsAfterCompletion": 70}}})
        return record(*args)

    run.happen().store()
    with mock.patch.object(Actions, "propose", slowly):
        assert run.reconcile() == 0
    assert run.reconcile() is None
    assert (run.outcomes(), run.has_ended()) == ([("left", "WorkflowChanged")], True)
    run.cluster.patch("Workflow", run.namespace, NAME, {"spec": {"ttlStrategy": None}})
    run.reconcile()
    assert (run.outcomes(), run.has_ended()) == ([DONE], False)


def test_a_pause_and_a_server_that_is_down_are_waited_out(run):
    assert run.happen().store().reconcile(argo_server_url=f"http://127.0.0.1:{free_port()}")
    assert run.outcomes() == [("deferred", "NotSettled")]
    assert "no answer from Argo Server" in run.rows()[0].message
    pause = pauses.Pause("retry", run.namespace, "ada", "upgrade", 0)
    with run.database.write() as connection:
        pauses.add(connection, [pause])
    assert run.reconcile()
    assert (run.outcomes(), run.has_ended()) == ([("deferred", "Paused")], True)
    with run.database.write() as connection:
        pauses.remove(connection, [pause])
    run.reconcile()
    assert run.outcomes() == [DONE]


def test_a_missing_token_can_be_mended(run):
    assert run.happen().store().reconcile(argo_server_token_file=None)
    assert "401" in run.rows()[0].message
    run.reconcile()
    assert run.outcomes() == [DONE]


def test_a_token_without_rights_fails_with_the_servers_words(run, tmp_path):
    user = run.cluster.user([{"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["get"]}])
    (tmp_path / "token").write_text(run.cluster.server.tokens[user.name])
    assert run.happen().store().reconcile() is None
    assert (run.outcomes(), run.has_ended(), run.events()) == ([("failed", "RetryRefused")], True, ["NotRetried"])
    assert "forbidden" in run.rows()[0].message
