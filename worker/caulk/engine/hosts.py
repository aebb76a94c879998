"""Whether a pod that the control plane has given up may still run on its host."""

import msgspec

from caulk.clients.kubernetes import TIMEOUT, is_brief
from caulk.domain import pods, recovery
from caulk.engine.wiring import Wiring
from caulk_events.faults import ApiError
from caulk_events.keeplist import Pod
from caulk_events.models import Obj


def _read(wiring: Wiring, name: str) -> Obj | None:
    try:
        return msgspec.json.decode(wiring.api.request("GET", f"/api/v1/nodes/{name}", timeout=TIMEOUT), type=Obj)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def may_be_running(wiring: Wiring, pod: Pod, gone_since: float | None) -> str | None:
    """Why it may, if so. Only a pod whose end no kubelet reported costs a read."""
    if recovery.kubelet_saw_it_end(pod) or not (name := pods.host(pod)):
        return None
    try:
        host = recovery.Host(_read(wiring, name))
    except ApiError as error:
        if is_brief(error):
            raise
        host = recovery.Host(None, readable=False)
    return recovery.may_be_running(pod, host, gone_since, wiring.clock.now())
