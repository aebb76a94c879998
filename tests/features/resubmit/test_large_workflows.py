"""Reads of a Workflow that many failed pods share, or whose nodes are offloaded."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from caulk.domain.keys import Key
from caulk_events.faults import ApiUnreachableError
from caulk_events.stream import Entry
from tests.bench.burst import large
from tests.support.driving.holding import dropped, settle, slow_down
from tests.support.driving.rescuing import Lanes
from tools.lab.builders import Pod, Workflow, running
from tools.lab.servers.scripted import Scripted
from tools.lab.waiting import eventually


@pytest.fixture
def start(cluster, namespace, redis_server, sqlite_url, monkeypatch):
    slow_down(monkeypatch)
    for name in ("KEPT_SECONDS", "STORED_SECONDS"):
        monkeypatch.setattr(f"caulk.features.resubmit.owners.{name}", 300)
    return partial(Lanes, cluster, namespace, sqlite_url, redis_server.url)


def counted_reads(lanes, before=lambda key: None):
    reads, read = [], lanes.wiring.cluster.workflow
    lanes.wiring.cluster.workflow = lambda key: (reads.append(key), before(key), read(key))[-1]
    return reads


def fail(lanes, pod, *, stored):
    if stored:
        lanes.publish(pod.lost_in_init().report(lanes.cluster))
    else:
        dropped(lanes, pod.lost_in_init())


@pytest.mark.parametrize("stored", [False, True], ids=["only reported", "stored"])
def test_one_read_serves_the_failures_before_it_and_none_after(start, cluster, stored):
    lanes = start()
    workflow, reads = lanes.workflow(), counted_reads(lanes)
    *early, late = (Pod(workflow, f"task-{n}").create(cluster) for n in range(11))
    for pod in early:
        fail(lanes, pod, stored=stored)
    for pod in early:
        lanes.rescue(pod)
    assert (len(reads), lanes.deletions()) == (1, [200] * 10)
    cluster.patch("Workflow", workflow.namespace, workflow.name, {"spec": {"shutdown": "Stop"}})
    fail(lanes, late, stored=stored)
    lanes.rescue(late)
    assert (len(reads), lanes.verdict(late)) == (2, ("left", "StoppedOnPurpose"))


def test_a_burst_in_a_workflow_of_10000_nodes_costs_one_read_for_which_no_other_namespace_waits(start, cluster):
    lanes, reading, go_on = start(resubmit_hold_seconds=600), threading.Event(), threading.Event()
    workflow = large.workflow(lanes.namespace).create(cluster)
    pods = [Pod(workflow, f"task-{n}", f"gpu-{n}").create(cluster) for n in range(large.PODS)]
    other = Pod(Workflow("quiet", cluster.new_namespace()).node().create(cluster)).create(cluster)
    for pod in (*pods, other):
        dropped(lanes, pod.lost_in_init())
    reads = counted_reads(lanes, lambda key: key.name == workflow.name and (reading.set(), go_on.wait(120)))
    with ThreadPoolExecutor(len(pods)) as slots:
        burst = slots.map(lambda pod: eventually(lambda: lanes.rescue(pod) is None, 240), pods)
        assert reading.wait(60)
        lanes.rescue(other)
        meanwhile = lanes.live(other), lanes.deletions()
        go_on.set()
        assert all(burst)
    assert meanwhile == (None, [])
    assert ([key.name for key in reads], lanes.deletions()) == (["large", "quiet"], [200] * len(pods))


def test_a_read_that_hangs_keeps_one_slot_and_no_other_workflow_waits(start, cluster):
    lanes, reading, go_on = start(), threading.Event(), threading.Event()
    slow, quick = lanes.workflow(), Workflow("quick", lanes.namespace).node().create(cluster)
    counted_reads(lanes, lambda key: key.name == slow.name and (reading.set(), go_on.wait(120)))
    first, second, other = (
        lanes.failed_pod(each, task=task) for each, task in ((slow, "a"), (slow, "b"), (quick, "c"))
    )
    (thread := threading.Thread(target=lanes.rescue, args=[first])).start()
    assert reading.wait(60)
    assert (lanes.rescue(second), lanes.rescue(other), lanes.deletions()) == (0, None, [200])
    go_on.set()
    thread.join()
    assert (lanes.rescue(second), lanes.deletions()) == (None, [200] * 3)


def test_a_read_that_failed_is_tried_again(start, cluster):
    lanes, faults = start(), [ApiUnreachableError("down")]

    def fail_once(_key):
        if faults:
            raise faults.pop()

    counted_reads(lanes, fail_once)
    dropped(lanes, (pod := Pod(lanes.workflow()).create(cluster)).lost_in_init())
    with pytest.raises(ApiUnreachableError):
        lanes.rescue(pod)
    assert (lanes.rescue(pod), lanes.deletions()) == (None, [200])


def offloaded(lanes, namespace=None, **template):
    templates = [{"name": "step", **template}, {"name": "other", "timeout": "1m"}]
    workflow = Workflow(namespace=namespace or lanes.namespace).spec(templates=templates)
    return workflow.status(phase="Running", nodes={}, offloadNodeStatusVersion="fnv:1").create(lanes.cluster)


def url_of(server):
    return json.loads(server.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]


def had_an_earlier_pod(lanes, pod):
    earlier = pod.meta(uid="earlier").main_running()
    lanes.wiring.stream.append([Entry(earlier.event("DELETED").encode(), ())])
    lanes.intake()


DOUBTS = {
    "unwatched": lambda lanes, pod: lanes.publish(pod, "LISTED"),
    "stored as failed": lambda lanes, pod: lanes.publish(pod.lost_in_init().report(lanes.cluster)),
    "not the first": had_an_earlier_pod,
}


@pytest.mark.parametrize("doubt", [None, *DOUBTS, "timeout", "pendingTimeout"])
def test_the_header_is_enough_only_for_a_node_that_cannot_have_moved(start, cluster, doubt):
    lanes = start()
    workflow = offloaded(lanes, **({doubt: "1m"} if doubt and doubt not in DOUBTS else {}))
    lanes.publish(pod := Pod(workflow).containers("Pending", init=running()).create(cluster))
    DOUBTS.get(doubt, lambda *_: None)(lanes, pod)
    dropped(lanes, pod.lost_in_init())
    settle(lanes, pod)
    assert lanes.verdict(pod) == (("left", "NodePhaseUnknown") if doubt else ("intended", "ContainerLost"))
    assert bool(lanes.live(pod)) == bool(doubt)


@pytest.mark.parametrize(
    ("phase", "differs", "reason"),
    [
        ("Pending", {}, "ContainerLost"),
        ("Running", {}, "NodeRunning"),
        ("Pending", {"uid": "a-namesake"}, "NodePhaseUnknown"),
        ("Pending", {"resourceVersion": "1"}, "NodePhaseUnknown"),
        (None, {}, "NodePhaseUnknown"),
    ],
)
def test_argo_server_gives_the_offloaded_nodes_of_the_same_workflow(start, tmp_path, phase, differs, reason):
    workflow = offloaded(start())
    whole = workflow.meta(**differs).status(offloadNodeStatusVersion="").node(phase=phase).obj
    with Scripted(lambda _: whole if phase else (503, {}, {}), tmp_path) as server:
        lanes = start(argo_server_url=url_of(server))
        settle(lanes, pod := lanes.failed_pod(workflow))
    assert lanes.verdict(pod)[1] == reason


def test_argo_servers_trouble_with_one_namespace_leaves_the_others_their_nodes(start, cluster, tmp_path):
    lanes = start()
    broken, sound = offloaded(start(), cluster.new_namespace()), offloaded(lanes)
    answers = iter([(500, {}, {}), sound.status(offloadNodeStatusVersion="").node().obj])
    with Scripted(lambda _: next(answers), tmp_path) as server:
        read = start(argo_server_url=url_of(server)).wiring.cluster.workflow
        assert [bool(read(Key.of(each.obj))["status"]["nodes"]) for each in (broken, sound)] == [False, True]
