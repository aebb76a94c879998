"""Kueue, and the queues that matter to caulk."""

from collections.abc import Iterable, Iterator
from functools import partial

from caulk.config.settings import Settings
from caulk.domain import faults, queue_labels
from caulk.domain.faults import Fault
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, failure, ok, some, warning
from caulk.engine.checks.survey import Survey
from caulk.features.queueing.settings import QueueSettings
from caulk_events import argo, kueue

_VERSION = kueue.API_VERSION.partition("/")[2]


class QueueChecks(Checks[QueueSettings]):
    def cures(self) -> Iterable[Fault]:
        return [faults.NO_GANGS] if self.acts else ()

    def cluster(self, survey: Survey) -> Named:
        return {"kueue": partial(served, survey, self.settings), "kueue/queues": partial(queues, survey, self.settings)}


def served(survey: Survey, settings: Settings) -> Iterator[Finding]:
    versions = survey.versions_of(kueue.GROUP)
    if _VERSION not in versions:
        message = f"Kueue serves only {some(versions)}" if versions else "Kueue is not installed"
    elif missing := set(kueue.KINDS) - survey.kinds_of(kueue.API_VERSION):
        message = f"Kueue's {_VERSION} lacks {some(missing)}"
    else:
        yield ok("kueue", f"Kueue serves {_VERSION}.")
        return
    if settings.enables("queueing"):
        report = failure if settings.acts("queueing") else warning
        yield report("kueue", f"{message}, and queueing needs {_VERSION}.", "Install Kueue 0.15 or later.")
    else:
        yield ok("kueue", f"{message}. Only queueing needs it, which is not enabled.")


def queues(survey: Survey, settings: Settings) -> Iterator[Finding]:
    if not settings.enables("queueing") or _VERSION not in survey.versions_of(kueue.GROUP):
        return
    if defaulted := _with_default(survey, settings):
        yield warning(
            "kueue/default-queue",
            f"A LocalQueue named default makes Kueue take every pod in {some(defaulted)}, so tasks queue one by one.",
            "Rename it, or list Workflow.v1alpha1.argoproj.io in Kueue's integrations.externalFrameworks and give "
            f"those Workflows the label {kueue.QUEUE_LABEL} too.",
        )
    else:
        yield ok("kueue/default-queue", "No covered namespace has a LocalQueue named default.")
    if settings.namespaces:
        found = [each for name in settings.namespaces if (each := survey.get(f"/api/v1/namespaces/{name}"))]
    else:
        found = list(survey.items("/api/v1/namespaces", labelSelector=queue_labels.QUEUE))
    labels = {each["metadata"]["name"]: each["metadata"].get("labels", {}).get(queue_labels.QUEUE) for each in found}
    named = {namespace: queue for namespace, queue in labels.items() if queue}
    if lost := [f"{ns}/{name}" for ns, name in named.items() if not survey.get(argo.path(kueue.LOCAL_QUEUE, ns, name))]:
        message = f"There is no LocalQueue {some(lost)}, which its namespace's label {queue_labels.QUEUE} names."
        yield (failure if settings.acts("queueing") else warning)("kueue/queues", message, "Create it.")
    elif named:
        yield ok("kueue/queues", f"The queues that namespaces name exist: {some(map('/'.join, named.items()))}.")


def _with_default(survey: Survey, settings: Settings) -> list[str]:
    if settings.namespaces:
        return [name for name in settings.namespaces if survey.get(argo.path(kueue.LOCAL_QUEUE, name, "default"))]
    found = survey.items(argo.path(kueue.LOCAL_QUEUE), fieldSelector="metadata.name=default")
    return [each["metadata"]["namespace"] for each in found]
