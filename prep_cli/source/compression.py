"""Recognise gzip, bz2, xz and zstd by content, and expand them in bounded pieces.

The standard library's file classes are not used: for bz2 and xz they take a damaged second
stream for trailing garbage, and drop its lines silently.
"""

import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

from preprocessors.errors import PrepError

_PIECE = 1 << 20

Expansion = Generator[bytes, None, bytes]
"""Yields what one chunk expands to, and returns its bytes that follow the end of the stream."""


def _gzip() -> Any:
    import zlib

    return zlib.decompressobj(wbits=31)


def _bz2() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


def _xz() -> Any:
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_XZ)


def _zstd() -> Any:
    import zstandard

    return zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj()


def _expand_gzip(stream: Any, data: bytes) -> Expansion:
    while not stream.eof and (piece := stream.decompress(data, _PIECE)):
        yield piece
        data = stream.unconsumed_tail
    return bytes(stream.unused_data)


def _expand_buffered(stream: Any, data: bytes) -> Expansion:
    yield stream.decompress(data, _PIECE)
    while not (stream.eof or stream.needs_input):
        yield stream.decompress(b"", _PIECE)
    return bytes(stream.unused_data)


def _expand_zstd(stream: Any, data: bytes) -> Expansion:
    # This decompressor has no limit on its output, so limit its input: 4 KB make at most 128 MB.
    for start in range(0, len(data), 4096):
        yield stream.decompress(data[start : start + 4096])
        if stream.eof:
            return bytes(stream.unused_data) + data[start + 4096 :]
    return b""


_FORMATS: dict[str, tuple[bytes, Callable[[], Any], Callable[[Any, bytes], Expansion]]] = {
    "gzip": (rb"\x1f\x8b", _gzip, _expand_gzip),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", _bz2, _expand_buffered),
    "xz": (rb"\xfd7zXZ\x00", _xz, _expand_buffered),
    "zstd": (rb"\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18", _zstd, _expand_zstd),
}


def decompress(head: bytes, chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Return `chunks`, which begin with `head`, expanded if they are compressed."""
    for kind, (magic, _, _) in _FORMATS.items():
        if re.match(magic, head):
            return _expand(kind, chunks, name)
    return chunks


def _expand(kind: str, chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    _, start, expand = _FORMATS[kind]
    advice = f"Fetch or compress the file again; `{kind.replace('bz2', 'bzip2')} -t` checks it."
    stream = start()
    for chunk in chunks:
        try:
            while chunk := chunk.lstrip(b"\0") if stream.eof else chunk:  # Padding is allowed.
                stream = start() if stream.eof else stream
                chunk = yield from expand(stream, chunk)
        except Exception as error:  # Each library has an error class of its own.
            raise PrepError(f"{name}: the {kind} data is damaged ({error})", advice) from error
    if not stream.eof:
        raise PrepError(f"{name}: the {kind} data is truncated", advice)
