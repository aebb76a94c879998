"""Argo Server's and KFP's HTTP APIs, which differ only in their paths."""

import re
from pathlib import Path
from typing import Any

import msgspec
import urllib3

from caulk.clients.downloads import Download, of_response
from caulk_events.models import Obj

_TIMEOUT = urllib3.Timeout(connect=3, read=20)
_MESSAGE_LENGTH = 500


class UnavailableError(Exception):
    """No answer came, or a server error, or one that is not the API's. A write may have taken effect all the same."""


class RefusedError(Exception):
    """The request was not carried out."""


class NotFoundError(RefusedError):
    """A 404."""


class Rest:
    """Nothing is retried, and no redirect is followed."""

    def __init__(self, name: str, url: str, token_file: str | None = None, ca_file: str | None = None) -> None:
        self.name, self._url, self._token_file = name, url.rstrip("/"), token_file
        self._pool = urllib3.PoolManager(ca_certs=ca_file, retries=False, timeout=_TIMEOUT)

    def call(self, method: str, path: str, body: Obj | None = None, *, seconds: float | None = None) -> Obj:
        response = self._request(method, path, json=body, timeout=seconds or _TIMEOUT)
        try:
            answer = msgspec.json.decode(response.data, type=dict[str, Any])
        except (msgspec.DecodeError, ValueError):
            if response.status < 300:
                raise UnavailableError(f"{self.name} answered with a page that is not JSON; check its URL") from None
            answer = {}
        if response.status < 300:
            return answer
        message = str(answer.get("message") or answer.get("error") or response.reason)[:_MESSAGE_LENGTH]
        kind = UnavailableError if response.status >= 500 else NotFoundError if response.status == 404 else RefusedError
        raise kind(f"{self.name} answered {response.status}: {message}")

    def download(self, path: str) -> Download:
        response = self._request("GET", path, preload_content=False)
        if response.status != 200:
            response.close()
            kind = NotFoundError if response.status == 404 else RefusedError
            raise kind(f"{self.name} answered {response.status}")
        return of_response(response)

    def _request(self, method: str, path: str, **options: Any) -> urllib3.BaseHTTPResponse:
        headers = self._headers()
        try:
            return self._pool.request(method, self._url + path, headers=headers, redirect=False, **options)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise UnavailableError(f"no answer from {self.name}: {error}") from error

    def _headers(self) -> dict[str, str]:
        """A projected token is rotated, so it is read for each call. `argo auth token` adds the scheme itself."""
        if not self._token_file:
            return {}
        try:
            token = Path(self._token_file).read_text(errors="replace").strip().removeprefix("Bearer ")
        except OSError as error:
            raise RefusedError(f"cannot read {self.name}'s token in {self._token_file}: {error.strerror}") from error
        # Python's own complaint about a bad header would quote the token.
        if not re.fullmatch(r"[!-~]+", token):
            raise RefusedError(f"{self._token_file} must hold {self.name}'s token and nothing else")
        return {"Authorization": f"Bearer {token}"}
