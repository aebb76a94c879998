"""No object changes, joins or reveals a row of another namespace, whatever it claims."""

import gzip
import json
import random
import tempfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from caulk.domain.snapshot import Snapshot
from caulk.domain.verdicts import Verdict
from caulk.engine.actions import Actions
from caulk.features.resubmit.logic.wishes import deletion
from caulk.store import dead_letters, schema
from caulk.store.database import Database
from caulk_events.models import Event
from caulk_events.trim import derived_uid
from tests.support.driving import tables
from tests.support.driving.offline import DERIVED, lines, opened
from tests.support.driving.wired import wired
from tools.lab import recordings
from tools.lab.builders import ARGO, Pod, Result, Workflow, outputs

CASE = sorted((recordings.FOLDER / "tenants").glob("*.json"))
RUN = Workflow("score", "b").labelled({"pipeline/runid": "run-of-b"}).version(1)
DONE = RUN.node(phase="Succeeded", outputs=outputs(loss="secret-1")).status(phase="Succeeded").version(9)
POD, OTHER = (Pod(RUN, task).main_ended().version(5) for task in ("train", "test"))
OF_B = [
    RUN,
    DONE,
    POD,
    OTHER,
    Result(RUN, loss="secret-2").version(6),
    Result(RUN, "test", OTHER, f1="secret-3").version(7),
]
NAMESAKE = Workflow("score", "a").labelled({"pipeline/runid": "run-of-b"}).node().version(20)
NAMESAKE = NAMESAKE.meta(creationTimestamp="2026-01-02T00:00:00Z")
UIDS = [RUN.uid, POD.uid, OTHER.uid, NAMESAKE.uid, f"{RUN.uid}@b", derived_uid("Workflow", "b", "score"), "nobody"]
OWNERS = st.lists(st.tuples(st.sampled_from(["Workflow", "Pod"]), st.sampled_from(UIDS)), max_size=3)


def intruder(number, kind, owners):
    """An event in namespace a, with the names and labels of b's objects."""
    obj = Result(NAMESAKE, loss="forged") if kind == "WorkflowTaskResult" else Pod(NAMESAKE).main_ended(7)
    references = [{"apiVersion": "v1", "kind": its, "name": "score", "uid": uid} for its, uid in owners]
    obj = obj.meta(uid=f"intruder-{number}", ownerReferences=references, creationTimestamp="2026-01-03T00:00:00Z")
    obj = obj.version(30 + number).labelled({"pipeline/runid": "run-of-b"})
    if kind == "Workload":
        return Event(kind=kind, type="ADDED", object={"kind": kind, "metadata": obj.obj["metadata"]})
    return obj.annotated({ARGO + "outputs": json.dumps(outputs(loss="forged"))}).event()


def of_b(store):
    """Each row that is in b, or is filed under one of its workflows."""
    rows = store.rows(*DERIVED, "history")
    uids = {RUN.uid} | {row.uid for row in rows["workflows"] if row.namespace == "b"}
    own = {
        name: [
            row._asdict()
            for row in found
            if row._mapping.get("namespace") == "b" or row._mapping.get("workflow_uid", row[0]) in uids
        ]
        for name, found in rows.items()
    }
    return own | {"history": sorted((row["digest"], row["workflow_uid"]) for row in own["history"])}


