"""Tell of the query parameters that a route of the API does not take. Refusing them would break clients that work."""

import json
from collections.abc import Iterator

from fastapi.dependencies.models import Dependant
from starlette.datastructures import QueryParams
from starlette.types import Scope

from caulk.domain.words import suggestion

HEADER = "X-Caulk-Warning"
_MOST, _LONGEST = 5, 60


def notes(scope: Scope) -> list[str]:
    """Printable ASCII of bounded length, and so fit for a header. The request must have been routed."""
    if not scope["path"].startswith("/api/") or "endpoint" not in scope:
        return []
    dependant = getattr(scope.get("route"), "dependant", None)
    known = list(dict.fromkeys(_parameters(dependant))) if dependant else []
    unknown = [name for name in QueryParams(scope["query_string"]) if name not in known]
    found = [_note(name, known) for name in unknown[:_MOST]]
    return [*found, f"Ignored {len(unknown) - _MOST} more."] if len(unknown) > _MOST else found


def _parameters(dependant: Dependant) -> Iterator[str]:
    yield from (each.alias for each in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _parameters(inner)


def _note(name: str, known: list[str]) -> str:
    quoted = json.dumps(name)
    shown = quoted if len(quoted) <= _LONGEST else quoted[:_LONGEST] + '..."'
    advice = suggestion(name[:_LONGEST], known) or f". This route takes {', '.join(known) or 'none'}."
    return f"Ignored the unknown parameter {shown}{advice}"
