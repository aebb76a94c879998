"""The cluster as the rules see it: live, trimmed, and changed only where the settings permit."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

import msgspec
import structlog

from caulk.clients.kubernetes import Kubernetes, is_brief, reference
from caulk.settings import Settings
from caulk.store.ledger import Action
from caulk_events import argo
from caulk_events.faults import ApiError
from caulk_events.models import Obj, UnreadableError
from caulk_events.trim import Trimmer

log = structlog.get_logger()

_SELECTOR_SECONDS = 5
_NAMESPACE_SECONDS = 1


class Cluster:
    def __init__(self, client: Kubernetes, settings: Settings) -> None:
        self.client = client
        self.trim = Trimmer(settings.masks)
        self._settings = settings
        self._told: deque[tuple[str, str, str]] = deque(maxlen=256)
        self._selected: dict[str, tuple[float, bool]] = {}
        self._namespaces: dict[str, tuple[float, Obj]] = {}

    def read(self, kind: str, namespace: str, name: str, uid: str | None = None) -> Obj | None:
        """None if it is gone, or if `uid` is given and a namesake has its place."""
        data = self.client.get(kind, namespace, name)
        obj = self.trim(kind, data) if data else None
        return obj if obj and uid in (None, obj["metadata"]["uid"]) else None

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
        if time.monotonic() >= until:
            found = self.lookup(argo.NAMESPACE, None, name) or {"metadata": {}}
            self._namespaces[name] = time.monotonic() + _NAMESPACE_SECONDS, found
        return found

    def may_act(self, rule: str, namespace: str) -> bool:
        settings = self._settings
        if not settings.acts(rule) or (settings.namespaces and namespace not in settings.namespaces):
            return False
        if not settings.act_namespace_selector:
            return True
        until, selected = self._selected.get(namespace, (0, False))
        if time.monotonic() >= until:
            selected = self.client.namespace_matches(namespace, settings.act_namespace_selector)
            self._selected[namespace] = time.monotonic() + _SELECTOR_SECONDS, selected
        return selected

    def tell(self, row: Action, pod_uid: str | None, reason: str, message: str, *, warning: bool = False) -> None:
        """Post an Event on the row's Workflow, and on the pod of its name that has `pod_uid`."""
        identity = f"{row.target_uid}/{reason}"
        with optional("post an Event"):
            if pod_uid:
                pod = reference(argo.POD, row.namespace, row.target, pod_uid)
                self.client.post_event(pod, identity, reason, message, warning=warning)
            workflow = reference(argo.WORKFLOW, row.namespace, row.workflow, row.workflow_uid)
            self.client.post_event(
                workflow, identity, reason, f"Task {row.task}: {message}" if row.task else message, warning=warning
            )

    def tell_once(self, row: Action, reason: str, message: str) -> None:
        """In a storm, one warning for each Workflow: an Event for each pod would be a storm of its own."""
        if (row.namespace, row.workflow_uid, reason) not in self._told:
            with optional("post an Event"):
                workflow = reference(argo.WORKFLOW, row.namespace, row.workflow, row.workflow_uid)
                self.client.post_event(workflow, reason, reason, message, warning=True)
            self._told.append((row.namespace, row.workflow_uid, reason))


@contextmanager
def optional(what: str) -> Iterator[None]:
    """A call that caulk can do without. A lasting refusal is logged, and does not hold up the ledger."""
    try:
        yield
    except ApiError as error:
        if is_brief(error):
            raise
        log.warning(f"cannot {what}", cause=str(error))
