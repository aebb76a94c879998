"""A Helm release on a real API server. The test is the kubelet: it runs each container's command on this machine."""

import base64
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

from caulk.domain import times
from tests.chart.helm import helm
from tools.generate.chart_schema import CHART
from tools.lab.servers.cluster import resource_path
from tools.lab.servers.daemon import free_port
from tools.lab.servers.scripted import write_kubeconfig
from tools.lab.service import READY
from tools.lab.waiting import eventually

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
_STARTED = {"watcher": "listed", "worker": READY, "server": "the console is at", "webhook": "the webhook is listening"}
_VERSIONS = {"Deployment": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1"}


class Release:
    def __init__(self, cluster, caulk):
        self.cluster, self.caulk = cluster, caulk
        self.namespace, self.name = cluster.new_namespace(RESTRICTED), f"caulk-{secrets.token_hex(3)}"
        #: Addresses in the cluster, and those on this machine that stand for them.
        self.addresses = {}
        #: For each hook that ran: its arguments, and whether the webhook that fails closed was there before.
        self.jobs = []
        self._ports = {}

    def get(self, kind, suffix):
        path = resource_path(kind, self.namespace, f"{self.name}-{suffix}", api_version=_VERSIONS.get(kind))
        found = self.cluster.request("GET", path, ok=[404])
        return None if found.get("code") == 404 else found

    def secret(self, suffix):
        return (self.get("Secret", suffix) or {}).get("data")

    def fails_closed(self):
        return bool(self.cluster.get("MutatingWebhookConfiguration", None, f"{self.name}-queueing"))

    def install(self, values=None, *args):
        """Install or upgrade."""
        self._helm("upgrade", "--install", self.name, CHART, "--force-conflicts", *args, values=values or {})
        return self

    def uninstall(self):
        self._helm("uninstall", self.name, "--ignore-not-found")

    def _helm(self, *args, values=None):
        args, done = (*args, "--namespace", self.namespace, "--timeout", "2m"), set()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(helm, *args, values=values, kubeconfig=self.cluster.kubeconfig)
            while not running.done():
                if (job := self.get("Job", "release")) and job["metadata"]["uid"] not in done and not job["status"]:
                    done.add(job["metadata"]["uid"])
                    self._run_job(job)
                time.sleep(0.1)
            running.result()

    def _run_job(self, job):
        args, env = self.container(job)
        self.jobs.append((args, self.fails_closed()))
        done, now = self.caulk.run(*args, env=env), times.to_text(time.time())
        ends = ("FailureTarget", "Failed") if done.returncode else ("SuccessCriteriaMet", "Complete")
        status = {"startTime": now, "conditions": [{"type": end, "status": "True"} for end in ends]}
        status |= {"failed": 1} if done.returncode else {"succeeded": 1, "completionTime": now}
        path = resource_path("Job", self.namespace, job["metadata"]["name"], "status", api_version="batch/v1")
        self.cluster.request("PATCH", path, {"status": status}, "application/merge-patch+json")
        assert done.returncode == 0, done.stderr

    def token(self, account):
        path = resource_path("ServiceAccount", self.namespace, account, "token")
        return self.cluster.request("POST", path, {"spec": {}})["status"]["token"]

    def request_as(self, account, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token(account)}"}
        with urllib3.PoolManager(ca_certs=str(self.cluster.server.certificate), timeout=60) as pool:
            return pool.request(method, self.cluster.url + path, json=body, headers=headers)

    def container(self, workload):
        """Its command line and environment, with its volumes in a folder and its ports moved to loopback."""
        pod, folder = workload["spec"]["template"]["spec"], self.caulk.folder / workload["metadata"]["name"]
        (container,), env = pod["containers"], {}
        moved = dict(self.addresses)
        for mount in container["volumeMounts"]:
            (place := folder / mount["name"]).mkdir(parents=True, exist_ok=True)
            moved[mount["mountPath"]] = str(place)
            volume = next((each for each in pod["volumes"] if each["name"] == mount["name"]), {})
            for name, text in self._files(volume).items():
                (place / name).write_text(text)
        pattern = "|".join(map(re.escape, sorted(moved, key=len, reverse=True)))

        def resolved(text):
            return re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], re.sub(pattern, lambda at: moved[at[0]], text))

        for each in container.get("env", ()):
            source = each.get("valueFrom", {}).get("secretKeyRef")
            value = self._files({"secret": {"secretName": source["name"]}})[source["key"]] if source else each["value"]
            if value in [f":{port['containerPort']}" for port in container.get("ports", ())]:
                value = f"127.0.0.1:{self._ports.setdefault((container['name'], int(value[1:])), free_port())}"
            env[each["name"]] = resolved(value)
        if pod["automountServiceAccountToken"]:
            user, server = {"token": self.token(pod["serviceAccountName"])}, self.cluster.server
            env["KUBECONFIG"] = write_kubeconfig(folder / "kubeconfig", server.url, user, server.certificate)
        return [resolved(word) for word in container.get("args", ())], env

    def _files(self, volume):
        if "configMap" in volume:
            return self.cluster.get("ConfigMap", self.namespace, volume["configMap"]["name"])["data"]
        if "secret" in volume:
            data = self.cluster.get("Secret", self.namespace, volume["secret"]["secretName"])["data"]
            return {name: base64.b64decode(value).decode() for name, value in data.items()}
        return {}

    def start(self):
        """Run one pod of each Deployment, until its probes pass."""
        started = {}
        for component in _STARTED:
            if deployment := self.get("Deployment", component):
                args, env = self.container(deployment)
                started[component] = deployment, self.caulk.start(*args, env=env)
        for component, (deployment, process) in started.items():
            process.wait_for_log(_STARTED[component], 180)
            self._probe(deployment["spec"]["template"]["spec"]["containers"][0])
        if "webhook" in started:
            self._route_to_webhook()
        return self

    def _probe(self, container):
        numbers = {port["name"]: port["containerPort"] for port in container["ports"]}
        for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
            probe = container[kind]["httpGet"]
            port = self._ports[container["name"], numbers[probe["port"]]]
            url = f"{probe['scheme'].lower()}://127.0.0.1:{port}{probe['path']}"
            assert self._fetch(url).status == 200

    def _fetch(self, url, headers=None):
        trust = self.caulk.folder / f"{self.name}-webhook/tls/ca.crt"
        tls = {"ca_certs": str(trust), "server_hostname": f"{self.name}-webhook.{self.namespace}.svc"}
        with urllib3.PoolManager(timeout=60, **(tls if url.startswith("https") else {})) as pool:
            return pool.request("GET", url, headers=headers)

    def _route_to_webhook(self):
        """Nothing routes a Service here, so it becomes a name for loopback. Paths and certificates stay as they are."""
        spec = {"type": "ExternalName", "externalName": "127.0.0.1", "clusterIP": None, "clusterIPs": None}
        self.cluster.patch("Service", self.namespace, f"{self.name}-webhook", {"spec": spec})
        for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
            for obj in self.cluster.list(kind):
                if obj["metadata"]["name"].startswith(self.name):
                    for webhook in obj["webhooks"]:
                        webhook["clientConfig"]["service"]["port"] = self._ports["webhook", 9443]
                    self.cluster.request("PUT", resource_path(kind, None, obj["metadata"]["name"]), obj)

    def ask(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return self._fetch(f"http://127.0.0.1:{self._ports['server', 8484]}{path}", headers)

    def actions(self, rule):
        """The ledger as the server gives it to the admin."""
        answer = self.ask("/api/v1/actions?limit=1000", self.cluster.server.tokens["admin"])
        assert answer.status == 200, answer.data
        return [row for row in answer.json()["items"] if row["rule"] == rule]

    def await_action(self, rule, **fields):
        def found():
            return [row for row in self.actions(rule) if row.items() >= fields.items()]

        return eventually(found, 90, what=f"a row of {rule} with {fields}")[0]

    def reviews(self, webhook):
        text = self._fetch(f"http://127.0.0.1:{self._ports['webhook', 9090]}/metrics").data.decode()
        return sum(map(float, re.findall(rf'caulk_webhook_seconds_count{{.*webhook="{webhook}"}} (\S+)', text)))


def refusals(cluster):
    """How many requests the API server has refused for lack of a right, reads included."""
    text = cluster.request("GET", "/metrics")["message"]
    return sum(map(float, re.findall(r'^authorization_attempts_total{result="(?!allowed).*"} (\S+)', text, re.M)))
