"""Unpack a Workflow's `compressedNodes`."""

import base64
import gzip
import io
import zlib

import brotli
import zstandard

from caulk_events.models import UnreadableError

#: etcd holds 1.5 MiB at most, and real node lists shrink 10 to 40 times.
MAX_BYTES = 128 << 20


def unpack(text: str) -> bytes:
    """Tell the algorithms apart as Argo does: brotli has no magic number, so it is what remains."""
    try:
        packed = base64.b64decode(text)
        if packed.startswith(b"\x28\xb5\x2f\xfd"):
            data = zstandard.ZstdDecompressor().stream_reader(packed).read(MAX_BYTES + 1)
        elif packed.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(MAX_BYTES + 1)
        else:
            data = brotli.Decompressor().process(packed, output_buffer_limit=MAX_BYTES + 1)
    except (ValueError, OSError, EOFError, zlib.error, zstandard.ZstdError, brotli.error) as error:
        raise UnreadableError(f"not base64 of gzip, zstd or brotli data ({error})") from error
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"they unpack to more than {MAX_BYTES >> 20} MiB")
    return data
