"""The alert rules and the dashboard, against promtool and against what caulk and the API server export."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.metrics import MetricWrapperBase
from prometheus_client.parser import text_string_to_metric_families

from caulk import metrics
from caulk.admission import registration
from caulk.app import APP
from caulk.domain import queue_labels, reasons
from caulk.domain.verdicts import State
from caulk.features.operations.gauges import SharedGauges
from caulk.features.retry.logic import reasons as retry_reasons
from caulk.store import tallies
from tests.support.driving.wired import Settings, wired
from tools.lab import promtool
from tools.lab.servers.cluster import resource_path
from tools.lab.servers.daemon import free_port
from tools.lab.waiting import eventually

ROOT = Path(__file__).parents[3]
RULES = ROOT / "charts/caulk/files/alerts.yaml"
ALERTS = {rule["alert"]: rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]}
DASHBOARD = json.loads(RULES.with_name("dashboard.json").read_text())
PANELS = [target | {"title": panel["title"]} for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
QUERIES = [
    *(rule["expr"] + rule["annotations"]["summary"] for rule in ALERTS.values()),
    *(target["expr"] + target["legendFormat"] for target in PANELS),
    *(variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"),
]
REJECTIONS = "apiserver_admission_webhook_rejection_count"
_MATCHER = re.compile(r'(\w+)=~?"([^"]*)"')

FAILED = 'caulk_actions_total{rule="retry", state="failed", reason="RetryRefused"}'
HOLDING = 'caulk_actions_total{rule="queueing", state="left", reason="HoldAndWait"}'
QUEUE_POD = "queue-pod.webhook.caulk"


def gauge(series, well, ill):
    """Ill from minute 10 on."""
    return {series: f"{well}x9 {ill}x300"}


def reviews(webhook, outcome, values):
    return {f'caulk_webhook_seconds_count{{webhook="{webhook}", outcome="{outcome}"}}': values}


def answers(slow_percent):
    counts = {"2.0": 100 - slow_percent, "2.5": 100, "+Inf": 100}
    return {f'caulk_webhook_seconds_bucket{{webhook="hold", le="{le}"}}': f"0+{n}x300" for le, n in counts.items()}


def rejections(name, error_type):
    return {f'{REJECTIONS}{{name="{name}", error_type="{error_type}"}}': "0x9 1+1x60"}


# The alert, its series with a value a minute, the first minute at which it fires, and the labels that it then has.
FIRING = [
    ("Absent", {"caulk_store_up": "1x9 stale"}, 15, {}),
    ("StoreDown", gauge("caulk_store_up", 1, 0), 12, {}),
    ("RedisDown", gauge("caulk_redis_up", 1, 0), 12, {}),
    (
        "ProcessDown",
        gauge('caulk_process_up{process="rescue"}', 1, 0) | {'caulk_process_up{process="watch"}': "1x300"},
        12,
        {"process": "rescue"},
    ),
    ("WatchFailing", gauge("caulk_watch_failing", 0, 1), 13, {}),
    ("Gap", gauge('caulk_recent_gaps{namespace="ops", pod="a"}', 0, 1), 10, {"namespace": "ops"}),
    ("IntakeBehind", gauge("caulk_stream_lag_seconds", 60, 61), 15, {}),
    ("RedisFull", gauge("caulk_redis_full", 0, 1), 11, {}),
    ("DeadLetters", gauge('caulk_dead_letters{lane="intake"}', 0, 1), 25, {"lane": "intake"}),
    ("DeadLetterFlood", gauge("caulk_dead_letter_flood", 0, 1), 10, {}),
    ("OutputsMissing", gauge('caulk_workflows_ended_total{outputs="missing"}', 0, 1), 10, {}),
    ("RacesLost", {"caulk_races_lost_total": "0x4 2x4 4x60"}, 10, {}),
    ("ActRefused", {FAILED: "_x10 1x60"}, 10, {"rule": "retry"}),
    ("ActRefused", {FAILED: "1x29 2x60"}, 30, {"rule": "retry"}),
    ("BreakerOpen", gauge("caulk_breaker_open", 0, 1), 10, {}),
    ("NamespaceBreakerOpen", gauge("caulk_namespace_breakers_open", 0, 1), 10, {}),
    ("BadHost", {'caulk_bad_host_failed_starts{host="gpu-7"}': "_x10 3x60"}, 20, {"host": "gpu-7"}),
    ("LeftPaused", gauge("caulk_pauses", 0, 1), 250, {}),
    ("WebhookSlow", answers(slow_percent=5), 11, {"webhook": "hold"}),
    ("QueueWebhookRefusing", reviews("queue-pod", "error", "_x10 1+1x60"), 15, {"webhook": "queue-pod"}),
    (
        "QueueWebhookRefusing",
        reviews("queue-workflow", "timeout", "1x29 2+1x60"),
        35,
        {"webhook": "queue-workflow"},
    ),
    ("QueueWebhookUnreachable", rejections(QUEUE_POD, "calling_webhook_error"), 15, {"name": QUEUE_POD}),
    ("HoldAndWait", {HOLDING: "_x10 1x60"}, 10, {}),
    ("HoldAndWait", {HOLDING: "1x89 2x60"}, 90, {}),
]
# Series that must leave every alert quiet at these minutes.
QUIET = {
    "one worker is cut off": ({f'caulk_redis_up{{pod="{n}"}}': f"{n}x60" for n in (0, 1)}, [30]),
    "Redis restarts": ({"caulk_redis_up": "1x9 0 0 1x60"}, range(9, 15)),
    "outputs are complete": ({'caulk_workflows_ended_total{outputs="complete"}': "0+9x60"}, [30]),
    "acts succeed": ({FAILED.replace("failed", "done"): "_x10 1+1x60"}, [10, 30]),
    "a refusal is long past": ({FAILED: "_x10 1x60"}, [26]),
    "a hold-and-wait is long past": ({HOLDING: "_x10 1x90"}, [71]),
    "a queue is misspelt": ({HOLDING.replace("HoldAndWait", "NoSuchQueue"): "_x10 1+1x60"}, [10, 30]),
    "few reviews are slow": (answers(slow_percent=0.5), [30]),
    "a webhook that fails open fails": (reviews("cache", "error", "0+1x60"), [30]),
    "the queue webhook answers": (reviews("queue-pod", "patched", "0+1x60"), [30]),
    "the queue webhook fails once": (reviews("queue-pod", "timeout", "_x10 1x60"), range(9, 18)),
    "it refuses a bad request": (rejections(QUEUE_POD, "no_error"), [30]),
    "another's webhook is down": (rejections("mpod.kb.io", "calling_webhook_error"), [30]),
}


@pytest.fixture
def check(tmp_path):
    if not (program := promtool.find()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(promtool.MISSING)

    def run(verb, document):
        (file := tmp_path / "input.yaml").write_text(yaml.safe_dump(document))
        done = subprocess.run([program, verb, "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def unit_test(series, expectations):
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    checks = [{"alertname": name, "eval_time": f"{at}m", "exp_alerts": alerts} for name, at, alerts in expectations]
    return {
        "rule_files": [str(RULES)],
        "tests": [{"interval": "1m", "input_series": inputs, "alert_rule_test": checks}],
    }


@pytest.mark.parametrize(("name", "series", "minute", "labels"), FIRING, ids=[case[0] for case in FIRING])
@pytest.mark.slow
def test_an_alert_is_quiet_until_it_fires(check, name, series, minute, labels):
    rule = ALERTS[name := f"Caulk{name}"]
    summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda found: labels[found[1]], rule["annotations"]["summary"])
    alert = {"exp_labels": rule["labels"] | labels, "exp_annotations": {"summary": summary}}

    check("test", unit_test(series, [(name, minute - 1, []), (name, minute, [alert])]))


@pytest.mark.parametrize("case", QUIET)
@pytest.mark.slow
def test_no_alert_fires_when(check, case):
    series, minutes = QUIET[case]

    check("test", unit_test(series | {"caulk_store_up": "1x300"}, [(a, at, []) for a in ALERTS for at in minutes]))


def test_every_alert_has_a_test_and_a_row_in_the_runbook():
    assert {f"Caulk{name}" for name, *_ in FIRING} == set(ALERTS)
    assert re.findall(r"^\| `(Caulk\w+)`", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == list(ALERTS)


@pytest.mark.slow
def test_the_dashboards_queries_parse(check):
    queries = [target["expr"].replace("$__rate_interval", "1m") for target in PANELS]
    rules = [{"record": f"query_{n}", "expr": query} for n, query in enumerate(queries)]

    assert rules
    check("check", {"groups": [{"name": "dashboard", "rules": rules}]})


@pytest.fixture
def exported(store, redis_server, monkeypatch):
    """The labels of each series' name."""
    monkeypatch.setattr(tallies, "hosts", lambda *_, **__: [tallies.HostTally("gpu-7", 3, 3, 0)])
    families = [*SharedGauges(wired(store.database, redis_url=redis_server.url)).collect()]
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            # A twin, since a labelled metric has no series before it is used.
            twin = type(metric)(metric.describe()[0].name, "", names := metric._labelnames, registry=None)
            if names:
                twin.labels(*names)
            families += twin.collect()
    return {sample.name: set(sample.labels) for family in families for sample in family.samples}


