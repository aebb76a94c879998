"""The objects that tell the API server which requests to send."""

import base64
import hashlib
from collections.abc import Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

from caulk.config.settings import Settings
from caulk.domain import selectors
from caulk.domain.components import WEBHOOK_JOINT, WEBHOOK_SUFFIX
from caulk.engine.feature import App, Webhook
from caulk.errors import InputError
from caulk_events import argo
from caulk_events.models import Obj

TIMEOUT_SECONDS = 3
CLOSED_TIMEOUT_SECONDS = 10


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


def token(webhook: Webhook, rule: str, secret: str) -> str:
    """When a webhook that fails closed is down, the API server shows its path to whoever was refused."""
    return hashlib.sha256(f"{rule}/{secret}".encode()).hexdigest() if webhook.opt_in else secret


def configuration_of(webhook: Webhook, rule: str) -> tuple[str, str]:
    """Its kind and name. They run in the order of their names, so what fails closed follows caulk's other patches."""
    kind = "Validating" if webhook.validating else "Mutating"
    return f"{kind}WebhookConfiguration", f"caulk-{rule}" if webhook.opt_in else "caulk"


def objects(app: App, settings: Settings, endpoint: Endpoint, together: Collection[str] | None = None) -> list[Obj]:
    """`together` names the webhooks that share a call, if not all that can."""
    found: dict[tuple[str, str], list[Obj]] = {}
    wanted = [(feature.rule_name, webhook) for feature, webhook in app.webhooks if webhook.when.holds(settings)]
    joined = [each for _, each in wanted if each.joins and (together is None or each.name in together)]
    for rule, declared in (pair for pair in wanted if pair[1] not in joined[1:]):
        webhook = _joint(joined) if declared in joined and len(joined) > 1 else declared
        path = f"/{webhook.name}/{token(webhook, rule, secret(settings))}"
        body = _body(webhook, settings, endpoint.client_config(path))
        own = found.setdefault(configuration_of(webhook, rule), [])
        own += _failing_closed(body, webhook, settings) if webhook.opt_in else [body]
    return [
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": own}
        for (kind, name), own in found.items()
    ]


def _joint(webhooks: Sequence[Webhook]) -> Webhook:
    """It is sent what any of them would be."""
    conditions = {"is-labelled": " || ".join(map(labelled, webhooks))} if all(each.labels for each in webhooks) else {}
    name = WEBHOOK_JOINT.join(each.name for each in webhooks)
    return replace(webhooks[0], name=name, labels={}, conditions=conditions)


def labelled(webhook: Webhook) -> str:
    """Its labels, in CEL."""
    own = "object.metadata.labels"
    return " && ".join(f"'{key}' in {own} && {own}['{key}'] == '{value}'" for key, value in webhook.labels.items())


def _failing_closed(body: Obj, webhook: Webhook, settings: Settings) -> Iterator[Obj]:
    """It matches only what asks for it: by its own label, or by its namespace's."""
    try:
        permitted = selectors.expressions(settings.act_namespace_selector or "")
    except ValueError as error:
        raise InputError(f"--act-namespace-selector: {error}") from error
    asks = {"key": webhook.opt_in, "operator": "Exists"}
    for suffix, own, of_namespace in (("", asks, []), ("-by-namespace", asks | {"operator": "DoesNotExist"}, [asks])):
        each: Obj = deepcopy(body) | {"name": f"{webhook.name}{suffix}{WEBHOOK_SUFFIX}"}
        each["objectSelector"]["matchExpressions"].append(dict(own))
        if terms := deepcopy([*permitted, *of_namespace]):
            each["namespaceSelector"].setdefault("matchExpressions", []).extend(terms)
        yield each | {"failurePolicy": "Fail", "sideEffects": "None", "timeoutSeconds": CLOSED_TIMEOUT_SECONDS}


def _body(webhook: Webhook, settings: Settings, client: Obj) -> Obj:
    group, version = argo.API_VERSION.split("/") if webhook.resource == "workflows" else ("", "v1")
    of_tasks = ((argo.WORKFLOW_LABEL, "Exists"), (argo.COMPONENT_LABEL, "DoesNotExist"))
    terms: list[Obj] = [] if group else [{"key": key, "operator": operator} for key, operator in of_tasks]
    if settings.instance_id:
        terms.append({"key": argo.INSTANCE_LABEL, "operator": "In", "values": [settings.instance_id]})
    chosen = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(settings.namespaces)}
    conditions = [{"name": name, "expression": text} for name, text in webhook.conditions.items()]
    rule = {"operations": [webhook.operation], "resources": [webhook.resource]}
    return {
        "name": f"{webhook.name}{WEBHOOK_SUFFIX}",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client,
        "rules": [{"apiGroups": [group], "apiVersions": [version], **rule}],
        "objectSelector": {"matchExpressions": terms}
        | ({"matchLabels": dict(webhook.labels)} if webhook.labels else {}),
        "namespaceSelector": {"matchExpressions": [chosen]} if settings.namespaces else {},
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": TIMEOUT_SECONDS,
    } | ({"matchConditions": conditions} if conditions else {})
