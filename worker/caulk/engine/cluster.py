"""The cluster as the rules see it: live and trimmed."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast
from urllib.parse import quote

import msgspec
import structlog

from caulk.clients.kubernetes import Kubernetes, is_brief
from caulk.clients.rest import RefusedError, Rest, UnavailableError
from caulk.clock import Clock
from caulk.domain import pods
from caulk.domain.keys import Key
from caulk_events import argo
from caulk_events.faults import ApiError
from caulk_events.keeplist import Pod, TaskResult
from caulk_events.models import Obj, UnreadableError
from caulk_events.trim import Trimmer

log = structlog.get_logger()

_NAMESPACE_SECONDS = 1
_SERVER_SECONDS, _SERVER_REST_SECONDS = 5, 10


class Cluster:
    def __init__(self, client: Kubernetes, trim: Trimmer, clock: Clock, argo_server: Rest | None = None) -> None:
        self.client, self.clock, self.trim = client, clock, trim
        self._argo_server, self._ask_server_at = argo_server, defaultdict[str, float](float)
        self._namespaces: dict[str, tuple[float, Obj]] = {}

    def read(self, kind: str, namespace: str, name: str, uid: str | None = None) -> Obj | None:
        """None if it is gone, or if `uid` is given and a namesake has its place."""
        data = self.client.get(kind, namespace, name)
        obj = self.trim(kind, data) if data else None
        return obj if obj and uid in (None, obj["metadata"]["uid"]) else None

    def workflow(self, key: Key) -> Obj | None:
        """With its offloaded nodes, if Argo Server gives them. If it fails, the namespace does without for a while."""
        found = self.read(argo.WORKFLOW, *key)
        offloaded = found and found.get("status", {}).get("offloadNodeStatusVersion")
        if (
            not (found and offloaded and self._argo_server)
            or self.clock.monotonic() < self._ask_server_at[key.namespace]
        ):
            return found
        try:
            answer = self._argo_server.call(
                "GET", f"/api/v1/workflows/{key.namespace}/{key.name}", seconds=_SERVER_SECONDS
            )
            whole = self.trim(argo.WORKFLOW, msgspec.json.encode(answer))
        except (UnavailableError, RefusedError, UnreadableError) as error:
            if isinstance(error, UnavailableError):
                self._ask_server_at[key.namespace] = self.clock.monotonic() + _SERVER_REST_SECONDS
            log.warning("cannot read offloaded nodes", workflow=key.name, namespace=key.namespace, cause=str(error))
            return found
        is_current = Key.of(whole) == key and (pods.version(whole) or 0) >= (pods.version(found) or 0)
        return whole if is_current else found

    def pod(self, namespace: str, name: str, uid: str | None = None) -> Pod | None:
        return cast(Pod | None, self.read(argo.POD, namespace, name, uid))

    def pods(self, namespace: str | None, labels: str, fields: str = "") -> Iterator[Pod]:
        return cast(Iterator[Pod], self.each(argo.POD, namespace, labels, fields))

    def result(self, namespace: str, name: str) -> TaskResult | None:
        return cast(TaskResult | None, self.read(argo.TASK_RESULT, namespace, name))

    def each(self, kind: str, namespace: str | None, labels: str, fields: str = "") -> Iterator[Obj]:
        """One that cannot be trimmed is passed over, so that it hides no other."""
        for data in self.client.items(kind, namespace, labels, fields):
            with suppress(UnreadableError):
                yield self.trim(kind, data)

    def lookup(self, kind: str, namespace: str | None, name: str) -> Obj | None:
        """Untrimmed, for a kind that holds nothing of a task's own. The name may be any text."""
        data = self.client.get(kind, namespace, quote(name, safe="")) if name.strip(".") else None
        return msgspec.json.decode(data) if data else None

    def namespace(self, name: str) -> Obj:
        until, found = self._namespaces.get(name, (0, {}))
        if self.clock.monotonic() >= until:
            found = self.lookup(argo.NAMESPACE, None, name) or {"metadata": {}}
            self._namespaces[name] = self.clock.monotonic() + _NAMESPACE_SECONDS, found
        return found


@contextmanager
def optional(what: str) -> Iterator[None]:
    """A call that caulk can do without. A lasting refusal is logged, and does not hold up the ledger."""
    try:
        yield
    except ApiError as error:
        if is_brief(error):
            raise
        log.warning(f"cannot {what}", cause=str(error))
