"""Render the console's templates. Everything is escaped, and no page has a script or style of its own."""

import re
import shlex
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from caulk.clock import Clock
from caulk.domain import times, views
from caulk.engine.feature import App
from caulk.web import charts, wording
from caulk.web.access import COOKIE

PAGE, SHORT_PAGE = 200, 50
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


def _ago(clock: Clock, text: str | None) -> str:
    seconds = times.to_seconds(text)
    return "" if seconds is None else duration(clock.now() - seconds).partition(" ")[0] + " ago"


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _quoted(text: str) -> list[str]:
    """Split a message, so that every second part is a command that stood in backticks."""
    return re.split(r"`([^`]+)`", text)


def _took(clock: Clock, row: Any) -> str:
    start, end = times.to_seconds(row["started_at"]), times.to_seconds(row["finished_at"])
    return duration((end or clock.now()) - start) if start and (end or row["phase"] == "Running") else ""


def environment(app: App, clock: Clock) -> jinja2.Environment:
    packages = (__package__, *(feature.package for feature in app.features))
    loader = jinja2.FileSystemLoader([str(files(package) / "templates") for package in packages])
    found = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    found.filters |= {
        "duration": duration,
        "ago": partial(_ago, clock),
        "took": partial(_took, clock),
        "moment": times.to_text,
        "shell": shlex.quote,
        "number": "{:,}".format,
        "counted": _count,
        "in_words": partial(wording.describe, app.rules),
        "quoted": _quoted,
        "label": views.label,
        "figure": charts.figure,
    }
    return found


def prefix(request: Request) -> str:
    return str(request.app.state.wiring.settings.serve_prefix)


def _query(values: dict[str, Any]) -> str:
    return urlencode({name: value for name, value in values.items() if value not in (None, "")}, doseq=True)


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    # The links on a page that refuses a malformed address must not repeat it.
    namespaces = [] if status == 422 else list(filter(None, request.query_params.getlist("namespace")))

    def link(*parts: str, **query: object) -> str:
        """A page's address, in the namespaces that are being looked at unless another is given."""
        path = "/".join(quote(part, safe="") for part in parts)
        return f"{prefix(request)}/{path}?{_query({'namespace': namespaces, **query})}".removesuffix("?")

    def again(**query: object) -> str:
        """This page with some of its query changed."""
        return "?" + _query({**request.query_params, "namespace": namespaces, "cursor": None, "page": None, **query})

    shared = {
        "link": link,
        "again": again,
        "prefix": prefix(request),
        "namespaces": namespaces,
        "query": request.query_params,
        "user": None,
        "mode": None,
        "own": [],
        "section": "",
        "can_log_out": bool(request.cookies.get(COOKIE)),
    }
    return HTMLResponse(request.app.state.templates.get_template(template).render(shared | values), status)
