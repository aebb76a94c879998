"""What the chart renders and refuses, with no cluster."""

import base64
import json
import re
from importlib.metadata import version

import pytest
import yaml

from caulk.config import rights
from tests.chart.helm import (
    COMMANDS,
    EXAMPLES,
    SECRET,
    RefusedError,
    granted,
    helm,
    named,
    of_kind,
    pod_templates,
    render,
)
from tests.support.driving.wired import Settings, rights_of
from tools.generate.chart_schema import CHART
from tools.generate.reference import DOCS

RULE_OF = {"hold": "resubmit", "place": "resubmit", "cache": "cache", "metadata": "metadata", "queue": "queueing"}
PINNED = {"webhook": {"pathSecret": SECRET}}
CACHE_URL = "mysql://caulk@mysql.invalid/cachedb"
QUEUES = {"settings": {"act": ["queueing"]}}
SETTINGS = [
    {},
    {"act": ["all"]},
    {"act": ["resubmit"], "namespaces": ["a", "123", "kube-node-lease"], "instance_id": "true"},
    {"act": ["resubmit"], "avoid_bad_hosts": True, "resubmit_stuck_seconds": 0, "act_namespace_selector": "a"},
    {"rules": ["retry"], "act": ["retry"], "kfp_url": "http://kfp.invalid"},
    {"rules": ["all", "retry", "queueing"], "cache_serve": True, "avoid_bad_hosts": True},
    {"rules": ["all", "retry", "queueing"], "act": ["all"], "cache_serve": True, "avoid_bad_hosts": True},
    {"rules": ["ALL", "Queueing"], "act": ["All"], "resubmit_pods": "GPU", "log_level": "Debug"},
    {"act": ["cache"], "kfp_cache_url": CACHE_URL},
    {"act": ["cache"], "cache_serve": True, "act_namespace_selector": "a=b", "namespaces": ["a"]},
    {"act": ["metadata"], "act_namespace_selector": "a"},
    {"act": ["queueing"], "namespaces": ["a", "b"], "instance_id": "7"},
    {"act": ["queueing"], "act_namespace_selector": "in, !b,c=1, d == x,e!=y, f in (1, b),g.io/notin notin(z),h="},
]


@pytest.fixture(scope="module", params=SETTINGS, ids=json.dumps)
def case(request):
    """Settings, and what the chart makes of them."""
    passed = dict(request.param)
    cache = {"kfpCache": {"urlSecret": {"name": "kfp"}}} if passed.pop("kfp_cache_url", None) else {}
    return request.param, render({"settings": passed} | cache | PINNED)


def test_each_process_has_exactly_the_rights_that_it_needs(case):
    given, objects = case
    settings = Settings(**given, serve_login=True)

    for component, process in COMMANDS.items():
        assert granted(objects, f"caulk-{component}") == rights_of(settings, process), component
    assert bool(granted(objects, "caulk-release")) == settings.acts("queueing")


def test_it_registers_what_caulk_prints_for_the_rules_that_act(case, caulk, tmp_path):
    given, objects = case
    rendered = of_kind(objects, "WebhookConfiguration")
    (tmp_path / "caulk.yaml").write_text(json.dumps(given | {"webhook_secret": SECRET}))
    ca = named(objects, "Secret", "caulk-webhook-tls")["data"]["ca.crt"] if rendered else ""
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(ca))

    done = caulk.run(
        *("webhook", "--print-registration", "caulk/caulk-webhook", "--ca-file", tmp_path / "ca.crt"),
        env={"CAULK_CONFIG": tmp_path / "caulk.yaml"},
    )

    assert done.returncode == 0, done.stderr
    acts, printed = Settings(**given).acts, {}
    for obj in yaml.safe_load_all(done.stdout):
        if webhooks := [each for each in obj["webhooks"] if acts(RULE_OF[re.match("[a-z]+", each["name"])[0]])]:
            printed[obj["kind"], obj["metadata"]["name"]] = webhooks
    assert {(obj["kind"], obj["metadata"]["name"]): obj["webhooks"] for obj in rendered} == printed
    assert ("caulk-webhook" in [obj["metadata"]["name"] for obj in of_kind(objects, "Deployment")]) == bool(printed)


def test_settings_pass_through_unchanged():
    settings = {
        "instance_id": "no",
        "resubmit_per_minute": 10_000_000,
        "history_days": 0.5,
        "serve_user_prefix": "{{ fail }}: #\n",
        "retention_by_namespace": {"123": {"history_days": 1}},
        "resubmit_policy": [{"name": "Own", "match": {"exit_code": 7, "message": ["a: b"]}, "verdict": "leave"}],
    }
    text = named(render({"settings": settings}), "ConfigMap", "caulk")["data"]["settings.yaml"]

    assert yaml.safe_load(text) == settings
    assert Settings(**yaml.safe_load(text)).resubmit_per_minute == 10_000_000


