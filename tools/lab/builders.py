"""Builders of objects as Argo and a kubelet write them. A test shows only what differs from a healthy one."""

import copy
import json
import uuid

from caulk.domain import names
from caulk_events.models import Event
from caulk_events.trim import Trimmer

ARGO = "workflows.argoproj.io/"
CREATED = "2026-01-01T00:00:00Z"
STARTED = "2026-01-01T00:00:05Z"
ENDED = "2026-01-01T00:00:09Z"
NVML_ERROR = "OCI runtime create failed: error running hook #0: nvidia-container-cli: nvml error: driver not loaded"


def waiting(reason="PodInitializing"):
    return {"state": {"waiting": {"reason": reason}}}


def running():
    return {"state": {"running": {"startedAt": STARTED}}, "containerID": "containerd://1"}


def ended(code=0, reason=None, message=""):
    ending = {"exitCode": code, "reason": reason or ("Error" if code else "Completed"), "message": message}
    return {
        "state": {"terminated": ending | {"startedAt": STARTED, "finishedAt": ENDED}},
        "containerID": "containerd://1",
    }


def start_error(message=NVML_ERROR):
    status = ended(128, "StartError", message)
    status["state"]["terminated"]["startedAt"] = "1970-01-01T00:00:00Z"
    return status


def placeholder():
    """What the kubelet writes for a container of which the runtime has no record."""
    return {"state": {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "startedAt": None}}}


class _Builder:
    """Every method returns a changed copy. `.obj` is the object."""

    def _with(self, change):
        other = copy.deepcopy(self)
        change(other.obj)
        return other

    def meta(self, **fields):
        return self._with(lambda obj: obj["metadata"].update(fields))

    def version(self, number):
        return self.meta(resourceVersion=str(number))

    def labelled(self, labels):
        return self.meta(labels=self.obj["metadata"].get("labels", {}) | labels)

    def annotated(self, annotations):
        return self.meta(annotations=self.obj["metadata"].get("annotations", {}) | annotations)

    def spec(self, **fields):
        return self._with(lambda obj: obj["spec"].update(fields))

    def status(self, **fields):
        return self._with(lambda obj: obj["status"].update(fields))

    @property
    def name(self):
        return self.obj["metadata"]["name"]

    @property
    def namespace(self):
        return self.obj["metadata"]["namespace"]

    @property
    def uid(self):
        return self.obj["metadata"]["uid"]

    def trimmed(self):
        return Trimmer()(self.obj["kind"], json.dumps(self.obj))

    def event(self, how="MODIFIED", at=None):
        return Event(kind=self.obj["kind"], type=how, at=at, object=self.trimmed())

    def create(self, cluster):
        """Create it on a real API server, and return it with the identity that the server gave it."""
        meta = (cluster.create_pod if self.obj["kind"] == "Pod" else cluster.create)(self.obj)["metadata"]
        return self.meta(**{key: meta[key] for key in ("uid", "resourceVersion", "creationTimestamp")})


def _meta(name, namespace, owner=None):
    meta = {"name": name, "namespace": namespace, "uid": str(uuid.uuid4()), "creationTimestamp": CREATED}
    if owner:
        reference = {"apiVersion": owner.obj["apiVersion"], "kind": owner.obj["kind"], "name": owner.name}
        meta["ownerReferences"] = [reference | {"uid": owner.uid}]
    return meta


class Workflow(_Builder):
    def __init__(self, name="run", namespace="default"):
        self.obj = {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Workflow",
            "metadata": _meta(name, namespace) | {"annotations": {ARGO + "pod-name-format": "v2"}},
            "spec": {"entrypoint": "main"},
            "status": {"phase": "Running", "startedAt": CREATED, "nodes": {}},
        }

    def node_id(self, task="train"):
        return names.node_id(self.name, f"{self.name}.{task}")

    def node(self, task="train", phase="Pending", type="Pod", **fields):
        node = {"id": self.node_id(task), "name": f"{self.name}.{task}", "displayName": task.rpartition(".")[2]}
        node |= {"type": type, "phase": phase, "templateName": "step", "startedAt": CREATED, **fields}
        return self.status(nodes=self.obj["status"]["nodes"] | {node["id"]: node})


