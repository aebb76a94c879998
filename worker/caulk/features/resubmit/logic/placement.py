"""Steer a replacement pod away from hosts, as a preference only: a requirement could leave it nowhere to run."""

from collections.abc import Sequence

from caulk.domain.patches import add
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

AVOIDED = "caulk/avoided-hosts"
MAX_HOSTS = 20
_PREFERENCES = ("spec", "affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution")


def patch(pod: Pod, own: Sequence[str], bad: Sequence[str]) -> list[Obj]:
    """The JSON Patch for a new pod whose task failed on the hosts in `own`. A first try is never touched."""
    if not own or AVOIDED in pod["metadata"].get("annotations", {}) or pod["spec"].get("nodeName"):
        return []
    hosts = list(dict.fromkeys((*own, *bad)))[:MAX_HOSTS]
    # By name, not by the hostname label, which differs from the name on some clouds. A field takes one value.
    fields = [{"key": "metadata.name", "operator": "NotIn", "values": [host]} for host in hosts]
    existing = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(_PREFERENCES[-1], [])
    preferences = [*existing, {"weight": 100, "preference": {"matchFields": fields}}]
    return [add(pod, _PREFERENCES, preferences), add(pod, ("metadata", "annotations", AVOIDED), ",".join(hosts))]
