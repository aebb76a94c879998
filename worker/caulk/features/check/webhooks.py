"""Compare the registered webhooks with those that the settings call for."""

import base64
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509

from caulk.admission import registration
from caulk.config.settings import Settings
from caulk.domain import components
from caulk.engine.checks.findings import Finding, UnseenError, failure, ok, some, unknown, warning
from caulk.engine.checks.survey import MUTATING, Survey
from caulk.engine.feature import App
from caulk_events.models import Obj

_APPLY = "Apply `caulk webhook --print-registration` with these settings, or upgrade the chart."
_EXPIRES_SOON = timedelta(days=5)
#: Keys by which an installer, or AKS, keeps a webhook out of system namespaces.
_EXEMPTING = ("kubernetes.io/metadata.name", "control-plane", "kubernetes.azure.com/managedby")
#: The ends of the names of Kueue's and Istio's pod webhooks, which must see a pod after caulk has.
_LATER = ("mpod.kb.io", "sidecar-injector.istio.io")


class _Hook(NamedTuple):
    kind: str
    configuration: str
    body: Obj
    #: The one of its `members` that is being checked.
    member: str = ""

    @property
    def name(self) -> str:
        return str(self.body["name"]).removesuffix(components.WEBHOOK_SUFFIX)

    @property
    def members(self) -> list[str]:
        return self.name.split(components.WEBHOOK_JOINT)

    @property
    def check(self) -> str:
        return f"webhooks/{self.member}"

    @property
    def path(self) -> str:
        client = self.body["clientConfig"]
        return str(client["service"].get("path", "") if "service" in client else urlsplit(client["url"]).path)

    @property
    def fails_closed(self) -> bool:
        return bool(self.body["failurePolicy"] == "Fail")


def _hooks(configurations: Sequence[Obj]) -> list[_Hook]:
    return [
        _Hook(each["kind"], each["metadata"]["name"], body)
        for each in configurations
        for body in each.get("webhooks") or ()
    ]


def registered(survey: Survey, app: App, settings: Settings, now: float) -> Iterator[Finding]:
    complete = settings.model_copy(update={"webhook_secret": settings.webhook_secret or "unknown"})
    declared = {each.name: (feature.rule_name, each) for feature, each in app.webhooks}
    names = dict.fromkeys(registration.configuration_of(each, rule) for rule, each in declared.values())
    everyones = _hooks(survey.visible_registrations(names))
    own = [hook for hook in everyones if hook.body["name"].endswith(components.WEBHOOK_SUFFIX)]
    # Webhooks that could share a call work as well with one each.
    together = {member for hook in own if len(hook.members) > 1 for member in hook.members}
    wanted, used = _hooks(registration.objects(app, complete, registration.Endpoint("any/any", b""), together)), []
    if not own and not wanted:
        yield ok("webhooks", "None is needed, and none is registered.")
    for hook in (each._replace(member=member) for each in wanted for member in each.members):
        rule, declaration = declared[hook.member.removesuffix("-by-namespace")]
        namesakes = [each for each in own if (each.kind, each.name) == (hook.kind, hook.name)]
        if not namesakes:
            yield _missing(hook, settings, rule, declaration.loss)
            continue
        # Another installation may have registered the same names.
        used.append(min(namesakes, key=lambda each: len(_differences(each, hook, settings))))
        live = used[-1]._replace(member=hook.member)
        order = _order(live, everyones) if declaration.goes_first else ()
        problems = [
            *_mismatch(live, hook, settings),
            *_trust(live, datetime.fromtimestamp(now, UTC)),
            *order,
            *_backend(survey, live),
        ]
        yield from problems or [ok(hook.check, f"It is registered in {live.configuration}, as the settings call for.")]
    own = [hook for hook in own if hook not in used]
    for kind, name in sorted({(hook.kind, hook.configuration) for hook in own}):
        yield _left_over([hook for hook in own if (hook.kind, hook.configuration) == (kind, name)])


def _missing(hook: _Hook, settings: Settings, rule: str, loss: str) -> Finding:
    if not settings.acts(rule):
        return ok(hook.check, f"It is not registered, and not needed while `{rule}` only observes.")
    if loss:
        return warning(hook.check, f"It is not registered, so {loss}.", _APPLY)
    return failure(hook.check, f"It is not registered, and `{rule}` needs it with these settings.", _APPLY)


