"""What `caulk check` asks of Argo Server, beyond that it answers."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from caulk.clients.rest import NotFoundError, RefusedError, Rest, UnavailableError
from caulk.config.settings import Settings
from caulk.engine.checks import Checks, Named
from caulk.engine.checks.findings import Finding, UnseenError, failure, ok, some, warning
from caulk.engine.checks.installed import Installed
from caulk.engine.checks.survey import Survey
from caulk_events import argo

_CHECK = "argo-server"
_SAMPLED = 100


class ArgoServerChecks(Checks[Settings]):
    def stores(self) -> Named:
        return {_CHECK: partial(self._gives_workflows, url)} if (url := self.settings.argo_server_url) else {}

    def clashes(self, installed: Installed) -> Named:
        return {} if self.settings.argo_server_url else {_CHECK: partial(_offloaded, installed.survey)}

    def _gives_workflows(self, url: str) -> Iterator[Finding]:
        """It tells its version to any token. Only one with the right learns that a Workflow does not exist."""
        settings = self.settings
        server = Rest("Argo Server", url, settings.argo_server_token_file, settings.argo_server_ca_file)
        try:
            server.call("GET", "/api/v1/version")
        except (UnavailableError, RefusedError):
            return  # `servers/argo` says so
        namespaces = settings.namespaces or ("default",)
        for namespace in namespaces:
            try:
                with suppress(NotFoundError):
                    server.call("GET", f"/api/v1/workflows/{namespace}/caulk-check")
            except (UnavailableError, RefusedError) as error:
                message = f"caulk can read no Workflow of {namespace}, and so no offloaded node. {error}"
                advice = "Let the token in argo_server_token_file get workflows wherever caulk watches."
                yield (failure if settings.acts("retry") else warning)(_CHECK, message, advice)
                return
        yield ok(_CHECK, f"It lets caulk read the Workflows of {some(namespaces)}.")


def _offloaded(survey: Survey) -> Iterator[Finding]:
    for namespace in survey.covered:
        with suppress(UnseenError):  # a worker may not list them
            sample = (survey.get(argo.path(argo.WORKFLOW, namespace), limit=_SAMPLED) or {}).get("items") or ()
            if found := [each for each in sample if (each.get("status") or {}).get("offloadNodeStatusVersion")]:
                names = some("{namespace}/{name}".format_map(each["metadata"]) for each in found)
                message = f"Argo has offloaded the nodes of {names}, which only Argo Server can give."
                yield warning(f"settings/{_CHECK}", message, "Set argo_server_url.")
                return
