"""The etcd and kube-apiserver processes behind a `Cluster`."""

import base64
import json
import secrets
import threading

import urllib3

from tools.lab import binaries
from tools.lab.servers import certificates
from tools.lab.servers.daemon import Daemon, free_port, status_of

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}


class Etcd(Daemon):
    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self._compacting = threading.Lock()  # etcd refuses a compaction that a later one has overtaken

    def command(self):
        return [
            binaries.find("etcd"),
            "--data-dir=data",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster=default={self.peer_url}",
            "--unsafe-no-fsync",
            "--logger=zap",
            "--log-level=error",
        ]

    def answers(self):
        return status_of(f"{self.url}/health") == 200

    def compact(self):
        # A watch from version N needs revision N + 1, so it takes two more for the newest version to expire.
        with self._compacting:
            self.touch()
            self.call("compaction", {"revision": self.touch(), "physical": True})

    def touch(self):
        """Write a key that means nothing, and return the revision of that write."""
        return int(self.call("put", {"key": base64.b64encode(b"/filler").decode()})["header"]["revision"])

    def call(self, method, body):
        response = urllib3.request("POST", f"{self.url}/v3/kv/{method}", json=body, timeout=30)
        if response.status != 200:
            raise RuntimeError(f"etcd answered {response.status} to {method}: {response.data.decode()}")
        return response.json()


class ApiServer(Daemon):
    def __init__(self, etcd):
        super().__init__()
        self.etcd = etcd
        self.extra_args = []
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate, self.key = certificates.self_signed(self.folder)
        self.audit_log = self.folder / "audit.log"
        # The token file is read once, so users are made in advance, without rights.
        self.tokens = {name: secrets.token_hex(16) for name in ["admin", *(f"user-{n}" for n in range(1000))]}
        (self.folder / "tokens.csv").write_text(
            "".join(
                f"{token},{name},{name}{',system:masters' if name == 'admin' else ''}\n"
                for name, token in self.tokens.items()
            )
        )
        (self.folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        self._pool = urllib3.PoolManager(ca_certs=str(self.certificate), retries=False, timeout=60, maxsize=8)

    def command(self):
        return [
            binaries.find("kube-apiserver"),
            f"--etcd-servers={self.etcd.url}",
            # etcd 3.4.16 lacks the watch-progress requests that the watch cache depends on.
            "--watch-cache=false",
            "--etcd-compaction-interval=0",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self.key}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--service-account-issuer={self.url}",
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            # No controller manager runs, so no namespace gets its default service account.
            "--disable-admission-plugins=ServiceAccount",
            "--audit-policy-file=audit.json",
            f"--audit-log-path={self.audit_log}",
            "--audit-log-maxsize=10000",
            *self.extra_args,
        ]

    def answers(self):
        try:
            return self.send("GET", "/readyz").status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def kill(self):
        super().kill()
        self.drop_idle_connections()

    def drop_idle_connections(self):
        self._pool.clear()

    def send(self, method, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {self.tokens['admin']}", "Content-Type": content_type}
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        return self._pool.request(method, self.url + path, body=data, headers=headers)

    def write_kubeconfig(self, user):
        path = self.folder / user
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
        }
        path.write_text(json.dumps(config, indent=2))
        return path
