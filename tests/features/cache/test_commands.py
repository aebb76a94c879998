"""`caulk cache` on KFP's table, with no cluster and no service."""

import json

import pytest

from caulk.domain import cache_labels
from caulk.features.cache import mysql as kfp_cache
from tests.support.driving import offline
from tools.lab import recordings
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.cachedb import MAKE, POISONED, USE, CacheDb, stored
from tools.lab.servers.daemon import free_port

OTHER = "0" * 64
GOOD = stored({"parameters": [{"name": "place", "value": "süd  "}]})


def cache(store, table, *args):
    return store.run("cache", *args, "--kfp-cache-url", table.url)


def changes(store, table, *args):
    found = store.json("cache", *args, "--kfp-cache-url", table.url)
    return [(row["id"], row["action"], row["state"]) for row in found]


def import_recordings(store, *names):
    store.json("import", *map(recordings.path, names or [POISONED]))


def test_one_command_cures_a_table_without_cluster_or_service(table, caulk):
    env = {"CAULK_KFP_CACHE_URL": table.load_dump().url}

    found = caulk.run("cache", "verify", env=env)
    cured = caulk.run("cache", "repair", "--yes", env=env)

    assert (found.returncode, cured.returncode) == (1, 0), cured.stderr
    assert all(key[:12] in done.stdout for key in (MAKE, USE) for done in (found, cured))
    assert table.bytes() == {}


def test_after_the_import_repair_mends_both_rows_and_undo_restores_them(store, each_table):
    table = each_table.load_dump()
    good = table.add(OTHER, GOOD, template="ÿ€")
    before, definition = table.bytes(), table.run("SHOW CREATE TABLE execution_caches")
    import_recordings(store)

    assert sorted(changes(store, table, "repair", "--yes")) == [(1, "mend-row", "done"), (2, "mend-row", "done")]

    (made,), (used,) = table.outputs(MAKE), table.outputs(USE)
    assert [(each["name"], each["value"]) for each in made["parameters"]] == [("make-rows", "60000")]
    assert made["artifacts"][1]["s3"] == {"key": "artifacts/cached-first/cached-first-make-1449185504/make-rows.tgz"}
    assert (made.keys(), used.keys()) == ({"parameters", "artifacts"}, {"artifacts"})
    after = table.bytes()
    assert after[good] == before[good]
    assert [row[:2] + row[3:] for row in after.values()] == [row[:2] + row[3:] for row in before.values()]
    assert table.run("SHOW CREATE TABLE execution_caches") == definition
    assert cache(store, table, "verify").exit_code == 0
    assert cache(store, table, "undo", "--yes").exit_code == 0
    assert table.bytes() == before


def test_without_the_import_repair_deletes_every_kind_of_bad_row(store, each_table):
    table = each_table.load_dump()
    good = {table.add(OTHER, GOOD), table.add("1" * 64, stored({}))}
    for number, bad in enumerate([None, "", "{", "[]", "{}", "ü", stored([]), stored({"artifacts": [1]})]):
        table.add(f"2{number:063}", bad, template='{"é": "€\\"}')
    before = table.bytes()

    for _ in range(2):
        assert len(changes(store, table, "repair", "--yes")) == 10
        assert table.bytes() == {row: before[row] for row in good}
        assert {state for *_, state in changes(store, table, "undo", "--yes")} == {"done"}
        assert table.bytes() == before


def test_undo_works_on_each_kind_of_store_and_only_once(database_url, table):
    before = table.load_dump().bytes()
    with offline.opened(database_url) as store:
        cache(store, table, "repair", "--yes")
        first, _ = (row["id"] for row in store.json("actions"))

        assert len(changes(store, table, "undo", first, "--yes")) == len(table.bytes()) == 1
        assert "no change to undo" in cache(store, table, "undo", first, "--yes").stderr
        assert len(changes(store, table, "undo", "--yes")) == 1
        assert changes(store, table, "undo", "--yes") == []
    assert table.bytes() == before


def test_undo_leaves_a_row_that_has_changed_since(store, table):
    import_recordings(store)
    cache(store, table.load_dump(), "repair", "--yes")
    table.run("UPDATE execution_caches SET ExecutionOutput = %s WHERE ID = 1", [GOOD])

    assert sorted(changes(store, table, "undo", "--yes")) == [
        (1, "undo mend-row", "left"),
        (2, "undo mend-row", "done"),
    ]
    assert table.outputs(MAKE)[0]["parameters"][0]["name"] == "place"