@pytest.mark.parametrize(
    ("values", "args", "words"),
    [
        ({"image": {}}, (), "image.repository is required"),
        ({"wroker": {}}, (), "wroker"),
        ({"redis": {"storage": None}}, (), "storage"),
        ({"webhook": {"pathSecret": SECRET.upper()}}, (), "webhook/pathSecret"),
        ({"worker": {"pod": {"nodeSelektor": {}}}}, (), "nodeSelektor"),
        ({"settings": {"resubmit_limt": 1}}, (), "resubmit_limt"),
        ({"settings": {"act": ["resubmitt"]}}, (), "settings/act/0"),
        ({"settings": {"resubmit_limit": 1001}}, (), "settings/resubmit_limit"),
        ({"settings": {"retention_by_namespace": {"A": {}}}}, (), "retention_by_namespace"),
        ({"settings": {"s3_stores": [{"url": "http://s3", "buckets": ["a"], "key": ""}]}}, (), "'key'"),
        ({"settings": {"database_url": "postgresql://a:b@c/d"}}, (), "database_url"),
        ({"worker": {"pod": {"env": [{"name": "CAULK_ACT", "value": "all"}]}}}, (), "worker/pod/env/0"),
        ({"pods": {"labels": {"workflows.argoproj.io/workflow": "a"}}}, (), "workflows.argoproj.io/workflow"),
        ({"settings": {"act": ["cache"]}}, (), "needs kfpCache.urlSecret"),
        ({"settings": {"rules": ["Cache"]}}, (), "needs kfpCache.urlSecret"),
        ({"settings": {"act": ["retry"]}}, (), "retrying needs"),
        ({"settings": {"act": ["RETRY"]}}, (), "retrying needs"),
        ({"settings": {"resubmit_pods": "gpus"}}, (), "'gpu', 'all'"),
        ({"settings": {"rules": ["metadata"], "act": ["resubmit"]}}, (), "names resubmit"),
        ({"settings": {"act_namespace_selector": "a in (b"}}, (), "not a term"),
        ({"settings": {"serve_user_header": "user"}}, (), "can be anyone"),
        ({"istio": {"kfpLogs": True}}, (), "istio.kfpLogs needs"),
        ({"ingress": {"enabled": True}}, (), "ingress.host"),
        (QUEUES | {"webhook": {"enabled": False}}, (), "queueing needs the webhook"),
        (QUEUES | {"releaseQueued": True}, (), "still acts"),
        (QUEUES | {"webhook": {"certManager": {"enabled": True}}}, (), "set webhook.pathSecret"),
        ({"settings": {"act": ["resubmit"]}}, ("--kube-version", "1.27.9-eks-1"), r"\(hold\) need Kubernetes 1.28"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, args, words):
    with pytest.raises(RefusedError, match=words):
        render(values, *args)


def test_queueing_is_refused_without_kueue():
    with pytest.raises(RefusedError, match="queueing needs a Kueue"):
        helm("template", "caulk", CHART, values=QUEUES)


def test_an_old_cluster_can_resubmit_without_the_webhook():
    objects = render({"settings": {"act": ["resubmit"]}, "webhook": {"enabled": False}}, "--kube-version", "1.25.0")

    assert of_kind(objects, "WebhookConfiguration") == []
    assert rights.Right("delete", "", "pods", "") in granted(objects, "caulk-worker")


@pytest.mark.parametrize("source", ["urlSecret", "passwordSecret"])
def test_with_existing_secrets_and_cert_manager_two_renderings_are_identical(source):
    stores = {store: {source: {"name": store}} for store in ("postgresql", "redis")}
    values = QUEUES | stores | {"webhook": {"pathSecret": SECRET, "certManager": {"enabled": True}}}

    objects = render(values)

    assert objects == render(values)
    certificate = named(objects, "Certificate", "caulk-webhook")["spec"]
    volumes = named(objects, "Deployment", "caulk-webhook")["spec"]["template"]["spec"]["volumes"]
    assert {"name": "tls", "secret": {"secretName": certificate["secretName"]}} in volumes
    assert certificate["dnsNames"] == ["caulk-webhook.caulk.svc"]
    (configuration,) = of_kind(objects, "WebhookConfiguration")
    assert configuration["metadata"]["annotations"] == {"cert-manager.io/inject-ca-from": "caulk/caulk-webhook"}
    assert not any("caBundle" in webhook["clientConfig"] for webhook in configuration["webhooks"])


def test_under_argo_cd_a_value_asks_for_the_release():
    job = named(render({"releaseQueued": True, "settings": {"namespaces": ["a"]}}), "Job", "caulk-release")

    assert job["metadata"]["annotations"]["helm.sh/hook"].startswith("pre-upgrade,post-upgrade")
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert container["args"] == ["queue", "release", "--yes", "--unregister", "caulk-queueing", "-n", "a"]


def test_under_any_name_queueing_runs_after_the_caches_and_before_istio_and_kueue():
    objects = render({"settings": {"act": ["metadata", "queueing"]}}, release="zeta")

    own = [obj["metadata"]["name"] for obj in of_kind(objects, "MutatingWebhookConfiguration")]
    order = ["cache-webhook-kubeflow", *own, "istio-sidecar-injector", "kueue-mutating-webhook-configuration"]
    assert (own, order) == (["caulk-zeta", "caulk-zeta-queueing"], sorted(order))


def test_a_components_pod_adds_to_what_all_pods_have():
    shared = {"nodeSelector": {"a": "1", "b": "1"}, "tolerations": [{"key": "a"}]}
    own = {"nodeSelector": {"b": "2"}, "tolerations": [{"key": "b"}]}
    nobody = {"securityContext": {"runAsUser": None}}

    objects = render({"pods": shared | nobody, "worker": {"pod": own}})

    worker, server = (named(objects, "Deployment", f"caulk-{name}") for name in ("worker", "server"))
    worker, server = pod_templates([worker, server])
    assert worker["spec"]["nodeSelector"] == {"a": "1", "b": "2"}
    assert worker["spec"]["tolerations"] == [{"key": "a"}, {"key": "b"}]
    assert {key: server["spec"][key] for key in shared} == shared
    assert "runAsUser" not in server["spec"]["securityContext"]


def test_common_labels_reach_every_object_and_pod_and_change_no_selector():
    values = {"settings": {"act": ["resubmit"]}, "monitoring": {"dashboard": {"enabled": True}}}
    common = {"cost-center": "0123", "app.kubernetes.io/name": "other"}

    plain, objects = render(values), render(values | {"commonLabels": common})

    labels = [each["metadata"]["labels"] for each in (*objects, *pod_templates(objects))]
    assert {(each["cost-center"], each["app.kubernetes.io/name"]) for each in labels} == {("0123", "caulk")}
    for key in ("selector", "volumeClaimTemplates"):
        assert [each.get("spec", {}).get(key) for each in objects] == [each.get("spec", {}).get(key) for each in plain]


def test_a_spread_counts_the_pods_of_its_component_unless_it_has_a_selector():
    zones = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    racks = zones | {"topologyKey": "rack", "labelSelector": {"matchLabels": {"a": "b"}}}
    hosts = zones | {"topologyKey": "kubernetes.io/hostname"}
    looser, key = hosts | {"maxSkew": 2}, "topologySpreadConstraints"

    objects = render({"pods": {key: [zones]}, "worker": {"pod": {key: [racks, looser]}}})

    for name, expected in {"worker": [looser, racks, zones], "watcher": [hosts, zones]}.items():
        spec = named(objects, "Deployment", f"caulk-{name}")["spec"]
        assert spec["template"]["spec"][key] == [{"labelSelector": spec["selector"]} | each for each in expected]


def test_monitoring_embeds_the_files():
    objects = render({"monitoring": {"alerts": {"enabled": True}, "dashboard": {"enabled": True}}})

    dashboard = named(objects, "ConfigMap", "caulk-dashboard")
    assert json.loads(dashboard["data"]["caulk.json"]) == json.loads((CHART / "files/dashboard.json").read_text())
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert named(objects, "PrometheusRule", "caulk")["spec"] == yaml.safe_load(
        (CHART / "files/alerts.yaml").read_text()
    )


def test_in_a_mesh_the_user_header_is_trusted_only_from_the_gateway_through_the_sidecar():
    objects = render({}, "--values", CHART / "examples/kubeflow.yaml")

    settings = yaml.safe_load(named(objects, "ConfigMap", "caulk")["data"]["settings.yaml"])
    assert settings["serve_user_header_from"] == ["127.0.0.6/32"]
    policy = named(objects, "AuthorizationPolicy", "caulk-user-header")["spec"]
    assert (policy["action"], policy["rules"][0]["when"][0]["key"]) == ("DENY", "request.headers[kubeflow-userid]")
    webhook, redis = pod_templates(
        [named(objects, "Deployment", "caulk-webhook"), named(objects, "StatefulSet", "caulk-redis")]
    )
    assert "9443" in webhook["metadata"]["annotations"]["traffic.sidecar.istio.io/excludeInboundPorts"]
    assert [pod["metadata"]["labels"]["sidecar.istio.io/inject"] for pod in (webhook, redis)] == ["true", "false"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_passes_lint_and_gives_valid_settings(example):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, "--values", example, values=PINNED)
    objects = render(PINNED, "--values", example)

    passed = yaml.safe_load(named(objects, "ConfigMap", "caulk")["data"]["settings.yaml"])
    assert Settings(**passed, kfp_cache_url=CACHE_URL).acts("resubmit")
    assert example.name in (DOCS / "install.md").read_text()


def test_the_chart_installs_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("caulk")
