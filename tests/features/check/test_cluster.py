"""These register things for the whole cluster, so they have a cluster of their own."""

import json
from functools import partial

import pytest

from caulk.admission import registration
from caulk.app import APP
from caulk.domain import components
from caulk_events import kueue
from tests.support.driving.checking import checked, rules_of
from tests.support.driving.wired import Settings, rights_of
from tools.lab.builders import Pod, Workflow
from tools.lab.servers import certificates
from tools.lab.servers.cluster import Cluster, resource_path
from tools.lab.servers.daemon import free_port
from tools.lab.servers.kfp_server import KfpServer
from tools.lab.waiting import eventually

SECRET = "a-secret-for-the-tests"
EVERYTHING = {"act": ("all", "queueing"), "cache_serve": True, "avoid_bad_hosts": True, "webhook_secret": SECRET}


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture
def check(cluster):
    return partial(checked, cluster.kubeconfig)


@pytest.fixture
def make(cluster):
    """Create an object, until the test ends."""
    paths = []

    def create(obj):
        made = cluster.create(obj)
        meta = made["metadata"]
        paths.append(resource_path(made["kind"], meta.get("namespace"), meta["name"], api_version=made["apiVersion"]))

    yield create
    for path in reversed(paths):
        cluster.request("DELETE", path, {"gracePeriodSeconds": 0}, ok=[404])
    groups = {path.rpartition("/")[2].partition(".")[2] for path in paths if "customresourcedefinitions" in path}
    eventually(lambda: not groups & {each["name"] for each in cluster.request("GET", "/apis")["groups"]}, 60)


@pytest.fixture
def define(cluster, make):
    def define(api_version, *kinds):
        group, version = api_version.split("/")
        schema = {"openAPIV3Schema": {"type": "object"}}
        for kind in kinds:
            plural = resource_path(kind).rpartition("/")[2]
            versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
            spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
            meta = {"name": f"{plural}.{group}"}
            make({"kind": "CustomResourceDefinition", "metadata": meta, "spec": spec | {"versions": versions}})
        eventually(
            lambda: len(cluster.request("GET", f"/apis/{api_version}", ok=[404]).get("resources", ())) == len(kinds), 60
        )
        eventually(lambda: api_version in json.dumps(cluster.request("GET", "/apis")), 60)

    return define


