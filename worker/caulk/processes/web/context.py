"""What every route starts from: the viewer, and a reader that is confined to what they may see."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated
from urllib.parse import quote

import anyio
from fastapi import Depends, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import StringConstraints
from redis import RedisError

from caulk.processes import private_redis
from caulk.processes.web.access import Viewer
from caulk.services import status
from caulk.services.listing import Log
from caulk.services.reader import Reader
from caulk.services.remote import ABOUT, SOURCE
from caulk.wiring import Wiring
from caulk_events.models import Obj

MAX_LOGS_AT_ONCE = 64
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
        return self.wiring.reader(self.namespaces, confined=logs and not self.viewer.sees_logs())

    def everywhere(self) -> Wiring:
        """For what belongs to no one namespace."""
        self.viewer.require()
        return self.wiring

    def without_evidence_logs(self, actions: list[Obj]) -> list[Obj]:
        if not any(row["evidence"]["log"] for row in actions) or self.viewer.sees_logs(self.namespaces):
            return actions
        return [row | {"evidence": row["evidence"] | {"log": None}} for row in actions]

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
        """Logs have threads of their own, so that silent followed ones cannot hold up other requests."""
        limiter: anyio.CapacityLimiter = self.request.app.state.log_threads
        if not limiter.available_tokens:
            log.close()
            raise HTTPException(503, f"{MAX_LOGS_AT_ONCE} logs are being read already. Try again shortly.")

        async def chunks() -> AsyncIterator[bytes]:
            take = partial(next, iter(log.chunks), None)
            try:
                while (
                    chunk := await anyio.to_thread.run_sync(take, abandon_on_cancel=True, limiter=limiter)
                ) is not None:
                    yield chunk
            finally:
                log.close()

        headers = {SOURCE: log.source, ABOUT: quote(log.about[:1000], safe=" :,;'"), "X-Accel-Buffering": "no"}
        return StreamingResponse(chunks(), media_type="text/plain; charset=utf-8", headers=headers)


def _context(
    request: Request,
    namespace: Annotated[
        list[Namespace] | None,
        Query(max_length=20, description="Repeatable. Without it, a cluster-wide right is needed."),
    ] = None,
) -> Context:
    return Context(request, request.app.state.access.viewer(request), tuple(filter(None, namespace or ())))


Asked = Annotated[Context, Depends(_context)]
