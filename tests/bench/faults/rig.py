"""caulk's processes, each on its own, on servers that are there to be broken."""

import threading
from contextlib import ExitStack, suppress

import yaml
from redis import RedisError

from caulk.store.database import Database
from caulk_events.stream import FENCE
from tests.bench.faults.witness import Witness
from tests.support.driving import live, tables
from tools.lab.servers import certificates
from tools.lab.servers.cluster import Cluster
from tools.lab.servers.daemon import free_port
from tools.lab.servers.stores import Postgres, Redis
from tools.lab.service import Caulk
from tools.lab.waiting import eventually

#: How long anything may take to recover, on a busy machine.
PATIENCE = 300
WATCHER, WEBHOOK = "watcher", "webhook"
#: With two on the rescue lane, one takes over the pass that the other is frozen in.
WORKERS = {"intake": "intake", "reconcile": "reconcile", "rescue-1": "rescue", "rescue-2": "rescue"}


class GatedCluster(Cluster):
    """Whoever holds `gate` can kill the API server with no write of the traffic's in doubt."""

    def __init__(self):
        super().__init__()
        self.gate = threading.RLock()
        self.server.extra_args = ["--storage-media-type=application/json"]

    def request(self, *args, **options):
        with self.gate:
            return super().request(*args, **options)


class Rig:
    def __enter__(self):
        with ExitStack() as stack:
            self.cluster = stack.enter_context(GatedCluster())
            self.witness = stack.enter_context(Witness(self.cluster.etcd))
            self.postgres, self.redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            self.redis_client = stack.enter_context(self.redis.client(socket_timeout=PATIENCE, retry=None))
            self.database = Database(url := self.postgres.create_database())
            stack.callback(self.database.engine.dispose)
            self.database.migrate()
            env = {
                "CAULK_DATABASE_URL": url,
                "CAULK_REDIS_URL": self.redis.url,
                "CAULK_ACT": "resubmit",
                "CAULK_WATCH_SECONDS": 3,
                "CAULK_SWEEP_SECONDS": 5,
                "CAULK_WEBHOOK_SECRET": "a-secret-for-the-tests",
                "CAULK_WEBHOOK_ADDRESS": (address := f"127.0.0.1:{free_port()}"),
            }
            self.kubeconfig = self.cluster.user(live.ACT)
            self.caulk = stack.enter_context(Caulk(self.kubeconfig, env))
            certificate, key = certificates.self_signed(self.caulk.folder)
            self._webhook = ["webhook", "--webhook-cert-file", certificate, "--webhook-key-file", key]
            for obj in yaml.safe_load_all(
                self.caulk.run(*self._webhook, "--print-registration", f"https://{address}").stdout
            ):
                self.cluster.create(obj)
            self.running = {role: self.start(role) for role in (WATCHER, WEBHOOK, *WORKERS)}
            for role in (WEBHOOK, *WORKERS):
                self.await_ready(role)
            eventually(lambda: len(tables.rows(self.database, "gaps")) == 3, PATIENCE, what="the first lists")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, role):
        commands = {WATCHER: ["watch"], WEBHOOK: self._webhook}
        return self.caulk.start(*(commands.get(role) or ["work", "--lane", WORKERS[role]]))

    def await_ready(self, role):
        self.running[role].wait_for_log("the webhook is listening" if role == WEBHOOK else "working", PATIENCE)

    def leader(self):
        """The leading watcher's token, if there is one and Redis tells."""
        with suppress(RedisError):
            return self.redis_client.get(FENCE)
        return None
