"""What `caulk check` asks of recovery: whether Argo is set to act on the marker."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from caulk.config.starts import StartSettings
from caulk.domain import faults
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, UnseenError, ok, some, unknown, warning
from caulk.engine.checks.installed import Installed
from caulk.engine.checks.survey import Survey
from caulk.features.recover.logic import recipes
from caulk_events import argo
from caulk_events.documents import yaml_documents
from caulk_events.models import Obj, UnreadableError

_RECIPE, _VANISHED = "recover/recipe", "recover/vanished"
_SEE = "See docs/recover.md."
_CONFIG_MAPS = ("workflow-controller-configmap", "argo-workflows-workflow-controller-configmap")
_DEFAULTS = "the workflowDefaults"
_SAMPLED = 100
_HAS_MESSAGE, _HAS_FINALIZER = (3, 5), (3, 6)


class _Found(NamedTuple):
    where: str
    strategy: Obj


class RecoverChecks(Checks[StartSettings]):
    def clashes(self, installed: Installed) -> Named:
        return {"recover": partial(self._recipes, installed)} if self.enabled else {}

    def _recipes(self, installed: Installed) -> Iterator[Finding]:
        patterns, unseen = installed.controller_variable("TRANSIENT_ERROR_PATTERN"), list[str]()
        found = list(_strategies(installed.survey, unseen))
        versions = installed.numbers(faults.ARGO)
        asking = [each for each in found if recipes.by_expression(each.strategy)]
        if asking and any(each < _HAS_MESSAGE for each in versions):
            message = f"Before Argo 3.5 `lastRetry.message` is an error, and it is used in {_places(asking)}."
            yield warning(_RECIPE, message, f"Use OnTransientError. {_SEE}")
            return
        working = [each for each in found if recipes.acts(each.strategy, patterns)]
        if fooled := [each for each in working if recipes.can_be_fooled(each.strategy, patterns)]:
            message = f"A task that writes the marker itself is retried by {_places(fooled)}."
            yield warning(_RECIPE, message, f"Match the marker only at the start of the message. {_SEE}")
        elif working:
            yield ok(_RECIPE, f"Host faults are retried by {_places(working)}.")
        elif unseen:
            yield unknown(_RECIPE, f"no retryStrategy that you may read acts on the marker, and {unseen[0]}", _SEE)
        else:
            transient = any(recipes.is_transient(each.strategy) for each in found)
            advice = "Put the marker in the controller's TRANSIENT_ERROR_PATTERN." if transient else "Add one."
            message = "No retryStrategy is seen to act on the marker, so no task is recovered in place."
            yield warning(_RECIPE, message, f"{advice} {_SEE}")
        yield self._vanished(installed, [each for each in working if recipes.covers_vanished(each.strategy, patterns)])

    def _vanished(self, installed: Installed, covering: list[_Found]) -> Finding:
        broad = [each for each in covering if each.where.startswith(_DEFAULTS) and recipes.by_expression(each.strategy)]
        if broad:
            message = f"A task whose pod is deleted runs again by {_places(broad)}, even if it is not repeatable."
            return warning(_VANISHED, message, f'Match "{recipes.VANISHED}" only in repeatable templates. {_SEE}')
        kept = "true" in installed.controller_variable("ARGO_POD_STATUS_CAPTURE_FINALIZER")
        if kept and all(each >= _HAS_FINALIZER for each in installed.numbers(faults.ARGO)):
            return ok(_VANISHED, "Argo's finalizer keeps a deleted pod until Argo has read its marker.")
        if covering:
            return ok(_VANISHED, f"A pod that vanishes is retried by {_places(covering)}.")
        if self.settings.acts("retry"):
            return ok(_VANISHED, "A run whose pod vanishes with its host is revived by `retry`.")
        message = 'A pod that is deleted with its host shows in Argo as "pod deleted", and nothing retries that.'
        return warning(_VANISHED, message, _SEE)


def _places(found: list[_Found]) -> str:
    return some(each.where for each in found)


def _strategies(survey: Survey, unseen: list[str]) -> Iterator[_Found]:
    """Of the controllers' defaults, and a sample of what authors wrote. `unseen` gets what could not be read."""
    sources = [partial(_defaults, survey), partial(_specs, survey, "ClusterWorkflowTemplate", None)]
    for kind in ("WorkflowTemplate", argo.WORKFLOW):
        sources += (partial(_specs, survey, kind, namespace) for namespace in survey.covered)
    for source in sources:
        try:
            yield from (_Found(where, each) for where, spec in source() for each in recipes.strategies(spec))
        except UnseenError as error:
            unseen.append(str(error))


def _specs(survey: Survey, kind: str, namespace: str | None) -> Iterator[tuple[str, Obj]]:
    for each in (survey.get(argo.path(kind, namespace), limit=_SAMPLED) or {}).get("items") or ():
        if isinstance(spec := each.get("spec"), dict):
            yield f"the {kind} {each['metadata']['name']}", spec


def _defaults(survey: Survey) -> Iterator[tuple[str, Obj]]:
    """A controller under another name is found through its Workflows, into which it copies its defaults."""
    for name in _CONFIG_MAPS:
        for each in survey.items("/api/v1/configmaps", fieldSelector=f"metadata.name={name}"):
            data = each.get("data") or {}
            config = _parsed(data.get("config"))
            for defaults in (_parsed(data.get("workflowDefaults")), config.get("workflowDefaults")):
                if isinstance(defaults, dict) and isinstance(defaults.get("spec"), dict):
                    yield f"{_DEFAULTS} in {each['metadata']['namespace']}", defaults["spec"]


def _parsed(text: str | None) -> Obj:
    with suppress(UnreadableError):
        return next((found for _, found in yaml_documents(text or "") if isinstance(found, dict)), {})
    return {}