@pytest.fixture
def deploy(make, namespace):
    def deploy(name, image, env=()):
        labels = {"app": name}
        pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": image, "env": env}]}}
        spec = {"selector": {"matchLabels": labels}, "template": pod}
        meta = {"name": name, "namespace": namespace}
        make({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": meta, "spec": spec})

    return deploy


@pytest.fixture
def registered(tmp_path):
    ca = certificates.self_signed(tmp_path)[0].read_bytes()
    url = f"https://127.0.0.1:{free_port()}"
    return lambda where=url, **settings: registration.objects(
        APP, Settings(**settings), registration.Endpoint(where, ca)
    )


def foreign_webhook(configuration, name):
    """It has no rules, so it is never called."""
    hook = {"name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook["clientConfig"] = {"service": {"namespace": "default", "name": "none"}}
    return {"kind": "MutatingWebhookConfiguration", "metadata": {"name": configuration}, "webhooks": [hook]}


def test_a_sound_set_up_passes_and_nothing_is_written(cluster, caulk, redis_server):
    before = len(cluster.server.audit_log.read_text().splitlines())
    done = caulk.run("check", "--redis-url", redis_server.url, "--act", "resubmit")
    assert done.returncode == 0, done.stdout
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert rows[0] == ["STATUS", "CHECK"]
    assert [name for status, name in rows if status == "warning"] == ["webhooks/hold"]
    assert "failure: 0" in done.stderr
    entries = map(json.loads, cluster.server.audit_log.read_text().splitlines()[before:])
    assert {entry["objectRef"]["resource"] for entry in entries} == {"selfsubjectaccessreviews"}
    assert not caulk.state_home.exists()


def test_redis_being_down_hides_nothing_of_the_cluster(check):
    report = check(redis_url=f"redis://127.0.0.1:{free_port()}")
    assert report.having("failure") == {"redis"}
    assert {"kubernetes", "crds", "rights/work", "kueue"} <= report.having("ok")


def test_a_missing_crd_fails(cluster, check):
    cluster.delete("CustomResourceDefinition", None, name := "workflowtaskresults.argoproj.io")
    try:
        eventually(lambda: "lacks WorkflowTaskResult" in check().text("crds"), 60)
    finally:
        eventually(lambda: not cluster.get("CustomResourceDefinition", None, name), 60)
        cluster.install_crds()


@pytest.mark.parametrize("process", components.PROCESSES)
def test_a_process_with_only_its_own_rights_fails_nothing(cluster, define, process):
    define(kueue.API_VERSION, *kueue.KINDS)
    settings = EVERYTHING | {"act_namespace_selector": "caulk=on", "serve_login": True}
    user = cluster.user(rules_of(rights_of(Settings(**settings), process)))
    report = checked(user, {process: None}, **settings)
    assert [finding.check for finding in report if "rights" in finding.check] == [f"rights/{process}"]
    assert report.status(f"rights/{process}") == ["ok"]
    assert report.having("failure") == set()
    assert {"webhooks", "kueue/queues", "versions/argo", "settings/two-caches"} <= report.having("unknown")


def test_an_observer_is_told_what_acting_needs(cluster):
    observing = {right for process in components.PROCESSES for right in rights_of(Settings(), process)}
    assert {right.verb for right in observing} == {"get", "list", "watch"}
    user = cluster.user(rules_of(observing))
    assert checked(user).having("failure") == set()
    report = checked(user, act=("resubmit",))
    assert report.status("rights/work") == ["failure", "failure", "warning"]
    assert "cannot resubmit: it may not delete pods, patch pods." in report.text("rights/work")


def test_an_admin_checks_a_service_account_in_each_namespace(cluster, caulk, namespace):
    meta, other = {"name": "watch", "namespace": namespace}, cluster.new_namespace()
    cluster.create({"kind": "Role", "metadata": meta, "rules": rules_of(rights_of(Settings(), "watch"))})
    subjects = [{"kind": "ServiceAccount", "name": "watch", "namespace": "caulk"}]
    role = {"kind": "Role", "name": "watch"}
    cluster.create({"kind": "RoleBinding", "metadata": meta, "roleRef": role, "subjects": subjects})

    def of_rights(*more):
        done = caulk.run("check", "--service-account", "watch=caulk/watch", "-n", namespace, *more, "-o", "json")
        (row,) = [row for row in json.loads(done.stdout) if "rights" in row["check"]]
        return done.returncode, row["status"], other in row["message"], namespace in row["message"]

    assert of_rights() == (0, "ok", False, False)
    assert of_rights("-n", other) == (1, "failure", True, False)
    nobody = checked(cluster.user([]), {"watch": "system:serviceaccount:caulk:watch"})
    assert nobody.status("rights/watch") == ["unknown"]


def test_namespaces_are_looked_for(cluster, check):
    chosen = cluster.new_namespace({"chosen": "yes"})
    assert chosen in check(act_namespace_selector="chosen=yes").text("namespaces")
    assert check(act_namespace_selector="chosen=no").status("namespaces") == ["warning"]
    assert check(act_namespace_selector="chosen in").status("namespaces") == ["failure"]
    assert "no namespace misspelt" in check(namespaces=(chosen, "misspelt")).text("namespaces")


def of_webhooks(report):
    return {each.check.partition("/")[2]: each.status for each in report if each.check.startswith("webhooks")}


def test_registrations_are_compared_with_the_settings(cluster, check, make, registered):
    missing = of_webhooks(check(**EVERYTHING))
    assert {name for name, status in missing.items() if status != "failure"} == {"hold", "metadata"}
    objects = registered(**EVERYTHING)
    exempt = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}
    objects[0]["webhooks"][0]["namespaceSelector"] = {"matchExpressions": [exempt]}
    for each in objects:
        make(each)
    resources = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
    may_only_get = cluster.user([{"apiGroups": ["*"], "resources": resources, "verbs": ["get"]}])
    for report in (check(**EVERYTHING | {"webhook_secret": None}), checked(may_only_get, **EVERYTHING)):
        assert of_webhooks(report) == dict.fromkeys(missing, "ok")

    report = check(**EVERYTHING, namespaces=("default",))
    assert (report.status("webhooks/hold"), report.status("webhooks/queue-pod")) == (["warning"], ["failure"])
    assert "in namespaceSelector" in report.text("webhooks/hold")
    report = check(**EVERYTHING | {"webhook_secret": "another-" + SECRET})
    assert of_webhooks(report) == dict.fromkeys(missing, "failure")
    assert SECRET not in str(report)

    report = check(act=("resubmit",))
    assert report.status("webhooks/left-over") == ["warning", "failure"]
    assert "caulk queue release --yes --unregister caulk-queueing" in report.text("webhooks/left-over")

    make(foreign_webhook("kueue-mutating-webhook-configuration", "mpod.kb.io"))
    assert check(**EVERYTHING).status("webhooks/queue-pod") == ["ok"]
    make(foreign_webhook("batch-kueue", "mpod.kb.io"))
    assert "batch-kueue sees a pod before" in check(**EVERYTHING).text("webhooks/queue-pod")


@pytest.mark.parametrize("together", [None, ()], ids=["in one call", "in one each"])
def test_webhooks_that_can_share_a_call_are_checked_each(check, make, tmp_path, together):
    settings = {"act": "all", "avoid_bad_hosts": True, "webhook_secret": "a-secret-of-some-length"}
    endpoint = registration.Endpoint(
        f"https://127.0.0.1:{free_port()}", certificates.self_signed(tmp_path)[0].read_bytes()
    )
    for each in registration.objects(APP, Settings(**settings), endpoint, together):
        make(each)

    report = check(**settings)

    assert [report.status(f"webhooks/{name}") for name in ("metadata", "place", "left-over")] == [["ok"], ["ok"], []]


def test_a_webhook_needs_a_ready_pod_and_a_certificate(cluster, check, make, registered, namespace):
    (hold,) = registered(f"{namespace}/webhook", webhook_secret=SECRET)
    make(hold)
    assert "no ready pod" in check().text("webhooks/hold")
    meta = {"name": "webhook", "namespace": namespace, "labels": {"kubernetes.io/service-name": "webhook"}}
    ready = {"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": True}}]}
    make({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": meta, **ready})
    assert check().status("webhooks/hold") == ["ok"]
    cluster.patch(hold["kind"], None, "caulk", [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}])
    assert "holds no certificate" in check().text("webhooks/hold")


def test_queueing_needs_a_recent_kueue(check, define):
    assert (check().status("kueue"), check(act=("queueing",)).status("kueue")) == (["ok"], ["failure"])
    define(f"{kueue.GROUP}/v1beta1", kueue.WORKLOAD)
    assert "serves only v1beta1" in check(act=("queueing",)).text("kueue")
    assert check(rules=("queueing",)).status("kueue") == ["warning"]


@pytest.mark.parametrize("narrowed", [False, True])
def test_a_default_queue_and_a_missing_one_are_named(cluster, check, define, narrowed):
    define(kueue.API_VERSION, *kueue.KINDS)
    namespace = cluster.new_namespace({"caulk/queue": "default"})
    settings = {"act": ("queueing",), "namespaces": (namespace,) * narrowed}
    report = check(**settings)
    assert report.status("kueue") == report.status("kueue/default-queue") == ["ok"]
    assert f"no LocalQueue {namespace}/default" in report.text("kueue/queues")
    meta = {"name": "default", "namespace": namespace}
    cluster.create({"apiVersion": kueue.API_VERSION, "kind": kueue.LOCAL_QUEUE, "metadata": meta})
    report = check(**settings)
    assert f"take every pod in {namespace}" in report.text("kueue/default-queue")
    assert report.status("kueue/queues") == ["ok"]
    assert (report.status("faults/no-gangs"), check().status("faults/no-gangs")) == (["ok"], ["warning"])
    cluster.patch("Namespace", None, namespace, {"metadata": {"labels": {"caulk/queue": None}}})


def of_faults(report):
    return {each.check.partition("/")[2]: each.status for each in report if each.check.startswith("faults")}


def test_faults_follow_from_the_versions_that_are_deployed(check, deploy, make):
    deploy("controller", "gcr.io/ml-pipeline/workflow-controller:v3.4.16-license-compliance")
    assert of_faults(check()) == {"failed-start": "warning"}
    deploy("ml-pipeline", "gcr.io/ml-pipeline/api-server:2.2.0")
    make(foreign_webhook("cache-webhook-kubeflow", "cache-server.kubeflow.svc"))
    report = check()
    assert "Argo v3.4.16" in report.text("versions/argo")
    assert "KFP 2.2.0" in report.text("versions/kfp")
    curable, others = (
        ["failed-start", "poisoned-cache", "wrong-metadata"],
        ["lost-logs", "set-retry-ignored", "broken-retry"],
    )
    assert of_faults(report) == dict.fromkeys(curable + others, "warning")
    assert "--act metadata" in report.text("faults/wrong-metadata")
    report = check(act=("all",), cache_serve=True)
    assert of_faults(report) == dict.fromkeys(curable, "ok") | dict.fromkeys(others, "warning")
    assert report.status("settings/two-caches") == ["failure"]
    report = check(argo_version="3.5.14", act=("cache",), kfp_cache_url=f"mysql://127.0.0.1:{free_port()}/cachedb")
    assert report.status("versions/argo") == report.status("faults/empty-cache-hits") == ["warning"]


def test_a_version_that_no_tag_gives_is_unknown_until_a_pod_or_server_tells(cluster, check, deploy, make, namespace):
    deploy("controller", "localhost:5000/workflow-controller@sha256:" + "0" * 64)
    deploy("ml-pipeline", "ghcr.io/kubeflow/kfp-api-server:master")
    assert {"versions/argo", "versions/kfp", "faults/no-cache", "faults/wrong-metadata"} <= check().having("unknown")
    pod = Pod(Workflow("run", namespace)).obj
    next(each for each in pod["spec"]["containers"] if each["name"] == "wait")["image"] = "argoexec:v4.1.2"
    make(pod)
    with KfpServer(cluster, "2.3.0") as server:
        report = check(kfp_url=server.url, act=("retry",))
    assert report.status("faults/no-cache") == report.status("faults/wrong-metadata") == ["warning"]
    assert (report.status("servers/kfp"), report.status("settings/retry")) == (["ok"], ["warning"])
    assert check(kfp_url=f"http://127.0.0.1:{free_port()}", act=("retry",)).status("servers/kfp") == ["failure"]


def test_settings_that_clash_are_named(check, define, deploy):
    avoiding = {"act": ("resubmit",), "avoid_bad_hosts": True}
    assert check(**avoiding).status("settings") == ["ok"]
    define("karpenter.sh/v1", "NodePool")
    assert check().status("settings") == ["ok"]
    assert check(**avoiding).status("settings/karpenter") == ["warning"]
    deploy("controller", "workflow-controller:v4.1.2", [{"name": "DEFAULT_REQUEUE_TIME", "value": "1s500ms"}])
    report = check(cache_serve=True, serve_user_header="kubeflow-userid", liveness_seconds=20)
    clashing = {name for name in report.having("warning") if name.startswith("settings")}
    assert clashing == {"settings/argo", "settings/idle", "settings/user-header", "settings/liveness"}
