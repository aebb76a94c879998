"""The connection to the Kubernetes API server: credentials, timeouts and errors, but no models."""

import os
import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import urllib3
from kubernetes import config
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException

from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError

Query = Mapping[str, str | int]
CONNECT_SECONDS = 3


class Api:
    """Safe to share between threads. Nothing is retried here, and every call has a timeout."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        self._context = context
        self._credentials = threading.Lock()
        self._client = self._connect()

    @property
    def host(self) -> str:
        return str(self._client.configuration.host)

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Any = None,
        *,
        content_type: str = "application/json",
        timeout: float = 10,
    ) -> bytes:
        with self._reaching():
            return self._open(method, path, query, body, content_type, timeout).data

    def probe(self, path: str, query: Query, timeout: float = 10) -> None:
        """Raise what a GET would raise, without waiting for its body."""
        with self._reaching():
            self.open(path, query, timeout).close()

    def open(self, path: str, query: Query, timeout: float) -> urllib3.HTTPResponse:
        """An answer whose body the caller reads, and closes."""
        with self._reaching():
            return self._open("GET", path, query, None, "application/json", timeout)

    def lines(self, path: str, query: Query, timeout: float) -> Generator[bytes]:
        """Each complete line of a streamed answer as it arrives. Silence for `timeout` is an error."""
        with self._reaching():
            response = self.open(path, query, timeout)
            try:
                tail = bytearray()
                for chunk in response.stream(None):
                    start = 0
                    while (end := chunk.find(b"\n", start)) >= 0:  # several times quicker than `split`
                        yield bytes(tail + chunk[start:end]) if tail else chunk[start:end]
                        tail.clear()
                        start = end + 1
                    tail += chunk[start:]
            finally:
                response.close()

    def _open(
        self, method: str, path: str, query: Query | None, body: Any, content_type: str, timeout: float
    ) -> urllib3.HTTPResponse:
        # Asked anew for each call, since this is what renews an expiring token.
        with self._credentials:
            client = self._client
            request = client.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params={"Accept": "application/json, */*", "Content-Type": content_type},
                auth_settings=["BearerToken"],
            )
        verb, url, headers, *_ = request
        timeouts = (min(CONNECT_SECONDS, timeout), timeout)
        response: urllib3.HTTPResponse = client.call_api(verb, url, headers, body, None, timeouts).response
        if response.status < 300:
            return response
        refusal = _refusal(response)
        if refusal.status == 401:
            with self._credentials:
                if self._client is client:
                    self._client = self._connect()
        raise refusal

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            cause = error.reason if isinstance(error, ApiException) else error.__cause__ or error
            raise ApiUnreachableError(f"cannot reach the API server at {self.host}: {cause}") from error
        except config.ConfigException as error:
            raise KubeconfigError(f"cannot renew the credentials: {error}") from error

    def _connect(self) -> ApiClient:
        settings = Configuration()
        default = Path("~/.kube/config").expanduser()
        in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not (self._kubeconfig or default.exists())
        source = "the pod's service account" if in_cluster else self._kubeconfig or str(default)
        try:
            if in_cluster:
                config.load_incluster_config(settings)  # type: ignore[no-untyped-call]
            else:
                config.load_kube_config(source, self._context, settings, persist_config=False)  # type: ignore[no-untyped-call]
        except Exception as error:  # the loader lets through whatever a malformed file causes
            cause = error if isinstance(error, config.ConfigException) else "it is not a valid kubeconfig"
            raise KubeconfigError(f"cannot load {source}: {cause}") from error
        # Once set, it stays. Otherwise the client searches the environment for a proxy at every call.
        settings.proxy = settings.proxy
        settings.retries = False
        settings.connection_pool_maxsize = 96
        client = ApiClient(settings)
        client.user_agent = "caulk"
        return client


def _refusal(response: urllib3.HTTPResponse) -> ApiError:
    try:
        message = msgspec.json.decode(response.data, type=dict[str, Any])["message"]
    except (ValueError, KeyError):
        message = response.reason
    if response.status == 403 and '"system:anonymous"' in str(message):
        # When an exec plugin fails, the client logs that and goes on without credentials.
        return ApiError(401, "the request had no credentials")
    wait = response.headers.get("Retry-After", "")
    return ApiError(response.status, str(message), int(wait) if wait.isdecimal() else None)
