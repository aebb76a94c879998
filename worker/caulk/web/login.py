"""The console keeps a bearer token in a cookie that scripts cannot read."""

import re
from urllib.parse import parse_qs, urlencode

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse, Response

from caulk.web import pages, standing
from caulk.web.access import COOKIE, Access, Viewer

router = APIRouter(include_in_schema=False)

#: Browsers keep no larger cookie.
MAX_TOKEN = 4000
_MAX_BODY = 16 << 10
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


def ask(request: Request, back: str, problem: str | None, status: int = 401) -> Response:
    """A token that was refused is forgotten."""
    response = pages.render(request, "login.html", status, problem=problem, back=back, can_log_out=False)
    if status == 401 and request.cookies.get(COOKIE):
        response.delete_cookie(COOKIE, pages.prefix(request) or "/")
    return response


@router.get("/login")
def login_page(request: Request) -> Response:
    return ask(request, pages.prefix(request) + "/", None, 200)


@router.post("/login")
async def login(request: Request) -> Response:
    _from_this_site(request)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY:
            raise HTTPException(413, "That is too long for a token.")
    form = {name: values[0] for name, values in parse_qs(body.decode(errors="replace")).items()}
    token, back = form.get("token", "").strip().removeprefix("Bearer "), form.get("back", "")
    back = back if _OWN_PAGE.fullmatch(back) else pages.prefix(request) + "/"
    try:
        if not re.fullmatch(rf"[!-~]{{1,{MAX_TOKEN}}}", token):
            raise HTTPException(401, f"A token is one word of {MAX_TOKEN} characters at most.")
        back = await run_in_threadpool(_landing, request, token, back)
    except HTTPException as error:
        return ask(request, back, error.detail)
    response = RedirectResponse(back, 303)
    secure = "https" in (request.url.scheme, request.headers.get("X-Forwarded-Proto"))
    response.set_cookie(COOKIE, token, path=pages.prefix(request) or "/", secure=secure, httponly=True, samesite="lax")
    return response


def _landing(request: Request, token: str, back: str) -> str:
    """One who may not see every namespace starts in those that they may."""
    access: Access = request.app.state.access
    viewer = Viewer(access, access.user_of(token))
    if "namespace" in parse_qs(back.partition("?")[2]) or viewer.sees_runs():
        return back
    own = urlencode({"namespace": standing.namespaces_of(request.app.state.wiring, viewer)}, doseq=True)
    return back + ("&" if "?" in back else "?") + own if own else back


@router.post("/logout")
def logout(request: Request) -> Response:
    _from_this_site(request)
    response = RedirectResponse(pages.prefix(request) + "/", 303)
    response.delete_cookie(COOKIE, pages.prefix(request) or "/")
    return response


def _from_this_site(request: Request) -> None:
    if request.headers.get("Sec-Fetch-Site", "same-origin") not in ("same-origin", "none"):
        raise HTTPException(403, "Another site may not sign you in or out.")
