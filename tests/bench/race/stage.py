"""Argo's real controller and caulk with its webhook, for tests that play the scheduler and a kubelet step by step."""

import json
import time
from contextlib import ExitStack, contextmanager

import pytest

from caulk.domain import times
from tests.bench.race.track import VARIABLE, Rescuer, find_controller
from tools.lab.builders import ARGO, Pod, ended
from tools.lab.servers.argo_programs import Controller, install_other_crds
from tools.lab.servers.cluster import Cluster, resource_path
from tools.lab.waiting import eventually

SECONDS = 120
CONTAINER = {"image": "trainer", "command": ["train"], "resources": {"limits": {"nvidia.com/gpu": "1"}}}
_HOST = "gpu-1"


@contextmanager
def staged(settings, *, initless=False, env=None):
    """Skips the test without a controller, or if that lacks the layout."""
    if not (program := find_controller("real Argo")):
        pytest.skip(f"{VARIABLE} does not name a folder with Argo's workflow-controller")
    if initless and b"initlessPod" not in program.read_bytes():  # one built from source does not know its version
        pytest.skip("the init-less layout needs Argo 4.1")
    with ExitStack() as stack:
        cluster = Cluster()
        cluster.server.extra_args += ["--feature-gates=ImageVolume=true"] * initless
        install_other_crds(stack.enter_context(cluster))
        controller = Controller(program, cluster, namespace := cluster.new_namespace())
        controller.popen_options["env"] |= {"DEFAULT_REQUEUE_TIME": "1s"} | (env or {})
        if initless:
            config = json.dumps(controller.config | {"initlessPod": {"enabled": True}})
            cluster.patch("ConfigMap", namespace, controller.name, {"data": {"config": config}})
        stack.enter_context(controller)
        yield Stage(
            cluster,
            namespace,
            Rescuer(stack, cluster, settings, hold=True).caulk,
            b"lastRetry.message" in program.read_bytes(),
        )


class Stage:
    def __init__(self, cluster, namespace, caulk, has_message):
        self.cluster, self.namespace, self.caulk = cluster, namespace, caulk
        #: Whether a `retryStrategy` can ask for `lastRetry.message`.
        self.has_message, self._placed = has_message, set()
        spec = {"renewTime": times.to_text(time.time())[:19] + ".000000Z", "leaseDurationSeconds": 3600}
        cluster.request("POST", resource_path("Namespace"), {"metadata": {"name": "kube-node-lease"}}, ok=[409])
        cluster.create({"kind": "Lease", "metadata": {"name": _HOST, "namespace": "kube-node-lease"}, "spec": spec})

    def submit(self, name, *templates):
        """The first template is the entry point. Without any, it is one GPU task."""
        templates = templates or [{"name": "train", "container": CONTAINER}]
        meta = {"name": name, "namespace": self.namespace, "labels": {ARGO + "controller-instanceid": self.namespace}}
        spec = {"entrypoint": templates[0]["name"], "templates": list(templates)}
        self.cluster.create({"kind": "Workflow", "metadata": meta, "spec": spec})

    def next_pod(self, workflow):
        """Wait for a pod that is new, and bind it to the host."""

        def new():
            return [each for each in self.pods(workflow) if each["metadata"]["uid"] not in self._placed]

        pod = Pod()
        pod.obj = eventually(new, SECONDS, what=f"a new pod of {workflow}")[0]
        binding = {"metadata": {"name": pod.name}, "target": {"kind": "Node", "name": _HOST}}
        self.cluster.request("POST", resource_path("Pod", self.namespace, pod.name, "binding"), binding)
        self._placed.add(pod.uid)
        return pod

    def pods(self, workflow):
        found = self.cluster.list("Pod", self.namespace)
        return [each for each in found if each["metadata"]["labels"][ARGO + "workflow"] == workflow]

    def live(self, pod):
        return self.cluster.get("Pod", self.namespace, pod.name)

    def write_result(self, pod, *, complete, outputs=None):
        """As the pod's executor does: incomplete when it starts, and complete when it ends."""
        meta = pod.obj["metadata"]
        labels = {name: meta["labels"][name] for name in (ARGO + "workflow", ARGO + "controller-instanceid")}
        own = {"name": meta["annotations"][ARGO + "node-id"], "namespace": self.namespace}
        own["labels"] = labels | {ARGO + "report-outputs-completed": str(complete).lower()}
        result = {"metadata": own | {"ownerReferences": meta["ownerReferences"]}}
        result |= {"outputs": outputs} if outputs else {}
        if self.cluster.get("WorkflowTaskResult", self.namespace, own["name"]):
            self.cluster.patch("WorkflowTaskResult", self.namespace, own["name"], result)
        else:
            self.cluster.create({"kind": "WorkflowTaskResult", **result})

    def succeed(self, pod, outputs=None):
        names = [each["name"] for field in ("initContainers", "containers") for each in pod.obj["spec"].get(field, ())]
        if {"wait", "supervisor"} & set(names):
            self.write_result(pod, complete=True, outputs=outputs)
        pod.containers("Succeeded", **dict.fromkeys(names, ended())).report(self.cluster)

    def end_of(self, workflow):
        """Wait for it, and return the phase."""

        def phase():
            status = self.cluster.get("Workflow", self.namespace, workflow).get("status", {})
            return status.get("finishedAt") and status["phase"]

        return eventually(phase, SECONDS, what=f"{workflow} to end")

    def verdicts(self, workflow):
        """Wait until the ledger's rows are closed, and return the state and reason of each action."""

        def closed():
            rows = [row for row in self.caulk.json("actions") if row["workflow"] == workflow]
            found = {row["action"]: (row["state"], row["reason"]) for row in rows}
            return "delete" in found and all(row["state"] not in ("intended", "deferred") for row in rows) and found

        return eventually(closed, SECONDS, what=f"the verdict on {workflow}")
