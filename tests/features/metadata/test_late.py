"""The reconciler's patch, on a real API server. The test says when each lane takes a step."""

import json
from unittest import mock

import pytest

from caulk.domain.keys import Key, Lane
from caulk.engine.intake import Intake
from caulk.engine.manager import Manager
from caulk.features.metadata.controller import LatePatcher
from caulk.features.metadata.logic import rule as metadata
from caulk.store import ledger, pauses, schema
from caulk_events.models import Event
from caulk_events.stream import Entry
from tests.support.driving import live, tables
from tests.support.driving.offline import lines
from tests.support.driving.rescuing import Lanes
from tests.support.objects.pipelines import Compiled, Task, authors
from tools.lab import recordings
from tools.lab.servers.cluster import ApiError
from tools.lab.waiting import eventually

QUEUE = "kueue.x-k8s.io/queue-name"
LEAKED, OWN = ({"team": "a"}, {"note": '{"of": "a"}'}), ({"team": "b"}, {"note": '{"of": "b"}'})


class Late(Lanes):
    def compile(self, second=OWN, **options):
        tasks = {"a": Task(*LEAKED), "b": Task(*second)}
        self.pipeline = Compiled(tasks, namespace=self.namespace, **options).create(self.cluster)
        self.key = Key.of(self.pipeline.workflow.obj)
        return self.pipeline

    def missed(self, second=OWN, labels=None):
        pod = self.compile(second).pod("b").labelled(labels or {}).create(self.cluster)
        assert self.see(self.pipeline.workflow, pod)
        return pod

    def see(self, *built):
        """Store the objects as they now are, and say whether that woke the workflow."""
        for each in built:
            kind = each.obj["kind"]
            trimmed = self.wiring.cluster.trim(kind, json.dumps(self.cluster.get(kind, each.namespace, each.name)))
            self.wiring.stream.append([Entry(Event(kind=kind, type="ADDED", object=trimmed).encode())])
        return self._wakes(self._intake)

    def _intake(self, wake):
        self.wiring.wake = wake
        Intake(self.wiring).step()

    def swept(self):
        return self._wakes(Manager(self.wiring).resync)

    def _wakes(self, run):
        woken = []
        run(lambda lane, keys: woken.extend((lane, key) for key in keys))
        return (Lane.RECONCILE, str(self.key)) in woken

    def step(self):
        return LatePatcher(self.wiring, "metadata").run(self.key)

    def verdict(self, pod):
        with self.database.read() as connection:
            row = ledger.find(connection, "metadata", metadata.PATCH, pod.uid)
        return row and (row.state, row.reason)

    def patches(self):
        return [
            w["code"] for w in self.cluster.writes(self.namespace) if (w["verb"], w["subresource"]) == ("patch", None)
        ]


@pytest.fixture
def start(cluster, namespace, sqlite_url, redis_server):
    made = []

    def start(database_url=sqlite_url, earlier=None, **settings):
        made.append(lanes := Late(cluster, namespace, database_url, redis_server.url, **{"act": "metadata"} | settings))
        lanes.key = earlier and earlier.key
        return lanes

    yield start
    for lanes in made:
        lanes.database.engine.dispose()


@pytest.mark.parametrize("version", ["2.2", "2.5"])
def test_a_missed_pod_is_patched_once_and_told_what_that_cannot_undo(start, cluster, database_url, version):
    lanes = start(database_url)
    pipeline = lanes.compile(version=version)
    right, wrong = (pipeline.pod(name).create(cluster) for name in "ab")
    assert not lanes.see(pipeline.workflow, right)
    assert not lanes.swept()
    assert lanes.see(wrong)
    assert lanes.swept()

    assert lanes.step() is None
    assert [authors(lanes.live(pod)) for pod in (right, wrong)] == [LEAKED, OWN]
    assert [lanes.verdict(pod) for pod in (right, wrong)] == [None, ("done", "PatchedLate")]
    assert lanes.events() == [("Pod", "MetadataPatchedLate"), ("Workflow", "MetadataPatchedLate")]
    assert all("cannot undo" in event["message"] for event in cluster.list("Event", lanes.namespace))
    (row,) = tables.rows(lanes.database, "ledger")
    assert json.loads(row.inputs)["patch"] == {"labels": {"team": "b"}, "annotations": {"note": "<omitted>"}}

    assert not lanes.swept()
    assert not lanes.see(wrong)
    lanes.step()
    assert lanes.patches() == [200]


def test_the_workflow_may_arrive_after_its_pod(start, cluster):
    lanes = start()
    assert not lanes.see(lanes.compile().pod("b").create(cluster))
    assert lanes.see(lanes.pipeline.workflow)


@pytest.mark.parametrize("settings", [{"act": ()}, {"act_namespace_selector": "caulk=on"}])
def test_where_caulk_only_observes_the_ledger_says_would_until_it_acts(start, settings):
    observing = start(**settings)
    pod = observing.missed()
    observing.step()
    assert (observing.verdict(pod), observing.patches(), observing.events()) == (("would", "WrongMetadata"), [], [])
    acting = start(earlier=observing)
    assert acting.swept()
    acting.step()
    assert (acting.verdict(pod), authors(acting.live(pod))) == (("done", "PatchedLate"), OWN)


@pytest.mark.parametrize("deleted", [False, True])
def test_a_pause_defers_the_patch(start, cluster, deleted):
    lanes, pause = start(), pauses.Pause("metadata", "", "me", "", 0)
    pod = lanes.missed()
    with lanes.database.write() as connection:
        pauses.add(connection, [pause])
    assert lanes.step()
    assert (lanes.verdict(pod), lanes.patches()) == (("deferred", "Paused"), [])
    with lanes.database.write() as connection:
        pauses.remove(connection, [pause])
    if deleted:
        cluster.delete("Pod", pod.namespace, pod.name)
    assert lanes.swept()
    lanes.step()
    assert lanes.verdict(pod) == (("left", "PodGone") if deleted else ("done", "PatchedLate"))
    assert not lanes.swept()


