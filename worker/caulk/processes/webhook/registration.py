"""The objects that tell the API server which requests to send. Only queueing makes it wait for an answer."""

import base64
import hashlib
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

from caulk.core import plan, selectors
from caulk.core.components import CACHE, HOLD, METADATA, PLACE, QUEUE_POD, QUEUE_WORKFLOW, WEBHOOK_SUFFIX
from caulk.core.rules.cache import marks
from caulk.core.rules.queueing import marks as queueing
from caulk.errors import InputError
from caulk.settings import Settings
from caulk_events import argo
from caulk_events.models import Obj

TIMEOUT_SECONDS = 3
QUEUE_TIMEOUT_SECONDS = 10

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


def token(name: str, secret: str) -> str:
    """When a webhook that fails closed is down, the API server shows its path to whoever was refused."""
    return hashlib.sha256(f"queueing/{secret}".encode()).hexdigest() if name in (QUEUE_POD, QUEUE_WORKFLOW) else secret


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
    if settings.acts(plan.METADATA):
        mutating.insert(0, metadata := _webhook(settings, endpoint, METADATA, "CREATE", "pods"))
        metadata["objectSelector"]["matchLabels"] = {argo.KFP_V2_LABEL: "true"}
    if mutating:
        found.append(_configuration("Mutating", mutating))
    if settings.acts(plan.QUEUEING):
        # Configurations run in the order of their names: after KFP's cache and caulk's other patches, before Kueue.
        found.append(_configuration("Mutating", list(_queueing(settings, endpoint)), queueing.REGISTRATION))
    return found


def _queueing(settings: Settings, endpoint: Endpoint) -> Iterator[Obj]:
    """These fail closed, so each matches only what asks for a queue: by its own label, or by its namespace's."""
    try:
        permitted = selectors.expressions(settings.act_namespace_selector or "")
    except ValueError as error:
        raise InputError(f"--act-namespace-selector: {error}") from error
    asks = {"key": queueing.QUEUE, "operator": "Exists"}
    for name, resource in ((QUEUE_WORKFLOW, "workflows"), (QUEUE_POD, "pods")):
        for by_namespace in (False, True):
            webhook = _webhook(settings, endpoint, name, "CREATE", resource)
            own, of_namespace = webhook["objectSelector"]["matchExpressions"], [*permitted]
            if by_namespace:
                webhook["name"] = f"{name}-by-namespace{WEBHOOK_SUFFIX}"
                own.append(asks | {"operator": "DoesNotExist"})
                of_namespace.append(asks)
            else:
                own.append(dict(asks))
            if of_namespace:
                webhook["namespaceSelector"].setdefault("matchExpressions", []).extend(deepcopy(of_namespace))
            yield webhook | {"failurePolicy": "Fail", "sideEffects": "None", "timeoutSeconds": QUEUE_TIMEOUT_SECONDS}


def _configuration(kind: str, webhooks: list[Obj], name: str = "caulk") -> Obj:
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
    return header | {"metadata": {"name": name}, "webhooks": webhooks}


def _webhook(settings: Settings, endpoint: Endpoint, name: str, operation: str, resource: str) -> Obj:
    group, version = argo.API_VERSION.split("/") if resource == "workflows" else ("", "v1")
    of_tasks = ((argo.WORKFLOW_LABEL, "Exists"), (argo.COMPONENT_LABEL, "DoesNotExist"))
    labels: list[Obj] = [] if group else [{"key": key, "operator": operator} for key, operator in of_tasks]
    if settings.instance_id:
        labels.append({"key": argo.INSTANCE_LABEL, "operator": "In", "values": [settings.instance_id]})
    chosen = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(settings.namespaces)}
    return {
        "name": f"{name}{WEBHOOK_SUFFIX}",
        "admissionReviewVersions": ["v1"],
        "clientConfig": endpoint.client_config(f"/{name}/{token(name, secret(settings))}"),
        "rules": [{"apiGroups": [group], "apiVersions": [version], "operations": [operation], "resources": [resource]}],
        "objectSelector": {"matchExpressions": labels},
        "namespaceSelector": {"matchExpressions": [chosen]} if settings.namespaces else {},
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": TIMEOUT_SECONDS,
    }
