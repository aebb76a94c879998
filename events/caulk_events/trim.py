"""Reduce an object to the keep-list. Trimming a trimmed object changes nothing."""

import re
import uuid
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, cast

import msgspec

from caulk_events import argo, compressed, keeplist, kueue, limits
from caulk_events.helpers import Helpers
from caulk_events.models import AnyObject, Obj, UnreadableError

#: KFP's drivers pass the whole pod spec, environment included, in this output.
DEFAULT_MASKS = ("pod-spec-patch",)
#: Stands for the value of an annotation that was dropped, so that its presence is still known.
OMITTED = "<omitted>"
MAX_ANNOTATION = 1024
#: How often `://` may stand in a URL. The search for its secrets starts again at each.
_MAX_SCHEMES = 8
_PLAIN_KEYS = ("minio://", "s3://", "gs://")
#: The depth of an artifact's fields in a Workflow's nodes.
_ARTIFACT_DEPTH = 8
#: Mounts that Argo and Kubernetes give to every pod.
_USUAL_MOUNTS = ("/var/run/argo", "/var/run/secrets/", "/mainctrfs/", "/argo-bin")

_Decoder = msgspec.json.Decoder[Any]
_Json = bytes | bytearray | str | msgspec.Raw
_SHAPES: dict[str, _Decoder] = {
    argo.POD: msgspec.json.Decoder(keeplist.Pod),
    argo.WORKFLOW: msgspec.json.Decoder(keeplist.Workflow),
    argo.TASK_RESULT: msgspec.json.Decoder(keeplist.TaskResult),
    argo.EXECUTION: msgspec.json.Decoder(keeplist.Execution),
    kueue.WORKLOAD: msgspec.json.Decoder(keeplist.Workload),
}
_NODES = msgspec.json.Decoder(dict[str, keeplist.NodeStatus])
_OUTPUTS = msgspec.json.Decoder(keeplist.Outputs)
_KUBERNETES_CONFIG = msgspec.json.Decoder(keeplist.KubernetesConfig)
_COMPONENT = msgspec.json.Decoder(keeplist.Component)
_PIPELINE_TASK = msgspec.json.Decoder(keeplist.PipelineTask)

# Tools invent their own annotations for a copy of the spec, so the value is judged as well as the key.
_SPEC_KEY = re.compile(
    r"applied|[/.]original|/change-cause$|^vault\.hashicorp\.com/agent-inject-(template|command)"
    r"|^pipelines\.kubeflow\.org/(comp|implementations-|pipeline_spec|arguments)"
)
_DOCUMENT = re.compile(r"""^\s*(\{(?!\{)|\[\s*["{\[])|\{\s*\\?["']|\n.""")
_OUTPUT_FIELDS = (("parameters", "value"), ("outputs", "result"), ("outputs", "exitCode"))
_PLACEHOLDER = re.compile(r"\{\{[^{}]*\}\}")
_URL_SECRETS = re.compile(
    r"""
      (?<=://) [^/?\#]* [?\#] [^/]* @ .*         # either a password with ? or a query with @, so all goes
    | (?<=://) [^/:@\[]* : (?!\d+/) [^?\#]* @    # a user and a password, which may hold a bare slash
    | (?<=://) [^/]* @                           # a token
    | ^ [^/:@]* : (?!//) [^/]* @                 # a user and a password, with no scheme
    | [?\#] .*
    """,
    re.DOTALL | re.VERBOSE,
)


def derived_uid(kind: str, namespace: str, name: str) -> str:
    """The UID of an object in a file that has none."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"caulk:{kind}/{namespace}/{name}"))


def is_task_pod(pod: AnyObject) -> bool:
    """Argo's agent and artifact GC pods carry the workflow label too, but also a component."""
    meta = pod["metadata"]
    labels = meta.get("labels", {})
    return argo.WORKFLOW_LABEL in labels and argo.COMPONENT_LABEL not in labels


