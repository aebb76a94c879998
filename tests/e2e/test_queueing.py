"""`caulk run` with its webhook, registered on a real API server."""

import pytest
import urllib3
import yaml

from tools.lab.builders import Pod, Workflow
from tools.lab.servers import certificates, kueue
from tools.lab.servers.cluster import ApiError, resource_path
from tools.lab.servers.daemon import free_port
from tools.lab.service import READY
from tools.lab.waiting import eventually

SECRET = "a-secret-for-the-tests"


@pytest.fixture
def service(cluster, caulk):
    """It covers a plain namespace, and one that has a queue by default."""
    kueue.install(cluster)
    plain, queued = cluster.new_namespace(), cluster.new_namespace({"caulk/queue": kueue.QUEUE})
    for namespace in (plain, queued):
        kueue.add_queue(cluster, namespace)
    (certificate, key), port, console = certificates.self_signed(caulk.folder), free_port(), free_port()
    settings = {
        "namespaces": f"{plain},{queued}",
        "rules": "queueing",
        "act": "queueing",
        "webhook_secret": SECRET,
        "webhook_address": f"127.0.0.1:{port}",
        "webhook_cert_file": certificate,
        "webhook_key_file": key,
        "serve_address": f"127.0.0.1:{console}",
    }
    caulk.env |= {f"CAULK_{name.upper()}": value for name, value in settings.items()}
    run = caulk.start("run")
    registration = yaml.safe_load(caulk.run("webhook", "--print-registration", f"https://127.0.0.1:{port}").stdout)
    for line in (READY, "the webhook is listening", "the console is at"):
        run.wait_for_log(line, 180)
    cluster.create(registration)
    try:
        path = resource_path("Workflow", queued) + "?dryRun=All"
        eventually(lambda: "labels" in cluster.request("POST", path, Workflow("probe", queued).obj)["metadata"], 60)
        yield run, plain, queued, f"http://127.0.0.1:{console}"
    finally:
        cluster.delete(registration["kind"], None, registration["metadata"]["name"])


def test_a_workflow_waits_runs_and_ends_and_only_queued_ones_need_caulk(service, cluster, caulk):
    run, plain, queued, console = service
    by_workflow = Workflow(namespace=plain).labelled({"caulk/queue": kueue.QUEUE, "caulk/queue-by": "workflow"})
    with pytest.raises(ApiError, match="needs a declared peak"):
        by_workflow.create(cluster)
    misled = by_workflow.labelled({"caulk/queue": "nope", "caulk/queue-by": "stage"}).obj
    answer = cluster.server.send("POST", resource_path("Workflow", plain) + "?dryRun=All", misled, "application/json")
    assert "LocalQueue nope doesn't exist" in answer.headers["Warning"]

    def live():
        return cluster.get("Workflow", plain, "run")

    def workload(namespace):
        return eventually(lambda: cluster.list("Workload", namespace), 60)[0]

    workflow = by_workflow.annotated({"caulk/peak": "nvidia.com/gpu=1"}).node().create(cluster)
    assert live()["spec"]["suspend"] is True
    kueue.play(cluster, workload(plain), "pending")
    eventually(lambda: "insufficient unused quota" in caulk.run("explain", "run").stdout.replace("\n ", ""), 120)
    for page in ("runs", f"runs/{workflow.uid}"):
        assert "insufficient unused quota" in urllib3.request("GET", f"{console}/{page}", timeout=60).data.decode()

    kueue.play(cluster, workload(plain), "admitted")
    eventually(lambda: "suspend" not in live()["spec"], 60)
    pod = Pod(workflow, host=None).labelled(live()["spec"]["podMetadata"]["labels"]).erased().create(cluster)
    eventually(lambda: cluster.get("Pod", plain, pod.name)["spec"].get("nodeSelector") == kueue.GPU_HOSTS, 60)
    pod.main_ended().report(cluster)
    cluster.patch("Workflow", plain, "run", {"status": {"phase": "Succeeded"}})
    eventually(lambda: kueue.holds(workload(plain), "Finished"), 60)
    actions = {"hold", "reserve", "report", "resume", "start", "finish"}
    eventually(lambda: {row["action"] for row in caulk.json("actions", "run")} == actions, 60)

    # A namespace's default reaches a pod that has no label of its own. A pause stops new gating.
    staged = Workflow("staged", queued).node().create(cluster)
    Pod(staged, host=None).erased().create(cluster)
    assert workload(queued)["spec"]["queueName"] == kueue.QUEUE
    caulk.run("pause")
    assert "schedulingGates" not in cluster.create(Pod(staged, "later", host=None).obj)["spec"]

    run.stop(60)
    Pod(Workflow("unqueued", plain).create(cluster)).create(cluster)
    with pytest.raises(ApiError, match="failed calling webhook") as refusal:
        Pod(staged, "refused", host=None).create(cluster)
    assert SECRET not in str(refusal.value)
