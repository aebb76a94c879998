"""`caulk run` and `caulk webhook`, registered with a real API server as the docs say."""

import json
import re

import urllib3
import yaml

from tools.lab.builders import Pod, Workflow
from tools.lab.servers import certificates
from tools.lab.servers.cluster import resource_path, writable_status
from tools.lab.servers.daemon import free_port
from tools.lab.service import READY
from tools.lab.waiting import eventually

SECRET = "a-secret-for-the-tests"


class Admission:
    """It covers one namespace of its own. Use as a context manager."""

    def __init__(self, cluster, caulk, redis_url):
        self.cluster, self.caulk, self.namespace = cluster, caulk, cluster.new_namespace()
        self.certificate, key = certificates.self_signed(caulk.folder)
        self.port, self._webhook_metrics, self._run_metrics = free_port(), free_port(), free_port()
        self._registered = []
        settings = {
            "redis_url": redis_url,
            "namespaces": self.namespace,
            "act": "resubmit",
            "resubmit_pods": "all",
            "avoid_bad_hosts": "true",
            "webhook_secret": SECRET,
            "webhook_address": f"127.0.0.1:{self.port}",
        }
        caulk.env |= {f"CAULK_{name.upper()}": value for name, value in settings.items()}
        self._files = ["--webhook-cert-file", self.certificate, "--webhook-key-file", key]

    def __enter__(self):
        run = self.caulk.start("run", "--metrics-address", f"127.0.0.1:{self._run_metrics}")
        printed = self.caulk.run("webhook", "--print-registration", f"https://127.0.0.1:{self.port}", *self._files)
        self._registered = [self.cluster.create(obj) for obj in yaml.safe_load_all(printed.stdout)]
        self.start_webhook()
        run.wait_for_log(READY, 120)
        return self

    def __exit__(self, *_):
        for obj in self._registered:
            self.cluster.delete(obj["kind"], None, obj["metadata"]["name"])

    def start_webhook(self):
        self.webhook = self.caulk.start(
            "webhook", *self._files, "--metrics-address", f"127.0.0.1:{self._webhook_metrics}"
        )
        self.webhook.wait_for_log("the webhook is listening", 120)
        probe = Pod(self.workflow(f"probe-{self.webhook.pid}")).create(self.cluster)
        eventually(lambda: self.is_reviewed(probe.lost_in_init()), 60, what="the API server to call the webhook")

    def workflow(self, name):
        return Workflow(name, self.namespace).node().create(self.cluster)

    def is_reviewed(self, pod):
        """Report the pod's status as a dry run, and say whether the API server asked the webhook."""
        before = self.answers("passed")
        patch = [{"op": "replace", "path": "/status", "value": writable_status(pod.obj["status"])}]
        path = resource_path("Pod", pod.namespace, pod.name, "status") + "?dryRun=All"
        self.cluster.request("PATCH", path, patch, "application/json-patch+json")
        return self.answers("passed") > before

    def answers(self, outcome):
        pattern = rf'caulk_webhook_seconds_count{{outcome="{outcome}",webhook="hold"}} (\S+)'
        return sum(map(float, re.findall(pattern, _scrape(self._webhook_metrics))))

    def metrics(self):
        return _scrape(self._run_metrics)

    def versions_of(self, pod):
        """What a watcher sees of a deleted pod after its creation."""
        query = f"?watch=1&timeoutSeconds=60&resourceVersion={pod.obj['metadata']['resourceVersion']}"
        server, seen = self.cluster.server, []
        with urllib3.PoolManager(ca_certs=str(server.certificate)) as pool:
            url = server.url + resource_path("Pod", pod.namespace) + query
            headers = {"Authorization": f"Bearer {server.tokens['admin']}"}
            with pool.request("GET", url, headers=headers, preload_content=False) as response:
                for event in map(json.loads, response):
                    if event["object"]["metadata"]["uid"] == pod.uid:
                        seen.append(event["object"])
                        if event["type"] == "DELETED":
                            return seen
        raise AssertionError(f"{pod.name} was not deleted")

    def ask(self, method, path, body=None, trusting=None):
        with urllib3.PoolManager(ca_certs=str(trusting or self.certificate), retries=False, timeout=30) as pool:
            return pool.request(method, f"https://127.0.0.1:{self.port}{path}", body=body)


def _scrape(port):
    return urllib3.request("GET", f"http://127.0.0.1:{port}/metrics", timeout=30).data.decode()
