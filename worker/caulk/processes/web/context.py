"""What every route starts from: the viewer, and a reader that is confined to what they may see."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import StringConstraints
from redis import RedisError

from caulk.processes import private_redis
from caulk.processes.web.access import Viewer
from caulk.processes.web.streams import LogResponse
from caulk.services import status
from caulk.services.listing import Log
from caulk.services.reader import Reader
from caulk.wiring import Wiring
from caulk_events.models import Obj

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

    def reader(self, *, logs: bool = False) -> Reader:
        self.viewer.require(self.namespaces, logs=logs)
        reader = self.wiring.reader(self.namespaces, confined=logs and not self.viewer.sees_logs())
        return replace(reader, sees_logs=lambda: self.viewer.sees_logs(self.namespaces))

    def everywhere(self) -> Wiring:
        """For what belongs to no one namespace."""
        self.viewer.require()
        return self.wiring

    def without_evidence_logs(self, actions: list[Obj]) -> list[Obj]:
        return self.reader().without_evidence_logs(actions)

    def health(self) -> Obj:
        wiring, service, faults = self.everywhere(), {}, []
        store = status.of_store(wiring.database, wiring.settings)
        try:
            if running := private_redis.of_service(wiring):
                service = status.of_service(running.stream, running.queue)
            else:
                faults.append("No service was found, so nothing new is being recorded.")
        except RedisError:
            faults.append("Redis does not answer.")
        problems = [*faults, *status.problems(store, service, wiring.settings)]
        notes = status.notes(wiring.database, wiring.settings)
        return {"healthy": not problems, "problems": problems, "notes": notes, **service, **store}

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
