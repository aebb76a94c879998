"""Argo's real server and controller, each confined to one namespace of a cluster."""

import atexit
import json
import os
import shutil
import socket
from contextlib import suppress

import psycopg

from tools.lab import binaries
from tools.lab.servers.cluster import open_schema, resource_path
from tools.lab.servers.daemon import Daemon, status_of
from tools.lab.waiting import eventually

SCOPES = {
    "ClusterWorkflowTemplate": "Cluster",
    "CronWorkflow": "Namespaced",
    "WorkflowArtifactGCTask": "Namespaced",
    "WorkflowEventBinding": "Namespaced",
    "WorkflowTaskSet": "Namespaced",
    "WorkflowTemplate": "Namespaced",
}


_taken = []


def _take_health_port():
    """The controller listens on port 6060 of every interface, but only logs it if that is taken on loopback."""
    with suppress(OSError):
        _taken.append(socket.create_server(("127.0.0.1", 6060)))
        atexit.register(_taken[-1].close)


def install_other_crds(cluster):
    """Define, without a schema, the kinds that Argo's programs watch and caulk does not."""
    schema = open_schema(atomic_status=True)
    for kind, scope in SCOPES.items():
        plural = f"{kind.lower()}s"
        spec = {
            "group": "argoproj.io",
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.argoproj.io"}, "spec": spec}
        cluster.request("POST", resource_path("CustomResourceDefinition"), definition, ok=[409])
    paths = [resource_path(kind, api_version="argoproj.io/v1alpha1") for kind in SCOPES]
    eventually(lambda: all("items" in cluster.request("GET", path, ok=[404, 429]) for path in paths), what="CRDs")


class Offload:
    """A database in which Argo keeps the nodes of every workflow, however small."""

    def __init__(self, postgres, *, archive=False):
        self._postgres, self.url, self._archive = postgres, postgres.create_database(), archive

    def config(self, cluster, namespace):
        login = {"user": "caulk", "password": self._postgres.password}
        secret = {"metadata": {"name": "sql"}, "stringData": login}
        cluster.request("POST", resource_path("Secret", namespace), secret, ok=[409])
        database = {
            "host": "127.0.0.1",
            "port": self._postgres.port,
            "database": self.url.rpartition("/")[2],
            "tableName": "argo_workflows",
            "userNameSecret": {"name": "sql", "key": "user"},
            "passwordSecret": {"name": "sql", "key": "password"},
            "ssl": True,
            "sslMode": "disable",
        }
        return {"persistence": {"nodeStatusOffLoad": True, "archive": self._archive, "postgresql": database}}

    def nodes(self, workflow):
        """Empty until they are offloaded."""
        if not (version := workflow.get("status", {}).get("offloadNodeStatusVersion")):
            return {}
        with psycopg.connect(self.url) as sql:
            query = "SELECT nodes::text FROM argo_workflows WHERE uid = %s AND version = %s"
            row = sql.execute(query, [workflow["metadata"]["uid"], version]).fetchone()
        return (row and json.loads(row[0])) or {}


class _Program(Daemon):
    def __init__(self, cluster, namespace, config):
        super().__init__()
        self.options = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}", "--namespaced"]
        self.options.append(f"--configmap={self.name}")
        self.config, meta = config, {"name": self.name, "namespace": namespace}
        cluster.create({"kind": "ConfigMap", "metadata": meta, "data": {"config": json.dumps(config)}})
        env = {"HOME": str(self.folder), "KUBECONFIG": str(cluster.kubeconfig), "LEADER_ELECTION_DISABLE": "true"}
        self.popen_options = {"env": env | {"PATH": os.defpath, "AWS_EC2_METADATA_DISABLED": "true"}}


class ArgoServer(_Program):
    """It has no flag for its address and listens on all, so it serves only callers with a token of the cluster."""

    def __init__(self, cluster, namespace, config=None):
        self.program = shutil.which("argo", path=binaries.search_path())
        if not self.program:
            raise binaries.UnavailableError("argo was not found. `./dev test` installs it; or put it on PATH.")
        super().__init__(cluster, namespace, config or {})
        self.url = f"http://127.0.0.1:{self.port}"

    def command(self):
        return [self.program, "server", *self.options, f"--port={self.port}", "--secure=false", "--auth-mode=client"]

    def answers(self):
        """Each group of routes has a connection of its own to the server's gRPC side, and they come up apart."""
        routes = ("version", "workflows/any", "archived-workflows")
        return all(status_of(f"{self.url}/api/v1/{route}") == 401 for route in routes)


class Controller(_Program):
    """The namespace is also its instance ID, so that another controller of the cluster leaves its workflows alone."""

    def __init__(self, program, cluster, namespace, *, qps=None, offload=None):
        config = {"instanceID": namespace, "metricsConfig": {"enabled": False}, "telemetryConfig": {"enabled": False}}
        super().__init__(cluster, namespace, config | (offload.config(cluster, namespace) if offload else {}))
        self.program = program
        if qps:
            self.options += [f"--qps={qps}", f"--burst={qps}"]
        if offload:
            self.popen_options["env"]["ALWAYS_OFFLOAD_NODE_STATUS"] = "true"

    def command(self):
        _take_health_port()
        return [str(self.program), *self.options, "--executor-image=argoexec.invalid/never-pulled"]

    def answers(self):
        return bool(self.log())
