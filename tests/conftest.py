import os
import shutil

import pytest
from hypothesis import HealthCheck, settings
from structlog.testing import capture_logs

from caulk import telemetry
from caulk.runtime import collector
from tests.support.driving.offline import opened
from tests.support.driving.serving import World
from tools.lab.servers.cluster import Cluster
from tools.lab.servers.daemon import THRIFTY_GO
from tools.lab.servers.kubelet_logs import LogKubelet
from tools.lab.servers.s3 import Seaweed
from tools.lab.servers.stores import Mysql, Postgres, Redis
from tools.lab.service import Caulk

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=50,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_configure():
    collector.relax()
    os.environ.update(THRIFTY_GO | dict(os.environ))


def pytest_collection_finish():
    collector.settle()


@pytest.fixture(scope="session")
def cluster():
    """Shared by the tests of a worker: stay in `namespace`, and make a `Cluster` of your own to break one."""
    with Cluster() as running:
        yield running


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()


@pytest.fixture
def redis_server():
    with Redis() as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session")
def mysql():
    with Mysql() as running:
        yield running


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    """To copy, since migrating a store takes longer than most tests."""
    with opened(f"sqlite:///{(path := tmp_path_factory.mktemp('migrated') / 'caulk.db')}"):
        return path


@pytest.fixture(scope="session")
def migrated_postgresql(postgres):
    with opened(url := postgres.create_database()):
        return url


@pytest.fixture
def sqlite_url(migrated_sqlite, tmp_path):
    return f"sqlite:///{shutil.copy(migrated_sqlite, tmp_path / 'caulk.db')}"


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """Of a store with its tables, and no rows."""
    if request.param == "sqlite":
        return request.getfixturevalue("sqlite_url")
    return request.getfixturevalue("postgres").create_database(request.getfixturevalue("migrated_postgresql"))


@pytest.fixture(params=["sqlite", "postgresql"])
def blank_database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'caulk.db'}"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def caulk(request):
    """The command. It is the admin of `cluster` if the test uses that fixture, and else has no cluster."""
    kubeconfig = request.getfixturevalue("cluster").kubeconfig if "cluster" in request.fixturenames else None
    with Caulk(kubeconfig) as command:
        yield command


@pytest.fixture
def store(migrated_sqlite, tmp_path):
    with opened(f"sqlite:///{shutil.copy(migrated_sqlite, tmp_path / 'store.db')}") as empty:
        yield empty


@pytest.fixture
def each_store(database_url):
    """On SQLite and on PostgreSQL."""
    with opened(database_url) as empty:
        yield empty


@pytest.fixture(scope="session")
def world(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    with (
        Seaweed() as s3,
        LogKubelet(cluster, folder) as kubelet,
        opened(f"sqlite:///{folder / 'store.db'}") as store,
        Caulk(cluster.kubeconfig) as caulk,
    ):
        world = World(cluster, kubelet, s3, store, caulk)
        yield world
        assert "Traceback" not in caulk.logs()


@pytest.fixture(autouse=True)
def _no_metadata_service(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def apart_from_this_machine(monkeypatch, tmp_path):
    """A command in this process must neither find the developer's own service nor take over pytest's logging."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setattr(telemetry, "configure_logs", lambda *_: None)
    with capture_logs():
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    command = getattr(item, "funcargs", {}).get("caulk")
    if report.failed and call.when == "call" and isinstance(command, Caulk):
        report.sections.append(("caulk's logs", command.logs()))
    return report
