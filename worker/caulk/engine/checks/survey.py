"""Read the cluster for the checks. Whatever cannot be read raises UnseenError."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from caulk.config.settings import Settings
from caulk.engine.checks.findings import UnseenError
from caulk.errors import CaulkError
from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError
from caulk_events.models import Obj

if TYPE_CHECKING:
    from caulk_events.api import Api, Query

_PAGE = 250
MUTATING, VALIDATING = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
_REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1"


class Survey:
    def __init__(self, api: Callable[[], "Api"], settings: Settings) -> None:
        self._connect, self.covered = api, settings.listed_namespaces
        self._answers: dict[tuple[str, str], Obj | None] = {}

    @cached_property
    def _contact(self) -> "Api | str":
        """The connection, or why there is none: a server that is down costs one timeout, not one for each check."""
        try:
            (api := self._connect()).request("GET", "/api")
        except (CaulkError, ApiError, ApiUnreachableError, KubeconfigError) as error:
            return str(error)
        return api

    def host(self) -> str:
        if isinstance(self._contact, str):
            raise CaulkError(self._contact)
        return self._contact.host

    def ask(self, method: str, path: str, query: "Query | None" = None, body: Obj | None = None) -> Obj | None:
        """None if there is no such thing."""
        if isinstance(self._contact, str):
            raise UnseenError("the API server cannot be used")
        try:
            return msgspec.json.decode(self._contact.request(method, path, query, body), type=dict[str, Any])
        except ApiError as error:
            if error.status == 404:
                return None
            if error.status == 400:
                raise CaulkError(str(error)) from error
            refused = f"you may not {'read' if method == 'GET' else 'create'} {path.split('/', 2)[-1]}"
            raise UnseenError(refused if error.status == 403 else str(error)) from error
        except (ApiUnreachableError, KubeconfigError, msgspec.DecodeError) as error:
            raise UnseenError(str(error)) from error

    def get(self, path: str, **query: str | int) -> Obj | None:
        if (key := (path, str(query))) not in self._answers:
            self._answers[key] = self.ask("GET", path, query)
        return self._answers[key]

    def items(self, path: str, **query: str) -> Iterator[Obj]:
        while page := self.ask("GET", path, {"limit": _PAGE, **query}):
            yield from page.get("items") or ()
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

    def versions_of(self, group: str) -> list[str]:
        """Those in which an API group is served."""
        groups = (self.get("/apis") or {}).get("groups", ())
        return [each["version"] for found in groups if found["name"] == group for each in found["versions"]]

    def kinds_of(self, api_version: str) -> set[str]:
        return {resource["kind"] for resource in (self.get(f"/apis/{api_version}") or {}).get("resources", ())}

    def registrations(self, kind: str) -> list[Obj]:
        found = self.get(f"{_REGISTRATIONS}/{kind.lower()}s") or {}
        return [item | {"kind": kind} for item in found.get("items", ())]

    def visible_registrations(self, own: Iterable[tuple[str, str]]) -> list[Obj]:
        """Where they may not be listed, those of these kinds and names."""
        try:
            return [*self.registrations(VALIDATING), *self.registrations(MUTATING)]
        except UnseenError:
            found = [each for kind, name in own if (each := self.get(f"{_REGISTRATIONS}/{kind.lower()}s/{name}"))]
            if not found:  # they may have other names
                raise
            return found
