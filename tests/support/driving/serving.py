"""`caulk serve` on a store that a test fills, and users to ask it."""

import itertools
import json
import re
import time
from urllib.parse import urlencode

import urllib3

from caulk.domain import cache_labels, starts, times
from caulk.features.cache import store as cache
from caulk.store import dead_letters, jobs, ledger, ledger_writes, pauses
from tools.lab import builders
from tools.lab.builders import Pod, Workflow
from tools.lab.servers.daemon import free_port
from tools.lab.servers.s3 import BUCKET
from tools.lab.waiting import eventually

WORKFLOWS = {"apiGroups": ["argoproj.io"], "resources": ["workflows"], "verbs": ["list"]}
KFP_RUNS = {"apiGroups": ["pipelines.kubeflow.org"], "resources": ["runs"], "verbs": ["list"]}
POD_LOGS = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}


def _lately():
    """Within every default window of time, yet so long ago that a page's words for it do not change in a test."""
    return time.time() - 600


def console_url(process):
    return re.search(r"the console is at (http://[^\s\"]+)/", process.wait_for_log("the console is at").log())[1]


class Server:
    def __init__(self, caulk, **settings):
        port = free_port()
        self.config = caulk.folder / f"serve-{port}.yaml"
        self.config.write_text(json.dumps({"serve_address": f"127.0.0.1:{port}"} | settings))
        self.process = caulk.start("serve", "--config", self.config, env={"AWS_EC2_METADATA_DISABLED": "true"})
        self.root = f"http://127.0.0.1:{port}"
        self.url = console_url(self.process)

    def open(self, path, token=None, headers=None, **query):
        """The answer, with its body still to be read."""
        url = (path if "://" in path else self.url + path) + (f"?{urlencode(query, True)}" if query else "")
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        pool = urllib3.PoolManager(retries=False, timeout=60)
        return pool.request("GET", url, headers=headers, preload_content=False)

    def get(self, path, token=None, headers=None, **query):
        response = self.open(path, token, headers, **query)
        response.text = response.data.decode()
        return response

    def paths(self):
        """The API's routes, each with the names of its query parameters."""
        described = self.get("/api/v1/openapi.json").json()["paths"]
        assert {method for route in described.values() for method in route} == {"get"}
        return {
            path: [each["name"] for each in route["get"]["parameters"] if each["in"] == "query"]
            for path, route in described.items()
        }


def tenant(cluster, namespace, *rules):
    """The name and token of a new user with these rights in one namespace, or with None in all."""
    name = cluster.user([]).name
    kind, meta = "Role" if namespace else "ClusterRole", {"name": f"{name}-serve", "namespace": namespace}
    cluster.create({"kind": kind, "metadata": meta, "rules": list(rules)})
    binding = {"roleRef": {"kind": kind, "name": meta["name"]}, "subjects": [{"kind": "User", "name": name}]}
    cluster.create({"kind": f"{kind}Binding", "metadata": meta, **binding})
    for rule in rules:
        resource, _, subresource = rule["resources"][0].partition("/")
        right = {"group": rule["apiGroups"][0], "resource": resource, "subresource": subresource}
        spec = {"user": name, "resourceAttributes": right | {"verb": rule["verbs"][0], "namespace": namespace}}
        review = {"kind": "SubjectAccessReview", "spec": spec}
        eventually(lambda review=review: cluster.create(review)["status"]["allowed"], what=f"the rights of {name}")
    return name, cluster.server.tokens[name]


def archived(key, container="main", kind="s3", **place):
    """A node's outputs, with its archived log."""
    return {"artifacts": [{"name": f"{container}-logs", kind: {"key": key, **place}}]}


def save_evidence(store, workflow, pod, log):
    """The ledger row of a resubmission."""
    row = ledger.Action(
        rule="resubmit",
        action=starts.DELETE,
        target_uid=pod.uid,
        target=pod.name,
        namespace=pod.namespace,
        workflow_uid=workflow.uid,
        workflow=workflow.name,
        node_id=pod.node_id,
        task="train",
        budget=pod.uid,
        host=pod.obj["spec"]["nodeName"],
        host_fault=True,
        state="done",
        reason="InitLost",
        message="The host lost the pod.",
        inputs=json.dumps({"pod": pod.trimmed()}),
        log=log,
        at=_lately(),
        updated_at=_lately(),
    )
    with store.database.write() as connection:
        ledger_writes.insert(connection, row)


class World:
    """A cluster with a kubelet, an S3 server, and a store that a server without login reads."""

    def __init__(self, cluster, kubelet, s3, store, caulk):
        self.cluster, self.kubelet, self.s3, self.store, self.caulk = cluster, kubelet, s3, store, caulk
        self.settings = {"database_url": str(store.database.url), "s3_stores": [s3.store()]}
        self.server = Server(caulk, **self.settings, serve_prefix="/caulk")
        self._minutes = itertools.count()

    def workflow(self, namespace, name="run", **repository):
        """Each is newer than the one before."""
        place = {"s3": {"endpoint": self.s3.endpoint, "bucket": BUCKET} | repository}
        created = "2026-01-01T{:02}:{:02}:00Z".format(*divmod(next(self._minutes), 60))
        workflow = Workflow(name, namespace).meta(creationTimestamp=created)
        return workflow.status(artifactRepositoryRef={"artifactRepository": place})

    def archive(self, workflow, task, text, container="main"):
        key = f"{workflow.namespace}/{workflow.name}/{workflow.node_id(task)}/{container}.log"
        self.s3.put(key, text)
        return archived(key, container)

    def see(self, *objects, how="MODIFIED"):
        self.store.ingest([each.event(how, _lately()) for each in objects])

    def command(self, *args, **settings):
        config = self.caulk.folder / "command.yaml"
        config.write_text(json.dumps(self.settings | {"kubeconfig": str(self.cluster.kubeconfig)} | settings))
        return self.store.run(*args, "--config", config)

    def logs(self, workflow, task, *args, **settings):
        return self.command("logs", workflow.uid, task, *args, **settings)


def populate(store, namespace, word, name=None, outputs=None):
    """A run with a row in every table that a route reads. `word` is in all of its text."""
    workflow = Workflow(name or f"{word}-run", namespace).labelled({"pipeline/runid": f"{word}-id"})
    workflow = workflow.meta(creationTimestamp=times.to_text(_lately()))
    workflow = workflow.node("train", "Succeeded", message=word, outputs=builders.outputs(loss=word) | (outputs or {}))
    lost = Pod(workflow, host=f"{word}-host").lost_in_init().version(1)
    last = Pod(workflow, host=f"{word}-host").main_ended().version(2).annotated({cache_labels.KEY: "a" * 64})
    last = last.meta(creationTimestamp=times.to_text(_lately()))
    store.ingest([workflow.event(at=_lately()), *(pod.event("DELETED", _lately()) for pod in (lost, last))])
    save_evidence(store, workflow, lost, f"{word}-evidence")
    with store.database.write() as connection:
        entry = (last.uid, namespace, "a" * 64, word, workflow.uid, workflow.name, "train", "{}", "", -1, _lately())
        cache.add(connection, cache.Entry(*entry))
        pauses.add(connection, [pauses.Pause("", namespace, f"{word}-user", word, _lately())])
        dead_letters.add(connection, "intake", workflow.uid, word)
        jobs.add(connection, f"{word}-user", word, "{}", 1)
    return workflow
