"""One block as a side file stores it: the masked lines, and each extractor's own spans."""

import threading
from typing import Any

import zstandard

from prep_cli.cache.container import MalformedError, pack, unpack
from prep_cli.pipeline.masked import MaskedBlock

_MAX_RATIO = 1 << 15  # Four bytes of zstd expand to at most 128 KB.

# Level 1's search with a larger table: no slower to write, smaller, and quicker to read.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=20, hash_log=16, min_match=7
)


class _Codecs(threading.local):
    """A context is costly to make, and cannot be shared between threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def compress(data: bytes) -> bytes:
    return _codecs.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(data) <= len(data) * _MAX_RATIO:
            raise MalformedError
        return _codecs.decompressor.decompress(data)
    except zstandard.ZstdError:
        raise MalformedError from None


def pack_block(masked: MaskedBlock, spans: list[Any]) -> bytes:
    return pack(
        {
            "text": compress(masked.text),
            "kinds": masked.kinds,
            "entities": compress(masked.table),
            "values": compress(masked.values),
            "spans": spans,
        }
    )


def unpack_block(payload: memoryview) -> tuple[MaskedBlock, list[Any]]:
    """Return the block, and a dumped `Column` for each of the side file's stamps."""
    fields = unpack(payload)
    text, table, values = (decompress(fields[name]) for name in ("text", "entities", "values"))
    return MaskedBlock(text, fields["kinds"], table, values), fields["spans"]
