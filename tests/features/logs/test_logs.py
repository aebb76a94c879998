"""Which log each kind of node gives."""

import pytest

from caulk.domain import cache_labels
from tests.support.driving.serving import archived, save_evidence
from tools.lab.builders import ARGO, Pod, Result, ended

WAYS = ["command", "--server", "api", "kfp by node ID", "kfp by the name that its UI makes"]


def read(world, way, workflow, task):
    node_id = workflow.node_id(task)
    if way in WAYS[:2]:
        done = world.logs(workflow, node_id, *(["--server", world.server.url] if way == "--server" else []))
        assert done.exit_code == 0, done.stderr
        return done.stdout
    if way == "api":
        answer = world.server.get(f"/api/v1/workflows/{workflow.name}/log", task=node_id, namespace=workflow.namespace)
    else:
        name = node_id if way == "kfp by node ID" else node_id.replace("run-", "run-step-")
        answer = world.server.get("/k8s/pod/logs", podname=name, podnamespace=workflow.namespace, runid="")
    assert answer.status == 200, answer.text
    return answer.text


def run_pod(world, workflow, task, text, change=Pod.main_running):
    pod = change(Pod(workflow, task, world.kubelet.host)).create(world.cluster)
    world.kubelet.logs[pod.namespace, pod.name, "main"] = text
    world.see(pod)
    return pod


def delete(world, pod):
    world.cluster.delete("Pod", pod.namespace, pod.name)
    world.see(pod, how="DELETED")


def retried(world, namespace):
    """Argo's first try failed and was archived, and a successor hangs off the Retry node."""
    workflow = world.workflow(namespace)
    children = [workflow.node_id(task) for task in ("train(0)", "train(1)", "train.onExit")]
    workflow = workflow.node("train", "Running", "Retry", children=children)
    workflow = workflow.node("train(0)", "Failed", outputs=world.archive(workflow, "train(0)", b"first try\n"))
    world.see(Pod(workflow, "train(0)").main_ended(1), how="DELETED")
    return workflow.node("train(1)", "Running").node("train.onExit", "Succeeded").node("after", "Succeeded")


@pytest.mark.parametrize("way", WAYS)
def test_a_retry_node_gives_its_last_attempt_live_and_then_from_the_archive(world, namespace, way):
    workflow = retried(world, namespace)
    world.see(workflow)
    pod = run_pod(world, workflow, "train(1)", b"running\n")
    assert read(world, way, workflow, "train") == "running\n"
    world.see(workflow.node("train(1)", "Succeeded", outputs=world.archive(workflow, "train(1)", b"archived\n")))
    delete(world, pod.main_ended())
    assert read(world, way, workflow, "train") == "archived\n"


def resubmitted(world, namespace):
    workflow = retried(world, namespace)
    world.see(workflow)
    lost = run_pod(world, workflow, "train(1)", b"", Pod.lost_in_init)
    save_evidence(world.store, workflow, lost, "loading\nthe driver is gone")
    delete(world, lost)
    return workflow


@pytest.mark.parametrize("way", WAYS)
def test_a_retry_node_of_a_resubmitted_pod_gives_the_evidence_until_there_is_a_new_pod(world, namespace, way):
    workflow = resubmitted(world, namespace)
    assert read(world, way, workflow, "train") == "loading\nthe driver is gone\n"
    run_pod(world, workflow, "train(1)", b"second pod\n")
    assert read(world, way, workflow, "train") == "second pod\n"


@pytest.mark.parametrize("remote", [False, True])
def test_attempts_are_chosen_by_number_and_each_names_its_source(world, namespace, remote):
    workflow = resubmitted(world, namespace)
    pod = run_pod(world, workflow, "train(1)", b"one\ntwo")

    def logs(*args):
        return world.logs(workflow, "train", *args, *(["--server", world.server.url] if remote else []))

    sources = [("first try\n", "archive"), ("the driver is gone\n", "caulk saved"), ("two", "live pod")]
    for number, (text, source) in enumerate(sources, 1):
        done = logs("--attempt", number, "--tail", 1)
        assert done.stdout == text
        assert source in done.stderr
    lines = [line[:20] for line in logs("--all-attempts").stdout.splitlines() if line]
    assert lines == [
        *("==> train, attempt 1", "first try"),
        *("==> train, attempt 2", "loading", "the driver is gone"),
        *("==> train, attempt 3", "one", "two"),
    ]
    assert logs("-c", "wait").stdout == f"live {namespace}/{pod.name}/wait\n"
    assert logs("--tail", 0).stdout == ""
    for args, words in [
        (("--attempt", 4), "its last is 3"),
        (("--attempt", 2, "-c", "main"), "saved the last lines of container init"),
        (("-c", "other"), "not valid for pod"),
        (("-c", "a&previous=true"), "No container can have the name"),
    ]:
        done = logs(*args)
        assert (done.exit_code, done.stdout) == (1, "")
        assert words in done.stderr
    assert logs("--attempt", 1, "--all-attempts").exit_code == 2


