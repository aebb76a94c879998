"""Which stores and keys are read."""

import json

import psycopg
import pytest

from caulk.features.logs.logic.archives import OUTSIDE, S3Store, locate
from tests.support.driving.serving import Server, archived
from tools.lab.builders import Workflow
from tools.lab.servers.argo_programs import ArgoServer, install_other_crds
from tools.lab.servers.daemon import free_port
from tools.lab.servers.s3 import BUCKET
from tools.lab.servers.scripted import Scripted


def quoting(world, namespace, outputs, **repository):
    workflow = world.workflow(namespace, **repository).node("train", "Succeeded", outputs=outputs)
    world.see(workflow)
    return workflow


def test_a_store_that_the_operator_did_not_name_is_never_contacted(world, namespace, tmp_path):
    with Scripted(lambda _query: [b"secret"], tmp_path) as other:
        endpoint = f"127.0.0.1:{other._server.server_port}"
        world.s3.put(key := f"{namespace}/main.log", b"in the named store")
        for outputs, words in [
            (archived(key, endpoint=endpoint, bucket=BUCKET, insecure=True), "not among caulk's s3_stores"),
            (archived(key, endpoint=world.s3.endpoint, bucket="other"), "not among caulk's s3_stores"),
            (archived("", kind="http", url=f"http://{endpoint}/main.log"), "its archive is at a URL"),
        ]:
            done = world.logs(quoting(world, namespace, outputs), "train", argo_server_url=f"http://{endpoint}")
            assert done.stdout == ""
            assert words in done.stderr
        workflow = quoting(world, namespace, archived(key), endpoint=endpoint)
        done = world.logs(workflow, "train", s3_stores=[world.s3.store(known_as=[endpoint])])
        assert done.stdout == "in the named store"
        assert other.queries == []


@pytest.mark.parametrize(
    "key",
    [
        "victim/main.log",
        "{}-2/main.log",
        "{}/../victim/main.log",
        "{}/%2e%2e/victim/main.log",
        "{}/..\\victim/main.log",
    ],
)
def test_a_key_prefix_confines_a_namespace(world, namespace, key):
    stores = [world.s3.store(key_prefix="{namespace}/")]
    for each in ("victim", f"{namespace}-2", namespace):
        world.s3.put(f"{each}/main.log", each.encode())
    own = quoting(world, namespace, archived(f"{namespace}/main.log"))
    assert world.logs(own, "train", s3_stores=stores).stdout == namespace
    done = world.logs(quoting(world, namespace, archived(key.format(namespace))), "train", s3_stores=stores)
    assert done.stdout == ""
    assert OUTSIDE in done.stderr


@pytest.mark.parametrize(
    "prefix", [{"key_prefix": "{namespace}"}, {"key_prefix": "{namespace}-logs/"}, {"key_prefixes": {"a": "team-a"}}]
)
def test_a_prefix_that_would_cover_a_neighbour_is_refused(world, prefix):
    done = world.command("workflows", s3_stores=[world.s3.store(**prefix)])
    assert done.exit_code == 2
    assert "would cover another's" in done.stderr


@pytest.mark.parametrize("lines", [[], [b"short\n"] * 50_000, [bytes([65 + n]) * 9000 + b"\n" for n in range(9)]])
def test_a_tail_of_an_archive_is_exact_whatever_the_length_of_its_lines(world, namespace, lines):
    workflow = quoting(world, namespace, world.archive(Workflow("run", namespace), "train", b"".join(lines)))
    for count in (0, 3, 100_000):
        done = world.logs(workflow, "train", "--tail", count)
        assert (done.exit_code, done.stdout_bytes) == (0, b"".join(lines[-count:] if count else []))


def test_a_store_that_refuses_or_is_down_is_named_as_the_reason(world, namespace, tmp_path):
    workflow = quoting(world, namespace, world.archive(Workflow("run", namespace), "train", b"log"))
    (tmp_path / "wrong").write_text("wrong")
    for change, words in [
        ({"secret_key_file": str(tmp_path / "wrong")}, "store answered SignatureDoesNotMatch"),
        ({"secret_key_file": str(tmp_path / "missing")}, "cannot be read (FileNotFoundError)"),
        ({"url": f"http://127.0.0.1:{free_port()}", "known_as": [world.s3.endpoint]}, "cannot be read"),
    ]:
        assert words in world.logs(workflow, "train", s3_stores=[world.s3.store(**change)]).stderr
    assert "needs s3_stores" in world.logs(workflow, "train", s3_stores=[]).stderr


