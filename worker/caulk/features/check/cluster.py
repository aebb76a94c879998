"""The API server, Argo's CRDs and the chosen namespaces."""

from collections.abc import Iterator

from caulk.config.settings import Settings
from caulk.domain import faults
from caulk.engine.checks.findings import Finding, failure, ok, some, warning
from caulk.engine.checks.survey import Survey
from caulk_events import argo

_OLDEST_FOR_WEBHOOKS = (1, 28)


def reachable(survey: Survey) -> Iterator[Finding]:
    host = survey.host()
    version = str((survey.get("/version") or {}).get("gitVersion", "of an unknown version"))
    message = f"Kubernetes {version} at {host}."
    if (faults.number(version) or _OLDEST_FOR_WEBHOOKS) < _OLDEST_FOR_WEBHOOKS:
        yield warning("kubernetes", message, "The webhook, and so queueing and serving the cache, need 1.28 or later.")
    else:
        yield ok("kubernetes", message)


def crds(survey: Survey) -> Iterator[Finding]:
    if missing := {argo.WORKFLOW, argo.TASK_RESULT} - survey.kinds_of(argo.API_VERSION):
        advice = "Install Argo Workflows 3.3 or later, or check --context."
        yield failure("crds", f"{argo.API_VERSION} lacks {some(missing)}.", advice)
    else:
        yield ok("crds", f"{argo.WORKFLOW} and {argo.TASK_RESULT} are served.")


def namespaces(survey: Survey, settings: Settings) -> Iterator[Finding]:
    if selector := settings.act_namespace_selector:
        names = {each["metadata"]["name"] for each in survey.items("/api/v1/namespaces", labelSelector=selector)}
        if names := names & set(settings.namespaces or names):
            yield ok("namespaces", f"--act-namespace-selector selects {some(names)}.")
        else:
            message = "--act-namespace-selector selects no covered namespace, so caulk acts nowhere."
            yield warning("namespaces", message, f"Label a namespace to match {selector}.")
    if missing := [name for name in settings.namespaces if not survey.get(f"/api/v1/namespaces/{name}")]:
        yield warning("namespaces", f"There is no namespace {some(missing)}.", "Check -n.")
    elif not selector:
        yield ok("namespaces", f"caulk covers {some(settings.namespaces)}.")
