"""caulk's processes, each on its own, on servers that are there to be broken."""

import os
import shutil
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml
from redis import RedisError

from caulk.store.database import Database
from caulk_events import argo
from caulk_events.kueue import WORKLOAD
from caulk_events.stream import FENCE
from tests.bench import report
from tests.bench.faults.witness import Witness
from tests.support.driving import tables
from tools.lab.servers import certificates, kueue
from tools.lab.servers.cluster import Cluster, resource_path
from tools.lab.servers.daemon import THRIFTY_GO, free_port
from tools.lab.servers.kfp_server import KfpServer
from tools.lab.servers.stores import Postgres, Redis
from tools.lab.service import Caulk
from tools.lab.waiting import eventually

#: How long anything may take to recover, on a busy machine.
PATIENCE = 600
RULES = ("resubmit", "retry", "cache", "metadata", "queueing", "recover")
WATCHED = (*argo.KINDS, WORKLOAD)
WATCHER, WEBHOOK = "watcher", "webhook"
#: With two on the rescue lane, one takes over the pass that the other is frozen in.
WORKERS = {"intake": "intake", "reconcile": "reconcile", "rescue-1": "rescue", "rescue-2": "rescue"}


class GatedCluster(Cluster):
    def __init__(self):
        super().__init__()
        self._gate, self._under_way, self._is_shut = threading.Condition(), 0, False
        self.server.extra_args = ["--storage-media-type=application/json"]
        for daemon in (self.etcd, self.server):
            daemon.popen_options["env"] = os.environ | THRIFTY_GO

    def request(self, *args, **options):
        with self._gate:
            self._gate.wait_for(lambda: not self._is_shut)
            self._under_way += 1
        try:
            return super().request(*args, **options)
        finally:
            with self._gate:
                self._under_way -= 1
                self._gate.notify_all()

    def restart(self):
        """Kill the API server and start it again, with no write of the traffic's in doubt."""
        with self._shut():
            self.kill()
            self.start()
            paths = [f"{resource_path(kind)}?limit=1" for kind in WATCHED]
            eventually(lambda: all(self.server.send("GET", path).status == 200 for path in paths), PATIENCE)

    @contextmanager
    def _shut(self):
        with self._gate:
            self._is_shut = True
            self._gate.wait_for(lambda: not self._under_way)
        try:
            yield
        finally:
            with self._gate:
                self._is_shut = False
                self._gate.notify_all()


def rights():
    """All that the chart can grant to the watcher, the workers and the webhook."""
    declared = yaml.safe_load((Path(__file__).parents[3] / "charts/caulk/files/features.yaml").read_text())["rights"]
    return [
        {"apiGroups": [group], "resources": [resource], "verbs": right["verbs"]}
        for right in declared
        if right["component"] in (WATCHER, WEBHOOK, "worker")
        for resource, _, group in (each.partition(".") for each in right["resources"])
    ]


class Servers:
    """All that caulk talks to. A subclass starts caulk, and keeps its processes in `running`."""

    rules = RULES

    def __enter__(self):
        with ExitStack() as stack:
            self.cluster = stack.enter_context(GatedCluster())
            kueue.install(self.cluster)
            self.kfp = stack.enter_context(KfpServer(self.cluster))
            self.witness = stack.enter_context(Witness(self.cluster.etcd))
            self.postgres, self.redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            self.redis_client = stack.enter_context(self.redis.client(socket_timeout=PATIENCE, retry=None))
            self.database = Database(url := self.postgres.create_database())
            stack.callback(self.database.engine.dispose)
            env = {
                "CAULK_DATABASE_URL": url,
                "CAULK_REDIS_URL": self.redis.url,
                "CAULK_ACT": ",".join(self.rules),
                "CAULK_AVOID_BAD_HOSTS": "true",
                "CAULK_CACHE_SERVE": "true",
                "CAULK_KFP_URL": self.kfp.url,
                "CAULK_WEBHOOK_SECRET": "a-secret-for-the-tests",
            }
            self.kubeconfig = self.cluster.user(rights())
            self.caulk = stack.enter_context(Caulk(self.kubeconfig, env))
            certificate, key = certificates.self_signed(self.caulk.folder)
            self.webhook_command = ["webhook", "--webhook-cert-file", certificate, "--webhook-key-file", key]
            self.running = {}
            self._deploy(stack)
            eventually(lambda: len(tables.rows(self.database, "gaps")) == len(WATCHED), PATIENCE, what="every list")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _deploy(self, stack):
        raise NotImplementedError

    def registration(self, address, env=None):
        command = (*self.webhook_command, "--print-registration", f"https://{address}")
        printed = self.caulk.run(*command, env=env, timeout=PATIENCE)
        assert printed.returncode == 0, printed.stderr
        return list(yaml.safe_load_all(printed.stdout))

    def keep_logs(self):
        folder = shutil.copytree(self.caulk.folder, tempfile.mkdtemp(prefix="caulk-logs-"), dirs_exist_ok=True)
        report.progress(f"caulk's logs are in {folder}")


class Rig(Servers):
    def _deploy(self, _stack):
        self.database.migrate()
        address = f"127.0.0.1:{free_port()}"
        self.caulk.env |= {"CAULK_WATCH_SECONDS": 3, "CAULK_SWEEP_SECONDS": 5, "CAULK_WEBHOOK_ADDRESS": address}
        for obj in self.registration(address):
            self.cluster.create(obj)
        self.running = {role: self.start(role) for role in (WATCHER, WEBHOOK, *WORKERS)}
        for role in (WEBHOOK, *WORKERS):
            self.await_ready(role)

    def start(self, role):
        commands = {WATCHER: ["watch"], WEBHOOK: self.webhook_command}
        return self.caulk.start(*(commands.get(role) or ["work", "--lane", WORKERS[role]]))

    def await_ready(self, role):
        self.running[role].wait_for_log("the webhook is listening" if role == WEBHOOK else "working", PATIENCE)

    def leader(self):
        """The leading watcher's token, if there is one and Redis tells."""
        with suppress(RedisError):
            return self.redis_client.get(FENCE)
        return None
