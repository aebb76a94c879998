"""Install, upgrade and uninstall, by real Helm on a real API server."""

import json

import pytest

from tests.chart import queued
from tests.chart.helm import COMMANDS, EXAMPLES, SECRET, RefusedError, pod_templates, render
from tests.chart.release import refusals
from tools.lab.servers.cluster import resource_path

PINNED = {"webhook": {"pathSecret": SECRET}}
RESUBMITS = {"settings": {"act": ["resubmit"]}}


@pytest.mark.parametrize("example", [None, *EXAMPLES], ids=lambda path: path.stem if path else "defaults")
def test_the_api_server_accepts_an_example_under_restricted(cluster, release, example):
    args = ("--values", example) if example else ()
    for name in ("team-a", "team-b", "kubeflow", "istio-system"):
        cluster.request("POST", resource_path("Namespace"), {"metadata": {"name": name}}, ok=[409])

    release.install(PINNED, *args)

    templates = pod_templates(render(PINNED, *args))
    assert len(templates) >= 4
    for template in templates:
        (container,) = template["spec"]["containers"]
        if "data" in [mount["name"] for mount in container["volumeMounts"]]:
            template["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
        template["metadata"]["name"] = container["name"]
        path = resource_path("Pod", release.namespace) + "?dryRun=All&fieldValidation=Strict"
        (stored,) = cluster.request("POST", path, template)["spec"]["containers"]
        assert stored["securityContext"]["readOnlyRootFilesystem"]
        assert stored["resources"]["limits"]["memory"]


def test_secrets_survive_an_upgrade_and_the_passwords_an_uninstall(cluster, release):
    names = ("postgresql", "redis", "webhook", "webhook-tls")
    release.install(RESUBMITS)
    before = {name: release.secret(name) for name in names}
    pod = release.get("Deployment", "webhook")["spec"]["template"]

    release.install(RESUBMITS | {"webhook": {"replicas": 3}})

    assert {name: release.secret(name) for name in names} == before
    assert release.get("Deployment", "webhook")["spec"]["template"] == pod
    (webhook,) = cluster.get("ValidatingWebhookConfiguration", None, release.name)["webhooks"]
    assert webhook["clientConfig"]["caBundle"] == before["webhook-tls"]["ca.crt"]
    policy = release.get("StatefulSet", "postgresql")["spec"]["persistentVolumeClaimRetentionPolicy"]
    assert set(policy.values()) == {"Retain"}

    release.uninstall()

    assert [name for name in names if release.secret(name)] == ["postgresql", "redis"]
    kinds = ("ValidatingWebhookConfiguration", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
    assert [obj for kind in kinds for obj in cluster.list(kind) if release.name in obj["metadata"]["name"]] == []
    assert release.jobs == []

    assert release.install().secret("postgresql") == before["postgresql"]


def test_a_rendering_that_cannot_read_the_cluster_cannot_replace_a_password(cluster, release):
    release.install()
    path = resource_path("Secret", release.namespace, f"{release.name}-postgresql")

    answer = cluster.request("PATCH", path, {"stringData": {"password": "new"}}, "application/merge-patch+json", [422])

    assert "immutable" in answer["message"]


def test_an_upgrade_that_would_strand_queued_work_is_refused(release, namespace):
    release.install({"settings": {"act": ["queueing"]}})

    with pytest.raises(RefusedError, match="would strand queued work"):
        release.install({"settings": {"act": ["queueing"], "namespaces": [namespace]}})


@pytest.mark.parametrize("how", ["upgrade", "uninstall"])
def test_ending_queueing_removes_the_webhook_first_and_frees_all(cluster, release, namespace, how):
    pod, workflow = queued.left_behind(cluster, namespace)
    gone = cluster.new_namespace()
    release.install({"settings": {"act": ["queueing"], "namespaces": [namespace, gone]}})
    cluster.delete("Namespace", None, gone)
    assert (release.fails_closed(), release.jobs, release.get("ServiceAccount", "release")) == (True, [], None)
    refused = refusals(cluster)

    if how == "upgrade":
        # The Job must cover the namespaces that were queued, not the new ones.
        release.install({"settings": {"namespaces": [cluster.new_namespace()]}})
    else:
        release.uninstall()

    args = ["queue", "release", "--yes", "--unregister", f"{release.name}-queueing", "-n", namespace, "-n", gone]
    assert release.jobs == [(args, True), (args, False)]
    assert not queued.is_gated(cluster, pod)
    assert not cluster.get("Workflow", namespace, workflow.name)["spec"].get("suspend")
    assert queued.workloads_of(cluster, namespace, workflow.name) == []
    assert refusals(cluster) == refused
    roles = cluster.list("Role") + cluster.list("ClusterRole")
    assert f"{release.name}-release" not in [role["metadata"]["name"] for role in roles]
    release.install()
    release.uninstall()
    assert len(release.jobs) == 2


def test_a_namespace_that_is_dropped_is_freed_and_the_others_go_on_queueing(cluster, release):
    kept, dropped = namespaces = [cluster.new_namespace(), cluster.new_namespace()]
    pods = [queued.left_behind(cluster, namespace)[0] for namespace in namespaces]
    release.install({"settings": {"act": ["queueing"], "namespaces": [kept, dropped]}})

    release.install({"settings": {"act": ["queueing"], "namespaces": [kept]}})

    assert [queued.is_gated(cluster, pod) for pod in pods] == [True, False]
    assert [args[3:] for args, _ in release.jobs] == [["-n", dropped]] * 2
    assert release.fails_closed()


def test_an_admin_can_check_each_account_from_outside(cluster, release, caulk, tmp_path):
    release.install(RESUBMITS)
    config = tmp_path / "caulk.yaml"
    config.write_text(cluster.get("ConfigMap", release.namespace, release.name)["data"]["settings.yaml"])
    accounts = [f"--service-account={own}={release.namespace}/{release.name}-{name}" for name, own in COMMANDS.items()]

    done = caulk.run("check", "--config", config, *accounts, "-o", "json", env={"CAULK_SERVE_LOGIN": "true"})

    found = [row["status"] for row in json.loads(done.stdout) if row["check"].startswith("rights/")]
    assert found == ["ok"] * 4