def test_of_equal_rows_the_newest_stays_across_pages(store, each_table, monkeypatch):
    monkeypatch.setattr(kfp_cache, "PAGE", 2)
    table = each_table
    _, newest, _ = (table.add(OTHER, GOOD, at=at) for at in (1, 3, 2))
    # A collation would call the first two equal to the rest.
    different = [table.add(OTHER, output) for output in (GOOD.replace("süd", "SUD"), GOOD + " ")]
    different.append(table.add(OTHER, GOOD, staleness=60))

    assert cache(store, table, "verify").exit_code == 0
    assert len(changes(store, table, "repair", "--yes")) == 2
    assert table.bytes().keys() == {newest, *different}


def test_repeated_poison_leaves_one_good_row_and_nothing_for_a_second_repair(store, table):
    import_recordings(store)
    table.load_dump()
    for at in (1798199271, 1798199371):
        table.add(MAKE, stored(None), at=at)
        cache(store, table, "repair", "--yes")

        assert [outputs["parameters"][0]["value"] for outputs in table.outputs(MAKE)] == ["60000"]
        assert changes(store, table, "repair") == []


def test_a_row_is_not_mended_with_the_outputs_of_a_long_gone_run(store, table):
    events = [event for event in recordings.load(POISONED) if "first" in event["object"]["metadata"]["name"]]
    store.load(*events, events[16] | {"type": "DELETED"})
    row = table.add(MAKE, stored(None), at=1798199171 + 86400)

    assert changes(store, table, "repair", "--yes") == [(row, "delete-row", "done")]


@pytest.mark.parametrize(("version", "left"), [("3.5.10", 1), ("3.5.11", 0), ("v3.5.15", 0), ("3.6.0", 1)])
def test_valid_rows_go_only_on_the_argo_that_they_break(store, table, version, left):
    table.add(OTHER, GOOD)

    assert cache(store, table, "verify", "--argo-version", version).exit_code == 1 - left
    cache(store, table, "repair", "--argo-version", version, "--yes")
    assert len(table.bytes()) == left


def test_nothing_changes_without_yes(store, table):
    table.load_dump().add(OTHER, GOOD)
    cache(store, table, "invalidate", "--key", OTHER, "--yes")
    before = table.bytes(), store.rows()

    for command in (["repair"], ["invalidate", "--older-than", "2100-01-01T00:00:00Z"], ["undo"]):
        done = cache(store, table, *command)
        assert (done.exit_code, "kfp" in done.stdout, "add --yes" in done.stderr) == (0, True, True)
        assert (table.bytes(), store.rows()) == before


@pytest.mark.parametrize(
    ("selector", "gone"),
    [
        (["--key", USE[:8]], {2}),
        (["--workflow", "cached-first"], {1, 2}),
        (["--workflow", "cached-second"], {1}),
        (["--workflow", "cached-first", "--task", "use"], {2}),
        (["--task", "make"], {1}),
        (["--task", "make", "-n", "another"], set()),
        (["--older-than", "2026-12-25T11:46:15Z"], {1, 3}),
        (["--older-than", "2026-12-25T11:46:15Z", "-n", "default"], {1}),
        (["--older-than", "2026-12-25T11:46:15Z", "--key", USE], set()),
    ],
)
def test_invalidate(store, table, selector, gone):
    table.load_dump().add(OTHER, GOOD)
    import_recordings(store)

    assert {row for row, *_ in changes(store, table, "invalidate", *selector, "--yes")} == gone
    assert table.bytes().keys() == {1, 2, 3} - gone


def test_list_and_show(store, each_table):
    each_table.load_dump().add(OTHER, GOOD)
    url = ("--kfp-cache-url", each_table.url)

    statuses = {row["id"]: row["status"] for row in store.json("cache", "list", *url)}
    assert statuses == {1: "poisoned", 2: "poisoned", 3: "ok"}
    assert [row["id"] for row in store.json("cache", "list", "--limit", 1, *url)] == [3]
    assert MAKE[:12] in store.run("cache", "list", *url).stdout
    for wanted in ("3", OTHER[:8]):
        (row,) = store.json("cache", "show", wanted, *url)
        assert row["outputs"]["parameters"][0]["value"] == "süd  "
    assert store.run("cache", "show", "99", *url).exit_code == 1


