"""A stand-in for the health and retry routes of KFP's API server, which acts on a real cluster as KFP's does."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools.lab.builders import ARGO
from tools.lab.servers.cluster import resource_path
from tools.lab.servers.threaded import Threaded

PERSISTED = "pipeline/persistedFinalState"


class KfpServer(Threaded):
    """Use as a context manager. Its attributes may be changed while it runs."""

    def __init__(self, cluster, version="2.5.0"):
        self.cluster, self.version = cluster, version
        #: What multi-user mode demands. The health route is open to all.
        self.token = None
        #: By the last word of a route: the (status, body) to give instead. None closes the connection.
        self.answers = {}
        #: Whether a retry is carried out although `answers` replaces its answer.
        self.acts_anyway = False
        #: Called ahead of each answer on the health route.
        self.on_health = lambda: None
        #: The path of each POST.
        self.retries = []
        self._manifests = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.kfp = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def persist(self, namespace, name):
        """As on the persistence agent's report of an ended Workflow: store it, then label it."""
        workflow = self.cluster.get("Workflow", namespace, name)
        self._manifests[workflow["metadata"]["labels"]["pipeline/runid"]] = workflow
        self.cluster.patch("Workflow", namespace, name, {"metadata": {"labels": {PERSISTED: "true"}}})

    def health(self):
        self.on_health()
        return self.answers.get("healthz", (200, {"tag_name": self.version, "multi_user": bool(self.token)}))

    def retry(self, path, headers):
        self.retries.append(path)
        if "retry" not in self.answers:
            return self._retry(path, headers)
        if self.acts_anyway:
            self._retry(path, headers)
        return self.answers["retry"]

    def _retry(self, path, headers):
        route = re.fullmatch(r"/apis/v1beta1/runs/([^/]+)/retry", path)
        if not self.version.startswith(("1.", "2.0.0-alpha")):
            route = route or re.fullmatch(r"/apis/v2beta1/runs/([^/]+):retry", path)
        if not route:
            return 404, "Not Found"
        if self.token and headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"code": 16, "message": "the caller is not authenticated"}
        if route[1] not in self._manifests:
            return 404, {"code": 5, "message": "no such run"}
        self._revive(json.loads(json.dumps(self._manifests[route[1]])))
        return 200, {}

    def _revive(self, workflow):
        """From the stored manifest, whatever state the live Workflow is in."""
        meta, status = workflow["metadata"], workflow["status"]
        namespace, name = meta["namespace"], meta["name"]
        nodes = {key: node for key, node in status["nodes"].items() if not node["name"].startswith(f"{name}.onExit")}
        kept = {key: node for key, node in nodes.items() if node["phase"] in ("Succeeded", "Skipped")}
        kept = {key: node | {"phase": "Running"} for key, node in nodes.items() if node["type"] == "DAG"} | kept
        own = f"{resource_path('Pod', namespace)}?labelSelector={ARGO}workflow%3D{name}"
        for pod in self.cluster.request("GET", own)["items"]:
            if pod["metadata"]["annotations"][ARGO + "node-id"] not in kept:
                self.cluster.delete("Pod", namespace, pod["metadata"]["name"])
        meta["labels"] = {k: v for k, v in meta["labels"].items() if k not in (PERSISTED, ARGO + "completed")}
        meta["resourceVersion"] = self.cluster.get("Workflow", namespace, name)["metadata"]["resourceVersion"]
        status.update(phase="Running", finishedAt=None, nodes=kept)
        self.cluster.request("PUT", resource_path("Workflow", namespace, name), workflow)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(self.server.kfp.health() if self.path == "/apis/v1beta1/healthz" else (404, "Not Found"))

    def do_POST(self):
        self._send(self.server.kfp.retry(self.path, self.headers))

    def _send(self, answer):
        if answer:
            status, body = answer
            data = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            if status == 307:
                self.send_header("Location", self.path)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