def test_a_live_namesake_is_never_shown_even_before_the_store_knows_of_it(world, namespace):
    workflow = world.workflow(namespace).node("train", "Running").node("unseen", "Running")
    world.see(workflow, Pod(workflow).main_running())
    for task in ("train", "unseen"):
        Pod(world.workflow(namespace), task, world.kubelet.host).main_running().create(world.cluster)
        done = world.logs(workflow, task)
        assert (done.exit_code, done.stdout) == (1, "")
        assert "its pod has been deleted" in done.stderr


def test_a_pod_whose_host_has_left_is_not_called_deleted(world, namespace):
    workflow = world.workflow(namespace).node("train", "Running")
    world.see(workflow, Pod(workflow, "train", "scaled-down").main_running().create(world.cluster))
    assert "its host has left the cluster" in world.logs(workflow, "train").stderr


def test_a_pod_that_the_store_has_not_seen_is_read_if_it_is_the_nodes_own(world, namespace):
    workflow = world.workflow(namespace).node("train", "Running")
    world.see(workflow)
    pod = Pod(workflow, host=world.kubelet.host).main_running().create(world.cluster)
    assert world.logs(workflow, "train").stdout == f"live {namespace}/{pod.name}/main\n"


def test_an_archive_belongs_only_to_the_attempt_that_wrote_it_last(world, namespace):
    workflow = world.workflow(namespace)
    outputs = world.archive(workflow, "train", b"whose?\n")
    result = Result(workflow)._with(lambda obj: obj.update(outputs=outputs))
    second = Pod(workflow).meta(creationTimestamp="2026-01-01T00:01:00Z").main_not_started()
    world.see(workflow.node("train", "Failed", outputs=outputs), result)
    world.see(Pod(workflow).main_ended(1), second, how="DELETED")
    for number, words in [(1, "that of a later attempt"), (2, "that of an earlier attempt")]:
        done = world.logs(workflow, "train", "--attempt", number)
        assert done.stdout == ""
        assert words in done.stderr


def test_a_namesake_workflow_overwrites_the_archive_also_for_a_step_that_reused_it(world, namespace):
    old, reusing, new = (world.workflow(namespace, name) for name in ("run", "reusing", "run"))
    outputs = world.archive(old, "train", b"old\n")
    memoized = reusing.node("train", "Succeeded", outputs=outputs, memoizationStatus={"hit": True})
    world.see(old.node("train", "Succeeded", outputs=outputs), memoized)
    assert [world.logs(each, "train").stdout for each in (old, reusing)] == ["old\n", "old\n"]
    assert "the original's log" in world.logs(reusing, "train").stderr
    world.see(new.node("train", "Succeeded", outputs=world.archive(new, "train", b"new\n")))
    assert [world.logs(each, "train").stdout for each in (old, reusing, new)] == ["", "", "new\n"]
    assert "overwritten" in world.logs(old, "train").stderr


def test_the_archive_stands_in_for_a_container_that_its_host_has_cleaned_away(world, namespace):
    workflow = world.workflow(namespace)
    world.see(workflow.node("train", "Succeeded", outputs=world.archive(workflow, "train", b"archived\n")))
    run_pod(world, workflow, "train", b"still there\n", Pod.main_ended)
    assert world.logs(workflow, "train").stdout == "still there\n"
    cleaned = b"unable to retrieve container logs for containerd://1"
    world.kubelet.logs[namespace, Pod(workflow).name, "main"] = cleaned
    assert world.logs(workflow, "train").stdout == "archived\n"


def test_a_group_gives_the_tasks_inside_it_and_no_successor(world, namespace):
    workflow = world.workflow(namespace).node("group", "Succeeded", "DAG")
    for task in ("group.a", "group.b", "after"):
        workflow = workflow.node(task, "Succeeded", outputs=world.archive(workflow, task, f"{task}\n".encode()))
    world.see(workflow.node("group.c", "Failed", displayName="c\x1b[2J\n==> forged"))
    lines = [line for line in world.logs(workflow, "group").stdout.split("\n") if line]
    assert [line for line in lines if not line.startswith("==> ")] == ["group.a", "group.b"]
    assert len(lines) == 5
    assert "has no log" in lines[-1]
    assert lines[-1].isprintable()


@pytest.mark.parametrize("seen", [True, False])
def test_a_container_set_gives_every_member_and_a_member_only_its_own(world, namespace, seen):
    workflow = world.workflow(namespace)
    logs = [world.archive(workflow, "set", f"{name}\n".encode(), name)["artifacts"][0] for name in ("load", "main")]
    workflow = workflow.node("set", "Succeeded", outputs={"artifacts": logs})
    for name in ("load", "main"):
        workflow = workflow.node(f"set.{name}", "Succeeded", "Container", boundaryID=workflow.node_id("set"))
    world.see(workflow)
    if seen:
        pod = Pod(workflow, "set").adding("load").containers("Succeeded", init=ended(), main=ended(), load=ended())
        world.see(pod, how="DELETED")
    assert world.logs(workflow, workflow.node_id("set.load")).stdout == "load\n"
    assert world.logs(workflow, "set", "-c", "main").stdout == "main\n"
    assert [line for line in world.logs(workflow, "set").stdout.splitlines() if line.isalpha()] == ["load", "main"]


