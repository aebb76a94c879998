"""Following, breaking off, and what reaches a terminal."""

import contextlib
import os
import pty
import queue
import subprocess

import pytest

from caulk.web.streams import MAX_FOR_ONE_USER
from tests.support.driving.serving import POD_LOGS, WORKFLOWS, Server, archived, tenant
from tools.lab.builders import Pod
from tools.lab.servers.scripted import SILENCE, Scripted
from tools.lab.waiting import eventually


@pytest.fixture
def running(world, namespace):
    """A workflow with a running pod, and the queue that feeds its log."""
    workflow = world.workflow(namespace).node("train", "Running")
    pod = Pod(workflow, host=world.kubelet.host).main_running().create(world.cluster)
    world.see(workflow, pod)
    world.kubelet.logs[namespace, pod.name, "main"] = log = queue.Queue()
    return workflow, log


def follow(world, workflow, token=None):
    path = f"/api/v1/workflows/{workflow.uid}/log"
    return world.server.open(path, token, task="train", follow=True, namespace=workflow.namespace)


@pytest.mark.parametrize("remote", [False, True])
def test_a_followed_log_arrives_as_it_is_written(world, running, remote):
    workflow, log = running
    source = ["--server", world.server.url] if remote else ["--config", world.server.config]
    process = world.caulk.start("logs", workflow.uid, "train", "-f", *source)
    for chunk in ("epoch 1\n", "no line break yet"):
        log.put(chunk.encode())
        assert process.wait_for_log(chunk).poll() is None
    log.put(None)
    assert process.wait() == 0


def test_a_user_may_follow_only_so_many_logs_and_a_disconnect_frees_each(world, running, cluster, namespace):
    workflow, _ = running
    _, token = tenant(cluster, namespace, WORKFLOWS, POD_LOGS)
    for _ in range(2):
        answers = []

        def fill(answers=answers):
            if (answer := follow(world, workflow, token)).status == 200:
                answers.append(answer)
            return len(answers) == MAX_FOR_ONE_USER

        eventually(fill, 120)
        assert follow(world, workflow, token).status == 429
        assert world.server.get("/api/v1/workflows").status == 200
        for answer in answers:
            answer.close()
        eventually(lambda: not world.kubelet.following, what="the kubelet's streams to be closed")


def test_a_log_that_breaks_off_is_not_passed_as_whole(world, namespace, tmp_path):
    with Scripted(lambda _query: (200, {"Connection": "close"}, [b"begun\n", SILENCE]), tmp_path) as store:
        url = f"http://127.0.0.1:{store._server.server_port}"
        stores = [world.s3.store(url=url, known_as=[world.s3.endpoint])]
        server = Server(world.caulk, **world.settings | {"s3_stores": stores})
        workflow = world.workflow(namespace).node("train", "Succeeded", outputs=archived("cut/main.log"))
        world.see(workflow)
        process = world.caulk.start("logs", workflow.uid, "train", "--server", server.url)
        process.wait_for_log("from Argo's archive")
    assert process.wait() == 1
    assert "the log broke off" in process.log()
    assert server.process.stop() == 0


def test_a_long_live_log_arrives_whole(world, running):
    workflow, log = running
    data = b"".join(b"line %d\n" % number for number in range(100_000))
    for chunk in (data, None):
        log.put(chunk)
    assert world.logs(workflow, "train", "--server", world.server.url).stdout_bytes == data


def test_only_colours_reach_a_terminal_and_a_pipe_gets_every_byte(world, running):
    workflow, log = running
    chunks = [b"\x1b[3", b"1mred \xc3", b"\xa9 \x1b]0;title\x07\x1b[2J\xc2\x9b \xff\x1b"]
    for chunk in (*chunks, None):
        log.put(chunk)
    assert world.logs(workflow, "train").stdout_bytes == b"".join(chunks)
    for chunk in (*chunks, None):
        log.put(chunk)
    ours, theirs = pty.openpty()
    command = [*world.caulk.command, "logs", workflow.uid, "train", "-f", "--server", world.server.url]
    subprocess.run(command, stdout=theirs, env={"PYTHONUTF8": "1"}, check=True, timeout=120)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # how a terminal ends
        while data := os.read(ours, 1000):
            shown += data
    os.close(ours)
    assert shown.decode() == "\x1b[31mred é " + r"\x1b]0;title\x07\x1b[2J\x9b \xff\x1b" + "\x1b[0m"
