"""Each kind of fault once, under traffic. `./dev bench faults` runs more."""

import itertools
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from caulk.domain import times
from caulk.store import schema
from caulk.store.statements import upsert
from caulk_events.api import Api
from tests.bench.faults import schedule
from tests.bench.faults.kinds import KINDS
from tests.bench.faults.oracle import was_swept_away
from tests.bench.faults.rig import PATIENCE, RULES, WATCHED, WATCHER, Rig
from tests.bench.faults.traffic import Fate
from tests.bench.faults.trial import Trial
from tests.support.driving import tables
from tests.support.stalling import stalled
from tools.lab.builders import Pod, Result, Workflow, outputs
from tools.lab.servers.cluster import resource_path
from tools.lab.waiting import eventually

pytestmark = pytest.mark.timeout(1200)
SEED = 1
ROUNDS = list(schedule.rounds(len(KINDS), SEED))


@pytest.fixture(scope="module")
def rig():
    with Rig() as running:
        yield running


def test_the_short_run_has_each_kind_and_a_seed_repeats():
    assert {fault.kind for faults in ROUNDS for fault in faults} == set(KINDS)
    assert list(schedule.rounds(120, 7)) == list(schedule.rounds(120, 7)) != list(schedule.rounds(120, 8))
    assert [len(faults) for faults in schedule.rounds(220, 7)] == [100, 100, 20]


@contextmanager
def tampered(database, name, **values):
    """Change every row of a table for a while."""
    table, before = schema.metadata.tables[name], tables.rows(database, name)
    with database.write() as connection:
        connection.execute(table.update().values(values))
    try:
        yield
    finally:
        with database.write() as connection:
            upsert(connection, table, [row._asdict() for row in before])


def test_faults_change_nothing_outside_a_gap_and_the_oracle_would_notice(rig):
    trial = Trial(rig)

    outcomes = [trial.round(faults, SEED + number) for number, faults in enumerate(ROUNDS)]

    assert [outcome.complaints for outcome in outcomes] == [[], []]
    first, second = (outcome.tally for outcome in outcomes)
    assert min(first["rescued"], first["left after main ran"], first["workflows equal to the calm run"]) > 0
    assert (first + second)["refused reports"] > 0
    assert min(second["gaps"], second["workflows that lost events"]) > 0

    acted = {row.rule for row in tables.rows(rig.database, "ledger", state="done")}
    assert acted == set(RULES)

    def complaints():
        return "\n".join(trial.oracle.check(trial.traffic, trial.traffic.namespaces))

    with tampered(rig.database, "outputs", value="wrong"):
        assert "'wrong' for" in complaints()
    with tampered(rig.database, "gaps", since=None):
        assert "was lost outside any gap" in complaints()
    with tampered(rig.database, "ledger", state="failed"):
        said = complaints()
        assert "was deleted; the ledger has failed" in said
        assert [rule for rule in RULES if not re.search(rf": {rule} .* must be done", said)] == ["resubmit"]
    with tampered(rig.database, "ledger", state="done"):
        assert "was not called for" in complaints()
    rig.kfp.retries *= 2
    assert "KFP was asked 2 times" in complaints()
    victims = {fate: pod for pod, fate in trial.traffic.pods.values()}
    for pod in (victims[Fate.LEFT], victims[Fate.RESCUED]):
        path = resource_path("Pod", pod.namespace, pod.name)
        Api(str(rig.kubeconfig)).request("DELETE", path, body={"gracePeriodSeconds": 0}, timeout=PATIENCE)
    eventually(lambda: "which it had to leave" in (said := complaints()) and " 2 times" in said, PATIENCE)


def test_the_api_server_alone_can_remove_a_replacement_and_the_oracle_tells_that_from_a_deletion(rig):
    """No pod here has failed, so caulk has no part in it."""
    cluster, gone = rig.cluster, rig.witness.gone
    workflow, numbers = Workflow(namespace=cluster.new_namespace()), itertools.count()

    def race():
        old = Pod(workflow, task := f"task-{next(numbers)}").create(cluster)
        deletion = pool.submit(cluster.delete, "Pod", old.namespace, old.name)
        eventually(lambda: deletion.done() or is_marked(cluster.get("Pod", old.namespace, old.name)), PATIENCE)
        write = pool.submit(cluster.set_status, old.namespace, old.name, {"phase": "Pending", "message": "news"})
        deletion.result()
        new = Pod(workflow, task).create(cluster)
        write.result()
        rig.witness.catch_up()
        return new.uid in gone and (gone[old.uid], gone[new.uid])

    def is_marked(pod):
        return pod and "deletionTimestamp" in pod["metadata"]

    with (
        ThreadPoolExecutor() as pool,
        stalled(cluster, workflow.namespace, "DELETE", "pods", 1),
        stalled(cluster, workflow.namespace, "UPDATE", "pods/status", 3),
    ):
        deleted, replacement = eventually(race, PATIENCE)

    assert (was_swept_away(deleted, rig), was_swept_away(replacement, rig)) == (False, True)
    assert not was_swept_away(replacement | {"status": Pod(workflow).main_running().obj["status"]}, rig)
    assert not was_swept_away(Pod(workflow, "undisturbed").create(cluster).obj, rig)


def test_a_pod_that_came_and_went_unseen_is_reported(rig):
    cluster, database = rig.cluster, rig.database
    workflow = Workflow(namespace=cluster.new_namespace()).node().create(cluster)
    eventually(lambda: tables.rows(database, "workflows", uid=workflow.uid), PATIENCE)
    rig.running[WATCHER].kill()
    came = time.time()
    pod = Pod(workflow).main_ended().create(cluster)
    Result(workflow, loss="0.1").create(cluster)
    done = workflow.node(phase="Succeeded", outputs=outputs(loss="0.1")).status(phase="Succeeded")
    status = done.obj["status"] | {"finishedAt": times.to_text(time.time())}
    cluster.patch("Workflow", workflow.namespace, workflow.name, {"status": status})
    cluster.delete("Pod", pod.namespace, pod.name)
    cluster.delete("WorkflowTaskResult", pod.namespace, workflow.node_id())
    went = time.time()
    rig.witness.catch_up()
    cluster.compact()

    rig.running[WATCHER] = rig.start(WATCHER)
    eventually(lambda: sum(gap.until > went for gap in tables.rows(database, "gaps")) == len(WATCHED), PATIENCE)

    assert tables.rows(database, "history", uid=pod.uid) == []
    (task,), (output,) = rig.caulk.json("tasks", workflow.uid), rig.caulk.json("outputs", workflow.uid)
    assert (task["pod"], task["pod_uid"], task["phase"]) == (pod.name, None, "Succeeded")
    assert (output["value"], output["source"]) == ("0.1", "node-status")
    assert "A pod that came and went in it was never seen" in rig.caulk.run("tasks", workflow.uid).stderr
    shown = re.findall(r"(\w+)/\*/\*: unwatched from (\S+) to (\S+) \(expired\)", rig.caulk.run("status").stdout)
    gaps = {kind: (since, until) for kind, since, until in reversed(shown)}  # the latest of each
    assert len(gaps) == len(WATCHED)
    assert gaps["Pod"][0] <= times.to_text(came) <= times.to_text(went) <= gaps["Pod"][1]
