"""Render the console's templates. Everything is escaped, and no page has a script or style of its own."""

import shlex
import time
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from caulk.core import names, times
from caulk.processes.web.access import COOKIE

_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    parts: list[str] = []
    rest = int(max(seconds, 0))
    for size, unit in _UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0s"


def _ago(text: str | None) -> str:
    seconds = times.to_seconds(text)
    return "" if seconds is None else duration(time.time() - seconds).partition(" ")[0] + " ago"


def _took(row: Any) -> str:
    start, end = times.to_seconds(row["started_at"]), times.to_seconds(row["finished_at"])
    return duration((end or time.time()) - start) if start and (end or row["phase"] == "Running") else ""


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "duration": duration,
    "ago": _ago,
    "took": _took,
    "moment": times.to_text,
    "shell": shlex.quote,
}
_ENVIRONMENT.filters |= {"number": "{:,}".format, "retry_suffix": names.retry_suffix}


def prefix(request: Request) -> str:
    return str(request.app.state.wiring.settings.serve_prefix)


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    namespace = request.query_params.get("namespace", "")

    def link(*parts: str, **query: object) -> str:
        """A page's address, in the namespace that is being looked at unless another is given."""
        given = {name: value for name, value in {"namespace": namespace, **query}.items() if value not in (None, "")}
        return f"{prefix(request)}/{'/'.join(quote(part, safe='') for part in parts)}" + (
            f"?{urlencode(given)}" if given else ""
        )

    def again(**query: object) -> str:
        """This page with some of its query changed."""
        given = {**request.query_params, "cursor": None, "page": None, **query}
        return "?" + urlencode({name: value for name, value in given.items() if value not in (None, "")})

    shared = {
        "link": link,
        "again": again,
        "prefix": prefix(request),
        "namespace": namespace,
        "query": request.query_params,
    }
    shared |= {"user": None, "section": "", "can_log_out": bool(request.cookies.get(COOKIE))}
    return HTMLResponse(_ENVIRONMENT.get_template(template).render(shared | values), status)
