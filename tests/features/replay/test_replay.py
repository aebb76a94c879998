"""`caulk replay` with no service: previews, and rebuilding rows."""

import getpass
import json
import time

import pytest

from caulk.engine.manager import Manager
from caulk.features.replay import controller as job
from caulk.features.replay import following as replaying
from caulk.features.replay import rebuilding
from caulk.store import history, jobs, pruning, schema
from tests.support.driving.offline import DERIVED, recorded
from tests.support.driving.wired import wired
from tests.support.objects.histories import life, uid_of
from tools.lab import recordings
from tools.lab.builders import Pod, Result, Workflow
from tools.lab.waiting import eventually

APPLY = ("--apply", "--reason", "rebuild", "--rate", 10**6)


def execute(store, *statements):
    with store.database.write() as connection:
        for statement in statements:
            connection.execute(statement)


def wipe(store):
    execute(store, *(schema.metadata.tables[name].delete() for name in DERIVED))


def submit(store, rate=10**6):
    found, _ = job.submit(store.database, job.Request(history.Selection(), (), (), rate), "me", "why")
    return lambda: job.Replayer(wired(store.database), "").run(job.key_of(found))


def only_job(store):
    with store.database.read() as connection:
        return next(iter(jobs.every(connection)), None)


def test_deleted_rows_are_rebuilt_exactly_and_the_job_is_recorded(each_store):
    for name in recordings.NAMES:
        each_store.ingest(recorded(name))
    before = each_store.rows("history", *DERIVED)
    wipe(each_store)

    done = each_store.json("replay", "--all", *APPLY)

    assert each_store.rows("history", *DERIVED) == before
    assert [done] == each_store.json("replay", "--jobs")
    assert (done["state"], done["who"], done["reason"]) == ("done", getpass.getuser(), "rebuild")
    assert (done["events"], done["changed"]) == (len(before["history"]), sum(len(before[name]) for name in DERIVED))
    assert done["at"].endswith("Z")


def test_a_preview_shows_wrong_and_surplus_rows_and_writes_nothing_and_applying_mends_them(each_store):
    each_store.ingest(events := life(tasks=1))
    right = each_store.rows(*DERIVED)
    execute(
        each_store,
        schema.outputs.update().where(schema.outputs.c.name == "loss").values(value="wrong"),
        schema.nodes.insert().values(workflow_uid=uid_of(events), node_id="surplus", namespace="default", body="{"),
        schema.specs.delete(),
        schema.attempts.update().values(body=right["attempts"][0].body.replace("Succeeded", "Garbled")),
    )
    wrong = each_store.rows()

    changes, text = each_store.json("replay", "--all"), each_store.run("replay", "--all").stdout

    assert each_store.rows() == wrong
    assert [(change["change"], change["table"]) for change in changes] == [
        *(("added", "specs"), ("removed", "nodes"), ("changed", "attempts"), ("changed", "outputs"))
    ]
    assert '- value: "wrong"\n+ value: "0.1"' in text
    assert "Garbled" in text
    assert each_store.json("replay", "--workflow", "run", *APPLY)["changed"] == 4
    assert each_store.rows(*DERIVED) == right


def test_a_replay_of_one_namespace_leaves_anothers_results_that_have_no_workflow(each_store):
    for namespace in "ab":
        run = Workflow(namespace=namespace).node()
        each_store.ingest([Result(run, pod=Pod(run), loss=f"of-{namespace}").event()])
    right = each_store.rows("reports")["reports"]
    assert [row.workflow_uid for row in right] == ["", ""]
    execute(each_store, schema.reports.update().values(outputs="{}"))

    shown = each_store.run("replay", "-n", "a", "-o", "json").stdout
    done = each_store.json("replay", "-n", "a", *APPLY)

    assert ("of-a" in shown, "of-b" in shown, len(json.loads(shown))) == (True, False, 1)
    assert (done["events"], done["changed"]) == (1, 1)
    rows = each_store.rows("reports")["reports"]
    assert {row.namespace: row.outputs == "{}" for row in rows} == {"a": False, "b": True}
    assert each_store.json("replay", "--all", *APPLY)["changed"] == 1
    assert each_store.rows("reports")["reports"] == right


def test_a_job_that_is_killed_halfway_is_resumed(each_store, database_url, caulk, monkeypatch):
    for number in range(6):
        each_store.ingest(life(f"run-{number}", tasks=1))
    before = each_store.rows(*DERIVED)
    wipe(each_store)
    command = ("replay", "--all", "--apply", "--reason", "rebuild", "--rate", 1)
    process = caulk.start(*command, "--database-url", database_url)
    eventually(lambda: (found := only_job(each_store)) and found.workflows, 120)
    process.kill()
    assert 0 < len(each_store.rows("workflows")["workflows"]) < 6
    execute(each_store, schema.replays.update().values(request=only_job(each_store).request.replace(":1}", ":9999}")))

    done = each_store.json(*command[:-1], 9999)

    assert (done["id"], done["state"], done["workflows"], done["events"]) == (1, "done", 6, 48)
    assert each_store.rows(*DERIVED) == before


def test_a_job_keeps_to_its_rate_even_if_woken_early_and_stops_when_cancelled(store, monkeypatch):
    store.ingest([*life("one"), *life("two")])
    wipe(store)
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    step = submit(store, rate=1)

    assert step() > 0
    assert (step(), only_job(store).workflows) == (14, 1)
    assert "Cancelled job 1" in store.run("replay", "--cancel", 1).stderr
    assert step() is None
    assert (store.run("replay", "--resume", 1).exit_code, len(store.rows("workflows")["workflows"])) == (1, 1)