def test_stats_count_hits_and_the_gpu_time_of_what_they_reused(database_url):
    def pod(name, key=OTHER):
        return Pod(Workflow(name, "team")).annotated({cache_labels.KEY: key}).main_ended()

    maker = pod("maker").asking({"nvidia.com/gpu": "2"})
    by_kfp, by_caulk = (pod(name).asking({}).labelled({cache_labels.REUSED: "true"}) for name in ("by-kfp", "by-caulk"))
    with offline.opened(database_url) as store:
        import_recordings(store, POISONED, "kfp-2.2-cache-hit")
        store.load(maker, pod("unrelated", "1" * 64), by_kfp, by_caulk.annotated({cache_labels.SOURCE: maker.uid}))

        counts = {"hits": 4, "misses": 4, "poisoned_hits": 1, "gpu_seconds_saved": 16, "kfp_v2_hits": 0}
        assert store.json("cache", "stats") == store.json("cache", "stats", "--since", "2020-01-01T00:00:00Z") == counts
        assert store.json("cache", "stats", "-n", "default")["gpu_seconds_saved"] == 0
        assert store.json("cache", "stats", "--since", "2026-06-01T00:00:00Z")["hits"] == 2
        assert "GPU HOURS SAVED" in store.run("cache", "stats").stdout


def test_a_poisoned_hit_is_explained(store):
    verdicts = store.json("explain", "-f", recordings.path(POISONED))

    (hit,) = (row for row in verdicts if row["rule"] == "cache" and "second" in row["pod"])
    assert hit["reason"] == "PoisonedHit"
    assert "unexpected end of JSON input" in hit["message"]


def test_a_kfp_v2_hit_shows_on_its_task(store):
    decision = {"parameters": [{"name": "cached-decision", "value": "true"}]}
    workflow = (
        Workflow()
        .node("root.train-driver", "Succeeded", templateName="system-container-driver", outputs=decision)
        .node("root.train", "Succeeded", "DAG", templateName="system-container-executor")
        .node(
            "root.train.executor",
            "Skipped",
            "Skipped",
            templateName="system-container-impl",
            message="when 'true != true' evaluated false",
        )
    )
    store.load(workflow, Pod(workflow, "root.train-driver").main_ended())

    assert [row["task"] for row in store.json("tasks", "run") if row["cache"] == "hit"] == ["train"]
    assert store.json("cache", "stats")["kfp_v2_hits"] == 1
    assert store.json("cache", "stats", "--since", "2020-01-01T00:00:00Z")["kfp_v2_hits"] == 1


@pytest.mark.parametrize(
    ("url", "code", "words"),
    [
        ("mysql://root:hunter2@127.0.0.1:{port}/{name}", 1, "Access denied"),
        ("mysql://root:hunter2€@127.0.0.1:{port}/{name}", 1, "Access denied"),
        ("mysql://root:hunter2@127.0.0.1:{closed}/{name}", 1, "Can't connect"),
        ("mysql://root:{password}@127.0.0.1:{port}/absent", 1, "Unknown database"),
        ("mysql://root:{password}@127.0.0.1:{port}/mysql", 1, "execution_caches' doesn't exist"),
        ("mysql://root:hunter2@127.0.0.1:{port}/{name}?colour=red", 1, "colour"),
        ("mysql://root:a@hunter2@127.0.0.1:{port}/{name}", 2, "%40"),
        ("mysql://root:hunter2@127.0.0.1:port/{name}", 2, "malformed"),
        ("postgresql://root:hunter2@127.0.0.1:{closed}/{name}", 2, "must be mysql://"),
    ],
)
def test_a_wrong_url_is_told_in_one_line_without_its_password(store, mysql, url, code, words):
    url = url.format(port=mysql.port, closed=free_port(), name="cachedb", password=mysql.password)

    done = store.run("cache", "verify", "--kfp-cache-url", url)

    (line,) = done.stderr.splitlines()
    assert (done.exit_code, words in line) == (code, True), line
    assert not any(secret in done.output for secret in ("hunter2", mysql.password))


@pytest.mark.parametrize("args", [["verify"], ["repair"], ["invalidate"], ["invalidate", "--key", "%"]])
def test_missing_or_bad_arguments_are_usage_errors(store, args):
    assert store.run("cache", *args).exit_code == 2


def test_the_documented_rights_suffice_and_fewer_are_told(store, mysql):
    table = CacheDb(mysql).load_dump()
    user, before = f"'{table.name}'@localhost", table.bytes()
    table.run(f"CREATE USER {user} IDENTIFIED BY '{mysql.password}'")
    table.run(f"GRANT SELECT ON execution_caches TO {user}")
    table.url = mysql.url(table.name, table.name)

    assert len(json.loads(cache(store, table, "verify", "-o", "json").stdout)) == 2
    assert "DELETE command denied" in cache(store, table, "repair", "--yes").stderr
    table.run(f"GRANT INSERT, UPDATE, DELETE ON execution_caches TO {user}")
    assert {state for *_, state in changes(store, table, "repair", "--yes")} == {"done"}
    cache(store, table, "undo", "--yes")
    assert table.bytes() == before
