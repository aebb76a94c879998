"""Argo Server's and KFP's HTTP APIs, which differ only in their paths."""

from pathlib import Path
from typing import Any

import msgspec
import urllib3

from caulk_events.models import Obj

_TIMEOUT = urllib3.Timeout(connect=3, read=20)
_BRIEF = (429, 502, 503, 504)
_MESSAGE_LENGTH = 500


class UnavailableError(Exception):
    """No answer came, or one that says to try later. A write may have taken effect all the same."""


class RefusedError(Exception):
    pass


class Rest:
    """Nothing is retried, and no redirect is followed."""

    def __init__(self, name: str, url: str, token_file: str | None = None, ca_file: str | None = None) -> None:
        self.name, self._url, self._token_file = name, url.rstrip("/"), token_file
        self._pool = urllib3.PoolManager(ca_certs=ca_file, retries=False, timeout=_TIMEOUT)

    def call(self, method: str, path: str, body: Obj | None = None) -> Obj:
        try:
            response = self._pool.request(method, self._url + path, json=body, headers=self._headers())
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise UnavailableError(f"cannot reach {self.name}: {error}") from error
        try:
            answer = msgspec.json.decode(response.data, type=dict[str, Any])
        except ValueError:
            answer = {}
        if response.status < 300:
            return answer
        message = str(answer.get("message") or answer.get("error") or response.reason)[:_MESSAGE_LENGTH]
        kind = UnavailableError if response.status in _BRIEF else RefusedError
        raise kind(f"{self.name} answered {response.status}: {message}")

    def _headers(self) -> dict[str, str]:
        """A projected token is rotated, so it is read for each call. `argo auth token` adds the scheme itself."""
        if not self._token_file:
            return {}
        return {"Authorization": "Bearer " + Path(self._token_file).read_text().strip().removeprefix("Bearer ")}
