"""Unpack a Workflow's `compressedNodes`, within bounds on memory that hold whatever they contain."""

import base64
import gzip
import hashlib
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import brotli
import msgspec
import zstandard

from caulk_events import limits
from caulk_events.models import Obj, UnreadableError

#: etcd holds 1.5 MiB at most, and real node lists shrink 10 to 40 times.
MAX_BYTES = 128 << 20
#: Decoded JSON can take 30 times its size, so no more than this is decoded at once.
MAX_AT_ONCE = 8 << 20
#: What trimming may leave of the nodes: bytes of JSON, and values as counted by its commas.
MAX_KEPT_BYTES, MAX_KEPT_VALUES = 32 << 20, 2_000_000
_PIECE = 1 << 20
_QUOTE = re.compile(rb'"(?<!\\")')

#: Decodes the JSON of a map of nodes to what is kept of them. It repairs wrong types only if told to, as that is slow.
Decode = Callable[[bytes | bytearray, bool], dict[str, Obj]]


def nodes(text: str, decode: Decode) -> dict[str, Obj]:
    """A refusal is remembered, since every update of the Workflow would bring the same bomb again."""
    refusal = _refusal(hashlib.sha256(text.encode()).digest())
    if refusal:
        raise UnreadableError(refusal[0])
    try:
        data = _unpack(text)
        return decode(data, len(data) <= _PIECE) if len(data) <= MAX_AT_ONCE else _one_by_one(data, decode)
    except UnreadableError as error:
        refusal.append(str(error))
        raise


@lru_cache(256)
def _refusal(_digest: bytes) -> list[str]:
    return []


def _unpack(text: str) -> bytearray:
    data = bytearray()
    try:
        for piece in _pieces(base64.b64decode(text)):
            if len(data) + len(piece) > MAX_BYTES:
                break
            data += piece
        else:
            return data
    except (ValueError, OSError, EOFError, zlib.error, zstandard.ZstdError, brotli.error) as error:
        raise UnreadableError(f"not base64 of gzip, zstd or brotli data ({error})") from error
    raise UnreadableError(f"they unpack to more than {MAX_BYTES >> 20} MiB")


def _pieces(packed: bytes) -> Iterator[bytes]:
    """Tell the algorithms apart as Argo does: brotli has no magic number, so it is what remains."""
    if packed.startswith(b"\x28\xb5\x2f\xfd"):
        yield from iter(partial(zstandard.ZstdDecompressor().stream_reader(packed).read, _PIECE), b"")
    elif packed.startswith(b"\x1f\x8b"):
        yield from iter(partial(gzip.GzipFile(fileobj=io.BytesIO(packed)).read, _PIECE), b"")
    else:
        unpacker = brotli.Decompressor()
        while not unpacker.is_finished() and (piece := unpacker.process(packed, output_buffer_limit=_PIECE)):
            yield piece
            packed = b""


class _Id(str):
    """To msgspec an unknown type, for which it calls a hook. That can stop it in the middle of a huge map."""

    __slots__ = ()


def _one_by_one(data: bytearray, decode: Decode) -> dict[str, Obj]:
    too_large = f"a node is larger than {MAX_AT_ONCE >> 20} MiB"
    # The IDs are decoded before their length is known, so no string may go on for ever.
    for end in range(MAX_AT_ONCE, len(data), MAX_AT_ONCE):
        if not _QUOTE.search(data, end - MAX_AT_ONCE, end):
            raise UnreadableError(too_large)
    counter = itertools.count(1)

    def counted(_type: type, key: str) -> _Id:
        limits.check_count(next(counter))
        return _Id(key)

    try:
        split = msgspec.json.decode(data, type=dict[_Id, msgspec.Raw], dec_hook=counted)
    except RecursionError as error:
        raise UnreadableError("nested too deeply") from error
    except ValueError as error:
        raise UnreadableError(str(error.__cause__ or error)) from error
    found: dict[str, Obj] = {}
    size = values = 0
    for key, node in split.items():
        if len(key) + len(node) > MAX_AT_ONCE:
            raise UnreadableError(too_large)
        kept = decode(msgspec.json.encode({str(key): node}), False)
        encoded = msgspec.json.encode(kept)
        size, values = size + len(encoded), values + encoded.count(b",")
        if size > MAX_KEPT_BYTES or values > MAX_KEPT_VALUES:
            raise UnreadableError(f"trimmed, they exceed {MAX_KEPT_BYTES >> 20} MiB or {MAX_KEPT_VALUES:,} values")
        found |= kept
    return found
