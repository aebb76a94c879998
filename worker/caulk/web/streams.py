"""Send logs as they come. They have threads of their own, so that silent ones cannot hold up other requests."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import quote

import anyio
import structlog
from fastapi import HTTPException
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from caulk.engine.query import ABOUT, SOURCE, Log
from caulk.errors import CaulkError

logger = structlog.get_logger()

MAX_AT_ONCE, MAX_FOR_ONE_USER = 64, 16


class Streams:
    """The logs that are being sent. Only the event loop touches it."""

    def __init__(self) -> None:
        self.threads = anyio.CapacityLimiter(MAX_AT_ONCE)
        self._open = Counter[str | None]()

    @contextmanager
    def place(self, user: str | None) -> Iterator[None]:
        if user is not None and self._open[user] >= MAX_FOR_ONE_USER:
            raise HTTPException(429, f"You are reading {MAX_FOR_ONE_USER} logs already. Close one first.")
        if self._open.total() >= MAX_AT_ONCE:
            raise HTTPException(503, f"{MAX_AT_ONCE} logs are being read already. Try again shortly.")
        self._open += Counter([user])
        try:
            yield
        finally:
            self._open -= Counter([user])


class LogResponse(StreamingResponse):
    def __init__(self, log: Log, streams: Streams, user: str | None) -> None:
        self._log, self._streams, self._user = log, streams, user
        headers = {SOURCE: log.source, ABOUT: quote(log.about[:1000], safe=" :,;'").strip(), "X-Accel-Buffering": "no"}
        super().__init__(self._chunks(), media_type="text/plain; charset=utf-8", headers=headers)

    async def _chunks(self) -> AsyncIterator[bytes]:
        take, threads = partial(next, iter(self._log.chunks), None), self._streams.threads
        while (chunk := await anyio.to_thread.run_sync(take, abandon_on_cancel=True, limiter=threads)) is not None:
            yield chunk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._streams.place(self._user):
                await super().__call__(scope, receive, send)
        except CaulkError as error:
            # The answer stays unfinished, by which the client knows that it lacks the end.
            logger.warning("a log broke off", cause=str(error))
        finally:
            # Closing can wait for a read that another thread is in.
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(self._log.close)