@pytest.mark.parametrize(
    ("endpoint", "is_the_store"),
    [
        ("seaweedfs.kubeflow:9000", True),
        ("seaweedfs.kubeflow.svc:9000", True),
        ("seaweedfs.kubeflow.svc.cluster.local:9000", True),
        ("seaweedfs.kubeflow.svc.corp.example:9000", True),
        ("seaweedfs.kubeflow.svc:9001", False),
        ("seaweedfs.tenant.svc:9000", False),
        ("seaweedfs.kubeflow.svcs:9000", False),
        ("seaweedfs.kubeflow.example:9000", False),
    ],
)
@pytest.mark.parametrize("host", ["seaweedfs.kubeflow", "seaweedfs.kubeflow.svc.cluster.local"])
def test_a_service_is_known_by_each_of_its_spellings(host, endpoint, is_the_store):
    assert S3Store(url=f"http://{host}:9000", buckets=["b"]).is_at(endpoint) == is_the_store


def test_a_store_that_is_named_exactly_comes_first():
    stores = [S3Store(url=f"http://s3.data.svc.{domain}", buckets=["b"]) for domain in ("east", "west")]
    assert locate({"endpoint": "s3.data.svc.west", "bucket": "b", "key": "k"}, "a", stores).store == stores[1]


@pytest.fixture
def run(world, cluster, namespace, tmp_path):
    """Makes a workflow named `run`, whose log Argo Server can read."""
    install_other_crds(cluster)
    keys = {name: (world.s3.folder / name).read_text().strip() for name in ("accessKey", "secretKey")}
    cluster.create({"kind": "Secret", "metadata": {"name": "s3", "namespace": namespace}, "stringData": keys})
    secrets = {f"{name}Secret": {"name": "s3", "key": name} for name in keys}
    (tmp_path / "token").write_text(cluster.server.tokens["admin"])

    def run(folder):
        world.s3.put(key := f"{namespace}/{folder}/main.log", f"one\n{folder}\n".encode())
        workflow = world.workflow(namespace, insecure=True, region="us-east-1", **secrets)
        workflow = workflow.spec(templates=[{"name": "step"}]).node("train", "Succeeded", outputs=archived(key))
        world.see(workflow := workflow.create(cluster))
        return workflow

    return run


def test_argo_server_reads_the_archive_but_never_a_namesakes(world, cluster, namespace, run, tmp_path):
    with ArgoServer(cluster, namespace) as argo:
        settings = {"s3_stores": [], "argo_server_url": argo.url, "argo_server_token_file": str(tmp_path / "token")}
        old = run("old")
        done = world.logs(old, "train", **settings)
        assert done.stdout == "one\nold\n", done.stderr
        cluster.delete("Workflow", namespace, "run")
        assert world.logs(run("new"), "train", "--tail", 1, **settings).stdout == "new\n"
        done = world.logs(old, "train", **settings)
        assert done.stdout == ""
        assert "its archive cannot be read: Argo Server answered" in done.stderr


def test_the_console_shows_a_log_from_argo_server(world, cluster, namespace, run, tmp_path):
    with ArgoServer(cluster, namespace) as argo:
        settings = {"s3_stores": [], "argo_server_url": argo.url, "argo_server_token_file": str(tmp_path / "token")}
        server = Server(world.caulk, **world.settings | settings)
        page = server.get(f"/runs/{run('shown').uid}/log", task="train").text
        server.process.stop()
    assert "one\nshown\n</pre>" in page


def test_a_deleted_workflows_log_is_found_through_argos_own_archive(world, cluster, namespace, run, postgres, tmp_path):
    login = {"user": "caulk", "password": postgres.password}
    cluster.create({"kind": "Secret", "metadata": {"name": "sql", "namespace": namespace}, "stringData": login})
    url, old = postgres.create_database(), run("old")
    with psycopg.connect(url) as sql:  # only the columns that Argo Server reads
        sql.execute(
            "CREATE TABLE argo_archived_workflows AS SELECT %s::text uid, %s::text namespace, %s::json workflow, "
            "'run' AS name, 'default' clustername, '' instanceid, now() startedat",
            [old.uid, namespace, json.dumps(old.labelled({"archived": "true"}).obj)],
        )
    database = {"host": "127.0.0.1", "port": postgres.port, "database": url.rpartition("/")[2], "tableName": "nodes"}
    database |= {"userNameSecret": {"name": "sql", "key": "user"}, "passwordSecret": {"name": "sql", "key": "password"}}
    database |= {"ssl": True, "sslMode": "disable"}
    with ArgoServer(cluster, namespace, {"persistence": {"postgresql": database}}) as argo:
        settings = {"s3_stores": [], "argo_server_url": argo.url, "argo_server_token_file": str(tmp_path / "token")}
        cluster.delete("Workflow", namespace, "run")
        done = world.logs(old, "train", **settings)
        assert done.stdout == "one\nold\n", done.stderr
        run("new")
        assert world.logs(old, "train", **settings).stdout == "one\nold\n"
