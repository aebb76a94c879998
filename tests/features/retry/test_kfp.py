"""The retry rule against a stand-in for KFP's API server."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from caulk.features.retry import controller as retry
from caulk.features.retry.store import owns_run
from tests.support.driving.unattended import NAME, Unattended
from tools.lab.builders import Workflow
from tools.lab.servers.kfp_server import PERSISTED, KfpServer
from tools.lab.servers.stores import Redis

LABELS = {"pipeline/runid": "run-1"}
ROUTE = "/apis/v2beta1/runs/run-1:retry"
DONE, INTENDED, WAITING = ("done", "OnlyFailedStarts"), ("intended", "OnlyFailedStarts"), ("deferred", "NotSettled")
UNCLEAR = {"no answer": None, "a proxy's 503": (503, "reset"), "KFP's 500": (500, {}), "a page": (200, "<html>")}


@pytest.fixture(scope="module")
def redis_url():
    with Redis() as running:
        yield running.url


@pytest.fixture
def kfp(cluster):
    with KfpServer(cluster) as running:
        yield running


@pytest.fixture
def fresh(cluster, namespace, redis_url, kfp, sqlite_url):
    with Unattended(cluster, namespace, redis_url, sqlite_url) as made:
        made.settings["kfp_url"] = kfp.url
        yield made


@pytest.fixture
def run(fresh, kfp):
    fresh.happen(labels=LABELS).store()
    kfp.persist(fresh.namespace, NAME)
    return fresh


def test_it_waits_until_kfp_has_stored_the_run(fresh, kfp):
    assert fresh.happen(labels=LABELS).store().reconcile()
    assert (fresh.outcomes(), kfp.retries) == ([WAITING], [])
    kfp.persist(fresh.namespace, NAME)
    assert [fresh.reconcile(), fresh.reconcile()] == [None, None]
    assert (fresh.outcomes(), kfp.retries, fresh.has_ended()) == ([DONE], [ROUTE], False)
    assert PERSISTED not in fresh.workflow()["metadata"]["labels"]


def test_a_wait_that_runs_out_says_what_it_was_for(fresh):
    fresh.happen(labels=LABELS).store().reconcile()
    assert fresh.reconcile(retry_max_age_seconds=30) is None
    assert fresh.outcomes() == [("left", "EndedLongAgo")]
    assert "KFP has not yet stored" in fresh.rows()[0].message


def test_a_kfp_that_cannot_retry_is_not_called(run, kfp):
    kfp.version = "2.2.0"
    assert run.reconcile() is None
    assert (run.outcomes(), kfp.retries, run.events()) == ([("left", "KFPCannotRetry")], [], ["NotRetried"])
    assert "KFP 2.2.0 cannot retry" in run.rows()[0].message


@pytest.mark.parametrize(
    ("labels", "calls"),
    [({}, ["/apis/v1beta1/runs/run-1/retry"]), ({"pipelines.kubeflow.org/v2_component": "true"}, [])],
)
def test_kfp_1_retries_only_v1_runs(fresh, kfp, labels, calls):
    kfp.version = "1.8.5"
    fresh.happen(labels=LABELS | labels).store()
    kfp.persist(fresh.namespace, NAME)
    fresh.reconcile()
    assert (kfp.retries, fresh.has_ended()) == (calls, not calls)


@pytest.mark.parametrize("health", [(200, {"tag_name": "unknown"}), (403, "RBAC: access denied")])
def test_the_version_can_be_given(run, kfp, health):
    kfp.answers["healthz"] = health
    run.reconcile()
    assert kfp.retries == []
    run.reconcile(kfp_version="2.5.0")
    assert run.outcomes() == [DONE]


def test_the_one_call_is_not_spent_on_a_server_that_is_down(run, kfp):
    kfp.answers["healthz"] = (503, "no healthy upstream")
    assert run.reconcile(kfp_version="2.5.0")
    assert (run.outcomes(), kfp.retries) == ([WAITING], [])


@pytest.mark.parametrize("content", [None, b"", b"s3cret\nmore", b"s3cret\xff"])
def test_a_bad_token_file_is_waited_out_and_not_quoted(run, kfp, tmp_path, content):
    kfp.token, file = "s3cret", tmp_path / "token"
    if content is not None:
        file.write_bytes(content)
    assert run.reconcile(kfp_token_file=str(file))
    assert str(file) in run.rows()[0].message
    assert "s3cret" not in run.rows()[0].message
    file.write_text("s3cret\n")
    run.reconcile(kfp_token_file=str(file))
    assert run.outcomes() == [DONE]


@pytest.mark.parametrize(
    ("answer", "words"), [({}, "401: the caller is not"), ({"retry": (307, "")}, "307"), ({"retry": (429, "")}, "429")]
)
def test_a_refusal_is_final_and_explained(run, kfp, answer, words):
    kfp.token, kfp.answers = "another", answer
    assert [run.reconcile(), run.reconcile()] == [None, None]
    assert (run.outcomes(), kfp.retries, run.has_ended()) == ([("failed", "RetryRefused")], [ROUTE], True)
    assert words in run.rows()[0].message


@pytest.mark.parametrize("answer", UNCLEAR.values(), ids=UNCLEAR)
def test_a_retry_whose_answer_was_lost_is_found_in_the_workflow(run, kfp, answer):
    kfp.answers["retry"], kfp.acts_anyway = answer, True
    assert run.reconcile()
    assert run.outcomes() == [INTENDED]
    assert run.reconcile() is None
    assert (run.outcomes(), kfp.retries, run.events()) == ([DONE], [ROUTE], ["Retried"])


def test_a_call_that_may_still_land_is_never_repeated(run, kfp, monkeypatch):
    kfp.answers["retry"] = None
    assert run.reconcile()
    kfp.answers.clear()
    assert run.reconcile()
    monkeypatch.setattr(retry, "LOST_SECONDS", 0)
    assert [run.reconcile(), run.reconcile()] == [None, None]
    assert (run.outcomes(), kfp.retries, run.events()) == ([("lost", "OnlyFailedStarts")], [ROUTE], ["NotRetried"])


def test_a_deleted_workflow_is_no_proof_of_a_retry(run, kfp):
    kfp.answers["retry"] = None
    run.reconcile()
    run.cluster.delete("Workflow", run.namespace, NAME)
    assert run.reconcile() is None
    assert run.outcomes() == [("lost", "WorkflowGone")]


def test_two_workers_make_one_call(run, kfp):
    kfp.on_health = Barrier(2, timeout=60).wait
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: run.reconcile(), range(2)))
    assert (run.outcomes(), kfp.retries) == ([DONE], [ROUTE])


def test_a_user_who_retries_during_the_pass_is_not_followed(run, kfp):
    kfp.on_health = lambda: kfp.retry(ROUTE, {})
    run.reconcile()
    assert run.reconcile() is None
    assert (run.outcomes(), kfp.retries) == ([], [ROUTE])


def test_a_user_who_retries_during_a_wait_ends_it(fresh, kfp):
    fresh.happen(labels=LABELS).store().reconcile()
    kfp.persist(fresh.namespace, NAME)
    kfp.retry(ROUTE, {})
    assert fresh.reconcile() is None
    assert (fresh.outcomes(), kfp.retries) == ([("left", "WorkflowChanged")], [ROUTE])


def test_the_limit_follows_a_run_into_a_new_workflow(run, kfp):
    run.reconcile(retry_limit=1)
    run.cluster.delete("Workflow", run.namespace, NAME)
    run.happen(labels=LABELS).store()
    kfp.persist(run.namespace, NAME)
    run.reconcile(retry_limit=1)
    assert (run.outcomes(), kfp.retries) == ([DONE, ("left", "LimitReached")], [ROUTE])


def test_a_copied_run_id_retries_nobodys_run(run, kfp):
    original = Workflow("theirs", "another-tenant").labelled(LABELS).meta(creationTimestamp="2020-01-01T00:00:00Z")
    run.see("ADDED", original.obj)
    assert run.reconcile() is None
    assert (run.outcomes(), kfp.retries) == ([("left", "KFPCannotRetry")], [])


def made(namespace, year, labels=LABELS):
    return Workflow("run", namespace).labelled(labels).meta(creationTimestamp=f"{year}-01-01T00:00:00Z").version(1)


OLD = made("copy", 2020, {})
RELABELLED = [OLD.event("ADDED"), OLD.labelled(LABELS).version(2).event()]


@pytest.mark.parametrize(
    ("own", "copy", "owners"),
    [
        ("ADDED", [made("copy", 2030).event("ADDED")], ["own"]),
        ("ADDED", [made("copy", 2030).event("LISTED")], ["own"]),
        ("ADDED", RELABELLED, ["own"]),
        ("LISTED", RELABELLED, ["own"]),
        ("ADDED", [made("copy", 2020).event("LISTED")], []),
        ("LISTED", [made("copy", 2030).event("ADDED")], []),
    ],
)
def test_a_run_is_that_of_the_workflow_first_made_with_its_id(store, own, copy, owners):
    store.ingest([made("own", 2025).event(own), *copy])
    with store.database.read() as connection:
        assert [name for name in ("own", "copy") if owns_run(connection, name, "run-1")] == owners
