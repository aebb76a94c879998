"""Paging, limits and odd input, on both databases."""

import json
from types import SimpleNamespace

import pytest

from caulk.engine.summaries import Summaries
from caulk.terminal import remote
from tests.support.driving import routes
from tests.support.driving.offline import opened, recorded
from tests.support.driving.serving import Server, console_url, populate
from tests.support.driving.wired import wired
from tools.lab.builders import Workflow
from tools.lab.servers.daemon import free_port
from tools.lab.servers.scripted import Scripted
from tools.lab.service import READY, Caulk
from tools.lab.waiting import eventually

RECORDINGS = ("argo-4.1-outputs", "kfp-2.2-metadata", "kfp-2.2-cache-poisoned")
ODD = (
    "\0",
    "a\0_\uffff",
    "%_\\'",
    "-1",
    "9" * 30,
    "٣",
    "nan",
    "0001-01-01T00:00:00+23:59",
    "x" * 5000,
    b"\xed\xa0\x80",
)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def served(request):
    with Caulk() as caulk:
        sqlite = f"sqlite:///{caulk.folder / 'store.db'}"
        url = sqlite if request.param == "sqlite" else request.getfixturevalue("postgres").create_database()
        with opened(url) as store:
            server = Server(caulk, database_url=url, serve_prefix="/a/caulk", serve_query_seconds=2)
            for name in RECORDINGS:
                store.ingest(recorded(name))
            store.ingest([Workflow(f"many-{n}", "many").event() for n in range(remote.MAX_PAGE + 5)])
            workflow, *_ = (populate(store, f"team-{n}", f"word{n}") for n in range(3))
            Summaries(wired(store.database)).refresh()
            yield SimpleNamespace(store=store, server=server, workflow=workflow, database=request.param)
        assert "Traceback" not in caulk.logs()


def walk(server, path, **query):
    rows, page = [], {"next": ""}
    while page["next"] is not None:
        page = server.get(path, **query, cursor=page["next"]).json()
        assert len(page["items"]) <= query["limit"]
        rows += page["items"]
    return rows


def test_cursors_lead_through_every_listing_without_loss_or_repeat(served):
    paged = [path for path, names in served.server.paths().items() if "cursor" in names]
    assert len(paged) > 10
    for route in paged:
        path = routes.filled(route, workflow=served.workflow.uid)
        scope = {"namespace": ["team-0", "team-1", "team-2"], "since": 1}
        whole = served.server.get(path, **scope).json()["items"]
        assert whole, route
        assert walk(served.server, path, limit=1, **scope) == whole, route
        assert served.server.get(path, cursor="nonsense").status == 400, route


def test_a_page_is_capped_and_the_command_fetches_the_rest(served):
    page = served.server.get("/api/v1/workflows", namespace="many", limit=10**9).json()
    assert (len(page["items"]), bool(page["next"])) == (remote.MAX_PAGE, True)
    rows = served.store.json("workflows", "-n", "many", "--server", served.server.url)
    assert len({row["uid"] for row in rows}) == len(rows) == remote.MAX_PAGE + 5


def test_the_read_commands_say_the_same_through_the_server(served, monkeypatch):
    monkeypatch.setattr(remote, "MAX_PAGE", 7)
    uids = [row["uid"] for row in served.store.json("workflows") if row["namespace"] != "many"]
    commands = [(name, uid) for uid in uids for name in ("tasks", "outputs", "explain", "actions")]
    commands += [("workflows", *more) for more in (["--limit", 9], ["--phase", "succeeded"], ["--search", "word1-id"])]
    commands += [
        ("actions", *more)
        for more in ([], ["--summary"], ["--hosts"], ["--limit", 2], ["--rule", "cache"], ["-n", "team-1"])
    ]
    commands += [("actions", "--since", when) for when in ("1h", "9999-01-01T00:00:00Z")]
    commands += [("tasks", uids[0], task) for task in ("train", "nothing", "")] + [("tasks", "nothing")]
    for command in commands:
        local, asked = (served.store.run(*command, "-o", "json", *way) for way in ([], ["--server", served.server.url]))
        assert (asked.exit_code, asked.stderr) == (local.exit_code, local.stderr), command
        assert json.loads(asked.stdout or "0") == json.loads(local.stdout or "0"), command


