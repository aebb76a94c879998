"""`GET /k8s/pod/logs` as KFP's frontend server answers it, for node IDs as well as pod names."""

import re
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse, Response

from caulk.errors import NotFoundError
from caulk.features.logs import lookups
from caulk.features.logs.finder import Finder
from caulk.features.logs.logic.targets import LogRequest, NoLogError
from caulk.web.context import Asked, Namespace

router = APIRouter(include_in_schema=False)

PATH = "/k8s/pod/logs"
#: KFP's UI shows a mild notice for exactly these words, and an error for any others.
NOT_FOUND = "pod not found"
_Text = Annotated[str, Query(max_length=600)]


@router.get(PATH, response_class=PlainTextResponse)
@router.get("/pipeline" + PATH, response_class=PlainTextResponse)
def pod_logs(
    asked: Asked,
    podname: _Text = "",
    podnamespace: Annotated[Namespace, Query()] = "",
    runid: _Text = "",
    createdat: _Text = "",
) -> Response:
    if not podname:
        return PlainTextResponse("podname argument is required", 400)
    asked = replace(asked, namespaces=(podnamespace,) if podnamespace else ())
    if not podnamespace and not asked.viewer.sees_logs():
        return PlainTextResponse("podnamespace argument is required", 422)
    if not asked.viewer.sees_logs(asked.namespaces):
        return PlainTextResponse("Access denied to namespace", 403)
    reader = asked.reader(logs=True)
    with reader.database.read() as connection:
        found = lookups.workflows_with(connection, asked.namespaces, podname)
    # Namesakes are told apart by their run, or else by the day. For a cached task the UI names another run's pod.
    own = [row for row in found if runid and row.run_id == runid]
    for row in own or sorted(found, key=lambda row: not row.created_at.startswith(createdat[:10])):
        for task in _meanings(podname, row.name):
            try:
                return asked.stream(Finder(reader).open(row.uid, task, LogRequest()))
            except NotFoundError:
                continue
            except NoLogError as error:
                return PlainTextResponse(str(error), 404)
    return PlainTextResponse(NOT_FOUND, 404)


def _meanings(podname: str, workflow: str) -> list[str]:
    """KFP's UI makes a pod name for any node, a Retry node too, by putting the template's name into its ID."""
    made = re.fullmatch(rf"{re.escape(workflow)}-.*-(\d+)", podname)
    return [podname, f"{workflow}-{made[1]}"] if made else [podname]
