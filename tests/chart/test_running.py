"""Each process, with the chart's arguments, environment, registrations and ServiceAccount."""

import itertools
import os
import time

import psycopg
import pytest

from caulk.domain import cache_labels, times
from tests.chart import queued
from tests.chart.release import refusals
from tests.support.driving import cached, unattended
from tools.lab import recordings
from tools.lab.builders import ARGO, Pod, Result, Workflow, ended
from tools.lab.player import play
from tools.lab.servers import certificates, kueue
from tools.lab.servers.cachedb import POISONED, USE, CacheDb, stored
from tools.lab.servers.cluster import resource_path
from tools.lab.servers.daemon import free_port
from tools.lab.servers.kfp_server import KfpServer
from tools.lab.servers.stores import Postgres, Redis
from tools.lab.waiting import eventually

CHOSEN = {"caulk": "on"}
pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def own_stores(release):
    """Call it after an install: Redis runs with the chart's arguments, and PostgreSQL has the chart's login."""
    servers = []

    def start():
        args, _ = release.container(release.get("StatefulSet", "redis"))
        _, env = release.container(release.get("StatefulSet", "postgresql"))
        servers.extend((redis := Redis(*args), postgres := Postgres()))
        postgres.password = env["POSTGRES_PASSWORD"]
        for store, port, server in (("redis", 6379, redis), ("postgresql", 5432, postgres)):
            release.addresses[f"{release.name}-{store}:{port}"] = f"127.0.0.1:{server.start().port}"
        with psycopg.connect(postgres.url(), user=env["POSTGRES_USER"], autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {env['POSTGRES_DB']}")
        return redis

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def external_stores(cluster, release):
    """The values for servers that speak TLS under a private CA."""
    with Postgres() as postgres:
        certificate, key = certificates.self_signed(postgres.folder)
        key.chmod(0o600)
        os.chown(key, postgres.folder.stat().st_uid, -1)
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            for name, value in (("ssl_cert_file", certificate), ("ssl_key_file", key), ("ssl", "on")):
                connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
            connection.execute("SELECT pg_reload_conf()")
        tls = ("--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
        with Redis("--tls-port", port := free_port(), *tls, "--requirepass", "secret"):
            urls = {
                "postgresql": postgres.url() + "?sslmode=verify-full&sslrootcert=/etc/caulk/ca/ca.crt",
                "redis": f"rediss://:secret@127.0.0.1:{port}/0?ssl_ca_certs=/etc/caulk/ca/ca.crt",
            }
            metadata = {"name": "stores", "namespace": release.namespace}
            cluster.create({"kind": "Secret", "metadata": metadata, "stringData": urls})
            cluster.create({"kind": "ConfigMap", "metadata": metadata, "data": {"ca.crt": certificate.read_text()}})
            pods = {
                "volumes": [{"name": "ca", "configMap": {"name": "stores"}}],
                "volumeMounts": [{"name": "ca", "mountPath": "/etc/caulk/ca"}],
            }
            yield {store: {"urlSecret": {"name": "stores", "key": store}} for store in urls} | {"pods": pods}


def test_by_default_it_observes_and_cannot_change_a_pod_or_a_workflow(cluster, release, own_stores, namespace):
    release.install()
    redis, refused = own_stores(), refusals(cluster)
    release.start()

    pod = Pod(Workflow(namespace=namespace).node().create(cluster)).lost_in_init().create(cluster)

    release.await_action("resubmit", target=pod.name, state="would")
    assert release.ask("/api/v1/workflows").status == 401
    assert {write["user"] for write in cluster.writes(namespace)} == {"admin"}
    assert refusals(cluster) == refused
    assert cluster.list("MutatingWebhookConfiguration") + cluster.list("ValidatingWebhookConfiguration") == []
    accounts = [account["metadata"]["name"] for account in cluster.list("ServiceAccount", release.namespace)]
    assert len(accounts) == 5
    for account in accounts:
        rules = own_rules(release, account, namespace)
        assert {verb for rule in rules if is_stored(rule) for verb in rule["verbs"]} <= {"get", "list", "watch"}
        assert not {"secrets", "*"} & {resource for rule in rules for resource in rule["resources"]}
    with redis.client(password=release.container(release.get("StatefulSet", "redis"))[1]["REDISCLI_AUTH"]) as client:
        wanted = {"appendonly": "yes", "maxmemory-policy": "noeviction", "maxmemory": str(256 << 20)}
        assert client.config_get(*wanted) == wanted
    # The count of refusals, on which these tests rest, does notice one.
    assert release.request_as(accounts[0], "DELETE", resource_path("Pod", namespace, pod.name)).status == 403
    assert refusals(cluster) == refused + 1


def own_rules(release, account, namespace):
    path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    answer = release.request_as(account, "POST", path, {"spec": {"namespace": namespace}})
    return answer.json()["status"]["resourceRules"]


def is_stored(rule):
    return not all(resource.endswith("reviews") for resource in rule["resources"])


def test_each_rule_acts_with_rights_in_the_listed_namespaces_alone(cluster, release, external_stores, mysql):
    scenes = (
        rescue,
        rescue_a_stuck_pod,
        mend_a_result,
        repair_the_cache,
        serve_the_cache,
        correct_metadata,
        retry,
        queue,
    )
    namespaces, table = [cluster.new_namespace(CHOSEN) for _ in scenes], CacheDb(mysql)
    table.add(USE, stored(None))
    secret = {"metadata": {"name": "kfp", "namespace": release.namespace}, "stringData": {"url": table.url}}
    cluster.create({"kind": "Secret", **secret})
    with KfpServer(cluster) as kfp:
        settings = {
            "namespaces": namespaces,
            "act": ["all", "retry", "queueing"],
            "act_namespace_selector": "caulk=on",
            "avoid_bad_hosts": True,
            "cache_serve": True,
            "kfp_url": kfp.url,
        }
        release.install(external_stores | {"settings": settings, "kfpCache": {"urlSecret": {"name": "kfp"}}})
        refused = refusals(cluster)
        release.start()

        for scene, namespace in zip(scenes, namespaces, strict=True):
            scene(release, cluster, namespace, table=table, kfp=kfp)

    assert refusals(cluster) == refused


def rescue(release, cluster, namespace, **_):
    workflow = Workflow(namespace=namespace).node().create(cluster)
    pod = Pod(workflow).meta(finalizers=[ARGO + "status"]).create(cluster)
    dry_run = resource_path("Pod", namespace) + "?dryRun=All", Pod(workflow, "other").obj
    eventually(lambda: cluster.request("POST", *dry_run) and release.reviews("place"), 60)
    pod.lost_in_init().report(cluster)
    eventually(lambda: not cluster.get("Pod", namespace, pod.name), 60)
    Pod(workflow, host="").erased().create(cluster)
    release.await_action("resubmit", target=pod.name, state="done")
    eventually(lambda: "Resubmitted" in [event["reason"] for event in cluster.list("Event", namespace)], 60)
    eventually(lambda: release.reviews("hold"))
    # No kubelet has the log, but the server must have been allowed to ask.
    release.ask(f"/api/v1/workflows/{workflow.uid}/log?task=train", cluster.server.tokens["admin"])


def rescue_a_stuck_pod(release, cluster, namespace, **_):
    now = time.time()
    pod = Pod(Workflow("stuck", namespace).node().create(cluster), host=namespace).erased().create(cluster)
    event = {
        "metadata": {"name": "sandbox", "namespace": namespace},
        "involvedObject": {"kind": "Pod", "namespace": namespace, "name": pod.name, "uid": pod.uid},
        "reason": "FailedCreatePodSandBox",
    }
    cluster.create(
        {"kind": "Event", **event, "firstTimestamp": times.to_text(now - 800), "lastTimestamp": times.to_text(now)}
    )
    spec = {"renewTime": times.to_text(now)[:19] + ".000000Z", "leaseDurationSeconds": 120}
    cluster.create({"kind": "Lease", "metadata": {"name": namespace, "namespace": "kube-node-lease"}, "spec": spec})
    pod.containers("Pending").status(startTime=times.to_text(now - 900)).report(cluster)
    release.await_action("resubmit", target=pod.name, reason="StuckOnHost")


def mend_a_result(release, cluster, namespace, **_):
    workflow = Workflow("mend", namespace).node().create(cluster)
    result, first = Result(workflow, complete=False).create(cluster), Pod(workflow).create(cluster)
    first.main_not_started().report(cluster)
    eventually(lambda: not cluster.get("Pod", namespace, first.name), 60)
    Pod(workflow).containers("Failed", init=ended(1)).create(cluster)
    status = workflow.node(phase="Error", taskResultSynced=False).obj["status"]
    cluster.patch("Workflow", namespace, workflow.name, {"status": status})
    release.await_action("resubmit", target=result.name, action="complete-result", state="done")


def repair_the_cache(release, cluster, namespace, table, **_):
    play(cluster, recordings.load(POISONED)[:11], namespace)
    release.await_action("cache", namespace=namespace, action="claim", state="done")
    eventually(lambda: not table.bytes(), 60, what="the sweep")


def serve_the_cache(release, cluster, namespace, **_):
    names = (f"cached-{number}" for number in itertools.count())

    def ask():
        workflow = Workflow(next(names), namespace).spec(templates=[cached.TEMPLATE]).node().create(cluster)
        pod = cached.task_pod(workflow).erased().create(cluster)
        return workflow, pod, cluster.get("Pod", namespace, pod.name)

    workflow, pod, _ = ask()
    result = Result(workflow)
    cluster.create(result.obj | {"outputs": cached.produced()})
    pod.main_ended().report(cluster)
    eventually(lambda: time.sleep(1) or cache_labels.label(ask()[2], cache_labels.REUSED), 60, what="a hit")
    assert len(cluster.list("WorkflowTaskResult", namespace)) >= 2


def correct_metadata(release, cluster, namespace, **_):
    first = {each["object"]["metadata"]["uid"]: each for each in reversed(recordings.load("kfp-2.2-metadata"))}
    play(cluster, sorted(first.values(), key=lambda event: event["at"]), namespace)

    def teams():
        return sorted(filter(None, (pod["metadata"]["labels"].get("team") for pod in cluster.list("Pod", namespace))))

    eventually(lambda: teams() == ["data", "research"], 60)
    assert release.reviews("metadata")


def retry(release, cluster, namespace, kfp, **_):
    last = {each["object"]["metadata"]["uid"]: each for each in unattended.recording(labels={"pipeline/runid": "1"})}
    # The Workflow comes first and has ended, so it is too late to resubmit.
    play(cluster, [event for event in last.values() if event["type"] != "DELETED"], namespace, await_deletion=False)
    kfp.persist(namespace, unattended.NAME)
    release.await_action("retry", state="done")


def queue(release, cluster, namespace, **_):
    kueue.add_queue(cluster, namespace)
    cluster.patch("Namespace", None, namespace, {"metadata": {"labels": {"caulk/queue": kueue.QUEUE}}})
    dry_run = resource_path("Workflow", namespace) + "?dryRun=All", Workflow("probe", namespace).obj
    eventually(lambda: "caulk/queue" in cluster.request("POST", *dry_run)["metadata"].get("labels", {}), 60)
    assert queued.peak_workflow(cluster, namespace)["spec"]["suspend"]
    kueue.play(cluster, queued.await_workload(cluster, namespace, "peak"), "admitted")
    eventually(lambda: not cluster.get("Workflow", namespace, "peak")["spec"].get("suspend"), 60)

    pod = queued.stage_pod(cluster, namespace)
    assert queued.is_gated(cluster, pod)
    workload = kueue.play(cluster, queued.await_workload(cluster, namespace, "stage"), "admitted")
    eventually(lambda: not queued.is_gated(cluster, pod), 60)
    assert cluster.get("Pod", namespace, pod.name)["spec"]["nodeSelector"] == kueue.GPU_HOSTS

    def holds_quota():
        live = queued.workloads_of(cluster, namespace, "stage")
        return any(kueue.holds(each, "QuotaReserved") and not kueue.holds(each, "Finished") for each in live)

    kueue.play(cluster, workload, "preempted")
    eventually(lambda: not cluster.get("Pod", namespace, pod.name), 60)
    eventually(lambda: not holds_quota(), 60)
    assert release.reviews("queue-workflow")
    assert release.reviews("queue-pod")
