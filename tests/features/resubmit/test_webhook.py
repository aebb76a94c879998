import json
import os
import signal
import sqlite3
from contextlib import closing, suppress

import pytest
import urllib3

from tests.support.driving.admitting import SECRET, Admission
from tools.lab import recordings
from tools.lab.builders import Pod, ended, placeholder, running, start_error
from tools.lab.player import failed_to_start, play
from tools.lab.servers import certificates
from tools.lab.servers.cluster import ApiError
from tools.lab.servers.stores import Redis
from tools.lab.service import Caulk
from tools.lab.waiting import eventually


@pytest.fixture(scope="module")
def service(cluster):
    with Redis() as redis, Caulk(cluster.kubeconfig) as caulk, Admission(cluster, caulk, redis.url) as running:
        yield running


def live(service, pod):
    return service.cluster.get("Pod", pod.namespace, pod.name)


def misses(service):
    return sum(map(service.answers, ("timeout", "expired", "unattended")))


def held_in_time(service, name, make, fail):
    """A pod whose failure the hold kept back. On a busy machine a hold can run out, and then promises nothing."""
    for number in range(10):
        pod, before = make(workflow := service.workflow(f"{name}-{number}")).create(service.cluster), misses(service)
        if service.cluster.set_status(pod.namespace, pod.name, fail(pod).obj["status"]) is None:
            return workflow, pod
        eventually(lambda before=before: misses(service) > before, 60, what="the hold to own up to a stored report")
    raise AssertionError("the hold never answered in time")


def rescued(service, pod):
    pod.lost_in_init().report(service.cluster)
    eventually(lambda: not live(service, pod), 60)


@pytest.mark.parametrize("failure", [Pod.lost_in_init, Pod.refused, Pod.main_not_started])
def test_no_watcher_sees_a_held_failure_but_the_ledger_and_explain_do(service, cluster, failure):
    workflow, pod = held_in_time(service, failure.__name__.replace("_", "-"), Pod, failure)
    for version in service.versions_of(pod):
        assert version["status"]["phase"] == "Pending"
        assert not failed_to_start(version)
    Pod(workflow).create(cluster)
    (row,) = eventually(lambda: [r for r in service.caulk.json("actions", workflow.name) if r["state"] == "done"], 60)
    assert row["evidence"]["status"]["phase"] == "Failed" or failed_to_start(row["evidence"])
    explained = service.caulk.json("explain", workflow.name)[0]
    assert (explained["pod_uid"], explained["verdict"], explained["reason"]) == (pod.uid, "resubmit", row["reason"])


