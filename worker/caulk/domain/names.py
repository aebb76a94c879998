"""How Argo and KFP name nodes, pods and tasks."""

import re

from caulk_events import argo
from caulk_events.keeplist import NodeStatus, Pod

_RETRY = re.compile(r"\(\d+\)")
_LAST_RETRY = re.compile(r"\(\d+\)$")
_ITEM = re.compile(r"\(\d+:[^()]*\)$")
_SEGMENT = re.compile(r"(?:\([^()]*\)|[^.])+")
_STEP = re.compile(r"\([^()]*\)|[.\[]")
_HOOK = re.compile(r"\.(onExit|hooks\.[^.]+)(?=$|[.(\[])")
_KFP_TEMPLATES = ("system-container-impl", "system-container-driver", "system-dag-driver", "system-importer")
_GROUP = re.compile(r"\[\d+\]$")
_ITERATION = re.compile(r"\[\d+\]|\(\d+:[^()]*\)")
#: The nodes between a loop and its tasks: up to KFP 2.3, in 2.4.0, and later.
_KFP_LOOP = re.compile(
    r"(?:(?:(?<=\d)-loop)?\.iteration)?-iterations\((\d+):\d+\)(?:\.iteration(?:-item)?(?=\.|$))?"
    r"|(?:(?<=\d)-loop)?\.iteration(?:-iterations)?$|(?<=\d)-iterations$"
)
#: KFP hooks an exit task to the group that it follows.
_KFP_EXIT = re.compile(r"\.[^.]*\.onExit(?=\.)")
_POD_PREFIX_BYTES = 242
_LONGEST_TRY = 12


def _hash(node_name: str) -> int:
    value = 0x811C9DC5  # FNV-1a, 32 bits
    for byte in node_name.encode():
        value = ((value ^ byte) * 0x01000193) & 0xFFFFFFFF
    return value


def node_id(workflow: str, node_name: str) -> str:
    return workflow if node_name == workflow else f"{workflow}-{_hash(node_name)}"


def node_of(pod: Pod) -> tuple[str, str]:
    """The ID and name of a pod's node. A pod with neither annotation has the old name, which is the ID."""
    meta = pod["metadata"]
    annotations = meta.get("annotations", {})
    name = annotations.get(argo.NODE_NAME, "")
    if argo.NODE_ID in annotations:
        return annotations[argo.NODE_ID], name
    workflow = meta.get("labels", {}).get(argo.WORKFLOW_LABEL, "")
    return (node_id(workflow, name) if name else meta["name"]), name


def template_of(node: NodeStatus) -> str:
    return str(node.get("templateRef", {}).get("template") or node.get("templateName", ""))


def pod_name(workflow: str, identifier: str, node: NodeStatus, name_format: str | None) -> str:
    return pod_names(workflow, identifier, node, name_format)[0]


def pod_names(workflow: str, identifier: str, node: NodeStatus, name_format: str | None) -> list[str]:
    """What a pod that was never seen may be called. Argo 3.3, which names pods by node ID, may state no format."""
    name, template = node.get("name", workflow), template_of(node)
    if name_format != "v2" or name == workflow:
        return [identifier]
    # Up to Argo 3.4 an inline template, which has no name, leaves two dashes.
    prefixes = [f"{workflow}-{template}"] if template else [workflow, f"{workflow}-"]
    return [f"{prefix[:_POD_PREFIX_BYTES]}-{_hash(name)}" for prefix in prefixes]


def without_retries(node_name: str) -> str:
    """Loop items, which look like `(0:value)`, stay."""
    return _RETRY.sub("", node_name)


def without_item(task: str) -> str:
    return _ITEM.sub("", task)


def is_kfp_v2(pod: Pod | None, node: NodeStatus | None = None) -> bool:
    labels = pod["metadata"].get("labels", {}) if pod else {}
    return labels.get(argo.KFP_V2_LABEL) == "true" or template_of(node or {}).endswith(_KFP_TEMPLATES)


def task_name(workflow: str, node_name: str, *, kfp_v2: bool = False, display_name: str = "") -> str:
    """The name that the author knows."""
    segments = _SEGMENT.findall(without_retries(node_name.removeprefix(workflow)))
    if kfp_v2 and len(segments) > 1 and segments[-1] == "executor":
        return str(segments[-2])
    if display_name:
        return _LAST_RETRY.sub("", display_name)
    # Argo shows a hook with the name of what it is hooked to, and the root with the workflow's name.
    length = 3 if segments[-2:-1] == ["hooks"] else 2 if segments[-1:] == ["onExit"] else 1
    return ".".join([workflow, *segments][-length:])


def steps(workflow: str, node_name: str) -> list[str]:
    """The DAG tasks and steps that lead to a node, with their loop items and without retries."""
    return _SEGMENT.findall(without_retries(node_name.removeprefix(workflow)))


def path(workflow: str, node_name: str, *, kfp_v2: bool) -> str:
    """What tells a task from its namesakes, such as `for-loop-1[2].square`. A KFP driver has its task's."""
    if not kfp_v2:
        return ".".join(filter(None, (_GROUP.sub("", step) for step in steps(workflow, node_name)))) or workflow
    name = without_retries(node_name.removeprefix(workflow)).removesuffix("-driver")
    name = _KFP_LOOP.sub(lambda found: f"[{found[1]}]" if found[1] else "", _KFP_EXIT.sub("", name))
    return name.removeprefix(".root.").removeprefix(".").removesuffix(".executor") or workflow


def in_any_iteration(path: str) -> str:
    return _ITERATION.sub("", path)


def prepared_by(driver: str) -> str:
    """The name of the node that a KFP driver prepares."""
    return without_retries(driver).removesuffix("-driver")


def holder_of(executor: str) -> str:
    """The name of the node that holds a KFP executor. Any other node is its own."""
    return without_retries(executor).removesuffix(".executor")


def is_driver(node_name: str, *, kfp_v2: bool) -> bool:
    """A user's task never matches, whatever its name, since its pod is the `executor` inside it."""
    return kfp_v2 and without_retries(node_name).endswith("-driver")


def enclosing(node_name: str) -> list[str]:
    """The names of the nodes that a node is inside. A hook is not inside the node that it is hooked to.

    Names tell this where `children` cannot, because `children` also holds successors.
    """
    starts = (found.start() for found in _STEP.finditer(node_name))
    return [node_name[:start] for start in starts if not _HOOK.match(node_name, start)]


def stage(node_name: str) -> str:
    """What a task starts together with: its step group, else its loop, else its DAG."""
    *outer, last = _SEGMENT.findall(_LAST_RETRY.sub("", node_name).removesuffix(".executor")) or [""]
    parent = ".".join(outer)
    return f"{parent}.{without_item(last)}" if _ITEM.search(last) and not parent.endswith("]") else parent or last


def retry_suffix(node_name: str) -> str:
    found = _LAST_RETRY.search(node_name)
    return found[0] if found else ""


def try_number(node_name: str) -> int | None:
    """Which of Argo's tries a node is, from 0."""
    suffix = retry_suffix(node_name)
    return int(suffix[1:-1]) if 0 < len(suffix) < _LONGEST_TRY else None


def retry_numbers(node_name: str) -> list[tuple[int, str]]:
    """They sort as the numbers do."""
    return [(len(found), found) for found in _RETRY.findall(node_name)]
