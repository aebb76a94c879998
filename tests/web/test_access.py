"""Who may see what, as a real API server decides it."""

import re

import pytest

from caulk.features.logs.logic.archives import OUTSIDE
from caulk.store import history
from caulk.web.access import COOKIE, Access
from tests.support.driving import routes
from tests.support.driving.serving import KFP_RUNS, POD_LOGS, WORKFLOWS, Server, archived, populate, tenant
from tests.support.driving.wired import Settings
from tools.lab.servers.s3 import BUCKET

HEADER = "kubeflow-userid"
LIST = "/api/v1/workflows"


@pytest.fixture(scope="module")
def guarded(world):
    """Its one key prefix is shared, and so sets no namespace apart."""
    settings = {"serve_user_header": HEADER, "serve_user_prefix": "idp:", "serve_user_header_from": ["127.0.0.0/8"]}
    stores = [world.s3.store(key_prefix="logs/")]
    server = Server(world.caulk, **world.settings | {"s3_stores": stores}, **settings)
    yield server
    server.process.stop()


def naming(workflow, namespace, identifier=1):
    """Values for every parameter that can point at something of this workflow."""
    node_id, word = workflow.node_id(), workflow.name[:4]
    by_name = {"workflow": workflow.uid, "search": word, "q": word, "task": node_id, "podname": node_id}
    others = {"identifier": identifier, "from_id": identifier, "last": 1000, "limit": 1, "attempt": 1}
    return by_name | others | {"podnamespace": namespace, "runid": workflow.obj["metadata"]["labels"]["pipeline/runid"]}


def test_the_routes_under_test_include_all_that_are_described(guarded):
    described = guarded.paths()
    assert len(described) > 10
    assert described == {path: described[path] for path in routes.ROUTES if path.startswith("/api/")}


def test_a_tenant_learns_nothing_of_another_namespace_from_any_route(world, guarded, cluster, namespace):
    other = cluster.new_namespace()
    _, token = tenant(cluster, namespace, WORKFLOWS, POD_LOGS)
    mine = populate(world.store, namespace, "mine")
    with world.store.database.read() as connection:
        next_event = history.last_id(connection) + 1
    probe = world.workflow(other, "zebra-run").labelled({"pipeline/runid": "zebra-id"})
    asked = [
        (path, query | {"namespace": scope})
        for values in (
            naming(mine, namespace),
            *(naming(probe, place, next_event) | {"workflow": "zebra-run"} for place in (namespace, other)),
            naming(mine, namespace) | {"workflow": "zebra-id", "search": "zebra-id", "cursor": next_event},
        )
        for path, query in routes.requests(**values)
        for scope in ([[namespace]] if values["podnamespace"] == namespace else [[], [""], [other], [namespace, other]])
    ]

    def answers():
        for path, query in asked:
            answer = guarded.get(path, token, **query)
            is_page = "html" in answer.headers.get("Content-Type", "")
            if path == "/" and not any(query["namespace"]):
                assert (answer.status, re.findall("namespace=([^&]+)", answer.headers["Location"])) == (
                    303,
                    [namespace],
                )
            elif query["namespace"] != [namespace]:
                assert answer.status == 403, (path, query)
            assert answer.status < 500, (path, query)
            # Pages show the time in many forms, so of their numbers only those that stand alone are compared.
            yield answer.status, re.sub(r"(?<![>\d])[\d.]+|\d+(?=[\w:.-])", "", answer.text) if is_page else answer.text

    before = list(answers())
    theirs = populate(world.store, other, "zebra")
    populate(world.store, other, "zebra", name=mine.name)
    for request, old, new in zip(asked, before, answers(), strict=True):
        assert new == old, request
    for path, query in routes.requests(**naming(theirs, namespace, next_event)):
        text = guarded.get(path, token, **query, namespace=namespace).text
        assert not re.search(f"zebra-(host|user|evidence)|{other}", text), (path, query)
    # The same requests do find it for someone who may see it.
    admin = cluster.server.tokens["admin"]
    seen = "".join(
        guarded.get(path, admin, **query, namespace=other).text
        for path, query in routes.requests(**naming(theirs, other, next_event))
    )
    assert all(f"zebra-{what}" in seen for what in ("host", "user", "evidence", "run", "id"))


def test_every_route_needs_a_token_that_the_api_server_accepts(world, guarded, namespace):
    workflow = populate(world.store, namespace, "mine")
    for path, query in routes.requests(**naming(workflow, namespace)):
        assert [guarded.get(path, token, **query).status for token in (None, "wrong", "é")] == [401] * 3, path
    assert guarded.get("/healthz").status == 200


@pytest.mark.parametrize("right", [WORKFLOWS, KFP_RUNS])
def test_the_right_to_see_runs_shows_no_log_and_no_evidence(world, guarded, cluster, namespace, right):
    workflow = populate(world.store, namespace, "mine")
    _, token = tenant(cluster, namespace, right)
    assert [row["uid"] for row in guarded.get(LIST, token, namespace=namespace).json()["items"]] == [workflow.uid]
    for path, query in routes.requests(**naming(workflow, namespace)):
        answer = guarded.get(path, token, **query, namespace=namespace)
        assert "mine-evidence" not in answer.text, path
        assert answer.status == 403 or not path.endswith(("/log", "/logs"))
    _, token = tenant(cluster, namespace, right, POD_LOGS)
    assert "mine-evidence" in guarded.get("/api/v1/actions", token, namespace=namespace).text
    by_cookie = guarded.get(LIST, headers={"Cookie": f"{COOKIE}={token}"}, namespace=namespace)
    assert by_cookie.status == 200