class Trimmer:
    def __init__(self, masks: Iterable[str] = DEFAULT_MASKS, helpers: Iterable[str] = ()) -> None:
        self._masks, self._helpers = frozenset(masks), Helpers(helpers)

    def __call__(self, kind: str, data: _Json, *, again: bool = False) -> Obj:
        """Trim the JSON of a pod, Workflow, task result, Workload or execution.

        `again` says that some release has trimmed it, so that what it lacks proves nothing.
        """
        obj: Obj = _decode(_SHAPES[kind], data)
        obj["kind"] = kind
        obj["apiVersion"] = argo.api_version(kind)
        meta = obj["metadata"]
        if not meta.get("namespace"):
            meta["namespace"] = "default"
        if not meta.get("uid"):
            meta["uid"] = derived_uid(kind, meta["namespace"], meta["name"])
        self._annotations(meta)
        if kind == argo.WORKFLOW:
            self._workflow(obj)
        elif kind == argo.POD:
            limits.check_name(meta.get("annotations", {}).get(argo.NODE_NAME, ""))
            _mounts(obj.get("spec", {}))
            if not again:
                self._helpers.note(obj, data)
        elif kind == argo.TASK_RESULT:
            self._outputs(obj.get("outputs"))
            for owner in meta.get("ownerReferences", ()):
                # Argo 3.3 writes the name of the resource where the kind belongs.
                if owner.get("kind") == "pods":
                    owner["kind"] = argo.POD
        elif kind == argo.EXECUTION:
            self._execution(obj)
        return obj

    def pod(self, data: _Json) -> keeplist.Pod:
        return cast(keeplist.Pod, self(argo.POD, data))

    def _annotations(self, meta: Obj) -> None:
        annotations = meta.get("annotations", {})
        for key, value in annotations.items():
            if key in (argo.NODE_ID, argo.NODE_NAME):
                continue
            if key == argo.OUTPUTS:
                annotations[key] = self._outputs_annotation(value)
            elif key.startswith(argo.KFP + "kubernetes-"):
                annotations[key] = _reduced(_KUBERNETES_CONFIG, value)
            elif key.startswith(argo.KFP + argo.KFP_COMPONENTS):
                annotations[key] = _output_sources(value, self._masks) or OMITTED
            elif len(value) > MAX_ANNOTATION or len(key) > MAX_ANNOTATION or _names_a_spec(key) or _is_document(value):
                annotations[key] = OMITTED

    def _outputs_annotation(self, value: str) -> str:
        try:
            outputs = _decode(_OUTPUTS, value)
        except UnreadableError:
            # What cannot be parsed cannot be masked. Empty stays empty: it marks a poisoned cache hit.
            return value and OMITTED
        self._outputs(outputs)
        return msgspec.json.encode(outputs).decode()

    def _outputs(self, outputs: Obj | None) -> None:
        if not outputs:
            return
        self._parameters(outputs)
        if "result" in self._masks and outputs.pop("result", None) is not None:
            outputs["resultMasked"] = True
        for artifact in outputs.get("artifacts", ()):
            _location(artifact)

    def _parameters(self, holder: Obj) -> None:
        for parameter in holder.get("parameters", ()):
            names = (parameter["name"], parameter.get("globalName"))
            if "value" in parameter and not self._masks.isdisjoint(names):
                del parameter["value"]
                parameter["masked"] = True

    def _execution(self, execution: Obj) -> None:
        self._parameters(execution)
        for artifact in execution.get("artifacts", ()):
            # In a store's own scheme, `?` and `#` are part of the key.
            if not (uri := artifact.get("uri", "")).startswith(_PLAIN_KEYS):
                artifact["uri"] = _without_secrets(uri)
            limits.check_depth([metadata := artifact.get("metadata", {})], _ARTIFACT_DEPTH)
            for key in sorted(self._masks & metadata.keys()):
                del metadata[key]
                artifact.setdefault("masked", []).append(key)

    def _workflow(self, workflow: Obj) -> None:
        status = workflow.get("status", {})
        try:
            if packed := status.pop("compressedNodes", None):
                status["nodes"] = compressed.nodes(packed, _nodes)
            limits.check_nodes(status.get("nodes", {}))
            for node in status.get("nodes", {}).values():
                self._outputs(node.get("outputs"))
        except UnreadableError as error:
            status.pop("nodes", None)
            status["nodesUnreadable"] = str(error)
        specs = (status.get("storedTemplates"), status.get(argo.STORED_SPEC))
        limits.check_depth([workflow.get("spec"), list(specs)], 2)
        self._outputs(status.get("outputs"))
        self._global_outputs(workflow)
        if results := status.get("taskResultsCompletionStatus"):
            # Only the unfinished ones matter, and the whole map would grow with every update.
            status["taskResultsCompletionStatus"] = {node: done for node, done in results.items() if not done}
        _location(status.get("artifactRepositoryRef", {}).get("artifactRepository", {}))
        for template in status.get("storedTemplates", {}).values():
            self._template(template)
        for spec in (workflow.get("spec", {}), status.get(argo.STORED_SPEC, {})):
            _arguments(spec, self._masks)
            for metadata in ("podMetadata", "workflowMetadata"):
                self._annotations(spec.get(metadata, {}))
            for template in (*spec.get("templates", ()), spec.get("templateDefaults", {})):
                self._template(template)

    def _global_outputs(self, workflow: Obj) -> None:
        """A masked parameter is masked under its global name too."""
        status = workflow.get("status", {})
        if not (parameters := status.get("outputs", {}).get("parameters")):
            return
        specs = (workflow.get("spec", {}), status.get(argo.STORED_SPEC, {}))
        templates = [each for spec in specs for each in spec.get("templates", ())]
        makers = (*templates, *status.get("storedTemplates", {}).values(), *status.get("nodes", {}).values())
        declared = (each for maker in makers for each in maker.get("outputs", {}).get("parameters", ()))
        hidden = {each.get("globalName") for each in declared if each["name"] in self._masks}
        for parameter in parameters:
            if parameter["name"] in hidden and parameter.pop("value", None) is not None:
                parameter["masked"] = True

    def _template(self, template: Obj) -> None:
        self._annotations(template.get("metadata", {}))
        self._outputs(template.get("outputs"))
        _location(template.get("archiveLocation", {}))
        for group in (*template.get("steps", ()), template.get("dag", {}).get("tasks", ())):
            for step in group:
                _arguments(step, self._masks)
                if "inline" in step:
                    self._template(step["inline"])


