"""Tell the containers that tools inject from the task's own, while a pod still has its commands and environment.

The finding is the container's field `helper`. An API server stores no such field, so no one can claim it for a live
pod, and it says nothing of any other pod. A container without it counts as the task's.
"""

import re
from collections.abc import Iterable
from fnmatch import translate
from typing import Any, TypedDict

import msgspec

from caulk_events import argo
from caulk_events.keeplist import Named
from caulk_events.models import AnyObject, Obj

#: Proxies and agents that do nothing of a task's work, and Argo's artifact plugins.
NAMES = (
    *("istio-proxy", "linkerd-proxy", "linkerd-debug", "kuma-sidecar", "consul-dataplane", "envoy-sidecar"),
    *("vault-agent", "daprd", "otc-container", "jaeger-agent", "gke-gcsfuse-sidecar", "artifact-plugin-*"),
    *("cloud-sql-proxy", "azwi-proxy"),
)
_EMISSARY = re.compile(r"argoexec\S{0,64}+\s++emissary\b")


class _Variable(TypedDict, total=False):
    name: str
    value: Any


class _Container(TypedDict, total=False):
    name: str
    command: list[Any] | None
    args: list[Any] | None
    env: list[_Variable] | None


class _Spec(TypedDict, total=False):
    initContainers: list[_Container] | None
    containers: list[_Container]


class _ContainerStatus(TypedDict, total=False):
    image: Any


class _Status(TypedDict, total=False):
    containerStatuses: list[_ContainerStatus] | None


class _Pod(TypedDict, total=False):
    spec: _Spec
    status: _Status | None


class _Set(TypedDict, total=False):
    containers: list[Named]


class _Template(TypedDict, total=False):
    initContainers: list[Named]
    sidecars: list[Named]
    containerSet: _Set


_POD, _TEMPLATE = msgspec.json.Decoder(_Pod), msgspec.json.Decoder(_Template)


def declared(template: AnyObject) -> set[str]:
    """The names that a template gives to containers."""
    members = template.get("containerSet", {}).get("containers", ())
    return {c.get("name", "") for c in (*template.get("initContainers", ()), *template.get("sidecars", ()), *members)}


class Helpers:
    def __init__(self, more: Iterable[str] = ()) -> None:
        self._listed = re.compile("|".join(map(translate, (*NAMES, *more))))

    def note(self, pod: Obj, whole: bytes | bytearray | str | msgspec.Raw) -> None:
        """Mark the listed containers of the trimmed `pod`, and a failed init container that is the author's own."""
        listed, failed = self._candidates(pod), _failed_inits(pod)
        if not (listed or failed):
            return
        try:
            raw = _POD.decode(whole)
        except (ValueError, RecursionError):
            return
        # A kubelet names each status's image. Without any, the pod was trimmed before, and has lost its commands.
        statuses = (raw.get("status") or {}).get("containerStatuses")
        if statuses and not any("image" in status for status in statuses):
            return
        containers = [*(raw["spec"].get("initContainers") or ()), *raw["spec"].get("containers", ())]
        own = _in_template(containers) | {c.get("name", "") for c in containers if _is_wrapped(c)}
        for container in listed:
            container["helper"] = container.get("helper", True) and container["name"] not in own
        for container in failed:
            if container["name"] in own:
                container["helper"] = False

    def _candidates(self, pod: Obj) -> list[Obj]:
        """In an older Argo the name `supervisor` is free for authors, so the init-less layout's needs proof too."""
        named = {container.get("name", ""): container for container in pod.get("spec", {}).get("containers", ())}
        others = (name for name in named if name not in ("", argo.MAIN, argo.WAIT))
        executor = argo.WAIT if argo.WAIT in named else argo.SUPERVISOR
        return [named[name] for name in others if name == executor or self._listed.match(name)]


def _failed_inits(pod: Obj) -> list[Obj]:
    statuses = pod.get("status", {}).get("initContainerStatuses", ())
    failed = {s["name"] for s in statuses if s.get("state", {}).get("terminated", {}).get("exitCode")} - {argo.INIT}
    return [c for c in pod.get("spec", {}).get("initContainers", ()) if c.get("name") in failed]


def _is_wrapped(container: _Container) -> bool:
    """An injector of secrets may have put its own program first, and moved the command among the arguments."""
    return bool(
        _EMISSARY.search(" ".join(map(str, (*(container.get("command") or ()), *(container.get("args") or ())))))
    )


def _in_template(containers: Iterable[_Container]) -> set[str]:
    """Empty if the pod does not carry its template, as when Argo has moved a large one to a ConfigMap."""
    for variable in (each for container in containers for each in container.get("env") or ()):
        if variable.get("name") == argo.TEMPLATE_VARIABLE:
            try:
                return declared(_TEMPLATE.decode(str(variable.get("value"))))
            except (ValueError, RecursionError):
                continue
    return set()
