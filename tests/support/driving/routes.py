"""Every GET route of the API, the console and KFP's log path, so that a test cannot forget a new one."""

import re
from typing import Literal, get_args, get_origin
from urllib.parse import quote

from caulk.app import APP
from caulk.web import api


def _parameters(dependant):
    own = {each.alias: each.field_info.annotation for each in dependant.query_params}
    return own | {name: kind for inner in dependant.dependencies for name, kind in _parameters(inner).items()}


def _routes(router):
    for route in router.routes:
        yield from _routes(route.original_router) if hasattr(route, "original_router") else [route]


#: For each path, the types of its query parameters.
ROUTES = {
    route.path: _parameters(route.dependant)
    for router in (api.router(APP), *(router for _, router in APP.parts(lambda feature: feature.pages)))
    for route in _routes(router)
    if "GET" in route.methods
}


def filled(path, **values):
    return re.sub(r"\{(\w+)\}", lambda found: quote(str(values[found[1]]), safe=""), path)


def requests(**values):
    """Each route with no parameter but the required, with each of `values` that it takes, and with each choice."""
    for path, parameters in ROUTES.items():
        required = {name: values[name] for name in ("task", "podname", "podnamespace") if name in parameters}
        extras = [{name: value} for name, value in values.items() if name in parameters and name not in required]
        for name, kind in parameters.items():
            extras += [{name: choice} for choice in get_args(kind) if get_origin(kind) is Literal]
        for extra in [{}, *extras]:
            yield filled(path, **values), required | extra