@lru_cache(1024)
def _names_a_spec(key: str) -> bool:
    return bool(_SPEC_KEY.search(key))


def _is_document(value: str) -> bool:
    """Most values are settled by the quick test."""
    return ("{" in value or "[" in value or "\n" in value) and bool(_DOCUMENT.search(value))


def _nodes(data: _Json, mend: bool) -> dict[str, Obj]:
    nodes: dict[str, Obj] = _decode(_NODES, data, mend=mend)
    return nodes


def _mounts(spec: Obj) -> None:
    for container in (*spec.get("initContainers", ()), *spec.get("containers", ())):
        mounts = container.get("volumeMounts", ())
        if kept := [mount for mount in mounts if not mount.get("mountPath", "").startswith(_USUAL_MOUNTS)]:
            container["volumeMounts"] = kept
        else:
            container.pop("volumeMounts", None)


def _location(location: Obj) -> None:
    if archive := location.get("archive"):
        limits.check_depth([archive], _ARTIFACT_DEPTH)
    for place in location.values():
        if isinstance(place, dict):
            for key in ("url", "repo", "endpoint"):
                if isinstance(url := place.get(key), str):
                    place[key] = _without_secrets(url)


def _without_secrets(url: str) -> str:
    return _URL_SECRETS.sub("", url) if url.count("://") <= _MAX_SCHEMES else OMITTED


def _arguments(holder: Obj, masks: frozenset[str]) -> None:
    """Keep only the arguments by which KFP v2 ties a task to its component, its pod metadata and its outputs."""
    kept = []
    for argument in holder.pop("arguments", {}).get("parameters", ()):
        name, value = argument.get("name", ""), argument.get("value")
        if isinstance(value, str) and (value := _kept_of(name, value, masks)):
            kept.append({"name": name, "value": value})
    if kept:
        holder["arguments"] = {"parameters": kept}


def _kept_of(argument: str, value: str, masks: frozenset[str]) -> str | None:
    if argument.startswith(argo.KFP_COMPONENTS):
        return _output_sources(value, masks)
    if argument != "task" and not argument.startswith("kubernetes-"):
        return None
    if _PLACEHOLDER.fullmatch(value):
        return value
    return _reduced(_PIPELINE_TASK if argument == "task" else _KUBERNETES_CONFIG, value)


def _output_sources(component: str, masks: frozenset[str]) -> str | None:
    """Most components are no pipeline, which the quick test tells. A masked output is left without a source."""
    reduced = _reduced(_COMPONENT, component) if '"producerSubtask"' in component else ""
    if '"outputs"' not in reduced:
        return None
    found = _COMPONENT.decode(reduced)
    for name in masks:
        found.get("dag", {}).get("outputs", {}).get("parameters", {}).pop(name, None)
    return msgspec.json.encode(found).decode()


def _reduced(shape: _Decoder, text: str) -> str:
    try:
        return msgspec.json.encode(_decode(shape, text)).decode()
    except UnreadableError:
        return OMITTED


def _decode(shape: _Decoder, data: _Json, *, mend: bool = True) -> Any:
    try:
        try:
            return shape.decode(data)
        except msgspec.ValidationError:
            if not mend:
                raise
            return msgspec.convert(_mended(msgspec.json.decode(data)), shape.type, strict=False)
    except RecursionError as error:
        raise UnreadableError("nested too deeply") from error
    except ValueError as error:
        raise UnreadableError(str(error)) from error


def _mended(value: Any, key: str = "", parent: str = "") -> Any:
    """Read null as absent, and an unquoted label, annotation, version or output as the text that was meant."""
    if isinstance(value, dict):
        return {k: _mended(v, k, key) for k, v in value.items() if v is not None}
    if isinstance(value, list):
        return [_mended(item, key) for item in value]
    is_text = parent in ("labels", "annotations") or key == "resourceVersion" or (parent, key) in _OUTPUT_FIELDS
    if isinstance(value, int) and is_text:
        return str(value).lower()
    return value
