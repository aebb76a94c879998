from tests.chart.helm import granted, of_kind, render
from tests.support.driving.wired import Settings

NOTIFY = [{"name": "ops", "url_file": "/etc/caulk/notices/ops", "namespaces": ["*"]}]


def test_only_workers_get_the_addresses_and_notices_need_no_right():
    settings = {"act": ["notices"], "notify": NOTIFY}
    assert Settings(**settings).acts("notices")
    objects = render({"settings": settings, "notices": {"secret": "addresses"}})
    pods = {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in of_kind(objects, "Deployment")}
    assert [name for name, pod in pods.items() if "addresses" in str(pod["volumes"])] == ["caulk-worker"]
    mount = {"name": "notices", "mountPath": "/etc/caulk/notices", "readOnly": True}
    assert mount in pods["caulk-worker"]["containers"][0]["volumeMounts"]
    assert granted(objects, "caulk-worker") == granted(render(), "caulk-worker")


def test_keeping_logs_brings_its_right():
    added = granted(render({"settings": {"keep_logs": ["*"]}}), "caulk-worker") - granted(render(), "caulk-worker")
    assert list(map(str, added)) == ["get pods/log"]
