"""zstd, as side files and journals use it."""

import threading

import zstandard

_MAX_RATIO = 1 << 15  # Four bytes of zstd expand to at most 128 KB.

# Level 1's search with a larger table: no slower to write, smaller, and quicker to read.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=20, hash_log=16, min_match=7
)


class _Contexts(threading.local):
    """One thread's zstd contexts. They are costly to make, and cannot be shared."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    return _contexts.compressor.compress(data)


def decompress(data: bytes) -> bytes:
    """Return what `compress` was given, or raise ValueError if the data is damaged."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= len(data) * _MAX_RATIO:
            raise ValueError("the size of a zstd frame is not credible")
        return _contexts.decompressor.decompress(data)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
