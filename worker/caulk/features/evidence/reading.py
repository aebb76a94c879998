"""Read a pod's evidence from the cluster."""

from typing import cast

import msgspec

from caulk.clients.kubernetes import LOG_CLEANED, Kubernetes
from caulk.domain import cleaning
from caulk.domain.derive.rows import Attempt
from caulk.features.evidence.logic import excerpts
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Obj

_MOST_READ = 1 << 20


def _whole(client: Kubernetes, attempt: Attempt) -> Pod | None:
    """Untrimmed, since its environment says what to clean. None if it is gone, or a namesake has its place."""
    pod = msgspec.json.decode(client.get(argo.POD, attempt.namespace, attempt.name) or b"null")
    return cast(Pod, pod) if pod and pod["metadata"]["uid"] == attempt.uid else None


def log(client: Kubernetes, attempt: Attempt, container: str) -> str | None:
    """A log is asked for by name. The pod was there before, so it is the right one if it is still there after."""
    # A kubelet's limit cuts off the end, which is what matters.
    for lines in (cleaning.LINES, 10, 2):
        text = client.log_tail(attempt.pod, container, lines, _MOST_READ)
        if len(text.encode()) < _MOST_READ:
            whole = None if text.startswith(LOG_CLEANED) else _whole(client, attempt)
            return excerpts.of_log(text, whole) if whole else None
    return None


def events(client: Kubernetes, attempt: Attempt) -> list[Obj] | None:
    found = client.events_of(attempt.pod)
    if not any(each.get("type") == "Warning" for each in found):
        return []
    whole = _whole(client, attempt)
    return excerpts.of_events(found, whole) if whole else None