def _left_over(hooks: Sequence[_Hook]) -> Finding:
    kind, name, *_ = hooks[0]
    message = f"The {kind} {name} has {some(hook.name for hook in hooks)}, which these settings do not call for."
    if any(hook.fails_closed for hook in hooks):
        message += " It fails closed: what it matches is refused whenever nothing answers."
        cure = f"run `caulk queue release --yes --unregister {name}`" if kind == MUTATING else "delete it"
        return failure("webhooks/left-over", message, f"Unless another caulk serves it, {cure}.")
    return warning("webhooks/left-over", message, "Unless another caulk serves them, remove them.")


def _mismatch(live: _Hook, wanted: _Hook, settings: Settings) -> Iterator[Finding]:
    if fields := _differences(live, wanted, settings):
        grave = live.fails_closed or wanted.fails_closed or "path" in fields
        message = f"Its registration in {live.configuration} differs from the settings in {some(fields)}."
        yield (failure if grave else warning)(live.check, message, _APPLY)


def _differences(live: _Hook, wanted: _Hook, settings: Settings) -> list[str]:
    ours, theirs = _essence(wanted.body), _essence(live.body)
    extra = {term for term in theirs["namespaceSelector"] - ours["namespaceSelector"] if term[0] in _EXEMPTING}
    theirs["namespaceSelector"] -= {term for term in extra if term[1] in ("NotIn", "DoesNotExist")}
    fields = [name for name in ours if ours[name] != theirs[name]]
    # A proxy may add a prefix. The last step is the secret, which can be compared only if it was given.
    steps = slice(-2, None if settings.webhook_secret else -1)
    return fields + ["path"] * (live.path.split("/")[steps] != wanted.path.split("/")[steps])


def _essence(body: Obj) -> dict[str, set[tuple[object, ...]]]:
    """What decides which requests it gets, apart from spelling and order."""
    parts = ("apiGroups", "apiVersions", "operations", "resources")
    return {
        "rules": {tuple(frozenset(rule.get(part, ())) for part in parts) for rule in body.get("rules", ())},
        "objectSelector": _terms(body.get("objectSelector", {})),
        "namespaceSelector": _terms(body.get("namespaceSelector", {})),
        "matchConditions": {("".join(each["expression"].split()),) for each in body.get("matchConditions", ())},
        "failurePolicy": {(body["failurePolicy"],)},
        "timeoutSeconds": {(body["timeoutSeconds"],)},
    }


def _terms(selector: Obj) -> set[tuple[object, ...]]:
    return {
        *((key, "In", frozenset([value])) for key, value in selector.get("matchLabels", {}).items()),
        *((e["key"], e["operator"], frozenset(e.get("values", ()))) for e in selector.get("matchExpressions", ())),
    }


def _trust(hook: _Hook, now: datetime) -> Iterator[Finding]:
    client, advice = hook.body["clientConfig"], "Renew the certificate, and register it again."
    if "caBundle" not in client and "url" in client:
        return  # the system's roots apply
    try:
        trusted = x509.load_pem_x509_certificates(base64.b64decode(client.get("caBundle", "")))
    except ValueError:
        advice = "Give --ca-file, or see why cert-manager has injected none."
        yield failure(hook.check, "Its caBundle holds no certificate, so the API server cannot call it.", advice)
        return
    end = max(each.not_valid_after_utc for each in trusted)
    if end < now + _EXPIRES_SOON:
        message = f"The certificate in its caBundle {'expired' if end < now else 'expires'} on {end:%Y-%m-%d}."
        yield (failure if end < now else warning)(hook.check, message, advice)


def _order(hook: _Hook, everyones: Sequence[_Hook]) -> Iterator[Finding]:
    later = (each.configuration for each in everyones if each.body["name"].endswith(_LATER))
    if early := [name for name in later if name < hook.configuration]:
        message = f"Configurations run in the order of their names, so {some(early)} sees a pod before it does."
        yield warning(hook.check, message, f"Rename one of them, so that {hook.configuration} sorts first.")


def _backend(survey: Survey, hook: _Hook) -> Iterator[Finding]:
    if not (service := hook.body["clientConfig"].get("service")):
        return
    namespace, name = service["namespace"], service["name"]
    path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    try:
        slices = (survey.get(path, labelSelector=f"kubernetes.io/service-name={name}") or {}).get("items", ())
    except UnseenError as error:
        yield unknown(hook.check, f"it is registered, but may have no ready pod; {error}")
        return
    if not any(end.get("conditions", {}).get("ready", True) for each in slices for end in each["endpoints"] or ()):
        effect = "is refused" if hook.fails_closed else "goes through unchanged"
        message = f"The Service {namespace}/{name} has no ready pod, so what it matches {effect}."
        yield failure(hook.check, message, "Start `caulk webhook` behind it.")
