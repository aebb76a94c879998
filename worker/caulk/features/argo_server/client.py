"""Argo Server's live and archived workflows."""

from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from caulk.clients.rest import NotFoundError, RefusedError, Rest
from caulk.domain.keys import Key
from caulk_events import argo
from caulk_events.models import Obj, UnreadableError
from caulk_events.trim import Trimmer

PAGE = 200
_SECONDS = 60
_LISTED = "metadata,items.metadata,items.status.finishedAt"


class Entry(NamedTuple):
    key: Key
    labels: dict[str, str]
    finished_at: str | None


class ArgoServer:
    def __init__(self, rest: Rest, trim: Trimmer) -> None:
        self._rest, self._trim = rest, trim

    def live(self, namespace: str) -> Iterator[Entry]:
        """Of all namespaces, if it is empty. From Argo 3.5 the archived ones are among them."""
        return self._list(f"/api/v1/workflows/{namespace}", {"fields": _LISTED})

    def archived(self, namespace: str) -> Iterator[Entry]:
        """Up to Argo 3.4 only the selector names the namespace."""
        within = {"namespace": namespace, "listOptions.fieldSelector": f"metadata.namespace={namespace}"}
        return self._list("/api/v1/archived-workflows", within if namespace else {})

    def whole(self, key: Key) -> Obj | None:
        """Trimmed, and with its nodes. None if neither the cluster nor the archive has it."""
        namespace, name, uid = (quote(part, safe="") for part in key)
        by_name, by_uid = f"workflows/{namespace}/{name}", f"archived-workflows/{uid}?namespace={namespace}"
        return self._get(by_name, key) or self._get(by_uid, key)

    def _get(self, path: str, key: Key) -> Obj | None:
        try:
            answer = self._rest.call("GET", f"/api/v1/{path}", seconds=_SECONDS)
            found = self._trim(argo.WORKFLOW, msgspec.json.encode(answer))
        except NotFoundError:
            return None
        except UnreadableError as error:
            raise RefusedError(f"Argo Server gave a Workflow that cannot be read: {error}") from error
        return found if Key.of(found) == key else None

    def _list(self, path: str, query: dict[str, str]) -> Iterator[Entry]:
        paging, seen = {"listOptions.limit": str(PAGE)}, set[str]()
        while True:
            page = self._rest.call("GET", f"{path}?{urlencode(query | paging)}", seconds=_SECONDS)
            for item in page.get("items") or ():
                yield Entry(
                    Key.of(item), item["metadata"].get("labels") or {}, item.get("status", {}).get("finishedAt")
                )
            if not (token := page.get("metadata", {}).get("continue")) or token in seen:
                return
            seen.add(token)
            paging["listOptions.continue"] = token