class Pod(_Builder):
    """A GPU task's pod whose init container is running."""

    def __init__(self, workflow=None, task="train", host="gpu-1"):
        workflow = workflow or Workflow()
        self.node_id = workflow.node_id(task)
        self.obj = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": _meta(
                self.node_id.replace(workflow.name, f"{workflow.name}-step", 1), workflow.namespace, workflow
            )
            | {
                "labels": {ARGO + "workflow": workflow.name},
                "annotations": {ARGO + "node-id": self.node_id, ARGO + "node-name": f"{workflow.name}.{task}"},
            },
            "spec": {
                "nodeName": host,
                "restartPolicy": "Never",
                "initContainers": [{"name": "init", "image": "argoexec"}],
                "containers": [
                    {"name": "wait", "image": "argoexec"},
                    {"name": "main", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": "1"}}},
                ],
            },
            "status": {},
        }
        self.obj = self.containers("Pending", init=running()).obj

    def asking(self, limits):
        return self._with(lambda obj: obj["spec"]["containers"][1].update(resources={"limits": limits}))

    def adding(self, name, field="containers", **fields):
        return self.spec(**{field: [*self.obj["spec"][field], {"name": name, "image": "extra", **fields}]})

    def initless(self):
        """In Argo 4.1's other layout, before its kubelet's first report."""
        wait, *others = self.obj["spec"]["containers"]
        return self.spec(initContainers=[], containers=[wait | {"name": "supervisor"}, *others]).erased()

    def containers(self, phase, **states):
        """Replace the status. Containers that are not named are waiting."""

        def statuses(field):
            fixed = {"image": "image", "imageID": "", "ready": False, "restartCount": 0}
            named = (container["name"] for container in self.obj["spec"].get(field, ()))
            return [{"name": name, **fixed, **states.get(name, waiting())} for name in named]

        status = {
            "phase": phase,
            "initContainerStatuses": statuses("initContainers"),
            "containerStatuses": statuses("containers"),
        }
        return self._with(lambda obj: obj.update(status=status))

    def erased(self, phase="Pending"):
        return self._with(lambda obj: obj.update(status={"phase": phase}))

    def disrupted(self, reason):
        return self.status(conditions=[{"type": "DisruptionTarget", "status": "True", "reason": reason}])

    def lost_in_init(self):
        """As after a restart of the host."""
        return self.containers("Pending", init=ended(255, "Unknown"))

    def refused(self, reason="OutOfnvidia.com/gpu"):
        return self.erased("Failed").status(reason=reason, message="Pod was rejected: not enough resource")

    def initialized(self):
        return self.containers("Pending", init=ended())

    def main_running(self):
        return self.containers("Running", init=ended(), wait=running(), main=running())

    def main_ended(self, code=0):
        return self.containers("Failed" if code else "Succeeded", init=ended(), wait=ended(), main=ended(code))

    def shut_down(self):
        """As when a spot host is reclaimed while `main` runs."""
        killed = self.containers("Failed", init=ended(), wait=ended(137), main=ended(137))
        message = "Pod was terminated in response to imminent node shutdown."
        return killed.disrupted("TerminationByKubelet").status(reason="Terminated", message=message)

    def collected(self):
        """As the control plane fails a running pod whose host has been deleted."""
        return self.main_running().status(phase="Failed").disrupted("DeletionByPodGC")

    def repeatable(self, value="true"):
        return self.labelled({"caulk/repeatable": value})

    def main_not_started(self, message=NVML_ERROR):
        return self.containers("Running", init=ended(), wait=running(), main=start_error(message))

    def report(self, cluster):
        """Write this status to the live pod, as its kubelet."""
        cluster.set_status(self.namespace, self.name, self.obj["status"])
        return self


class Result(_Builder):
    """A task result, owned by its Workflow or, as up to Argo 3.5.1, by `pod`."""

    def __init__(self, workflow, task="train", pod=None, complete=True, **parameters):
        labels = {ARGO + "workflow": workflow.name}
        if not pod:
            labels[ARGO + "report-outputs-completed"] = str(complete).lower()
        self.obj = {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "WorkflowTaskResult",
            "metadata": _meta(workflow.node_id(task), workflow.namespace, pod or workflow) | {"labels": labels},
            **({"outputs": outputs(**parameters)} if parameters else {}),
        }

    def written(self, time):
        return self.meta(managedFields=[{"manager": "argoexec", "time": time}])


def outputs(**parameters):
    return {"parameters": [{"name": name, "value": value} for name, value in parameters.items()]}