def test_the_right_to_read_logs_alone_shows_nothing(guarded, cluster, namespace):
    _, token = tenant(cluster, namespace, POD_LOGS)
    assert guarded.get(f"{LIST}/run/log", token, task="train", namespace=namespace).status == 403


def test_views_across_namespaces_need_a_cluster_wide_right(guarded, cluster, namespace):
    (_, local), (_, wide) = tenant(cluster, namespace, WORKFLOWS, POD_LOGS), tenant(cluster, None, WORKFLOWS)
    for path in ("status", "dead-letters", "replays"):
        assert guarded.get(f"/api/v1/{path}", local, namespace=namespace).status == 403
        assert guarded.get(f"/api/v1/{path}", wide).status == 200
    assert guarded.get(LIST, wide).status == 200
    assert guarded.get(f"{LIST}/run/log", wide, task="train").status == 403
    answer = guarded.get("/k8s/pod/logs", local, podname="run")
    assert (answer.status, answer.text) == (422, "podnamespace argument is required")


@pytest.mark.parametrize("how", ["older", "newer", "namesake", "memoized", "bucket in a template", "not a log"])
def test_a_tenant_cannot_read_anothers_object_by_quoting_its_key(world, guarded, cluster, namespace, how):
    _, token = tenant(cluster, namespace, WORKFLOWS, POD_LOGS)
    other = cluster.new_namespace()
    key = f"logs/{other}/{'model.bin' if how == 'not a log' else 'main.log'}"
    world.s3.put(key, b"secret")
    world.s3.put(f"logs/{namespace}/main.log", b"own")
    older = world.workflow(namespace, "older")
    victim = world.workflow(other, "victim", **({"bucket": "unused"} if how == "bucket in a template" else {}))
    if how == "bucket in a template":
        victim = victim.spec(templates=[{"name": "step", "archiveLocation": {"s3": {"bucket": BUCKET}}}])
    if how != "not a log":
        world.see(victim.node("train", "Succeeded", outputs=archived(key)))
    thief = older if how == "older" else world.workflow(namespace, "victim" if how == "namesake" else "newer")
    thief = thief.node("train", "Succeeded", outputs=archived(key), memoizationStatus={"hit": how == "memoized"})
    world.see(thief.node("own", "Succeeded", outputs=archived(f"logs/{namespace}/main.log")))
    own, quoted = (guarded.get(f"{LIST}/{thief.uid}/log", token, task=t, namespace=namespace) for t in ("own", "train"))
    assert (own.text, quoted.status) == ("own", 404)
    assert OUTSIDE in quoted.text


def test_the_user_header_counts_only_when_configured_and_from_the_named_networks(world, guarded, cluster, namespace):
    user, _ = tenant(cluster, namespace, KFP_RUNS)
    named = {HEADER: f"idp:{user}"}
    assert guarded.get(LIST, headers=named, namespace=namespace).status == 200
    assert guarded.get(LIST, headers=named, namespace="default").status == 403
    assert guarded.get(LIST, headers={HEADER: "idp:"}, namespace=namespace).status == 401
    elsewhere = {"serve_user_header": HEADER, "serve_user_header_from": ["10.0.0.0/8"]}
    for server in [Server(world.caulk, **world.settings, **more) for more in ({"serve_login": True}, elsewhere)]:
        assert server.get(LIST, headers={HEADER: user}, namespace=namespace).status == 401
        assert server.process.stop() == 0


@pytest.mark.parametrize(
    ("address", "is_open"),
    [("127.0.0.1:1", True), ("[::1]:1", True), ("localhost:1", True), (":1", False), ("[::]:1", False), ("a:1", False)],
)
def test_login_is_skipped_only_on_loopback(address, is_open):
    assert Access(Settings(serve_address=address), None).is_open == is_open


def test_without_a_login_only_a_local_name_is_answered_and_no_proxy(world):
    for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:80"):
        assert world.server.get(LIST, headers={"Host": host}).status == 200
    strangers = [{"Host": host} for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "[", "")]
    proxies = [{name: "x"} for name in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via")]
    for headers in (*strangers, *proxies):
        for path in (LIST, "/", "/k8s/pod/logs"):
            assert world.server.get(path, headers=headers).status == 403, (headers, path)


def test_the_commands_show_a_token_to_the_server(world, guarded, cluster, namespace, tmp_path):
    workflow = populate(world.store, namespace, "mine")
    (tmp_path / "token").write_text(tenant(cluster, namespace, WORKFLOWS, POD_LOGS)[1] + "\n")
    command = ("logs", workflow.name, "train", "--attempt", 1, "--server", guarded.url)
    assert "CAULK_TOKEN" in world.store.run(*command).stderr
    assert "Name a namespace" in world.store.run(*command, "--token-file", tmp_path / "token").stderr
    assert world.store.run(*command, "--token-file", tmp_path / "token", "-n", namespace).stdout == "mine-evidence\n"
