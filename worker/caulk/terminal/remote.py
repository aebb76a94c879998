"""Put a query to `caulk serve`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode

import msgspec
import urllib3

from caulk.clients import downloads
from caulk.domain.times import LAST_SECOND
from caulk.engine.query import ABOUT, MAX_PAGE, SOURCE, Listing, Log, Query, Shape
from caulk.errors import CaulkError, InputError
from caulk_events.models import Obj


class Remote:
    def __init__(self, url: str, token: str | None, namespaces: Sequence[str]) -> None:
        self._url, self._namespaces = url.rstrip("/"), namespaces
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(retries=False)

    def ask(self, query: Query, **params: Any) -> Any:
        """The answer that the query's own function would give."""
        if query.shape == Shape.OBJECT:
            return self._body(self._open(query, params))
        if query.shape == Shape.LOG:
            return self._log(self._open(query, params))
        pages = list(self.pages(query, **params))
        notes = dict.fromkeys(note for page in pages for note in page.notes)
        return Listing([row for page in pages for row in page.rows], list(notes), pages[-1].next)

    def _open(self, query: Query, params: Obj) -> urllib3.BaseHTTPResponse:
        given = {name: value for name, value in params.items() if value is not None and value is not False}
        path = query.route
        for param in (each for each in query.params if each.name in given):
            if (place := f"{{{param.name}}}") in path:
                path = path.replace(place, _segment(param.name, str(given.pop(param.name))))
            elif param.kind is datetime:  # the server would take a Unix time far ahead for milliseconds
                given[param.name] = datetime.fromtimestamp(min(given[param.name], LAST_SECOND), UTC).isoformat()
        url = f"{self._url}/api/v1{path}?{urlencode(given | {'namespace': self._namespaces}, True, errors='replace')}"
        timeout = urllib3.Timeout(connect=5, read=None if query.shape == Shape.LOG else 60)
        try:
            response = self._pool.request(
                "GET", url, headers=self._headers, timeout=timeout, preload_content=False, redirect=False
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise CaulkError(f"cannot reach {self._url}: {error.__cause__ or error}. Check --server.") from error
        if response.status != 200:
            detail = self._body(response).get("detail", response.reason)
            advice = " Give one with CAULK_TOKEN or --token-file." if response.status == 401 else ""
            raise (InputError if response.status in (400, 422) else CaulkError)(f"{detail}{advice}")
        return response

    def _body(self, response: urllib3.BaseHTTPResponse) -> Obj:
        try:
            return msgspec.json.decode(response.data, type=dict[str, Any])
        except (ValueError, urllib3.exceptions.HTTPError) as error:
            raise self._stranger(response.status) from error

    def _stranger(self, status: int = 200) -> CaulkError:
        return CaulkError(f"{self._url} answered {status}, but not as caulk does. Check --server.")

    def pages(self, query: Query, limit: int | None = None, **params: Any) -> Iterator[Listing]:
        while True:
            page = self._body(self._open(query, params | {"limit": min(limit or MAX_PAGE, MAX_PAGE)}))
            if not {"items", "notes", "next"} <= page.keys():
                raise self._stranger()
            yield Listing(page["items"], page["notes"], page["next"])
            if not page["next"] or (limit and (limit := limit - len(page["items"])) <= 0):
                return
            params["cursor"] = page["next"]

    def _log(self, response: urllib3.BaseHTTPResponse) -> Log:
        if SOURCE not in response.headers:
            response.close()
            raise self._stranger()
        download = downloads.of_response(response)
        about = unquote(response.headers.get(ABOUT, ""))
        return Log(response.headers[SOURCE], about, download.chunks, download.close)


def _segment(name: str, text: str) -> str:
    if not text.strip(".") or "/" in text:
        raise CaulkError(f"no {name} {text!r} is stored. `caulk {name}s` lists those that are.")
    return quote(text, safe="", errors="replace")
