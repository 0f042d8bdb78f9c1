"""The kernel: optional C code for the usual cases of reading, scanning, masking and writing.

It is loaded through ctypes, so a call releases the GIL. It may decline any call, and the caller
then does the same work in Python and numpy, with the same result.

The build hook runs this file alone to compile the kernel, so it imports nothing of prep.
"""

import ctypes
import os
import shlex
import sys
import zlib
from collections.abc import Iterable
from functools import cache
from importlib import import_module

HOW_TO_GET = (
    f"Install a C compiler, and run: {shlex.quote(sys.executable)} -P -m preprocessors.kernel.build"
)

_BUFFERS = 20


class _Bytes(ctypes.Structure):
    """`Bytes` of kernel.h."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t))


class _Buffer(ctypes.Structure):
    """`Buffer` of kernel.h."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("capacity", ctypes.c_size_t))


def library() -> ctypes.CDLL | None:
    """Return the kernel, unless it was not compiled or `PREP_ENGINE=numpy` turns it off."""
    return None if _is_turned_off() else _load()


def is_missing() -> bool:
    return not (_is_turned_off() or _load())


def engine() -> str:
    return "kernel" if library() else "numpy"


def call(name: str, *arguments: object, results: int = 1) -> list[bytes] | None:
    """Return what a function of the kernel writes to its first buffers, or None if it declines.

    `bytes` arrive as `Bytes`, and an `int` as `size_t`.
    """
    if not (kernel := library()):
        return None
    function, buffers = getattr(kernel, name), (_Buffer * _BUFFERS)()
    function.restype = ctypes.c_bool
    try:
        if not function(buffers, *map(_converted, arguments)):
            return None
        return [ctypes.string_at(buffer.data, buffer.size) for buffer in buffers[:results]]
    finally:
        kernel.release(buffers)


def call_with_hash(name: str, *arguments: object) -> bytes | None:
    """Call a function that hashes lines, unless xxhash is built so that C cannot call it."""
    found = call(name, xxh3, *arguments) if (xxh3 := _xxh3()) else None
    return found[0] if found else None


def count_lines(data: bytes) -> int:
    kernel = library()
    return int(kernel.count_lines(_Bytes(data, len(data)))) if kernel else data.count(b"\n")


def confirms_utf8(data: bytes) -> bool:
    """Tell whether there is a kernel, and it finds the data valid."""
    kernel = library()
    return bool(kernel and kernel.is_utf8(_Bytes(data, len(data))))


def join_chunks(chunks: bytes, order: bytes, size: int) -> ctypes.c_char_p:
    """Return the chunks of `size` 16-bit integers at these offsets, end to end."""
    # Huge pages would halve the time at best, and under a hypervisor may multiply it by five.
    kernel, joined = _load(), ctypes.create_string_buffer(len(order) // 2 * size)
    assert kernel
    kernel.join_chunks(joined, chunks, _converted(order), _converted(size))
    return ctypes.cast(joined, ctypes.c_char_p)


def byte_set(members: Iterable[int]) -> bytes:
    """Return a `ByteSet` of ASCII characters."""
    rows = bytearray(16)
    for byte in members:
        rows[byte % 16] |= 1 << byte // 16
    return bytes(rows)


def _is_turned_off() -> bool:
    return os.environ.get("PREP_ENGINE", "").lower() == "numpy"


def _converted(argument: object) -> object:
    if isinstance(argument, bytes):
        return _Bytes(argument, len(argument))
    return ctypes.c_size_t(argument) if isinstance(argument, int) else argument


@cache
def _xxh3() -> object:
    return getattr(ctypes.CDLL(import_module("xxhash._xxhash").__file__), "XXH3_64bits", None)


@cache
def _load() -> ctypes.CDLL | None:
    try:
        kernel = ctypes.CDLL(library_path())
    except OSError:
        return None
    kernel.count_lines.restype = ctypes.c_size_t
    kernel.is_utf8.restype = ctypes.c_bool
    return kernel


FOLDER = os.path.dirname(os.path.abspath(__file__))


def sources(*suffixes: str) -> list[str]:
    return [
        os.path.join(FOLDER, name) for name in sorted(os.listdir(FOLDER)) if name.endswith(suffixes)
    ]


def library_path() -> str:
    """Return the library's path. It has a checksum of the C, so an old one is never loaded."""
    checksum = 0
    for path in sources(".c", ".h"):
        with open(path, "rb") as file:
            checksum = zlib.crc32(file.read(), checksum)
    return os.path.join(FOLDER, f"kernel-{checksum:08x}.so")


def compile_kernel() -> str:
    """Compile the library with $CC and $CFLAGS, and return its path, or raise OSError."""
    import platform
    import subprocess

    path, compiler = library_path(), shlex.split(os.environ.get("CC") or "cc")
    flags = ["-std=gnu11", "-O3", "-shared", "-fPIC", "-fvisibility=hidden"]
    if platform.machine() == "x86_64":
        flags.append("-mssse3")
    flags += shlex.split(os.environ.get("CFLAGS", ""))
    # A running prep may have the library mapped, so it is never written in place.
    temporary = f"{path}.{os.getpid()}.tmp"
    if status := subprocess.call([*compiler, *flags, "-o", temporary, *sources(".c")]):
        raise OSError(f"{compiler[0]} ended with exit status {status}")
    for old in sources(".so"):
        os.unlink(old)
    os.replace(temporary, path)
    return path
