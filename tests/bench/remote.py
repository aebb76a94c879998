"""A cluster that is given by its kubeconfig."""

import copy
import json
from pathlib import Path

import urllib3
from kubernetes import client, config

from tools.lab.servers.cluster import Cluster


class _Server:
    def __init__(self, kubeconfig):
        self._config = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=self._config, persist_config=False)
        self.connect()

    def connect(self):
        found = self._config
        tls = {"ca_certs": found.ssl_ca_cert, "cert_file": found.cert_file, "key_file": found.key_file}
        self._pool = urllib3.PoolManager(retries=False, maxsize=64, **tls)

    def token(self):
        for auth in self._config.auth_settings().values():
            return auth["value"].removeprefix("Bearer ")
        raise RuntimeError("Argo Server needs a kubeconfig with a token")

    def send(self, method, path, body=None, content_type="application/json", *, timeout=60, **options):
        headers = {auth["key"]: auth["value"] for auth in self._config.auth_settings().values()}
        data = None if body is None else json.dumps(body).encode()
        headers["Content-Type"] = content_type
        return self._pool.request(
            method, self._config.host + path, body=data, headers=headers, timeout=timeout, **options
        )


class Remote(Cluster):
    """The requests of a `Cluster`, without its processes."""

    def __init__(self, kubeconfig):
        self.kubeconfig = Path(kubeconfig).absolute()
        self.server = _Server(self.kubeconfig)

    def apart(self):
        """The same with a connection of its own, as each kubelet has."""
        other = copy.copy(self)
        other.server = copy.copy(self.server)
        other.server.connect()
        return other

    def watch(self, path):
        """Start watching a collection. The response yields one JSON event for each line."""
        response = self.server.send("GET", f"{path}?watch=true", timeout=None, preload_content=False)
        if response.status != 200:
            raise RuntimeError(f"watching {path} gave {response.status}: {response.data.decode()}")
        return response
