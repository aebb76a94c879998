"""What every route starts from: the viewer, and a reader that is confined to what they may see."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import StringConstraints

from caulk.engine.query import Log
from caulk.engine.reader import Reader
from caulk.engine.wiring import Wiring
from caulk.web import pages
from caulk.web.access import Viewer
from caulk.web.streams import LogResponse

Namespace = Annotated[str, StringConstraints(pattern=r"^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$")]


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

    def render(self, template: str, section: str, **values: Any) -> HTMLResponse:
        user = self.viewer.user
        return pages.render(self.request, template, section=section, user=user and user.name, **values)

    def stream(self, log: Log) -> StreamingResponse:
        user = self.viewer.user
        return LogResponse(log, self.request.app.state.streams, user.name if user else None)


def _context(
    request: Request,
    namespace: Annotated[
        list[Namespace] | None,
        Query(max_length=20, description="Repeatable. Without it, a cluster-wide right is needed."),
    ] = None,
) -> Context:
    return Context(request, request.app.state.access.viewer(request), tuple(filter(None, namespace or ())))


Asked = Annotated[Context, Depends(_context)]
Text = Annotated[str, Query(max_length=4000)]
Number = Annotated[int, Query(ge=1, le=10**6)]
