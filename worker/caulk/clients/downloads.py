"""A body that is read as it comes, and can be cut off from another thread."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import urllib3

from caulk.errors import CaulkError

CHUNK = 64 << 10


@dataclass(frozen=True)
class Download:
    chunks: Iterable[bytes]
    close: Callable[[], None] = lambda: None


def batched(download: Download) -> Download:
    """The API server sends a few kilobytes at a time, and passing on each piece costs more than its bytes."""

    def chunks() -> Iterator[bytes]:
        held = bytearray()
        for chunk in download.chunks:
            held += chunk
            if len(held) >= CHUNK:
                yield bytes(held)
                held.clear()
        if held:
            yield bytes(held)

    return Download(chunks(), download.close)


def of_response(response: urllib3.BaseHTTPResponse) -> Download:
    def chunks() -> Iterator[bytes]:
        try:
            # `read1` returns what has come, where `read` would hold a followed log back.
            while chunk := response.read1(CHUNK):
                yield chunk
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise CaulkError(f"the log broke off: {type(error).__name__}. Try again.") from error
        finally:
            response.close()

    def close() -> None:
        with suppress(OSError, ValueError, RuntimeError):  # it has ended already
            response.shutdown()
        response.close()

    return Download(chunks(), close)
