"""gzip, bz2, xz and zstd: read by content and in bounded pieces, and written by suffix.

The standard library's file classes are not used: for bz2 and xz they take a damaged second
stream for trailing garbage, and drop its lines silently.
"""

import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from typing import Any

from preprocessors.errors import PrepError, UsageError

_PIECE = 1 << 20

Expansion = Generator[bytes, None, bytes]
"""Yields what one chunk expands to, and returns its bytes that follow the end of the stream."""


def _bz2() -> Any:
    return import_module("bz2").BZ2Decompressor()


def _xz() -> Any:
    lzma = import_module("lzma")
    return lzma.LZMADecompressor(lzma.FORMAT_XZ)


def _zstd() -> Any:
    return import_module("zstandard").ZstdDecompressor(max_window_size=1 << 31).decompressobj()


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
    # This decompressor's output has no limit, so limit its input: 512 bytes make at most 16 MB.
    output = bytearray()
    for start in range(0, len(data), 512):
        output += stream.decompress(data[start : start + 512])
        if stream.eof or len(output) >= _PIECE or start + 512 >= len(data):
            yield bytes(output)
            output.clear()
        if stream.eof:
            return bytes(stream.unused_data) + data[start + 512 :]
    return b""


# Each has its magic bytes, a decompressor's factory and its `_expand`. Libraries load on use.
_FORMATS: dict[str, tuple[bytes, Callable[[], Any], Callable[[Any, bytes], Expansion]]] = {
    "gzip": (rb"\x1f\x8b", lambda: import_module("zlib").decompressobj(wbits=31), _expand_gzip),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", _bz2, _expand_buffered),
    "xz": (rb"\xfd7zXZ\x00", _xz, _expand_buffered),
    "zstd": (rb"\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18", _zstd, _expand_zstd),
}


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return enough leading bytes to recognise a format, and all the chunks."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 64 or b"\n" in head:
            break
    return head, chain([head], chunks)


def decompress(head: bytes, chunks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Yield `chunks`, which begin with `head`, expanded if they are compressed."""
    format = next((key for key, (magic, _, _) in _FORMATS.items() if re.match(magic, head)), None)
    if format is None:
        yield from chunks
        return
    _, start, expand = _FORMATS[format]
    advice = f"Fetch or compress the file again; `{format.replace('bz2', 'bzip2')} -t` checks it."
    stream = start()
    for chunk in chunks:
        try:
            while chunk := chunk.lstrip(b"\0") if stream.eof else chunk:  # Padding is allowed.
                stream = start() if stream.eof else stream
                chunk = yield from expand(stream, chunk)
        except Exception as error:  # Each library has an error class of its own.
            raise PrepError(f"{name}: the {format} data is damaged ({error})", advice) from error
    if not stream.eof:
        raise PrepError(f"{name}: the {format} data is truncated", advice)


_COMPRESSORS: dict[str, Callable[[], Any]] = {
    ".gz": lambda: import_module("zlib").compressobj(wbits=31),
    ".bz2": lambda: import_module("bz2").BZ2Compressor(),
    ".xz": lambda: import_module("lzma").LZMACompressor(),
    # On text, zstd's level 2 is 1.6 times as fast as its usual 3, and 5% larger.
    ".zst": lambda: import_module("zstandard").ZstdCompressor(2, write_checksum=True).compressobj(),
}
_COMPRESSORS |= {".gzip": _COMPRESSORS[".gz"], ".zstd": _COMPRESSORS[".zst"]}
_NOT_WRITTEN = (".7z", ".br", ".lz4", ".lzma", ".tar", ".tgz", ".zip")


def split_compression(path: str) -> tuple[str, str]:
    """Split a path before the suffix that names its compression, if it has one."""
    stem, suffix = os.path.splitext(path)
    return (stem, suffix) if suffix.lower() in _COMPRESSORS else (path, "")


@contextmanager
def compressing(path: str, write: Callable[[bytes], object]) -> Iterator[Callable[[bytes], object]]:
    """Provide a function that compresses for `write` as the path's suffix says, if it does."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _NOT_WRITTEN:
        advice = f"To compress it, end it in one of {', '.join(_COMPRESSORS)}."
        raise UsageError(f"{path}: prep does not write {suffix} files", advice)
    if suffix not in _COMPRESSORS:
        yield write
        return
    compressor = _COMPRESSORS[suffix]()
    yield lambda data: write(compressor.compress(data))
    write(compressor.flush())
