"""Which new pods may be served from the cache, and how a hit replaces one. Pods here are untrimmed."""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import cast

from caulk.domain import cache_labels
from caulk.domain.patches import pointer
from caulk.features.cache.logic import keys
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import AnyObject, Obj

#: On a task result that caulk made for a hit.
RESULT_LABEL = "caulk/cache-hit"
#: Kubernetes allows 256 KiB for all of a pod's annotations.
MAX_ANNOTATIONS = 250 << 10

_TEMPLATE = "ARGO_TEMPLATE"
#: From Argo 3.5.2, which is also when a pod without a task result began to hang its workflow.
_WORKFLOW_UID = "ARGO_WORKFLOW_UID"
_PER_POD_ENV = ("ARGO_", "TRACEPARENT", "TRACESTATE")
_PER_POD_MOUNTS = ("/var/run/argo", "/var/run/secrets/kubernetes.io/serviceaccount")
_ONLY_FOR_THE_TASK = ("initContainers", "affinity", "resourceClaims", "resources", "runtimeClassName", "overhead")
_STUB_RESOURCES = ("cpu", "memory", "ephemeral-storage")
_OF_CONTAINER = ("name", "image", "command", "args", "workingDir", "envFrom", "resources", "securityContext")
_OF_POD = ("serviceAccountName", "securityContext", "nodeSelector", "runtimeClassName", "resourceClaims", "resources")
_DOWNWARD = re.compile(r"metadata\.(labels|annotations)(?:\['([^']+)'\])?")
#: Labels and annotations that only name the run. KFP's SDK hands some to every task.
_OF_THE_RUN = ("workflows.argoproj.io/", "pipeline/runid")
#: The API server refuses a pod with this annotation for a container that it lacks.
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"


@dataclass(frozen=True)
class Task:
    key: str
    #: The key, and all that it leaves out although it can change what a task does.
    fingerprint: str
    #: How this pod's Argo takes a hit's outputs. Argo 3.5 needs both.
    by_annotation: bool
    by_result: bool


def identify(pod: AnyObject) -> Task | None:
    """None for a pod that is not to be cached, or that cannot be told apart from another."""
    is_v2 = cache_labels.annotation(pod, argo.KFP_V2_LABEL) == "true"
    if is_v2 or cache_labels.is_turned_off(cast(Pod, pod)) or cache_labels.hit(cast(Pod, pod)):
        return None
    spec = pod["spec"]
    containers = {container["name"]: container for container in spec["containers"]}
    main, wait = containers.get(argo.MAIN), containers.get(argo.WAIT)
    if not main or not wait or not cache_labels.annotation(pod, argo.NODE_ID) or _is_tfx(pod, main):
        return None
    texts = (_variable(container, _TEMPLATE) for container in (wait, *spec.get("initContainers", ())))
    try:
        template = keys.parse(next(filter(None, texts), ""))
        key = keys.key(template)
    except (ValueError, RecursionError):
        return None
    # The key holds nothing of a script, a container set or a resource, and a daemon's worth is in its running.
    if "container" not in template or template.get("daemon"):
        return None
    return Task(
        key, _fingerprint(key, pod, template), bool(_variable(wait, _TEMPLATE)), bool(_variable(wait, _WORKFLOW_UID))
    )


def _variable(container: Obj, name: str) -> str | None:
    return next((each.get("value") for each in container.get("env", ()) if each["name"] == name), None)


def _is_tfx(pod: AnyObject, main: Obj) -> bool:
    entrypoint = any(word.endswith("container_entrypoint.py") for word in main.get("command", ()))
    return entrypoint or "tfx" in (cache_labels.label(pod, argo.KFP + "pipeline-sdk-type") or "")


