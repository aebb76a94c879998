"""One tenant's hostile objects on a real API server, beside another's healthy workflow, under a memory cap."""

import json

import pytest

from caulk.store.database import Database
from tests.support.driving import tables
from tests.support.driving.admitting import SECRET, Admission
from tests.support.objects import hostile
from tests.support.objects.pipelines import V2, Compiled, Task, authors
from tools.lab.builders import ARGO, Pod, Workflow
from tools.lab.player import UID
from tools.lab.servers.cluster import Cluster, resource_path
from tools.lab.waiting import eventually

LIMIT = 40
#: The API server itself needs very long to note who wrote each of so many plain nodes.
CASES = [case for case in hostile.CASES if case != "plain-nodes"]


@pytest.fixture
def own_cluster():
    """Other tests list all of the shared one."""
    with Cluster() as running:
        yield running


def create(cluster, case, namespace):
    workflow, *pods = hostile.build(case, namespace)
    sent = workflow.meta(uid=None, creationTimestamp=None)
    answer = cluster.server.send("POST", resource_path("Workflow", namespace), hostile.text(sent).encode())
    assert answer.status == 201, (case, answer.data[:500])
    workflow = workflow.meta(uid=UID.search(answer.data.decode())[0])  # the answer is too deep for `json`
    # As a KFP task, so that the webhook reads the Workflow.
    executor = Pod(workflow, "root.a.executor").labelled(V2)
    for pod in (*pods, executor):
        pod.meta(ownerReferences=executor.obj["metadata"]["ownerReferences"]).create(cluster)


@pytest.mark.timeout(900)
def test_they_stop_no_process_and_no_other_workflow(own_cluster, caulk, redis_server, postgres):
    cluster = own_cluster
    caulk.env["KUBECONFIG"] = cluster.kubeconfig
    admission = Admission(cluster, hostile.capped(caulk), redis_server.url)
    url, namespace = postgres.create_database(), admission.namespace
    caulk.env |= {"CAULK_ACT": "resubmit,metadata", "CAULK_DATABASE_URL": url, "CAULK_DEAD_LETTER_LIMIT": LIMIT}
    with admission:
        for n in range(2 * LIMIT):
            Workflow(f"unreadable-{n}", namespace).spec(templates="a").create(cluster)
        for case in CASES:
            create(cluster, case, namespace)
        for n in range(2 * LIMIT):
            for case in ("wrong-types", "zstd-bomb"):
                cluster.patch("Workflow", namespace, case, {"metadata": {"labels": {"update": str(n)}}})

        review = '{"request": {"uid": "u", "operation": "CREATE", "object": %s}}'
        deep = hostile.text(Pod().spec(affinity=hostile.nested(100_000)))
        dots = json.dumps(Pod().labelled(V2).annotated({ARGO + "node-name": "a." * 10**6 + "executor"}).obj)
        for name in ("hold", "place", "metadata", "cache"):
            answers = [admission.ask("POST", f"/{name}/{SECRET}", review % each).status for each in (deep, dots)]
            assert answers == [400, 200]

        healthy = Compiled({"a": Task({"team": "a"}), "b": Task()}, name="healthy", namespace=namespace).create(cluster)
        labelled, failed = healthy.pod("b").create(cluster), Pod(healthy.workflow).create(cluster)
        failed.lost_in_init().report(cluster)
        eventually(lambda: not cluster.get("Pod", namespace, failed.name), 300, what="the rescue")
        eventually(lambda: authors(cluster.get("Pod", namespace, labelled.name)) == ({}, {}), 300)

        database = Database(url)
        eventually(lambda: [w for w in tables.rows(database, "workflows", name="healthy") if w.header], 300)
        missing = {row.name: row.nodes_missing for row in tables.rows(database, "workflows") if row.nodes_missing}
        letters = tables.rows(database, "dead_letters", lane="intake")
        database.engine.dispose()
        assert missing.keys() >= hostile.WITHOUT_NODES.keys() & CASES
        assert len(letters) == LIMIT // 2
        assert sum("index row" in letter.cause for letter in letters) == len(hostile.BEYOND_AN_INDEX)
        assert all(process.poll() is None for process in caulk.processes)
        for words in ("MemoryError", "an unexpected error", "flood", "restarted"):
            assert words not in caulk.logs()
