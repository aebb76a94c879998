"""The end of a log that comes as a stream."""

from collections import deque
from collections.abc import Iterable, Iterator

#: A tail holds no more than this, whatever the length of its lines.
MAX_TAIL_BYTES = 32 << 20


def tail(chunks: Iterable[bytes], lines: int) -> Iterator[bytes]:
    """The last lines, holding no more of the stream than they need."""
    kept: deque[tuple[bytes, int]] = deque()
    count = size = 0
    for chunk in chunks:
        kept.append((chunk, breaks := chunk.count(b"\n")))
        count, size = count + breaks, size + len(chunk)
        while count - kept[0][1] > lines or size - len(kept[0][0]) > MAX_TAIL_BYTES:
            dropped, breaks = kept.popleft()
            count, size = count - breaks, size - len(dropped)
    data = b"".join(chunk for chunk, _ in kept)
    start = len(data) - data.endswith(b"\n")
    for _ in range(lines):
        if (start := data.rfind(b"\n", 0, start)) < 0:
            break
    if lines and data:
        yield data[start + 1 :]