def test_a_job_outlives_a_wiped_redis_and_a_service_that_dies(store, redis_server, monkeypatch):
    monkeypatch.setattr(replaying, "_STALLED_SECONDS", 0.1)
    store.ingest(life())
    (redis := redis_server.client()).set("caulk:alive:reconcile", 1)
    command, woken = ("replay", "--redis-url", redis_server.url), []

    assert store.json(*command, "--all", *APPLY, "--detach")["state"] == "running"
    Manager(wired(store.database)).resync(lambda _lane, keys: woken.extend(keys))

    assert (redis.zrange("caulk:due:reconcile", 0, -1), woken) == ([b"replay:1"], ["replay:1"])
    assert store.json(*command, "--resume", 1)["state"] == "done"


def test_replaying_old_events_rolls_nothing_back(each_store):
    run = Workflow("early").node()
    pod = Pod(run)
    result = Result(run, pod=pod, loss="old")
    newer = result._with(lambda obj: obj["outputs"]["parameters"][0].update(value="new"))
    each_store.ingest([result.version(1).event()])
    each_store.ingest([pod.version(2).event(), newer.version(3).event(), *life()])
    before = each_store.rows(*DERIVED)

    assert each_store.json("replay", "--all") == []
    assert each_store.json("replay", "--to-id", 1, *APPLY)["changed"] == 0
    assert each_store.json("replay", "--from-id", 4, "--to-id", 6, *APPLY)["changed"] == 0
    assert each_store.rows(*DERIVED) == before


@pytest.fixture
def meanwhile(monkeypatch):
    """Runs something once, just after a replay has read a workflow's history."""

    def arrange(uid, action):
        add, waiting = rebuilding.Rebuilding.add, [action]

        def then(self, records):
            add(self, records)
            if self.uid == uid and waiting:
                waiting.pop()()

        monkeypatch.setattr(rebuilding.Rebuilding, "add", then)

    return arrange


@pytest.mark.parametrize("flags", [(), APPLY], ids=["preview", "apply"])
def test_what_intake_stores_during_a_replay_stays(each_store, meanwhile, flags):
    events = life()
    run = Workflow().meta(uid=uid_of(events))
    late = Pod(run, "late")
    each_store.ingest([Result(run, "late", pod=late, loss="1").event(), *events[:5]])
    after = {}

    def intake():
        each_store.ingest([*events[5:], late.event()], live=True)
        after.update(each_store.rows(*DERIVED))

    meanwhile(run.uid, intake)
    done = each_store.json("replay", "--workflow", "run", *flags)

    assert (done["changed"] if flags else len(done), each_store.rows(*DERIVED)) == (0, after)


def test_a_workflow_that_is_purged_during_a_replay_stays_purged(store, meanwhile):
    store.ingest(events := life())
    meanwhile(uid_of(events), lambda: pruning.erase(store.database, uid_of(events)))

    assert store.json("replay", "--all", *APPLY)["state"] == "done"
    assert not any(store.rows(*DERIVED).values())


@pytest.mark.parametrize("damage", [{"body": "{"}, {"digest": "lost"}])
def test_a_damaged_history_is_left_alone_and_stops_no_other_workflow(store, damage):
    store.ingest([*life("damaged"), *life("whole")])
    before = store.rows(*DERIVED)
    execute(store, schema.history.update().where(schema.history.c.id == 1).values(damage))

    assert "1 workflow has holes" in store.run("replay", "--all").stderr
    done = store.json("replay", "--all", *APPLY)

    assert (done["state"], done["workflows"], done["skipped"], store.rows(*DERIVED)) == ("done", 2, 1, before)


def test_another_config_shows_the_verdicts_and_rows_that_would_differ(store, tmp_path):
    run = Workflow("failing").node()
    pod = Pod(run)
    store.ingest([*life(tasks=1), run.event(), pod.version(1).event(), pod.lost_in_init().version(2).event()])
    (config := tmp_path / "new.yaml").write_text("resubmit_limit: 0\nmask_outputs: [loss]\n")

    assert store.json("replay", "--all") == []
    changes = store.json("replay", "--all", "--config", config)

    (verdict,) = (change for change in changes if change["change"] == "verdict")
    (output,) = (change for change in changes if change["table"] == "outputs")
    assert (verdict["key"][0], verdict["before"]["verdict"], verdict["after"]["verdict"]) == (
        *(pod.name, "resubmit", "leave"),
    )
    assert output["after"] == {"value": "", "masked": True}
    store.json("replay", "--all", "--config", config, *APPLY)
    assert '"0.1"' not in repr(store.rows(*DERIVED))


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ((), 2, "give --all"),
        (("--all", "--apply", "--reason", " "), 2, "needs --reason"),
        (("--all", "--apply", "--reason", "\udcff"), 2, "one line of text"),
        (("--all", *APPLY, "--act", "everything"), 2, "--act"),
        (("--jobs", "--cancel", 1), 2, "only one of"),
        (("--resume", 7), 1, "no replay job 7"),
    ],
)
def test_bad_usage_starts_no_job(store, arguments, code, words):
    done = store.run("replay", *arguments)

    assert (done.exit_code, words in done.stderr, only_job(store)) == (code, True, None)
