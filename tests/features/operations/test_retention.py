"""Pruning by age, and erasing on request."""

import time

import pytest
from sqlalchemy import event as sql_event

from caulk.domain.keys import Key
from caulk.features.cache import store as cache
from caulk.features.operations import retention
from caulk.store import dead_letters, ledger, ledger_writes, pruning
from tests.support.driving import tables
from tests.support.driving.offline import DERIVED
from tests.support.driving.wired import Settings
from tests.support.objects.histories import DAY, life, uid_of
from tools.lab.builders import Pod, Result, Workflow

NOW = time.time()


def aged(store, name, days, namespace="default", **options):
    store.ingest(events := life(name, namespace, tasks=1, at=NOW - days * DAY, **options))
    return events


def prune(store, **settings):
    retention.prune(store.database, Settings(**settings), NOW)


def kept(store):
    """The workflows that have history, and those that have rows."""
    events = tables.rows(store.database, "history", kind="Workflow")
    return {row.name for row in events}, {row.name for row in tables.rows(store.database, "workflows")}


def add_entry(store, events, **fields):
    meta = events[0].object["metadata"]
    entry = cache.Entry(meta["uid"], meta["namespace"], "key", "print", meta["uid"], meta["name"], "t", "{}", "", 0, 1)
    with store.database.write() as connection:
        cache.add(connection, entry)
        if fields:
            cache.drop(connection, entry.pod_uid, fields["dropped"])


def add_action(store, events, state):
    meta = events[0].object["metadata"]
    where = {"namespace": meta["namespace"], "workflow": meta["name"], "workflow_uid": meta["uid"]}
    words = dict.fromkeys(("rule", "action", "target", "reason", "message"), "-")
    row = ledger.Action(**where, **words, target_uid=meta["uid"], state=state, inputs="{}", at=1, updated_at=1)
    with store.database.write() as connection:
        ledger_writes.insert(connection, row)


def test_history_lasts_30_days_and_results_180_unless_the_namespace_differs(each_store):
    for days in (29, 31, 179, 181):
        aged(each_store, f"d{days}", days)
    aged(each_store, "brief", 3, "brief")
    aged(each_store, "long", 200, "long")

    prune(each_store, retention_by_namespace={"brief": {"result_days": 2}, "long": {"result_days": 365}})

    assert kept(each_store) == ({"d29"}, {"d29", "d31", "d179", "long"})
    assert {len(rows) for rows in each_store.rows("specs", "nodes", "attempts", "reports").values()} == {4}


def test_what_is_live_or_needed_is_never_pruned(each_store):
    aged(each_store, "live", 400, ends=False)
    each_store.ingest([Pod(Workflow("unseen")).event(at=1)])
    add_entry(each_store, aged(each_store, "cached", 400))
    add_entry(each_store, aged(each_store, "dropped", 400), dropped="stale")
    add_action(each_store, aged(each_store, "open", 400), "intended")
    add_action(each_store, aged(each_store, "closed", 400), "done")

    prune(each_store)

    assert kept(each_store) == ({"live"}, {"live", "unseen", "cached", "open"})
    assert [row.workflow for rows in each_store.rows("cache_entries", "ledger").values() for row in rows] == [
        *("cached", "open")
    ]


def test_rows_go_in_small_batches(store, monkeypatch):
    monkeypatch.setattr(pruning, "BATCH", 3)
    store.ingest(life(tasks=4, at=1))
    counts = []
    sql_event.listen(
        store.database.engine, "after_cursor_execute", lambda _, cursor, *__: counts.append(cursor.rowcount)
    )

    prune(store)

    assert (max(counts), any(store.rows().values())) == (3, False)


def test_a_replay_tells_of_a_pruned_range_and_leaves_its_rows_also_after_new_events(each_store):
    events = aged(each_store, "old", 40)
    aged(each_store, "new", 0)
    prune(each_store)
    each_store.ingest([events[-1].model_copy(update={"type": events[-1].type.DELETED, "at": NOW})], live=True)
    before = each_store.rows(*DERIVED)

    preview = each_store.run("replay", "--all")
    done = each_store.json("replay", "--all", "--apply", "--reason", "why")

    assert (preview.stdout, "has been pruned" in preview.stderr) == ("", True)
    assert (done["skipped"], each_store.rows(*DERIVED)) == (1, before)
    assert "pruned" not in each_store.run("replay", "--since", "1d").stderr
    newest = each_store.json("events")[-1]["id"]
    assert each_store.json("events", "show", newest)["object"] == events[-1].object


def test_a_workflow_that_is_retried_while_its_results_are_pruned_stays(store, monkeypatch):
    events = aged(store, "retried", 400)
    again = Workflow("retried").meta(uid=uid_of(events)).node().version(99).event(at=NOW)
    monkeypatch.setattr(pruning, "_is_needed", lambda *_: store.ingest([again], live=True))

    prune(store)

    assert kept(store) == ({"retried"}, {"retried"})
    assert len(store.rows("attempts")["attempts"]) == 1


@pytest.mark.parametrize("target", [("erase-me",), ("-n", "erase-me-too")])
def test_a_purge_leaves_no_trace_and_touches_nothing_else(each_store, tmp_path, target):
    aged(each_store, "stays", 0)
    with each_store.database.write() as connection:
        dead_letters.add(connection, "reconcile", "default/stays/1", "cause")
    others = each_store.rows()
    events = aged(each_store, "erase-me", 0, "erase-me-too", value="erase-me " * 2000)
    run = Workflow("erase-me", "erase-me-too").meta(uid=uid_of(events))
    early = Pod(run, "early")
    strays = (Result(run, "task-0", pod=Pod(run), loss="erase-me"), Result(run, "early", pod=early))
    each_store.ingest([each.event() for each in (*strays, early)])
    add_entry(each_store, events)
    add_action(each_store, events, "done")
    with each_store.database.write() as connection:
        dead_letters.add(connection, "rescue", str(Key.of(early.obj)), "cause")
        dead_letters.add(connection, "reconcile", str(Key.of(run.obj)), "cause")
        dead_letters.add(connection, "intake", "1-0", "cause", Result(run, pod=early).event().encode()[:-1])
    each_store.json("replay", *(target if len(target) > 1 else ("--workflow", *target)), "--apply", "--reason", "why")
    before = each_store.rows()

    assert "add --yes" in each_store.run("purge", *target).stderr
    assert each_store.rows() == before
    assert each_store.run("purge", *target, "--yes").exit_code == 0

    assert each_store.rows() == others
    files = b"".join(path.read_bytes() for path in tmp_path.glob("caulk.db*"))
    assert (b"erase-me" in files, run.uid.encode() in files) == (False, False)


@pytest.mark.parametrize("arguments", [(), ("",), ("-n", ""), ("", "-n", "default")])
def test_a_purge_needs_a_name(store, arguments):
    aged(store, "stays", 0)

    assert (store.run("purge", *arguments, "--yes").exit_code, kept(store)) == (2, ({"stays"}, {"stays"}))