@given(
    claims=st.lists(
        st.tuples(st.sampled_from(["Pod", "WorkflowTaskResult", "Workload"]), OWNERS), min_size=1, max_size=4
    ),
    namesake=st.booleans(),
    seed=st.integers(0, 10**6),
)
@settings(suppress_health_check=list(HealthCheck))
@pytest.mark.slow
def test_nothing_that_one_namespace_does_shows_in_another(each_store, claims, namesake, seed):
    store, dice, honest = each_store, random.Random(seed), [each.event() for each in OF_B]
    store.clear()
    store.ingest(honest)
    alone = of_b(store)
    store.clear()
    events = [*honest, *(intruder(n, *claim) for n, claim in enumerate(claims)), *[NAMESAKE.event()] * namesake]
    dice.shuffle(events)
    while events:
        size = dice.choice([1, 1, 2, 20])
        store.ingest(events[:size])
        events = events[size:]
        seen_by_a = (store.run("outputs", row["uid"], "-n", "a") for row in store.json("workflows", "-n", "a"))
        assert events or not any("secret" in done.output for done in seen_by_a)
    assert of_b(store) == alone
    by_run_id = store.json("outputs", "run-of-b", "train", *["-n", "b"] * namesake)
    assert [row["value"] for row in by_run_id if row["name"] == "loss"] == ["secret-2"]
    assert not namesake or "several namespaces" in store.run("outputs", "run-of-b").stderr
    assert [change for change in store.json("replay", "--all") if change["namespace"] == "b"] == []
    assert store.run("purge", "-n", "a", "--yes").exit_code == 0
    assert of_b(store) == alone
    assert "forged" not in repr(store.rows())


@pytest.mark.parametrize("files", [[CASE], [CASE[::-1]], [[file] for file in CASE], [[file] for file in CASE[::-1]]])
def test_a_pod_with_two_owners_takes_over_no_run(each_store, files):
    store, uid = each_store, json.loads(CASE[0].read_text())["metadata"]["uid"]
    for together in files:
        store.json("import", *together)
    assert [(row["uid"], row["phase"]) for row in store.json("workflows", "-n", "b")] == [(uid, "Succeeded")]
    assert store.run("outputs", uid, "-n", "a").exit_code == 1
    assert store.json("outputs", "score-aa001", "-n", "a") == []
    assert [row["pod"] for row in store.json("tasks", "score-aa001", "-n", "a")] == ["intruder"]
    store.run("purge", "-n", "a", "--yes")
    assert "0.25" in [row["value"] for row in store.json("outputs", uid, "-n", "b")]


def test_a_run_whose_workflow_was_never_seen_is_found_although_another_claimed_it_first(store):
    store.ingest([intruder(0, "Pod", [("Workflow", RUN.uid)])])
    store.load(POD, Result(RUN, loss="secret"))
    assert "secret" in [row["value"] for row in store.json("outputs", RUN.uid, "-n", "b")]
    assert "secret" not in store.run("outputs", RUN.uid, "-n", "a").output
    assert "several namespaces" in store.run("outputs", RUN.uid).stderr


@pytest.mark.parametrize("born", ["2020-01-01T00:00:00Z", "2030-01-01T00:00:00Z"])
@pytest.mark.parametrize("rival", [NAMESAKE, Workflow("run-of-b", "a").node()], ids=["labelled", "named"])
def test_a_run_id_that_another_namespace_claims_answers_for_neither(each_store, rival, born):
    store = each_store
    store.load(*OF_B, rival.meta(creationTimestamp=born))
    before = store.rows()
    for command_line in (["outputs", "run-of-b"], ["purge", "run-of-b", "--yes"]):
        done = store.run(*command_line)
        assert (done.exit_code, "claim 'run-of-b': a, b" in done.stderr) == (1, True)
    assert store.rows() == before
    assert "secret" in store.run("outputs", "run-of-b", "-n", "b").output
    assert "several" not in store.run("outputs", "run-of-b", "-n", "a").output


def test_a_label_does_not_take_the_uid_of_a_workflow_that_was_never_seen(store):
    store.load(POD, NAMESAKE.labelled({"pipeline/runid": RUN.uid}))
    assert "several namespaces" in store.run("purge", RUN.uid, "--yes").stderr


def test_a_workflow_named_as_a_uid_does_not_answer_for_it(store):
    store.load(*OF_B, Workflow(RUN.uid, "a").node().meta(creationTimestamp="2030-01-01T00:00:00Z"))
    assert "secret" in store.run("outputs", RUN.uid).output


