"""A release as the chart deploys it: each pod is a process, and each Deployment rolls by itself."""

import io
import json
import os
import subprocess
import sys
import tarfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.bench.faults.rig import PATIENCE, WATCHER, WEBHOOK, Servers
from tests.support.driving.scraping import Monitor
from tools.lab.servers.cluster import resource_path
from tools.lab.servers.daemon import free_port, status_of
from tools.lab.servers.forwarder import Forwarder
from tools.lab.service import Process
from tools.lab.waiting import eventually

ROOT = Path(__file__).parents[3]
WORKER, SERVER = "worker", "server"
_VALUES = yaml.safe_load((ROOT / "charts/caulk/values.yaml").read_text())
REPLICAS = {role: _VALUES[role]["replicas"] for role in (WATCHER, WORKER, SERVER, WEBHOOK)}
#: As in the chart's `_processes.tpl`: a probe's period, `minReadySeconds`, and the webhook's `preStop`.
_PROBE_SECONDS = _MIN_READY_SECONDS = _PRE_STOP_SECONDS = 5
#: For a new pod to be scheduled and get its image. The releases work side by side for that much longer.
_PULL_SECONDS = 15
#: Kubernetes' default.
_GRACE_SECONDS = 30
_TRIM = """
import json, sys
from caulk_events.trim import Trimmer
json.dump([Trimmer()(obj["kind"], json.dumps(obj)) for obj in json.load(sys.stdin)], sys.stdout)
"""


class MissingError(Exception):
    """Git does not have the old release."""


def check_out(commit, folder):
    """Returns the variables under which this Python runs that commit's code."""
    try:
        done = subprocess.run(["git", "-C", ROOT, "archive", commit, "events", "worker"], capture_output=True)
    except FileNotFoundError:
        raise MissingError("git is not on PATH, and the old release comes from its history") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()
        raise MissingError(f"git has no commit {commit} here ({cause}). Use a full clone, or `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return {"PYTHONPATH": f"{folder}/events:{folder}/worker"}


class Replica(NamedTuple):
    role: str
    process: Process
    monitor: Monitor
    #: Of a webhook or a server.
    port: int

    def is_ready(self):
        assert self.process.poll() is None, f"a {self.role} exited:\n{self.process.log()}"
        if self.role == WEBHOOK:
            return "the webhook is listening" in self.process.log()
        if self.role == SERVER:
            return status_of(f"http://127.0.0.1:{self.port}/healthz") == 200
        return self.monitor.health("/readyz") == 200

    def work(self):
        """What a worker has done so far, by its own metrics."""
        stored = self.monitor.value("caulk_events_stored_total")
        rescued = self.monitor.value("caulk_actions_total", rule="resubmit", state="done")
        return Counter(stored=int(stored or 0), rescued=int(rescued or 0))


class Release(Servers):
    """It starts as the old one, which makes the store. The settings stay, so only the rules that both have act."""

    rules = ("resubmit", "cache", "metadata", "queueing")

    def __init__(self, old):
        self._old_env = old
        self.old, self.new = [], []
        #: What each old worker had done when it was told to stop.
        self.last_work = {}
        self.complaints = []

    def _deploy(self, stack):
        self._service = stack.enter_context(Forwarder(None))
        self._address = f"127.0.0.1:{self._service.port}"
        self._upgraded = self.registration(self._address)
        for obj in self.registration(self._address, self._old_env):
            self.cluster.create(obj)
        self.old += [self._start(role, self._old_env) for role, count in REPLICAS.items() for _ in range(count)]
        for replica in self.old:
            eventually(replica.is_ready, PATIENCE, what=f"an old {replica.role}")
        for replica in self.workers(self.old):
            replica.process.wait_for_log("caulk is ready", PATIENCE)
        self._service.target = next(each.port for each in self.old if each.role == WEBHOOK)

    def trimmed_by_the_old(self, objects):
        command, env = [sys.executable, "-c", _TRIM], os.environ | self._old_env
        return json.loads(subprocess.check_output(command, input=json.dumps(objects).encode(), env=env))

    @staticmethod
    def workers(replicas):
        return [each for each in replicas if each.role == WORKER]

    def _start(self, role, env=None):
        monitor, port = Monitor(), free_port()
        command = {WATCHER: ["watch"], WORKER: ["work"], SERVER: ["serve"], WEBHOOK: self.webhook_command}[role]
        addresses = dict.fromkeys(("CAULK_WEBHOOK_ADDRESS", "CAULK_SERVE_ADDRESS"), f"127.0.0.1:{port}")
        process = self.caulk.start(*command, env=(env or {}) | addresses | {"CAULK_METRICS_ADDRESS": monitor.address})
        self.running[f"{role} {process.pid}"] = process
        return Replica(role, process, monitor, port)

    def upgrade(self):
        """Helm applies the new registration and all the Deployments at once."""
        for obj in self._upgraded:
            name = obj["metadata"]["name"]
            if live := self.cluster.get(obj["kind"], None, name):
                path = resource_path(obj["kind"], None, name)
                self.cluster.request("PUT", path, obj | {"metadata": live["metadata"]})
            else:
                self.cluster.create(obj)
        with ThreadPoolExecutor(len(REPLICAS) + len(self.old)) as pool:
            rolling = [pool.submit(self._roll, role, pool) for role in REPLICAS]
            for ending in [ending for each in rolling for ending in each.result()]:
                ending.result()

    def _roll(self, role, pool):
        """With `maxSurge: 1` and `maxUnavailable: 0`. A pod that is ending does not hold the next one up."""
        endings = []
        for old in (each for each in self.old if each.role == role):
            time.sleep(_PULL_SECONDS)
            self.new.append(new := self._start(role))
            deadline = time.monotonic() + PATIENCE
            while not new.is_ready():
                assert time.monotonic() < deadline, f"a new {role} never got ready:\n{new.process.log()}"
                time.sleep(_PROBE_SECONDS)
            if role == WEBHOOK:
                self._service.target = new.port
            time.sleep(_MIN_READY_SECONDS)
            endings.append(pool.submit(self._end, old))
        return endings

    def _end(self, old):
        if old.role == WORKER:
            self.last_work[old] = old.work()
        elif old.role == SERVER and (status := status_of(f"http://127.0.0.1:{old.port}/api/v1/workflows")) != 200:
            self.complaints.append(f"the old server answered {status} on the new store")
        elif old.role == WEBHOOK:
            time.sleep(_PRE_STOP_SECONDS)
        del self.running[f"{old.role} {old.process.pid}"]
        if old.process.poll() is not None:
            self.complaints.append(f"an old {old.role} exited before it was replaced")
        elif code := old.process.stop(_GRACE_SECONDS):
            self.complaints.append(f"an old {old.role} exited with {code}")
