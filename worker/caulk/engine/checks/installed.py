"""What of Argo and KFP is installed, and in which versions, from whichever source may be read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from caulk.clients.rest import RefusedError, Rest, UnavailableError
from caulk.config.settings import Settings
from caulk.domain import cache_labels, faults
from caulk.domain.faults import ARGO, KFP
from caulk.engine.checks.findings import Finding, UnseenError, failure, ok, some, unknown, warning
from caulk.engine.checks.survey import MUTATING, Survey
from caulk_events import argo
from caulk_events.keeplist import Pod
from caulk_events.models import Obj
from caulk_events.scopes import Scope

_SAMPLED_PODS = 100
_OLDEST_ARGO = (3, 3)
_TAG = r"(?::([^@/]+))?(?:@.*)?$"
_IMAGES = {
    ARGO: re.compile(rf"(?:^|/)(?:argo-?)?workflows?-?controller{_TAG}"),
    KFP: re.compile(rf"(?:ml-pipeline/api-server|(?:^|/)kfp-api-server){_TAG}"),
}


class Sighting(NamedTuple):
    version: str
    source: str


class Installed:
    def __init__(
        self, survey: Survey, settings: Settings, *, ask_servers: bool, needs_servers: bool, kfp: bool
    ) -> None:
        self._needs_servers, self._kfp = needs_servers, kfp
        self.survey, self._settings, self._ask_servers = survey, settings, ask_servers

    @cached_property
    def _answers(self) -> dict[str, str | Exception]:
        """The version that each configured server gives."""
        s, found = self._settings, dict[str, str | Exception]()
        for product, url, files, path, field in (
            (ARGO, s.argo_server_url, (s.argo_server_token_file, s.argo_server_ca_file), "/api/v1/version", "version"),
            (KFP, s.kfp_url, (s.kfp_token_file, s.kfp_ca_file), "/apis/v1beta1/healthz", "tag_name"),
        ):
            if url and self._ask_servers:
                try:
                    found[product] = str(Rest(f"{product}'s server", url, *files).call("GET", path).get(field, ""))
                except (UnavailableError, RefusedError) as error:
                    found[product] = error
        return found

    def servers(self) -> Iterator[Finding]:
        for product, answer in self._answers.items():
            check, setting = f"servers/{product.lower()}", "kfp_url" if product == KFP else "argo_server_url"
            if isinstance(answer, str):
                yield ok(check, f"{product}'s server answers.")
            elif isinstance(answer, RefusedError) and product == KFP and self._settings.kfp_version:
                yield unknown(check, answer)  # a retry goes on without the health route
            else:
                report = failure if self._needs_servers else warning
                yield report(check, str(answer), f"Check {setting}, its token and its certificate.")

    @cached_property
    def _containers(self) -> dict[str, list[tuple[Sighting, Obj]]]:
        """Those of Argo's controllers and KFP's API servers."""
        found: dict[str, list[tuple[Sighting, Obj]]] = {ARGO: [], KFP: []}
        with suppress(UnseenError):
            for deployment in self.survey.items("/apis/apps/v1/deployments"):
                source = "the Deployment {namespace}/{name}".format_map(deployment["metadata"])
                for container in deployment["spec"]["template"]["spec"]["containers"]:
                    for product, pattern in _IMAGES.items():
                        if deployment["spec"].get("replicas") and (image := pattern.search(container["image"])):
                            found[product].append((Sighting(image[1] or "", source), container))
        return found

    def controller_variable(self, name: str) -> list[str]:
        variables = (each for _, container in self._containers[ARGO] for each in container.get("env", ()))
        return [each.get("value", "") for each in variables if each["name"] == name]

    @cached_property
    def pods(self) -> list[Pod]:
        """A sample of task pods, newest first."""
        found = []
        for namespace in self.survey.covered:
            scope = Scope(argo.POD, namespace, self._settings.instance_id)
            with suppress(UnseenError):
                page = self.survey.ask("GET", scope.path, {"labelSelector": scope.selector, "limit": _SAMPLED_PODS})
                found += (page or {}).get("items", ())
            if len(found) >= _SAMPLED_PODS:
                break
        return sorted(found, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)

    def detected(self, product: str) -> list[Sighting]:
        """From the first source that tells. A cluster can have several controllers."""
        answer = self._answers.get(product)
        if isinstance(answer, str) and faults.number(answer):
            return [Sighting(answer, "its server")]
        if found := [each for each, _ in self._containers[product] if faults.number(each.version)]:
            return found
        tags = filter(None, map(cache_labels.argo_version, self.pods if product == ARGO else ()))
        return [Sighting(tag, "a task pod's executor image")] if (tag := next(tags, None)) else []

    def _given(self, product: str) -> str | None:
        return self._settings.argo_version if product == ARGO else self._settings.kfp_version

    def numbers(self, product: str) -> set[faults.Number]:
        versions = [given] if (given := self._given(product)) else [each.version for each in self.detected(product)]
        return set(filter(None, map(faults.number, versions)))

    def has_kfp(self) -> bool:
        settings = self._settings
        if settings.kfp_url or settings.kfp_version or self._kfp or self._containers[KFP]:
            return True
        return "ScheduledWorkflow" in self.survey.kinds_of("kubeflow.org/v1beta1") or any(
            argo.KFP_RUN_LABEL in pod["metadata"]["labels"] for pod in self.pods
        )

    def kfp_cache_webhooks(self) -> list[str]:
        """The configurations that send pods to KFP's cache server."""
        return [
            each["metadata"]["name"]
            for each in self.survey.registrations(MUTATING)
            if each["metadata"]["name"].startswith("cache-webhook-")
            or any(hook["name"].startswith("cache-server.") for hook in each.get("webhooks") or ())
        ]

    def version(self, product: str) -> Iterator[Finding]:
        check, setting = f"versions/{product.lower()}", f"{product.lower()}_version"
        seen, given = self.detected(product), self._given(product)
        told = some(f"{product} {each.version} (from {each.source})" for each in seen)
        if product == ARGO and any(each < _OLDEST_ARGO for each in self.numbers(ARGO)):
            yield failure(check, f"{told or given} is older than 3.3.", "Upgrade Argo.")
        elif given and seen and faults.number(given) not in {faults.number(each.version) for each in seen}:
            yield warning(check, f"{setting} is {given}, but the cluster has {told}.", f"Correct or unset {setting}.")
        elif seen or given:
            yield ok(check, f"{told or f'{product} {given} (from {setting})'}.")
        elif product == ARGO or self.has_kfp():
            yield unknown(check, f"nothing that you may read gives {product}'s version", f"Set {setting}.")
        else:
            yield ok(check, "There is no sign of KFP.")
