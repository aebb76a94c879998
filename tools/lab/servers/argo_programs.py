"""Argo's real server and controller, each confined to one namespace of a cluster."""

import json
import os
import shutil

from tools.lab import binaries
from tools.lab.servers.cluster import resource_path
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


def install_other_crds(cluster):
    """Define, without a schema, the kinds that Argo's programs watch and caulk does not."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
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


class _Program(Daemon):
    def __init__(self, cluster, namespace, config):
        super().__init__()
        self.options = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}", "--namespaced"]
        meta = {"name": "workflow-controller-configmap", "namespace": namespace}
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
        return status_of(f"{self.url}/api/v1/version") == 401


class Controller(_Program):
    """The namespace is also its instance ID, so that another controller of the cluster leaves its workflows alone."""

    def __init__(self, program, cluster, namespace):
        super().__init__(cluster, namespace, {"instanceID": namespace, "metricsConfig": {"enabled": False}})
        self.program = program

    def command(self):
        return [str(self.program), *self.options, "--executor-image=argoexec.invalid/never-pulled"]

    def answers(self):
        return bool(self.log())