def _fingerprint(key: str, pod: AnyObject, template: Obj) -> str:
    """From the pod itself, so that a `podSpecPatch` and the workflow's volumes count."""
    spec = pod["spec"]
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    own = [c for c in (*spec.get("initContainers", ()), *spec["containers"]) if c["name"] not in (argo.INIT, argo.WAIT)]
    described = [
        {name: c.get(name) for name in _OF_CONTAINER}
        | {
            "env": [each for each in c.get("env", ()) if not each["name"].startswith(_PER_POD_ENV)],
            "result": _variable(c, "ARGO_INCLUDE_SCRIPT_OUTPUT"),
            "mounts": [
                (m, volumes.get(m["name"])) for m in c.get("volumeMounts", ()) if m["mountPath"] not in _PER_POD_MOUNTS
            ],
        }
        for c in own
    ]
    # A hit's artifacts are keys, which mean something only in the same repository.
    repository = {
        store: {name: value for name, value in place.items() if name not in ("key", "blob", "path")}
        for store, place in template.get("archiveLocation", {}).items()
        if isinstance(place, dict)
    }
    downward = [
        {
            name: value
            for name, value in pod["metadata"].get(field, {}).items()
            if wanted in ("", name) and not name.startswith(_OF_THE_RUN)
        }
        for field, wanted in _DOWNWARD.findall(json.dumps(described, sort_keys=True))
    ]
    whole = [key, described, repository, downward, {name: spec.get(name) for name in _OF_POD}]
    return hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()


def miss(task: Task) -> list[Obj]:
    return _set(("metadata", "annotations"), {cache_labels.KEY: task.key, cache_labels.FINGERPRINT: task.fingerprint})


def hit(pod: AnyObject, task: Task, source: str, outputs: str, execution_id: str) -> list[Obj] | None:
    """Replace the task by a container that ends at once and asks for no GPU. None if the outputs do not fit."""
    spec = pod["spec"]
    annotations = {cache_labels.KEY: task.key, cache_labels.SOURCE: source}
    if task.by_annotation:
        annotations |= {argo.OUTPUTS: outputs, argo.RESULT_COMPLETE_LABEL: "true"}
        if len(json.dumps(pod["metadata"]["annotations"] | annotations, ensure_ascii=False).encode()) > MAX_ANNOTATIONS:
            return None
    labels = {
        cache_labels.REUSED: "true",
        cache_labels.ROW_ID: cache_labels.CLAIM,
        cache_labels.EXECUTION_ID: execution_id,
        cache_labels.METADATA_WRITTEN: "true",
    }
    # Argo's executor is the one image that every task pod can already pull and run.
    wait = next(container for container in spec["containers"] if container["name"] == argo.WAIT)
    stub = {name: wait[name] for name in ("image", "imagePullPolicy", "securityContext") if name in wait}
    # Its resources are ones that the namespace's LimitRange and quota accept.
    resources = {
        side: {
            name: amount for name, amount in wait.get("resources", {}).get(side, {}).items() if name in _STUB_RESOURCES
        }
        for side in ("requests", "limits")
    }
    stub |= {"name": argo.MAIN, "command": ["argoexec", "version", "--short"], "resources": resources}
    profiles = [name for name in pod["metadata"]["annotations"] if name.startswith(_APPARMOR)]
    selector = {name: value for name, value in spec.get("nodeSelector", {}).items() if name == "kubernetes.io/os"}
    return [
        *({"op": "remove", "path": f"/spec/{name}"} for name in _ONLY_FOR_THE_TASK if name in spec),
        *({"op": "remove", "path": pointer(("metadata", "annotations", name))} for name in profiles),
        *_set(("spec",), {"containers": [stub], "nodeSelector": selector}),
        *_set(("metadata", "annotations"), annotations),
        *_set(("metadata", "labels"), labels),
    ]


def result(pod: AnyObject, outputs: Obj) -> Obj:
    """The task result of a hit. The Workflow owns it, since the pod does not exist yet."""
    meta = pod["metadata"]
    labels = {key: value for key, value in meta["labels"].items() if key in (argo.WORKFLOW_LABEL, argo.INSTANCE_LABEL)}
    labels |= {argo.RESULT_COMPLETE_LABEL: "true", RESULT_LABEL: "true"}
    owner = next(each for each in meta["ownerReferences"] if each["kind"] == argo.WORKFLOW)
    own = {"name": meta["annotations"][argo.NODE_ID], "namespace": meta["namespace"], "labels": labels}
    own["ownerReferences"] = [{name: owner[name] for name in ("apiVersion", "kind", "name", "uid")}]
    return {"apiVersion": argo.API_VERSION, "kind": argo.TASK_RESULT, "metadata": own, "outputs": outputs}


def _set(parent: tuple[str, ...], values: Obj) -> list[Obj]:
    return [{"op": "add", "path": pointer((*parent, name)), "value": value} for name, value in values.items()]


def is_fresh(age: float, *limits: int) -> bool:
    return all(limit == cache_labels.UNLIMITED or age <= limit for limit in limits)
