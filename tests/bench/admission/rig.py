"""Both webhook servers, and one heat of requests through either."""

import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from caulk.admission import registration
from caulk.app import APP
from caulk.store.database import Database
from tests.bench import latency
from tests.support.driving.scraping import Monitor
from tools.lab.servers import certificates
from tools.lab.servers.cluster import Cluster
from tools.lab.servers.daemon import free_port
from tools.lab.servers.stores import Redis
from tools.lab.service import READY, Caulk, Process
from tools.lab.waiting import eventually

#: So many requests go first, and are not counted.
WARM_UP = 20
_NAME = "admission-bench"


class Heat(NamedTuple):
    seconds: list[float]
    #: For each request: the API server's own measure of its wait for the webhooks, and their server's CPU.
    waited: float
    cpu: float
    #: The part of the answers that had the expected outcome.
    as_expected: float


class Rig:
    def __init__(self, stack):
        self.cluster, redis = stack.enter_context(Cluster()), stack.enter_context(Redis())
        certificate, key = certificates.self_signed(Path(stack.enter_context(TemporaryDirectory())))
        self._ports, self._monitor = {"caulk": free_port(), "nothing": free_port()}, Monitor()
        url = f"sqlite:///{certificate.parent}/caulk.db"
        settings = {"redis_url": redis.url, "database_url": url, "webhook_secret": "a-secret-for-the-benchmark"}
        self._caulk = stack.enter_context(Caulk(self.cluster.kubeconfig, _variables(settings)))
        rules = {"act": "all,queueing", "cache_serve": "true", "avoid_bad_hosts": "true"}
        self._env = _variables(
            {
                **rules,
                "webhook_address": f"127.0.0.1:{self._ports['caulk']}",
                "webhook_cert_file": certificate,
                "webhook_key_file": key,
            }
        )
        webhook = self._caulk.start("webhook", "--metrics-address", self._monitor.address, env=self._env)
        script = [sys.executable, Path(__file__).with_name("nothing.py"), self._ports["nothing"], certificate, key]
        nothing = Process(list(map(str, script)), os.environ, certificate.parent / "nothing.log")
        stack.callback(nothing.kill)
        self._settings = APP.settings(**settings, **rules)
        self._endpoint = registration.Endpoint("https://SERVER", certificate.read_bytes())
        self._pids = {
            "caulk": webhook.wait_for_log("the webhook is listening", latency.PATIENCE).pid,
            "nothing": nothing.wait_for_log("running on", latency.PATIENCE).pid,
        }
        self.database = Database(url)

    def start_workers(self, namespace):
        service = self._caulk.start("run", "-n", namespace, "--act", "resubmit", "--serve-address", "127.0.0.1:0")
        service.wait_for_log(READY, latency.PATIENCE).wait_for_log("the console is at", latency.PATIENCE)

    def register(self, server, routes, namespace, probe):
        """In place of the last. It is in force once the API server has called it for `probe()`."""
        configurations = registration.objects(APP, self._settings, self._endpoint, together=routes)
        for kind in {each["kind"] for each in configurations}:
            self.cluster.delete(kind, None, _NAME)
        every = ((each["kind"], hook) for each in configurations for hook in each["webhooks"])
        chosen = [(kind, hook) for kind, hook in every if hook["name"].partition(".")[0] in routes]
        hooks = []
        for _, hook in chosen:
            url = hook["clientConfig"]["url"].replace("SERVER", f"127.0.0.1:{self._ports[server]}")
            own = {"name": f"{namespace}.{hook['name']}", "clientConfig": hook["clientConfig"] | {"url": url}}
            hooks.append(
                hook | own | {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
            )
        self.cluster.create({"kind": chosen[0][0], "metadata": {"name": _NAME}, "webhooks": hooks})
        eventually(lambda: probe() and self._calls(namespace, "count"), latency.PATIENCE, what="the registration")

    def heat(self, server, outcomes, namespace, act, items, per_second):
        """`outcomes` has the one to expect of each route."""

        def totals():
            answers = (
                self._monitor.value("caulk_webhook_seconds_count", webhook=r, outcome=o) for r, o in outcomes.items()
            )
            counted = sum(filter(None, answers)) if server == "caulk" else self._calls(namespace, "count")
            return self._calls(namespace, "sum"), counted / len(outcomes)

        latency.paced(act, items[:WARM_UP], per_second / 4)
        before, spent = totals(), latency.cpu_seconds([self._pids[server]])
        seconds = latency.paced(act, items[WARM_UP:], per_second)
        cpu = (latency.cpu_seconds([self._pids[server]]) - spent) / len(seconds)
        waited, as_expected = ((end - start) / len(seconds) for start, end in zip(before, totals(), strict=True))
        return Heat(seconds, waited, cpu, as_expected)

    def _calls(self, namespace, total):
        pattern = rf'apiserver_admission_webhook_admission_duration_seconds_{total}{{name="{namespace}\..*}} (\S+)'
        return sum(map(float, re.findall(pattern, self.cluster.request("GET", "/metrics")["message"])))


def _variables(settings):
    return {f"CAULK_{name.upper()}": value for name, value in settings.items()}
