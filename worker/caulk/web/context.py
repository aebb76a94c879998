"""What every route starts from: the viewer, and a reader that is confined to what they may see."""

from dataclasses import dataclass, replace
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from pydantic import StringConstraints

from caulk.domain.derive.rows import Workflow
from caulk.domain.words import DNS_LABEL
from caulk.engine.query import Log
from caulk.engine.reader import Reader
from caulk.engine.wiring import Wiring
from caulk.web import pages, standing
from caulk.web.access import MAX_NAMESPACES, Viewer
from caulk.web.streams import LogResponse

Namespace = Annotated[str, StringConstraints(pattern=f"^({DNS_LABEL})?$")]


@dataclass(frozen=True)
class Context:
    request: Request
    viewer: Viewer
    namespaces: tuple[str, ...]

    @property
    def wiring(self) -> Wiring:
        wiring: Wiring = self.request.app.state.wiring
        return wiring

    def reader(self, *, logs: bool = False, everywhere: bool = False) -> Reader:
        viewer, namespaces = self.viewer, () if everywhere else self.namespaces
        viewer.require(namespaces, logs=logs)
        return Reader(self.wiring, namespaces, True, lambda: viewer.sees_logs(namespaces), viewer.sees_logs)

    def reader_of(self, workflow: str, *, logs: bool = False) -> tuple[Reader, Workflow]:
        """Of several namespaces, only the run's own decides whether its logs may be read."""
        row = self.reader(logs=logs and len(self.namespaces) < 2).find(workflow)
        return (replace(self, namespaces=(row.namespace,)) if self.namespaces else self).reader(logs=logs), row

    def render(self, template: str, section: str, **values: Any) -> HTMLResponse:
        values |= standing.of(self.wiring, self.viewer, self.namespaces)
        return pages.render(self.request, template, section=section, **values)

    def elsewhere(self) -> RedirectResponse | None:
        """For one who names no namespace and may not see all: this page in those that they may see."""
        if self.namespaces or self.viewer.sees_runs() or not (own := standing.namespaces_of(self.wiring, self.viewer)):
            return None
        query = [*self.request.query_params.multi_items(), *(("namespace", name) for name in own)]
        return RedirectResponse(f"{pages.prefix(self.request)}{self.request.scope['path']}?{urlencode(query)}", 303)

    def stream(self, log: Log) -> StreamingResponse:
        user = self.viewer.user
        return LogResponse(log, self.request.app.state.streams, user.name if user else None)


def _context(
    request: Request,
    namespace: Annotated[
        list[Namespace] | None,
        Query(max_length=MAX_NAMESPACES, description="Repeatable. Without it, a cluster-wide right is needed."),
    ] = None,
) -> Context:
    request.state.asked = asked = Context(
        request, request.app.state.access.viewer(request), tuple(filter(None, namespace or ()))
    )
    return asked


Asked = Annotated[Context, Depends(_context)]
Text = Annotated[str, Query(max_length=4000)]
Number = Annotated[int, Query(ge=1, le=10**6)]
