"""Webhooks that patch a new pod and fail open share one call."""

import asyncio
import base64
import json
import threading

import jsonpatch
import pytest

from caulk.admission import app, registration
from caulk.admission.review import Answer
from caulk.app import APP
from caulk.domain.patches import add
from tests.support.driving.wired import Settings
from tools.lab.builders import Pod, Workflow
from tools.lab.servers import certificates
from tools.lab.servers.cluster import ApiError, resource_path
from tools.lab.servers.daemon import free_port
from tools.lab.waiting import eventually

SECRET = "a-secret-of-some-length"
KFP = "pipelines.kubeflow.org/"


def notes(name):
    """Adds an annotation that lists those it found."""

    def rule(review):
        pod = json.loads(bytes(review.object))
        found = " ".join(pod["metadata"].get("annotations", ()))
        return Answer("patched", [add(pod, ("metadata", "annotations", name), found)], [name])

    return app.Served(rule, 60, SECRET)


def post(webhooks, path, **labels):
    pod = {"metadata": {"labels": labels}}
    body, sent = json.dumps({"request": {"uid": "1", "object": pod}}).encode(), []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    asyncio.run(app.build(webhooks)({"type": "http", "method": "POST", "path": path, "headers": []}, receive, send))
    if sent[0]["status"] != 200:
        return sent[0]["status"]
    response = json.loads(sent[1]["body"])["response"]
    patched = jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response["patch"])))
    return patched["metadata"]["annotations"], response["warnings"]


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(app, "JOINT_SECONDS", 60)


def test_each_sees_the_patches_before_it_and_only_pods_with_its_labels():
    webhooks = {"a": notes("a"), "b": notes("b")._replace(labels={"v": "1"}), "c": notes("c")}

    assert post(webhooks, f"/a.b.c/{SECRET}", v="1") == ({"a": "", "b": "a", "c": "a b"}, ["a", "b", "c"])
    assert post(webhooks, f"/a.b.c/{SECRET}", v="2") == ({"a": "", "c": "a"}, ["a", "c"])


def test_one_that_fails_or_hangs_costs_no_other_its_patch():
    go_on = threading.Event()
    fails, hangs = app.Served(lambda _: 1 / 0, 60, SECRET), app.Served(lambda _: go_on.wait(60), 0.05, SECRET)
    errs = app.Served(lambda _: Answer("patched", [{"op": "remove", "path": "/no/such"}]), 60, SECRET)
    webhooks = {"a": notes("a"), "fails": fails, "hangs": hangs, "errs": errs, "c": notes("c")}

    assert post(webhooks, f"/a.fails.hangs.errs.c/{SECRET}") == ({"a": "", "c": "a"}, ["a", "c"])
    go_on.set()


@pytest.mark.parametrize("path", [f"/a.unknown/{SECRET}", "/a.a/wrong", f"/a.closed/{SECRET}", f"/a./{SECRET}"])
def test_no_other_path_is_served(path):
    assert post({"a": notes("a"), "closed": notes("closed")._replace(fails_closed=True)}, path) == 404


def test_the_api_server_makes_one_call_and_only_for_a_pod_that_one_of_them_wants(cluster, namespace, tmp_path):
    settings = Settings(act="all", cache_serve=True, webhook_secret=SECRET, namespaces=[namespace])
    ca = certificates.self_signed(tmp_path)[0].read_bytes()
    objects = registration.objects(APP, settings, registration.Endpoint(f"https://127.0.0.1:{free_port()}", ca))
    (configuration,) = (each for each in objects if each["kind"].startswith("Mutating"))
    (joint,) = configuration["webhooks"]
    # Nothing listens, so a call shows as a refusal.
    cluster.create(configuration | {"metadata": {"name": namespace}, "webhooks": [joint | {"failurePolicy": "Fail"}]})

    def is_called(labels):
        pod = Pod(Workflow(namespace=namespace)).obj
        pod["metadata"]["labels"] |= labels
        try:
            cluster.request("POST", resource_path("Pod", namespace) + "?dryRun=All", pod)
        except ApiError as error:
            return 'failed calling webhook "metadata.cache.webhook.caulk"' in str(error).replace("\\", "") or error
        return False

    try:
        eventually(lambda: is_called({KFP + "v2_component": "true"}) is True, 60)
        wanted, unwanted = {KFP + "cache_enabled": "true"}, {KFP + "cache_enabled": "false"}
        assert [is_called(labels) for labels in (wanted, unwanted, {})] == [True, False, False]
    finally:
        cluster.delete(configuration["kind"], None, namespace)
