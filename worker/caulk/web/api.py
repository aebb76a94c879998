"""Version 1 of the JSON API: a route for each query. It only reads, and later releases may add fields."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from inspect import Parameter, Signature
from typing import Annotated, Any, Generic, Literal, TypeVar, get_type_hints
from urllib.parse import quote

import fastapi
from fastapi import APIRouter, Depends, Path, Request
from fastapi.responses import Response, StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field, create_model

from caulk.domain import spreadsheets, times
from caulk.engine.feature import App
from caulk.engine.query import MAX_PAGE, NEXT, NOTES, WORKFLOW, Listing, Param, Query, Shape, cursor_number
from caulk.web import ignored
from caulk.web.context import Asked, Context
from caulk_events.models import Obj

Named = Annotated[str, Path(max_length=300, description=WORKFLOW.help)]
_TEXT_LENGTH, _NOTES_LENGTH = 4000, 1000
T = TypeVar("T")


class Row(BaseModel, extra="allow"):
    pass


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = Field(description="Pass it as `cursor` for the next page. Null on the last.")
    notes: list[str] = Field(description="What the reader should know, such as what the rows lack.")


@dataclass(frozen=True)
class _Paging:
    request: Request
    limit: Annotated[int, fastapi.Query(ge=1, description=f"Larger values count as {MAX_PAGE}.")] = 100
    cursor: Annotated[str | None, fastapi.Query(max_length=500)] = None
    format: Annotated[
        Literal["json", "csv"], fastapi.Query(description=f"A page of CSV has its `next` in the header {NEXT}.")
    ] = "json"

    @property
    def size(self) -> int:
        return min(self.limit, MAX_PAGE)

    @property
    def number(self) -> int:
        return cursor_number(self.cursor)

    def cut(self, listing: Listing) -> Listing:
        end = self.number + self.size
        return Listing(listing.rows[self.number : end], listing.notes, str(end) if end < len(listing.rows) else None)

    def page(self, listing: Listing, row: type | None) -> Obj | Response:
        if self.format == "csv":
            text = spreadsheets.lines(listing.rows, spreadsheets.fields(listing.rows, row))
            said = {NEXT: listing.next, NOTES: " ".join(listing.notes)[:_NOTES_LENGTH]}
            return Response(
                text, media_type="text/csv", headers={name: quote(each) for name, each in said.items() if each}
            )
        notes = [*ignored.notes(self.request.scope), *listing.notes]
        return {"items": listing.rows, "next": listing.next, "notes": notes}


Paging = Annotated[_Paging, Depends()]


def _seconds(moment: datetime | None) -> float | None:
    """Never 0, which some filters take for none."""
    return max(times.to_seconds(moment.isoformat()) or 0, 1) if moment else None


def router(app: App) -> APIRouter:
    found = APIRouter(prefix="/api/v1", dependencies=[Depends(HTTPBearer(auto_error=False))])
    for _, query in app.queries.values():
        name = query.answer.partition(":")[2]
        found.add_api_route(query.route, _endpoint(query), name=name, description=query.about, **_response(query))
    return found


def _endpoint(query: Query) -> Callable[..., Any]:
    def answer(asked: Context, paging: _Paging | None = None, **params: Any) -> Any:
        reader = asked.reader(logs=query.shape == Shape.LOG, everywhere=query.everywhere)
        params |= {each.name: _seconds(params[each.name]) for each in query.params if each.kind is datetime}
        if paging is None:
            found = reader.ask(query.route, **params)
            return asked.stream(found) if query.shape == Shape.LOG else found
        if query.shape == Shape.PAGES:
            return paging.page(reader.ask(query.route, **params, limit=paging.size, cursor=paging.cursor), query.row)
        return paging.page(paging.cut(reader.ask(query.route, **params)), query.row)

    shared = {"asked": Asked} | ({"paging": Paging} if query.shape in (Shape.LIST, Shape.PAGES) else {})
    parameters = [Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind) for name, kind in shared.items()]
    parameters += (_parameter(param, f"{{{param.name}}}" in query.route) for param in query.params)
    answer.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return answer


def _parameter(param: Param, in_path: bool) -> Parameter:
    kind: Any = Literal[param.choices] if param.choices else param.kind
    bounds: Obj = {"ge": param.least, "le": param.most, "description": None if param.metavar else param.help}
    if param.repeats:
        kind, bounds["max_length"] = list[kind], param.repeats
    elif kind is str:
        bounds["max_length"] = 300 if in_path else _TEXT_LENGTH
    elif kind is datetime:
        bounds["description"] = "An RFC 3339 or Unix time."
    default = Parameter.empty if param.required else False if kind is bool else None
    place = Path(**bounds) if in_path else fastapi.Query(**bounds)
    kind = kind | None if default is None else kind
    annotation = Annotated[kind, place]
    return Parameter(param.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _response(query: Query) -> Obj:
    if query.shape == Shape.LOG:
        return {"response_class": StreamingResponse, "responses": {200: {"content": {"text/plain": {}}}}}
    row = _model(query.row) if query.row else Row
    return {"response_model": row if query.shape == Shape.OBJECT else Page[row]}  # type: ignore[valid-type]


@cache
def _model(fields: type) -> type[BaseModel]:
    return create_model(fields.__name__, __base__=Row, **get_type_hints(fields))
