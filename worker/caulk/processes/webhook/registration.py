"""The objects that tell the API server which requests to send, and to go on if no answer comes."""

import base64
from typing import NamedTuple

from caulk.core import plan
from caulk.core.cache import marks
from caulk.errors import InputError
from caulk.settings import Settings
from caulk_events import argo
from caulk_events.models import Obj

HOLD, PLACE, CACHE = "hold", "place", "cache"
TIMEOUT_SECONDS = 3

# Kubernetes 1.28 has no optional types in these expressions, hence `has`.
_NO_MAIN = """!has(object.status.containerStatuses) || !object.status.containerStatuses.exists(c,
  c.name != 'wait' && has(c.state) && (has(c.state.running) || has(c.state.terminated) &&
    !(has(c.state.terminated.reason) &&
      c.state.terminated.reason in ['StartError', 'ContainerCannotRun', 'ContainerStatusUnknown'])))"""
_FAILED = """object.status.phase == 'Failed' ||
has(object.status.initContainerStatuses) && object.status.initContainerStatuses.exists(c,
  has(c.state) && has(c.state.terminated) && has(c.state.terminated.exitCode) && c.state.terminated.exitCode != 0) ||
has(object.status.containerStatuses) && object.status.containerStatuses.exists(c,
  c.name != 'wait' && has(c.state) && has(c.state.terminated))"""
_FAILED_START = {
    "was-pending": "oldObject.status.phase == 'Pending'",
    "main-has-not-started": _NO_MAIN,
    "reports-a-failure": _FAILED,
}


class Endpoint(NamedTuple):
    """Either a base URL, or a Service as NAMESPACE/NAME."""

    address: str
    ca: bytes

    def client_config(self, path: str) -> Obj:
        trust = {"caBundle": base64.b64encode(self.ca).decode()}
        if "://" in self.address:
            return {"url": self.address.rstrip("/") + path} | trust
        namespace, name = self.address.split("/")
        return {"service": {"namespace": namespace, "name": name, "path": path, "port": 443}} | trust


def secret(settings: Settings) -> str:
    if not settings.webhook_secret:
        raise InputError("the webhook needs a secret. Set CAULK_WEBHOOK_SECRET, to `openssl rand -hex 24` say.")
    return settings.webhook_secret


def objects(settings: Settings, endpoint: Endpoint) -> list[Obj]:
    found = []
    if settings.enables(plan.RESUBMIT):
        conditions = [{"name": name, "expression": text} for name, text in _FAILED_START.items()]
        hold = _webhook(settings, endpoint, HOLD, "UPDATE", "pods/status") | {"matchConditions": conditions}
        found.append(_configuration("Validating", [hold]))
    mutating = [_webhook(settings, endpoint, PLACE, "CREATE", "pods")] if settings.avoid_bad_hosts else []
    if settings.cache_serve:
        mutating.insert(0, cache := _webhook(settings, endpoint, CACHE, "CREATE", "pods"))
        cache["objectSelector"]["matchLabels"] = {marks.ENABLED: "true"}
    return [*found, _configuration("Mutating", mutating)] if mutating else found


def _configuration(kind: str, webhooks: list[Obj]) -> Obj:
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
    return header | {"metadata": {"name": "caulk"}, "webhooks": webhooks}


def _webhook(settings: Settings, endpoint: Endpoint, name: str, operation: str, resource: str) -> Obj:
    labels: list[Obj] = [
        {"key": argo.WORKFLOW_LABEL, "operator": "Exists"},
        {"key": argo.COMPONENT_LABEL, "operator": "DoesNotExist"},
    ]
    if settings.instance_id:
        labels.append({"key": argo.INSTANCE_LABEL, "operator": "In", "values": [settings.instance_id]})
    chosen = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(settings.namespaces)}
    return {
        "name": f"{name}.webhook.caulk",
        "admissionReviewVersions": ["v1"],
        "clientConfig": endpoint.client_config(f"/{name}/{secret(settings)}"),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}],
        "objectSelector": {"matchExpressions": labels},
        "namespaceSelector": {"matchExpressions": [chosen]} if settings.namespaces else {},
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": TIMEOUT_SECONDS,
    }
