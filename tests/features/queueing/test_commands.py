import json

from tests.features.queueing.line import TRIO
from tools.lab.builders import Pod

A, B, C = TRIO


def test_list_says_what_waits_and_why(line, cluster, caulk):
    line.submit(name="running").add(A, B).kueue("admitted").report(Pod.main_ended, A).settle()
    line.submit("workflow", name="waiting", peak="nvidia.com/gpu=3,memory=1536Mi").kueue("pending")
    line.submit(name="unseen").add(A)
    rows = caulk.json("queue", "list", "-n", line.namespace)
    assert [(row["workflow"], row["by"], row["state"], row["pods"], row["requests"]) for row in rows] == [
        ("running", "stage", "admitted", 1, {"nvidia.com/gpu": "1"}),
        ("unseen", "stage", "waiting", 1, {}),
        ("waiting", "workflow", "waiting", 0, {"memory": "1536Mi", "nvidia.com/gpu": "3"}),
    ]
    assert "couldn't assign flavors" in caulk.run("queue", "list", "waiting", "-n", line.namespace).stdout
    assert "no workflow 'other' is queued" in caulk.run("queue", "list", "other", "-n", line.namespace).stderr


def test_list_shows_every_pod_that_kueue_holds(line, caulk):
    line.submit("task", queue="missing").add(*(f"task-{n}" for n in range(25)), kueue_takes=True)
    rows = caulk.json("queue", "list", "-n", line.namespace)
    assert [(row["by"], row["reason"], row["message"]) for row in rows] == 25 * [
        ("task", "NoSuchQueue", "LocalQueue missing doesn't exist")
    ]


def test_release_frees_everything_with_nothing_but_the_api_server(line, cluster, caulk):
    line.submit("workflow", lambda workflow: workflow.spec(suspend=True), name="mine").settle()
    line.submit("workflow", name="suspended").kueue("pending")
    line.submit().add("early").kueue("admitted").report(Pod.main_running, "early").add(*TRIO).kueue("pending")
    line.nodes("Failed", C)
    cluster.create({"kind": "MutatingWebhookConfiguration", "metadata": {"name": line.namespace}})
    caulk.env |= {"CAULK_DATABASE_URL": "postgresql:///none?host=/nowhere", "CAULK_REDIS_URL": "unix:///nowhere"}
    command = ("queue", "release", "-n", line.namespace, "--unregister", line.namespace)

    shown = [(row["workflow"], row["suspended"], row["gated_pods"], row["workloads"]) for row in caulk.json(*command)]
    assert (shown, line.started()) == ([("run", False, 3, 2), ("suspended", True, 0, 1)], ["early"])

    caulk.json(*command, "--yes")
    assert cluster.get("MutatingWebhookConfiguration", None, line.namespace) is None
    assert (line.started(), line.pod(C), cluster.list("Workload", line.namespace)) == (["early", A, B], None, [])
    assert [
        each["metadata"]["name"] for each in cluster.list("Workflow", line.namespace) if each["spec"].get("suspend")
    ] == ["mine"]
    assert caulk.json(*command, "--yes") == []

    # A caulk that still runs stops none of those pods, and lets new ones through.
    assert (line.add("late").settle().stopped(), line.workloads(), line.started()[-1]) == ([], [], "late")


def test_release_can_free_one_workflow(line, cluster, caulk):
    line.submit(name="other").add(A).settle()
    line.submit().add(A).settle()
    assert [row["workflow"] for row in caulk.json("queue", "release", "run", "--yes", "-n", line.namespace)] == ["run"]
    assert [row["workflow"] for row in caulk.json("queue", "list", "-n", line.namespace)] == ["other"]


def test_explain_gives_kueues_words_from_a_file(line, caulk):
    line.submit().add(A).kueue("pending")
    rows = caulk.json("explain", "-f", "-", input=json.dumps({"kind": "List", "items": [line.live(), line.pod(A)]}))
    said = [row for row in rows if row["rule"] == "queueing"]
    assert [(row["pod"], row["verdict"], row["reason"]) for row in said] == [
        (line.pods[A].name, "wait", "Queued"),
        (None, "wait", "Queued"),
    ]
    assert all("insufficient unused quota" in row["message"] for row in said)