def upgraded_from_0002(store):
    with tempfile.TemporaryDirectory() as folder:
        tables.roll_back(store, "0002", folder)
    store.database.migrate()


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_takeover_that_only_the_note_of_pruning_shows_erases_nothing(each_store, upgraded):
    store = each_store
    store.load(*OF_B)
    note = {"workflow_uid": RUN.uid, "namespace": "a", "first_at": 0, "last_at": 0, "first_id": 0, "last_id": 0}
    with store.database.write() as connection:
        connection.execute(schema.pruned.insert(), note)
    before = of_b(store)
    if upgraded:
        upgraded_from_0002(store)
        assert [row.namespace for row in store.rows("pruned")["pruned"]] == ["b"]
    store.run("purge", "-n", "a", "--yes")
    assert of_b(store) == before


def test_a_run_that_a_takeover_rolled_back_is_restored(each_store):
    store = each_store
    store.load(*OF_B)
    before = of_b(store)
    with store.database.write() as connection:
        connection.execute(schema.workflows.update().values(version=None, nodes_version=None))
    store.load(RUN)
    with store.database.write() as connection:
        connection.execute(schema.workflows.update().values(namespace="a"))
    assert of_b(store) != before
    upgraded_from_0002(store)
    assert of_b(store) == before


def test_a_copy_that_keeps_its_uid_is_passed_over_with_a_note(store):
    store.load(*OF_B)
    before = store.rows()
    done = store.run("import", "-", input=lines(each.meta(namespace="a").version(99) for each in (DONE, POD)))
    assert "Passed over 2 events of objects whose UID another namespace has" in done.stderr
    assert store.rows() == before


@pytest.mark.parametrize(("purged", "kept"), ["ab", "ba"])
def test_ledger_rows_and_dead_letters_that_claim_a_workflow_stay_in_their_namespace(each_store, purged, kept):
    store, claimant = each_store, intruder(0, "Pod", [("Workflow", RUN.uid)])
    store.ingest([DONE.event(), POD.event(), claimant])
    with store.database.write() as connection:
        for event in (POD.labelled({"namespace": "a"}).event(), claimant):
            wish = deletion(Snapshot(0, event.object), Verdict(False, "Why", ""))
            Actions(wired(store.database), "resubmit").record(connection, wish)
            dead_letters.add(connection, "intake", event.object["metadata"]["namespace"], "a bug", event.encode())
    assert [row["namespace"] for row in store.json("actions", RUN.uid)] == ["b"]
    assert [row["namespace"] for row in store.json("actions", "score", "-n", "a")] == ["a"]
    for whole in [["score"], []]:
        store.run("purge", *whole, "-n", purged, "--yes")
        left = store.rows("ledger", "dead_letters")
        assert [row.namespace for row in left["ledger"]] == [row.key for row in left["dead_letters"]] == [kept]


def test_a_store_of_revision_0002_opens_whole_and_its_takeovers_are_undone(blank_database_url, store):
    """The file holds batches of events, and the rows that revision 0002 made of them."""
    recorded = json.loads(gzip.decompress((recordings.FOLDER / "tenants/store-0002.json.gz").read_bytes()))
    old = Database(blank_database_url)
    tables.migrate_to(old, "0002")
    with old.write() as connection:
        for name, rows in recorded["rows"].items():
            connection.execute(schema.metadata.tables[name].insert(), rows)
    old.engine.dispose()
    assert {row["namespace"] for row in recorded["rows"]["workflows"] if row["name"] == "score-aa001"} == {"a"}
    for batch in recorded["batches"]:
        store.ingest([Event.decode(json.dumps(event).encode()) for event in batch])
    with opened(blank_database_url) as mended:
        assert mended.rows(*DERIVED) == store.rows(*DERIVED)
        assert len(mended.rows("history")["history"]) == len(recorded["rows"]["history"])
        assert [change for change in mended.json("replay", "--all") if change["table"] != "ledger"] == []