@pytest.mark.parametrize("dies_in", ["patch_metadata", "post_event"])
def test_a_worker_that_dies_leaves_the_rest_to_the_next(start, dies_in):
    lanes = start()
    pod = lanes.missed()
    with mock.patch.object(lanes.client, dies_in, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        lanes.step()
    assert lanes.verdict(pod) == ("intended", "PatchedLate")
    assert lanes.swept()
    lanes.step()
    assert (lanes.verdict(pod), lanes.patches(), len(lanes.events())) == (("done", "PatchedLate"), [200], 2)


def test_a_patch_that_the_ledger_has_lost_is_recorded_and_not_repeated(start):
    lanes = start()
    pod = lanes.missed()
    lanes.step()
    with lanes.database.write() as connection:
        connection.execute(schema.ledger.delete())
    lanes.step()
    assert (lanes.verdict(pod), lanes.patches()) == (("done", "WrongMetadata"), [200])


def test_a_namesake_is_not_patched_in_a_deleted_pods_place(start, cluster):
    lanes = start()
    pod = lanes.missed()
    cluster.delete("Pod", pod.namespace, pod.name)
    pod.create(cluster)
    lanes.step()
    assert (lanes.verdict(pod), lanes.patches()) == (("left", "PodGone"), [])


def test_a_wide_loop_takes_several_reconciles(start, cluster, monkeypatch):
    monkeypatch.setattr("caulk.features.metadata.controller.BATCH", 2)
    lanes = start()
    pod = lanes.compile().pod("b")
    pods = [pod.meta(name=f"item-{n}").create(cluster) for n in range(3)]
    lanes.see(lanes.pipeline.workflow, *pods)
    assert [lanes.step(), lanes.step(), lanes.patches()] == [0, None, [200] * 3]


def test_without_the_right_to_patch_the_row_fails(start, cluster):
    lanes = start(kubeconfig=str(cluster.user(live.READ)))
    pod = lanes.missed()
    lanes.step()
    assert (lanes.verdict(pod), authors(lanes.live(pod))) == (("failed", "PatchRefused"), LEAKED)
    assert not lanes.swept()


def test_the_queue_of_a_pod_that_kueue_has_taken_stays(start):
    lanes = start()
    pod = lanes.missed(({QUEUE: "gpu"}, {}), {QUEUE: "enforced", "kueue.x-k8s.io/managed": "true"})
    lanes.step()
    assert authors(lanes.live(pod)) == ({QUEUE: "enforced", "kueue.x-k8s.io/managed": "true"}, {})


def test_if_a_new_queue_is_refused_the_rest_is_still_patched(start, cluster, namespace):
    """A policy stands in for Kueue's webhook, which refuses to change the queue of a running pod."""
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    match = {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    policy = {"matchConstraints": match, "validations": [{"expression": f"!('{QUEUE}' in object.metadata.labels)"}]}
    for plural, kind, spec in (
        ("policies", "Policy", policy),
        ("policybindings", "PolicyBinding", {"policyName": namespace, "validationActions": ["Deny"]}),
    ):
        body = header | {"kind": f"ValidatingAdmission{kind}", "spec": spec}
        cluster.request("POST", f"/apis/{header['apiVersion']}/validatingadmission{plural}", body)
    lanes = start()
    pod = lanes.missed(({QUEUE: "gpu", "team": "b"}, {}))

    def is_refused():
        path = f"/api/v1/namespaces/{namespace}/pods/{pod.name}?dryRun=All"
        try:
            cluster.request("PATCH", path, {"metadata": {"labels": {QUEUE: "x"}}}, "application/merge-patch+json")
        except ApiError:
            return True
        return False

    eventually(is_refused, 60)
    lanes.step()
    assert (lanes.verdict(pod), authors(lanes.live(pod))) == (("done", "PatchedLate"), ({"team": "b"}, {}))
    assert all("too late for Kueue" in event["message"] for event in cluster.list("Event", namespace))


def test_explain_shows_each_pods_patch_from_a_file_and_from_the_store(store):
    file = recordings.path("kfp-2.2-metadata")
    store.json("import", file)
    for source in (["-f", file], ["metadata"]):
        rows = [row for row in store.json("explain", *source) if row["rule"] == "metadata"]
        assert len(rows) == 7
        assert {row["task"]: (row["labels"], row["annotations"]) for row in rows if row["verdict"] == "patch"} == {
            "train": ({"team": "research", "tier": None}, {"cost-center": "200", "owner": "training"}),
            "upload": ({"team": None, "tier": None}, {"cost-center": None}),
        }
        assert all(row["labels"] == row["annotations"] == {} for row in rows if row["verdict"] == "leave")
        assert '  labels: {"team": "research", "tier": null}\n' in store.run("explain", *source).stdout


def test_explain_prints_a_value_as_text_and_asks_for_a_missing_workflow(store):
    pipeline = Compiled({"a": Task(), "b": Task({}, {"note": "\x1b[2J\x9b"})})
    printed = store.run("explain", "-f", "-", input=lines([pipeline.workflow, pipeline.pod("b")])).stdout
    assert '{"note": "\\u001b[2J\\x9b"}' in printed
    assert "only if its Workflow is given" in store.run("explain", "-f", "-", input=lines([pipeline.pod("b")])).stderr