def test_a_pod_that_a_restarted_kubelet_runs_while_sql_is_slow_stays(service, cluster):
    pod = Pod(workflow := service.workflow("restarted")).erased().create(cluster)
    eventually(lambda: service.caulk.run("tasks", workflow.name, "-o", "json").stdout.count(pod.uid), 60)
    with closing(sqlite3.connect(service.caulk.state_home / "caulk/caulk.db", 60, isolation_level=None)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        with pytest.raises(ApiError, match="caulk is keeping"):
            cluster.patch("Pod", pod.namespace, pod.name, {"status": pod.refused().obj["status"]}, "status")
        assert live(service, pod)["status"]["phase"] == "Pending"
        pod.main_running().report(cluster)

    def left():
        return [row["reason"] for row in service.caulk.json("actions", workflow.name) if row["state"] == "left"]

    eventually(lambda: left() or not live(service, pod), 60)
    assert live(service, pod), "a running pod was deleted"
    assert (live(service, pod)["status"]["phase"], left()) == ("Running", ["MainStarted"])
    eventually(
        lambda: (
            [(t["phase"], t["failed_start"]) for t in service.caulk.json("tasks", workflow.name)]
            == [("Running", False)]
        ),
        60,
    )


def test_the_report_of_a_pod_to_be_left_is_not_held(service, cluster):
    pod = Pod(service.workflow("left")).create(cluster)
    before = service.answers("passed")
    pod.containers("Failed", init=ended(1)).report(cluster)
    assert service.answers("passed") == before + 1
    assert failed_to_start(live(service, pod))


def test_a_dry_run_deletes_nothing(service, cluster):
    pod = Pod(service.workflow("dry")).create(cluster)
    assert service.is_reviewed(pod.lost_in_init())
    assert live(service, pod)


def test_healthy_reports_never_reach_the_webhook(service, cluster):
    pod = Pod(service.workflow("healthy")).create(cluster)
    for version in (pod, pod.initialized(), pod.main_running(), pod.main_ended(), pod.main_ended(1), pod.erased()):
        assert not service.is_reviewed(version)


def test_the_conditions_select_every_case_to_resubmit(service, cluster):
    workflow, missed = service.workflow("cases"), set()
    files = (file for folder in ("pod-failures", "reported") for file in (recordings.FOLDER / folder).glob("*.json"))
    for case in (json.loads(file.read_text()) for file in files):
        if "pod" not in case or case["id"].startswith("main-create-error"):  # these fail only once they are stopped
            continue
        spec = case["pod"]["spec"]
        layout = {
            key: [{"name": c["name"], "image": "x"} for c in spec[key]] for key in ("initContainers", "containers")
        }
        pod = Pod(workflow, case["id"]).spec(**layout).erased().create(cluster)
        # Newer API servers check the other fields against parts of the spec that this pod lacks.
        fields = ("phase", "reason", "initContainerStatuses", "containerStatuses")
        if not service.is_reviewed(pod.status(**{k: v for k, v in case["pod"]["status"].items() if k in fields})):
            missed.add((case["id"], case["verdict"]))
    assert {verdict for _, verdict in missed} == {"leave"}
    assert {("main-ran-then-unknown-255", "leave"), ("image-not-found", "leave")} <= missed


def test_the_conditions_select_an_initless_pod_and_no_healthy_set(service, cluster):
    workflow = service.workflow("layouts")
    pod = Pod(workflow).initless().create(cluster)
    assert service.is_reviewed(pod.containers("Running", supervisor=running(), main=start_error()))
    assert service.is_reviewed(pod.refused())
    assert not service.is_reviewed(pod.containers("Running", supervisor=running(), main=running()))
    members = [{"name": name, "image": "x"} for name in ("wait", "a", "b")]
    pod = Pod(workflow, "set").spec(containers=members).erased().create(cluster)
    assert not service.is_reviewed(pod.containers("Running", init=ended(), wait=running(), a=ended(), b=running()))


def test_the_conditions_select_the_last_report_of_a_stopped_pod(service, cluster):
    pod = Pod(service.workflow("stopped")).adding("istio-proxy").initialized().create(cluster)
    states = {"init": ended(), "wait": ended(2), "istio-proxy": ended()}
    for main in ({}, {"main": placeholder()}):
        assert service.is_reviewed(pod.containers("Failed", **states, **main).status(reason="DeadlineExceeded"))


def test_a_failure_beside_a_running_helper_is_never_stored(service, cluster):
    states = {"init": ended(), "wait": running(), "istio-proxy": running(), "main": start_error()}

    def meshed(workflow):
        return Pod(workflow).adding("istio-proxy").initialized()

    _, pod = held_in_time(service, "meshed", meshed, lambda pod: pod.containers("Running", **states))
    assert {version["status"]["phase"] for version in service.versions_of(pod)} == {"Pending"}


def test_a_pod_whose_main_ran_unreported_is_left(service, cluster):
    events = recordings.load("argo-4.1-main-ran-unreported")
    refusal = next(n for n, event in enumerate(events) if event["object"].get("status", {}).get("reason"))
    uid = play(cluster, events[: refusal + 1], service.namespace)[events[refusal]["object"]["metadata"]["uid"]]
    (row,) = eventually(
        lambda: [r for r in service.caulk.json("actions") if r["target_uid"] == uid and r["state"] != "deferred"], 60
    )
    assert (row["state"], row["reason"]) == ("left", "MainMayHaveStarted")
    assert cluster.get("Pod", service.namespace, row["target"])


def test_bad_hosts_are_named_and_replacements_prefer_others(service, cluster):
    workflow = service.workflow("hosts")
    for task, host in (("a", "sick"), ("b", "sick"), ("c", "sick"), ("train", "unlucky")):
        rescued(service, Pod(workflow, task, host).create(cluster))
    bad = {row["host"]: row["bad"] for row in service.caulk.json("actions", "--hosts")}
    assert (bad["sick"], bad["unlucky"]) == (True, False)
    assert "sick (3 starts of 3 tasks)" in service.caulk.run("actions").stderr
    eventually(lambda: 'caulk_bad_host_failed_starts{host="sick"} 3.0' in service.metrics(), 60)

    own = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    replacement = Pod(workflow, host="").spec(affinity={"nodeAffinity": {preferred: [own]}})

    def patched():
        cluster.delete("Pod", replacement.namespace, replacement.name)
        created = cluster.create(replacement.obj)
        return "caulk/avoided-hosts" in created["metadata"]["annotations"] and created

    affinity = eventually(patched, 60)["spec"]["affinity"]["nodeAffinity"]
    assert list(affinity) == [preferred]
    kept, added = affinity[preferred]
    assert kept == own
    avoided = {(field["operator"], *field["values"]) for field in added["preference"]["matchFields"]}
    assert {("NotIn", "unlucky"), ("NotIn", "sick")} <= avoided
    assert "affinity" not in cluster.create(Pod(workflow, "first-try", "").obj)["spec"]


def test_only_the_registered_path_is_served(service):
    body = json.dumps({"request": {"uid": "1"}})
    for path in ("/hold", "/hold/", "/hold/wrong", f"/hold/{SECRET}x", "/hold/%C3%A9", f"/other/{SECRET}"):
        assert service.ask("POST", path, body).status == 404
    assert [service.ask("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]
    assert SECRET not in service.caulk.logs()


@pytest.mark.parametrize("body", ["", "{", "[]", '{"request": {}}'])
def test_what_is_no_review_is_refused(service, body):
    assert service.ask("POST", f"/hold/{SECRET}", body).status == 400


@pytest.mark.parametrize("name", ["hold", "place"])
def test_a_review_that_breaks_a_rule_is_allowed_unchanged(service, name):
    request = {"uid": "1", "operation": "CREATE", "subResource": "status", "object": {"spec": 5}}
    answer = service.ask("POST", f"/{name}/{SECRET}", json.dumps({"request": request})).json()
    assert answer["response"] == {"uid": "1", "allowed": True}


def test_a_new_certificate_is_served_once_its_key_matches(service, tmp_path):
    certificate, key = certificates.self_signed(tmp_path)
    served = {service.caulk.folder / file.name: file for file in (certificate, key)}
    old = {file: file.read_bytes() for file in served}
    (trusted := tmp_path / "old.crt").write_bytes(old[service.certificate])

    def serves(authority):
        with suppress(urllib3.exceptions.SSLError):
            return service.ask("GET", "/healthz", trusting=authority).status == 200

    try:
        service.certificate.write_bytes(certificate.read_bytes())
        service.webhook.wait_for_log("keeping the old one")
        assert serves(trusted)
        (service.caulk.folder / key.name).write_bytes(key.read_bytes())
        eventually(lambda: serves(certificate))
        assert not serves(trusted)
    finally:
        for file, contents in old.items():
            file.write_bytes(contents)
        eventually(lambda: serves(trusted))


def lands_and_is_rescued(service, name):
    pod = Pod(service.workflow(name)).erased().create(service.cluster)
    stored = service.cluster.set_status(pod.namespace, pod.name, pod.lost_in_init().obj["status"])
    eventually(lambda: not live(service, pod), 60)
    return failed_to_start(stored)


def test_reports_land_while_the_webhook_hangs(service):
    os.kill(service.webhook.pid, signal.SIGSTOP)
    try:
        assert lands_and_is_rescued(service, "hanging")
    finally:
        os.kill(service.webhook.pid, signal.SIGCONT)


def test_reports_land_while_the_webhook_is_dead(service):
    service.webhook.kill()
    try:
        assert lands_and_is_rescued(service, "dead")
    finally:
        service.start_webhook()
