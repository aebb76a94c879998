"""Put the routes together, and turn faults into answers that tell nothing of other namespaces or of servers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from urllib.parse import quote

import structlog
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from caulk.engine.wiring import Wiring
from caulk.errors import BadQuestionError, CaulkError, NotFoundError, StatementError, StoreUnavailableError
from caulk.web import api, ignored, login, pages, standing
from caulk.web.access import COOKIE, Access
from caulk.web.streams import Streams
from caulk_events.faults import ApiError, ApiUnreachableError, KubeconfigError

log = structlog.get_logger()

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Or the Back button would show a page after its reader has signed out.
    "Cache-Control": "no-store",
}
_STATIC = {"Cache-Control": "private, no-cache"}
_DATABASE = (
    "The database does not answer, or not in time. Check that it is up, and that caulk can reach it: `caulk check` "
    "says more. Events wait in Redis meanwhile, and no pod is deleted."
)
_CLUSTER = "Kubernetes' API server does not answer, and only it can say who may see what. `caulk check` says more."
_FAULTS = (
    HTTPException,
    RequestValidationError,
    CaulkError,
    ApiError,
    ApiUnreachableError,
    KubeconfigError,
)


def build(wiring: Wiring) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.streams = Streams()
        yield

    app = FastAPI(
        title="caulk",
        version=version("caulk"),
        openapi_url="/api/v1/openapi.json",
        servers=[{"url": wiring.settings.serve_prefix or "/"}],
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(_FAULTS, _refuse),
    )
    app.state.wiring, app.state.access = wiring, Access(wiring.settings, lambda: wiring.cluster.client, wiring.clock)
    app.state.templates = pages.environment(wiring.app, wiring.clock)
    own = (router for _, router in wiring.app.parts(lambda feature: feature.pages))
    for router in (api.router(wiring.app), *own, login.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.add_route("/healthz", lambda _request: PlainTextResponse("ok"), include_in_schema=False)
    return _Front(app, wiring.settings.serve_prefix)


class _Front:
    """Answers with and without the prefix, since some proxies take it off."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if self._prefix and (path + "/").startswith(self._prefix + "/"):
            path = path.removeprefix(self._prefix)
        scope = {**scope, "path": path if path.startswith("/api/") else path.removesuffix("/") or "/"}

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS | (_STATIC if path.startswith("/static/") else {}))
                if notes := ignored.notes(scope):
                    MutableHeaders(scope=message)[ignored.HEADER] = " ".join(notes)
            await send(message)

        await self._app(scope, receive, with_headers)


def _describe(error: Exception) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return 422, f"{first['loc'][1]}: {first['msg']}"
    if isinstance(error, NotFoundError | BadQuestionError):
        return 400 if isinstance(error, BadQuestionError) else 404, str(error)
    log.warning("a request failed", cause=str(error))
    if isinstance(error, StatementError):
        return 503, "The database refused a statement, as it does for a missing table or right. caulk's log says which."
    if isinstance(error, StoreUnavailableError):
        return 503, _DATABASE
    if not isinstance(error, CaulkError):
        return 503, _CLUSTER
    return 503, "A server that caulk needs did not answer in time. caulk's log says which."


async def _refuse(request: Request, error: Exception) -> Response:
    status, detail = _describe(error)
    path, headers = request.scope["path"], getattr(error, "headers", None)
    if path.startswith("/api/"):
        return JSONResponse({"detail": detail}, status, headers)
    if getattr(request.scope.get("route"), "response_class", None) is PlainTextResponse:
        return PlainTextResponse(detail, status, headers)
    if status == 401:
        query = request.scope["query_string"].decode(errors="replace")
        back = pages.prefix(request) + quote(path) + (f"?{query}" if query else "")
        return login.ask(request, back, "Your sign-in is no longer valid." if request.cookies.get(COOKIE) else None)
    values = {}
    if asked := getattr(request.state, "asked", None):
        values = await run_in_threadpool(standing.on_refusal, asked.wiring, asked.viewer, asked.namespaces, status)
    return pages.render(request, "error.html", status, code=status, detail=detail, **values)