@pytest.mark.parametrize("cache", ["caulk", "kfp", "kfp, poisoned"])
def test_a_cached_step_gives_the_originals_log_and_never_the_stubs(world, namespace, cache):
    first, second = world.workflow(namespace, "first"), world.workflow(namespace, "second")
    outputs = world.archive(first, "train", b"archived\n")
    key, row = {cache_labels.KEY: first.uid.replace("-", "") * 2}, {cache_labels.ROW_ID: "7"}
    original = run_pod(world, first, "train", b"live\n", lambda pod: pod.main_ended().annotated(key).labelled(row))
    given = {ARGO + "outputs": "" if "poisoned" in cache else "{}"}
    given |= {cache_labels.SOURCE: original.uid} if cache == "caulk" else {}
    stub = row | {cache_labels.REUSED: "true"}
    run_pod(world, second, "train", b"stub\n", lambda pod: pod.main_ended().annotated(key | given).labelled(stub))
    world.see(first.node("train", "Succeeded", outputs=outputs))
    world.see(second.node("train", "Succeeded", outputs={} if "poisoned" in cache else outputs))
    assert world.logs(second, "train").stdout == "live\n"
    delete(world, original)
    done = world.logs(second, "train")
    assert done.stdout == "archived\n"
    assert "the original's log" in done.stderr


def test_a_cached_step_whose_original_is_not_stored_uses_the_key_that_it_was_given(world, namespace):
    workflow = world.workflow(namespace)
    world.see(workflow.node("train", "Succeeded", outputs=world.archive(workflow, "elsewhere", b"original\n")))
    run_pod(world, workflow, "train", b"stub\n", lambda pod: pod.main_ended().labelled({cache_labels.REUSED: "true"}))
    assert world.logs(workflow, "train").stdout == "original\n"


def test_a_kfp_v2_task_gives_its_executor_and_a_driver_only_when_named(world, namespace):
    workflow = world.workflow(namespace).node("root", "Running", "DAG")
    templates = {"root.fit-driver": "system-container-driver", "root.fit.executor": "system-container-impl"}
    for task, template in templates.items():
        outputs = world.archive(workflow, task, template.encode())
        workflow = workflow.node(task, "Succeeded", templateName=template, outputs=outputs)
    hit = {"templateName": "system-container-impl", "message": "when 'true != true' evaluated false"}
    workflow = workflow.node("root.fit", "Succeeded", "DAG").node("root.hit.executor", "Skipped", "Skipped", **hit)
    world.see(workflow)
    assert world.logs(workflow, "fit").stdout == "system-container-impl"
    fit, reused = world.logs(workflow, "root").stdout.split("==> ")[1:]
    assert "\nsystem-container-impl\n" in fit
    assert reused.startswith("hit was reused")
    assert world.logs(workflow, "fit-driver").stdout == "system-container-driver"
    assert "reused from KFP's v2 cache" in world.logs(workflow, "hit").stderr


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ({"type": "Suspend", "phase": "Running"}, "is a suspend step"),
        ({"type": "HTTP", "phase": "Succeeded"}, "shared agent"),
        ({"type": "Skipped", "phase": "Omitted", "message": "depends"}, "was omitted, so no pod ran (depends)"),
        ({"phase": "Pending", "message": "Waiting for a lock"}, "has no pod yet (Waiting for a lock)"),
        ({"type": "Retry", "phase": "Error"}, "ended without running a pod"),
        ({"phase": "Succeeded"}, "its pod has been deleted; Argo reported no log"),
        ({"phase": "Succeeded", "outputs": archived("never/written/main.log")}, "its archive has been deleted"),
    ],
)
def test_a_node_without_a_log_gets_the_reason_on_every_way(world, namespace, node, words):
    workflow = world.workflow(namespace).node("train", **node)
    world.see(workflow)
    for args in ([], ["--server", world.server.url]):
        done = world.logs(workflow, "train", *args)
        assert (done.exit_code, done.stdout) == (1, "")
        assert words in done.stderr
    answer = world.server.get("/k8s/pod/logs", podname=workflow.node_id(), podnamespace=namespace)
    assert answer.status == 404
    assert words in answer.text


def test_kfps_route_tells_namesakes_apart_and_refuses_in_kfps_words(world, namespace):
    for run_id in ("one", "two"):
        workflow = world.workflow(namespace).labelled({"pipeline/runid": run_id})
        world.s3.put(key := f"{namespace}/{run_id}/main.log", run_id.encode())
        world.see(workflow.node("train", "Succeeded", outputs=archived(key)))

    def ask(**query):
        answer = world.server.get(world.server.root + "/pipeline/k8s/pod/logs", podnamespace=namespace, **query)
        return answer.status, answer.text

    name = Pod(workflow).name
    assert [ask(podname=name, runid=run_id)[1] for run_id in ("one", "two", "")] == ["one", "two", "two"]
    assert ask() == (400, "podname argument is required")
    assert ask(podname="run-step-1") == ask(podname="\0") == (404, "pod not found")
