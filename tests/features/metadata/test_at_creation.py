"""Through `caulk webhook`, registered with a real API server."""

import pytest

from tests.support.driving.admitting import Admission
from tests.support.objects.pipelines import ISTIO, Compiled, Task, authors
from tools.lab import recordings
from tools.lab.player import play
from tools.lab.servers.cluster import resource_path
from tools.lab.servers.stores import Redis
from tools.lab.service import Caulk
from tools.lab.waiting import eventually

STAMP = "caulk/metadata"


@pytest.fixture(scope="module")
def service(cluster):
    with Redis() as redis, Caulk(cluster.kubeconfig) as caulk:
        admission = Admission(cluster, caulk, redis.url)
        caulk.env["CAULK_ACT"] = "resubmit,metadata"
        with admission as running:
            probe = compiled(running, "probe", Task({"team": "a"}), Task()).pod("b")
            eventually(lambda: authors(admitted(running, probe)) == ({}, {}), 60, what="the registration")
            yield running


def compiled(service, name, first, second):
    return Compiled({"a": first, "b": second}, name=name, namespace=service.namespace).create(service.cluster)


def admitted(service, pod):
    """The pod as the API server would store it."""
    return service.cluster.request("POST", resource_path("Pod", pod.namespace) + "?dryRun=All", pod.obj)


def test_the_recorded_pods_get_their_own_metadata(service, cluster):
    created = {}

    def look(_index, _event):
        for pod in cluster.list("Pod", service.namespace):
            node = pod["metadata"]["annotations"]["workflows.argoproj.io/node-name"]
            if node.startswith("metadata."):
                created.setdefault(node.removeprefix("metadata.root"), pod)

    play(cluster, recordings.load("kfp-2.2-metadata"), service.namespace, before=look)
    assert {node: authors(pod) for node, pod in created.items()} == {
        ".extract.executor": ({"team": "data", "tier": "cheap"}, {"cost-center": "100"}),
        ".train.executor": ({"team": "research"}, {"cost-center": "200", "owner": "training"}),
        ".upload.executor": ({}, {}),
        **dict.fromkeys(["-driver", ".extract-driver", ".train-driver", ".upload-driver"], ({}, {})),
    }

    def rows():
        found = service.caulk.json("actions", "--rule", "metadata")
        return {(row["task"], row["state"], row["reason"]) for row in found if row["workflow"] == "metadata"}

    eventually(lambda: rows() == {("train", "done", "Corrected"), ("upload", "done", "Corrected")}, 60)
    (row,) = (row for row in service.caulk.json("explain", "metadata", "train") if row["rule"] == "metadata")
    assert (row["verdict"], row["labels"]) == ("patch", {"team": "research", "tier": None})


def test_long_values_and_documents_arrive_whole(service):
    first = Task({}, {"config": '{"a": 1}', "long": "x" * 5000, ISTIO: "true"})
    second = Task({"kueue.x-k8s.io/queue-name": "gpu"}, {"config": '{"a": 2}', "Example.COM/text": "é\n\0" * 2000})
    pod = admitted(service, compiled(service, "long", first, second).pod("b"))
    assert authors(pod) == (second.labels, second.annotations)
    assert pod["metadata"]["annotations"][ISTIO] == "false"


def test_nothing_that_a_task_asks_for_makes_the_api_server_refuse_its_pod(service):
    keys = [
        "",
        "/",
        "a/",
        "/a",
        "a/b/c",
        "-a",
        "a b",
        "é",
        "a\n",
        "a" * 64,
        "a..b/c",
        "a_b/c",
        "a" * 254 + "/b",
        "\u212a/a",
    ]
    values = ["a b", "-a", "a-", "é", "a\n", "a" * 64, "a/b"]
    fine = {"a" * 63: "A" * 63, "a" * 253 + "/b_c.d": ""}
    labels = dict.fromkeys([*keys, "A.io/b"], "x") | {f"v{n}": value for n, value in enumerate(values)} | fine
    checked = [
        "container.apparmor.security.beta.kubernetes.io/main",
        "container.seccomp.security.alpha.kubernetes.io/main",
        "seccomp.security.alpha.kubernetes.io/pod",
        "scheduler.alpha.kubernetes.io/tolerations",
        "controller.kubernetes.io/pod-deletion-cost",
        "kubernetes.io/config.mirror",
    ]
    annotations = dict.fromkeys([*keys, *checked], "x") | {"huge": "x" * (256 << 10)} | fine
    pod = admitted(service, compiled(service, "invalid", Task(), Task(labels, annotations)).pod("b"))
    assert authors(pod) == (fine, fine)


def test_the_first_tasks_invalid_label_no_longer_stops_every_pod(service):
    pipeline = compiled(service, "leaked-invalid", Task({"team": "data science"}), Task())
    assert [authors(admitted(service, pipeline.pod(name))) for name in "ab"] == [({}, {})] * 2


def test_a_pipeline_cannot_pass_its_own_stamp_off_as_caulks(service):
    pipeline = compiled(service, "forged", Task({"team": "a"}, {STAMP: "at-creation labels:x"}), Task())
    first, second = (admitted(service, pipeline.pod(name))["metadata"]["annotations"] for name in "ab")
    assert (first.get(STAMP), second[STAMP]) == (None, "at-creation labels:team")


def test_a_pod_of_an_earlier_workflow_of_the_same_name_is_left(service):
    earlier = Compiled({"a": Task({"team": "a"}), "b": Task()}, name="namesake", namespace=service.namespace)
    compiled(service, "namesake", Task({"team": "a"}), Task())
    assert authors(admitted(service, earlier.pod("b"))) == ({"team": "a"}, {})


def test_a_pause_stops_it(service):
    pod = compiled(service, "paused", Task({"team": "a"}), Task()).pod("b")
    assert service.caulk.run("pause", "--rule", "metadata").returncode == 0
    try:
        assert authors(admitted(service, pod)) == ({"team": "a"}, {})
    finally:
        service.caulk.run("resume", "--all")
    assert authors(admitted(service, pod)) == ({}, {})


def test_a_pod_made_while_the_webhook_is_down_is_patched_late(service, cluster):
    service.webhook.stop()
    try:
        pod = compiled(service, "missed", Task({"team": "a"}), Task({"team": "b"})).pod("b").create(cluster)
        eventually(lambda: authors(cluster.get("Pod", pod.namespace, pod.name)) == ({"team": "b"}, {}), 60)
    finally:
        service.start_webhook()