def test_every_metric_and_label_that_is_named_exists(exported):
    for query in (query for query in QUERIES if REJECTIONS not in query):
        names = set(re.findall(r"\bcaulk_\w+", query))
        assert set() < names <= set(exported), query
        groups = ",".join(re.findall(r"by \((.*?)\)", query) + re.findall(r"{{(?: \$labels\.)?(\w+) ?}}", query))
        labels = {*re.findall(r"\w+", groups), *(label for label, _ in _MATCHER.findall(query))} - {"namespace"}
        assert all(labels <= exported[name] for name in names), query


@pytest.mark.parametrize(
    ("label", "known"),
    [
        ("rule", APP.rules),
        ("state", State),
        ("reason", (*reasons.Reason, *retry_reasons.Reason, *queue_labels.Reason)),
        ("webhook", [webhook.name for _, webhook in APP.webhooks if webhook.opt_in]),
    ],
)
def test_every_value_that_is_selected_exists(label, known):
    selected = [text for query in QUERIES for name, text in _MATCHER.findall(query) if name == label]

    assert set() < set("|".join(selected).split("|")) <= set(known)


def test_the_api_server_counts_an_unreachable_queue_webhook_as_the_alert_expects(cluster):
    namespace = cluster.new_namespace({"caulk/queue": "gpus"})
    settings = Settings(rules=["queueing"], act=["queueing"], namespaces=[namespace], webhook_secret="s" * 32)
    nobody = registration.Endpoint(f"https://127.0.0.1:{free_port()}", cluster.server.certificate.read_bytes())
    (configuration,) = registration.objects(APP, settings, nobody)
    workflow = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"generateName": "queued-"}}
    cluster.create(configuration | {"metadata": {"name": namespace}})
    try:
        path = resource_path("Workflow", namespace)
        eventually(lambda: cluster.request("POST", path, workflow, ok=[500]).get("code") == 500)
    finally:
        cluster.delete(configuration["kind"], None, namespace)

    lines = [line for line in cluster.request("GET", "/metrics")["message"].splitlines() if line.startswith(REJECTIONS)]
    series = [sample.labels for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
    wanted = _MATCHER.findall(ALERTS["CaulkQueueWebhookUnreachable"]["expr"])
    assert len(wanted) == 2
    assert any(all(re.fullmatch(pattern, labels[name]) for name, pattern in wanted) for labels in series)
