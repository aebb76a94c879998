"""A repeatable task's place in a batch passes from its dead pod to its next try.

Back in the queue, that try could wait behind a gang which needs the places of its peers, while they wait for it.
"""

from collections.abc import Iterator

from caulk.domain import names, pods, repeatable
from caulk.features.queueing.logic import workloads
from caulk.features.queueing.logic.observed import Observed, is_alive, is_gated, node_id, stopped_at
from caulk_events.models import Obj

#: No task has more tries, and a pod's name for its node is only a claim.
_MOST_TRIES = 1000


def members(observed: Observed, workload: Obj) -> dict[str, str]:
    """The Workload's pod sets by node, with each member replaced by the try that now has its place."""
    found = workloads.members(workload)
    # A try that runs keeps the place, whatever has since become of the consent.
    running = {
        earlier: node_id(pod)
        for pod in observed.running.get(workloads.name(workload), ())
        if node_id(pod) not in found
        for earlier in _tries_before(observed, names.node_of(pod)[1])
    }
    return {running.get(node) or _heir(observed, workload, node): part for node, part in found.items()}


def awaits_next_try(observed: Observed, workload: Obj, node: str) -> bool:
    """Whether the place of a node that has no gated pod is kept."""
    following = _next_try(observed, workload, node)
    if not following or following in observed.pod_of or observed.is_over:
        return False
    goes_on = observed.whole_task(node).get("phase") in ("Pending", "Running")
    return goes_on and observed.node_phase(node) != "Succeeded"


def _heir(observed: Observed, workload: Obj, node: str) -> str:
    for _ in range(_MOST_TRIES):
        if not (following := _next_try(observed, workload, node)):
            break
        pod = observed.pod_of.get(following)
        if (is_alive(pod) and not is_gated(pod)) if pod else following not in observed.nodes:
            break
        node = following
    return node


def _next_try(observed: Observed, workload: Obj, node: str) -> str | None:
    """The ID that it has or would have, if it may inherit."""
    pod, status, workflow = observed.pod_of.get(node), observed.nodes.get(node, {}), observed.workflow
    if not workflow or (pod and (pods.phase(pod) != "Failed" or stopped_at(pod) is not None)):
        return None
    if not pod and status.get("phase") in (None, "Succeeded"):
        return None
    task, number = _split(names.node_of(pod)[1] if pod else status.get("name", ""))
    if number is None or workloads.state(workload) != workloads.State.ADMITTED or _is_tied_to_hosts(workload):
        return None
    if (repeatable.of_pod(pod, workflow) if pod else repeatable.of_node(status, workflow)) != repeatable.YES:
        return None
    following = names.node_id(workflow["metadata"]["name"], f"{task}({number + 1})")
    return None if following in observed.reserved else following


def _is_tied_to_hosts(workload: Obj) -> bool:
    """Then the place is on the very host that failed."""
    assignments = workload["status"].get("admission", {}).get("podSetAssignments", ())
    return any("topologyAssignment" in each for each in assignments)


def _tries_before(observed: Observed, node_name: str) -> Iterator[str]:
    (task, number), workflow = _split(node_name), (observed.workflow or {}).get("metadata", {}).get("name", "")
    return (names.node_id(workflow, f"{task}({each})") for each in range(number or 0))


def _split(node_name: str) -> tuple[str, int | None]:
    suffix = names.retry_suffix(node_name)
    number = _MOST_TRIES if (own := names.try_number(node_name)) is None else own
    return node_name.removesuffix(suffix), number if number < _MOST_TRIES else None