def test_odd_input_in_any_parameter_is_no_server_error(served):
    usual = {"workflow": served.workflow.uid, "identifier": 1}
    for path, parameters in routes.ROUTES.items():
        required = {name: "train" for name in ("task", "podname") if name in parameters}
        for odd in ODD:
            for name in parameters:
                scope = {"namespace": "team-0"} | required | {name: odd}
                assert served.server.get(routes.filled(path, **usual), **scope).status < 500, (path, name, odd)
            if "{" in path:
                odd_path = routes.filled(path, workflow=odd, identifier=odd)
                assert served.server.get(odd_path, **required).status < 500, odd_path


def test_it_answers_under_its_prefix_and_behind_a_proxy_that_strips_it(served):
    root = served.server.root
    statuses = [served.server.get(f"{root}{prefix}/api/v1/pauses").status for prefix in ("/a/caulk", "", "/a/caulker")]
    assert statuses == [200, 200, 404]
    assert served.server.get(f"{root}/a/caulk").status == 200
    assert served.server.get("/api/v1/openapi.json").json()["servers"] == [{"url": "/a/caulk"}]


def test_an_endless_query_is_stopped_and_the_answer_names_no_server(served):
    def execute(*statements):
        with served.store.database.write() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    execute("ALTER TABLE replays RENAME TO kept", f"CREATE VIEW replays AS SELECT * FROM kept WHERE ({endless}) > 0")
    try:
        answer = served.server.get("/api/v1/replays")
    finally:
        execute("DROP VIEW replays", "ALTER TABLE kept RENAME TO replays")
    assert answer.status == 503
    assert served.database not in answer.text
    served.server.process.wait_for_log("interrupted" if served.database == "sqlite" else "statement timeout")
    assert served.server.get("/api/v1/replays").status == 200


def test_a_server_that_is_not_caulk_is_named_as_such(tmp_path):
    with (
        Scripted(lambda _query: {"items": []}, tmp_path) as other,
        opened(f"sqlite:///{tmp_path / 'store.db'}") as store,
    ):
        for command in (["workflows"], ["logs", "run", "train"]):
            for port in (other._server.server_port, free_port()):
                done = store.run(*command, "--server", f"http://127.0.0.1:{port}")
                assert (done.exit_code, done.stdout) == (1, "")
                assert "Check --server" in done.stderr


def test_caulk_run_includes_the_server(cluster, namespace, caulk):
    workflow = Workflow(namespace=namespace).create(cluster)
    service = caulk.start("run", "-n", namespace, "--serve-address", f"127.0.0.1:{free_port()}")
    url = console_url(service.wait_for_log(READY, 120))
    assert [row["uid"] for row in eventually(lambda: caulk.json("workflows", "--server", url), 60)] == [workflow.uid]
    assert service.stop(60) == 0


def test_every_route_tells_of_a_mistyped_parameter_and_answers_as_before(served):
    note = 'Ignored the unknown parameter "Namespaces"; did you mean namespace?'
    for route, names in served.server.paths().items():
        path = routes.filled(route, workflow=served.workflow.uid, identifier=1)
        query = {"task": "no-such-task"} if route.endswith("/log") else {}
        plain, typo = served.server.get(path, **query), served.server.get(path, **query, Namespaces="a")
        assert (plain.headers.get("X-Caulk-Warning"), typo.headers.get("X-Caulk-Warning")) == (None, note), route
        assert typo.status == plain.status, route
        if "cursor" in names:
            assert typo.json() == plain.json() | {"notes": [note, *plain.json()["notes"]]}, route
        assert "X-Caulk-Warning" not in served.server.get(path, **dict.fromkeys(names, "?")).headers, route
    assert "takes none" in served.server.get("/api/v1/openapi.json", a=1).headers["X-Caulk-Warning"]


def test_a_refusal_tells_of_the_typo_that_caused_it(served):
    answer = served.server.get(f"/api/v1/workflows/{served.workflow.uid}/log", tsak="train")
    assert (answer.status, answer.headers["X-Caulk-Warning"].endswith("did you mean task?")) == (422, True)


def test_the_names_of_ignored_parameters_stay_short_text(served):
    names = ["a\r\nSet-Cookie: b", "\x1b[2J\x7f<b>", "\U0001f600" * 500, "", *map(str, range(50))]
    answer = served.server.get("/api/v1/workflows", **dict.fromkeys(names, "hunter2"))
    warning = answer.headers["X-Caulk-Warning"]
    assert (answer.status, "Set-Cookie" in answer.headers, warning) == (200, False, " ".join(answer.json()["notes"]))
    assert (warning.isascii(), warning.isprintable(), "hunter2" in warning) == (True, True, False)
    assert (len(warning) < 1000, warning.endswith("Ignored 49 more.")) == (True, True)
