"""What a pod's author put in it, which is no fault of a host, and no helper."""

import re
from collections.abc import Iterator

from caulk.domain import names, pods, workflows
from caulk.domain.pods import Failure
from caulk_events import argo, helpers
from caulk_events.keeplist import Pod, PodContainer, PodSpec
from caulk_events.models import Obj

#: Where in the container the runtime or its hook was at work.
_TARGET = re.compile(r"""(?:/rootfs|/merged|\bto rootfs (?:\S+ )?at \\*"|\bmount \S+ to `)(/[^\s:"`\\]*)""")
#: A mount that ends so would work on a healthy host.
_OF_THE_HOST = re.compile(
    r"input/output error|transport endpoint|stale (NFS )?file handle|no space left|too many open files"
    r"|cannot allocate memory|timed out|deadline exceeded"
)
#: How a runtime fails when its own first process is killed for the container's memory limit.
_STARVED = re.compile(r"memory|cgroup|init-p|pipe|child's PID|signal: killed|connection reset|procReady|/proc/\d+/")
_LEAST_MEMORY = 20 << 20
_QUANTITY = re.compile(r"(\d{1,20}(?:\.\d{0,20})?(?:e\d{1,2})?)(m|k|Ki|M|Mi)?")
_UNITS = {None: 1, "m": 1e-3, "k": 1e3, "Ki": 1 << 10, "M": 1e6, "Mi": 1 << 20}


def fault(pod: Pod, failure: Failure) -> str | None:
    """How the failed container's own mounts or limits explain the runtime's message, if they do."""
    container, message = pods.container(pod, failure.container), failure.message[-4096:]
    if not _OF_THE_HOST.search(message) and (mount := _mount_over(container, _TARGET.findall(message))):
        return f"The runtime failed inside the pod's own mount at {mount}, and would on any host. Change that mount."
    for resources in (container.get("resources", {}), pod.get("spec", {}).get("resources", {})):
        limit = _QUANTITY.fullmatch(str(resources.get("limits", {}).get("memory")))
        if limit and 0 < float(limit[1]) * _UNITS[limit[2]] < _LEAST_MEMORY and _STARVED.search(message):
            return f"A memory limit of {limit[0]} is too low to start a container on any host. Raise it."
    return None


def _mount_over(container: PodContainer, targets: list[str]) -> str | None:
    mounts = (mount.get("mountPath", "") for mount in container.get("volumeMounts", ()))
    return next((m for m in mounts if m and any(_folder(t).startswith(_folder(m)) for t in targets)), None)


def _folder(path: str) -> str:
    """In most images /var/run is a link to /run."""
    return re.sub(r"^/var/run/", "/run/", path.rstrip("/") + "/")


def by_template(pod: Pod, workflow: Obj | None) -> Pod:
    """The pod, in which nothing that the Workflow's template declares is a helper."""
    spec = pod.get("spec", {})
    usual = (argo.INIT, argo.WAIT, argo.MAIN)
    if not workflow or all(
        c.get("name") in usual for c in (*spec.get("initContainers", ()), *spec.get("containers", ()))
    ):
        return pod
    declared = {name for template in _templates(workflow, pod) for name in helpers.declared(template)}

    def marked(containers: list[PodContainer]) -> list[PodContainer]:
        return [c | {"helper": False} if c.get("name") in declared else c for c in containers]

    inits, regular = marked(spec.get("initContainers", [])), marked(spec.get("containers", []))
    changed: PodSpec = {**spec, "initContainers": inits, "containers": regular}
    return {**pod, "spec": changed}


def _templates(workflow: Obj, pod: Pod) -> Iterator[Obj]:
    """The pod's, or all of them if it is not sure which that is."""
    yield workflows.source(workflow).get("templateDefaults", {})
    node = workflows.node(workflow, names.node_of(pod)[0])
    known = workflows.Templates.of_workflow(workflow).of(node) if node else None
    yield from workflows.with_inline([known] if known else workflows.declared(workflow))
