"""What `pause` and `resume` keep and say."""

import pytest
from sqlalchemy import make_url

from caulk.store import pauses, progress, schema
from caulk.terminal import invocation
from caulk_events.stream import Position
from tools.lab.builders import Workflow


def serve(store):
    store.ingest([Workflow("run", "team-a").event()])
    with store.database.write() as connection:
        progress.advance(connection, Position("epoch", "1-0"), {})
    return store


def said(store, *args):
    done = store.run(*args)
    assert (done.exit_code, done.stdout) == (0, ""), done.stderr
    return done.stderr


def in_force(store):
    with store.database.read() as connection:
        return pauses.every(connection)


def test_a_mistyped_namespace_is_paused_with_a_warning(each_store):
    assert "Warning" not in said(serve(each_store), "pause", "-n", "team-a", "--rule", "Resubmit")
    assert "no workflow in namespace taem-a; did you mean team-a?" in said(each_store, "pause", "-n", "taem-a")
    assert [(each.rule, each.namespace) for each in in_force(each_store)] == [("resubmit", "team-a"), ("", "taem-a")]


def test_an_empty_namespace_is_no_success(store):
    assert (store.run("pause", "-n", "").exit_code, in_force(store)) == (2, [])


def test_a_second_pause_keeps_the_first(each_store, monkeypatch):
    monkeypatch.setattr(invocation, "whoami", lambda: "ada")
    said(each_store, "pause", "--reason", "driver upgrade")
    said(each_store, "pause")
    (first,) = in_force(each_store)
    monkeypatch.setattr(invocation, "whoami", lambda: "bob")
    for _ in range(2):
        assert "ada paused every rule in all namespaces: driver" in said(each_store, "pause", "--reason", "audit")
    assert in_force(each_store) == [pauses.Pause("", "", "ada", "driver upgrade (also bob: audit)", first.at)]
    assert "driver upgrade (also bob: audit)" in said(each_store, "resume")
    assert in_force(each_store) == []


def test_later_reasons_do_not_grow_without_bound(store):
    for letter in "abc":
        said(store, "pause", "--reason", letter * 600)
    (pause,) = in_force(store)
    assert (len(pause.why), pause.why[:600]) == (1000, "a" * 600)


@pytest.mark.parametrize("command", ["pause", "resume"])
def test_a_store_that_the_command_made_is_named_and_doubted(caulk, tmp_path, command):
    done = caulk.run(command, "--database-url", url := f"sqlite:///{tmp_path}/typo.db")
    assert (done.returncode, url in done.stderr, "no service has ever written" in done.stderr) == (0, True, True)


def test_so_is_one_that_was_only_imported_into_or_long_abandoned(store):
    store.load(Workflow())
    assert "no service has ever written" in said(store, "resume")
    with serve(store).database.write() as connection:
        connection.execute(schema.cursors.update().values(at=86400))
    assert "since 1970-01-02T00:00:00Z" in said(store, "resume")


def test_resume_says_when_its_flags_lift_nothing(store):
    said(serve(store), "pause", "-n", "team-a")
    text = said(store, "resume", "-n", "taem-a")
    assert ("store.db was set with these flags" in text, "Still in force" in text) == (True, True)


def test_the_store_is_named_without_its_password(caulk, postgres):
    url = make_url(postgres.create_database())
    password = url.password or "hunter2"
    given = url.set(password=password).update_query_dict({"password": password}).render_as_string(False)
    for command in ("pause", "resume", "resume"):
        done = caulk.run(command, "--database-url", given)
        assert (done.returncode, f":***@{url.host}" in done.stderr, "password" in done.stderr) == (0, True, False)
        assert f":{password}@" not in done.stderr
