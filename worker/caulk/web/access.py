"""Who is asking, and what they may see. Kubernetes decides both."""

import hashlib
import ipaddress
import itertools
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi import HTTPException, Request

from caulk.clients.kubernetes import Kubernetes, User
from caulk.clock import SYSTEM, Clock
from caulk.config.settings import Settings, is_loopback

COOKIE = "caulk-token"
REMEMBERED_SECONDS = 10
_REMEMBERED = 5000
#: Kubernetes cannot list a user's namespaces, so each is asked about. That is costly, and so remembered for longer.
MOST_ASKED, _NAMESPACES_SECONDS = 300, 300
MAX_NAMESPACES = 20
_SERVICE_ACCOUNT = re.compile(r"system:serviceaccount:([^:]+):[^:]+")
_PROXY_HEADERS = ("forwarded", "via", "x-real-ip")
_RUNS = (
    {"verb": "list", "group": "argoproj.io", "resource": "workflows"},
    {"verb": "list", "group": "pipelines.kubeflow.org", "resource": "runs"},
)
_LOGS = ({"verb": "get", "group": "", "resource": "pods", "subresource": "log"},)

T = TypeVar("T")


def _home(user: User) -> str | None:
    """A service account's namespace."""
    found = _SERVICE_ACCOUNT.fullmatch(user.name)
    return found[1] if found else None


@dataclass(frozen=True)
class Viewer:
    """`user` is None for the person at this machine, who needs no login."""

    access: "Access"
    user: User | None

    def _may(self, rights: Sequence[dict[str, str]], namespaces: Sequence[str]) -> bool:
        user = self.user
        return user is None or all(any(self.access.allows(user, r, ns) for r in rights) for ns in namespaces or ("",))

    def sees_runs(self, namespaces: Sequence[str] = ()) -> bool:
        """With no namespaces: in all of them."""
        return self._may(_RUNS, namespaces)

    def sees_logs(self, namespaces: Sequence[str] = ()) -> bool:
        return self.sees_runs(namespaces) and self._may(_LOGS, namespaces)

    def require(self, namespaces: Sequence[str] = (), *, logs: bool = False) -> None:
        """The answer depends on rights alone, so that a refusal tells nothing of what is stored."""
        where = f"in {', '.join(namespaces)}" if namespaces else "across all namespaces"
        advice = "" if namespaces else " Name a namespace."
        if not self.sees_runs(namespaces):
            raise HTTPException(403, f"You may not list Workflows or KFP runs {where}.{advice}")
        if logs and not self.sees_logs(namespaces):
            raise HTTPException(403, f"You may not read the logs of pods {where}.{advice}")


class Access:
    def __init__(self, settings: Settings, client: Callable[[], Kubernetes], clock: Clock = SYSTEM) -> None:
        self._settings, self._client, self._clock = settings, client, clock
        self._answers: dict[Hashable, tuple[float, Any]] = {}
        self._lock = threading.Lock()
        self.is_open = not settings.needs_login

    def viewer(self, request: Request) -> Viewer:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        if user := self._from_header(request):
            return Viewer(self, user)
        if token := token or request.cookies.get(COOKIE, ""):
            return Viewer(self, self.user_of(token))
        if not self.is_open:
            raise _login("A bearer token is needed.")
        # A web page can point a name of its own at this address, and a proxy can bring anyone here.
        proxied = any(name in _PROXY_HEADERS or name.startswith("x-forwarded-") for name in request.headers)
        if proxied or not _is_local_name(request.headers.get("Host", "")):
            raise HTTPException(403, "Without a login, caulk answers only to localhost, and not through a proxy.")
        return Viewer(self, None)

    def _from_header(self, request: Request) -> User | None:
        settings = self._settings
        values = request.headers.getlist(settings.serve_user_header) if settings.serve_user_header else []
        if len(values) != 1 or not values[0].removeprefix(settings.serve_user_prefix):
            return None
        peer = ipaddress.ip_address(request.client.host if request.client else "::")
        if settings.serve_user_header_from and not any(peer in network for network in settings.serve_user_header_from):
            return None
        return User(values[0].removeprefix(settings.serve_user_prefix), groups=("system:authenticated",))

    def user_of(self, token: str) -> User:
        user = self._remembered(hashlib.sha256(token.encode()).digest(), lambda: self._client().review_token(token))
        if user is None:
            raise _login("The API server does not accept this token.")
        return user

    def allows(self, user: User, right: dict[str, str], namespace: str) -> bool:
        key = (user, right["resource"], namespace)
        return self._remembered(key, lambda: self._client().review_access(user, right | {"namespace": namespace}))

    def namespaces_of(self, user: User, candidates: Callable[[], Sequence[str]]) -> list[str]:
        """Where to begin. It grants nothing: each request is checked again."""

        def ask() -> list[str]:
            if (own := _home(user)) and Viewer(self, user).sees_runs([own]):
                return [own]
            seen = (name for name in candidates() if Viewer(self, user).sees_runs([name]))
            return list(itertools.islice(seen, MAX_NAMESPACES))

        return self._remembered(user, ask, _NAMESPACES_SECONDS)

    def _remembered(self, key: Hashable, ask: Callable[[], T], seconds: float | None = None) -> T:
        known: tuple[float, T] | None = self._answers.get(key)
        if known and self._clock.monotonic() < known[0]:
            return known[1]
        answer = ask()
        with self._lock:
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            self._answers[key] = self._clock.monotonic() + (seconds or REMEMBERED_SECONDS), answer
        return answer


def _is_local_name(host: str) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return is_loopback(name.lower())


def _login(why: str) -> HTTPException:
    return HTTPException(401, why, {"WWW-Authenticate": "Bearer"})
