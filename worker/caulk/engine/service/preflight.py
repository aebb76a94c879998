"""Find a wrong setting or a missing right at start, and name it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog
from redis import RedisError
from redis.exceptions import AuthenticationError, BusyLoadingError, ResponseError

from caulk.clients import redis
from caulk.clients.kubernetes import is_brief
from caulk.engine.wiring import Wiring
from caulk.errors import CaulkError, InputError, StatementError
from caulk_events import argo
from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError

log = structlog.get_logger()

#: How often, a second apart, an API server that is not ready may forbid a check before it is believed.
STARTING_TRIES = 60


class UnreachableError(CaulkError, ConnectionError):
    """A dependency is down, and may come back."""


def wait(wiring: Wiring, stop: threading.Event, *, cluster: bool, watching: bool = False) -> bool:
    """Wait for dependencies that are down, and fail on those that refuse. False if told to stop."""
    said, doubts = "", STARTING_TRIES
    while True:
        try:
            check_redis(wiring)
            if watching:
                check_watching(wiring)
            if cluster:
                check_working(wiring)
            _ = wiring.database
            return not stop.is_set()
        except StatementError:
            raise
        except ConnectionError as error:
            if str(error) != said:
                log.warning(f"waiting: {(said := str(error))}")
        except CaulkError as error:
            # An API server that is starting forbids everything until it has loaded its roles.
            if not (doubts and isinstance(error.__cause__, ApiError) and error.__cause__.status == 403):
                raise
            if _is_ready(wiring):
                doubts = 0  # it may have become so since it refused
                continue
            doubts -= 1
        if stop.wait(1):
            return False


def _is_ready(wiring: Wiring) -> bool:
    with suppress(ApiError, ApiUnreachableError, KubeconfigError):
        return bool(wiring.api.request("GET", "/readyz"))
    return False


def check_redis(wiring: Wiring) -> None:
    try:
        with suppress(BusyLoadingError):
            redis.check_version(wiring.redis)
    except RedisError as error:
        kind = CaulkError if isinstance(error, AuthenticationError | ResponseError) else UnreachableError
        cause = str(error).rstrip(".")
        raise kind(
            f"cannot use Redis at {redis.address(wiring.redis_url)}: {cause}. Check it, or set --redis-url."
        ) from error


def check_watching(wiring: Wiring) -> None:
    for scope in wiring.scopes:
        advice = f"Grant get, list and watch on {scope.kind.lower()}s, or choose namespaces with -n."
        with _explained(advice, may_be_missing=scope.kind != argo.POD):
            wiring.api.request("GET", scope.path, {"limit": 1})
            wiring.api.probe(scope.path, {"watch": "true", "timeoutSeconds": 1, "fieldSelector": "metadata.name=-"})


def check_working(wiring: Wiring) -> None:
    with _explained("Grant the right to read the API's discovery, which every user has by default."):
        wiring.api.request("GET", "/api")
    for namespace in wiring.settings.namespaces or ("default",):
        for kind in argo.KINDS:
            with _explained(f"Grant get on {kind.lower()}s, or choose namespaces with -n.", may_be_missing=True):
                wiring.api.request("GET", argo.path(kind, namespace, "-"))
    if selector := wiring.settings.act_namespace_selector:
        advice = "Check --act-namespace-selector, which needs the right to list namespaces."
        with _explained(advice):
            wiring.api.request("GET", "/api/v1/namespaces", {"limit": 1, "labelSelector": selector})


@contextmanager
def _explained(advice: str, *, may_be_missing: bool = False) -> Iterator[None]:
    try:
        yield
    except ApiUnreachableError as error:
        raise UnreachableError(f"{error}. Check that `kubectl get pods` works, or set --context.") from error
    except KubeconfigError as error:
        raise InputError(str(error)) from error
    except ApiError as error:
        if error.status == 401:
            raise CaulkError(f"{error}. Log in again, or check the kubeconfig's credentials.") from error
        if is_brief(error):
            raise UnreachableError(f"{error}. Try again when it has recovered.") from error
        if error.status != 404:
            raise (InputError if error.status == 400 else CaulkError)(f"{error}. {advice}") from error
        if not may_be_missing:  # the watcher waits for a missing CRD
            raise CaulkError(f"{error}. Check that the kubeconfig's `server` is a Kubernetes API server.") from error
