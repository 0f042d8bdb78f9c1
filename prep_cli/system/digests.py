"""Digests of files and lines, and the stat cache that avoids reading a large one again."""

import os
import struct
import time
from collections.abc import Callable
from contextlib import suppress

import xxhash

from prep_cli.system.limits import is_out_of_descriptors
from prep_cli.system.paths import cache_folder, files_in, path_token

STAT_CACHE_BYTES = 16 << 20
"""Smaller files are always read: it takes a few milliseconds."""

SETTLED_NS = 2_000_000_000
"""Within one tick of the file system's clock, a file can change and keep its times."""

Signature = tuple[int, int, int, int]


def signature(file: str | int) -> Signature | None:
    """Return what changes whenever a file does, or None if there is no such file."""
    try:
        stat = os.stat(file)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def is_settled(seen: Signature) -> bool:
    """Tell whether any change from now on is sure to alter this signature."""
    # On Windows, ctime is the time of creation: a restored mtime would hide an edit.
    return os.name == "posix" and time.time_ns() - max(seen[1:3]) > SETTLED_NS


def file_digest(path: str, *, use_stat_cache: bool = True) -> str | None:
    """Return the digest of a regular file's bytes, or None if it is missing or unreadable."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb", buffering=0) as file:

            def read() -> str:
                digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(1 << 18))
                while size := file.readinto(buffer):
                    digest.update(buffer[:size])
                return digest.hexdigest()

            return StatCache(path, "digest").recall(file.fileno(), read, trust=use_stat_cache)
    except OSError as error:
        if is_out_of_descriptors(error):  # That says nothing of the file.
            raise
        return None


def content_digest(path: str, *, use_stat_cache: bool = True) -> str | None:
    """Return the digest of a preprocessor's file, or of all the files in its folder."""
    if os.path.isdir(path):
        files = [
            (os.path.relpath(file, path), file_digest(file, use_stat_cache=use_stat_cache))
            for file in files_in(path)
        ]
        return xxhash.xxh3_128_hexdigest(ascii(files).encode())
    # SQLite's readers make and remove an empty write-ahead log, which says no more than none.
    if path.endswith("-wal") and (signature(path) or (0,))[0] == 0:
        return None
    return file_digest(path, use_stat_cache=use_stat_cache)


class StatCache:
    """A fact about a large file, kept in the user's cache for as long as its signature lasts."""

    def __init__(self, path: str, fact: str) -> None:
        self._file = path
        self._fact = fact

    def recall(self, descriptor: int, compute: Callable[[], str], *, trust: bool = True) -> str:
        """Return the fact about the open file, from the cache or else from `compute`."""
        before = signature(descriptor)
        if before is None or before[0] < STAT_CACHE_BYTES:
            return compute()
        if trust and (value := self._read(before)):
            return value
        self.forget()
        settled = is_settled(before)
        value = compute()
        if settled and signature(descriptor) == before:
            with suppress(OSError):
                os.makedirs(os.path.dirname(self._path()), mode=0o700, exist_ok=True)
                with open(self._path(), "xb") as file:
                    file.write(_line(before, value))
        return value

    def forget(self) -> None:
        with suppress(OSError):
            os.unlink(self._path())

    def _read(self, now: Signature) -> str | None:
        with suppress(OSError, ValueError), open(self._path(), "rb") as file:
            line = file.read(1024)
            value = line.partition(b" ")[0].decode()
            if line == _line(now, value):
                return value
        return None

    def _path(self) -> str:
        return os.path.join(cache_folder("hints"), f"{path_token(self._file)}.{self._fact}")


def _line(seen: Signature, value: str) -> bytes:
    """Tie a value to a signature, so that a torn or outdated entry matches nothing."""
    return f"{value} {xxhash.xxh3_128_hexdigest(f'{value} {seen}'.encode())}\n".encode()


def line_hashes(data: bytes) -> bytes:
    """Return the XXH3-64 of each line without its newline, as little-endian integers."""
    from preprocessors import kernel

    if hashes := kernel.call_with_hash("hash_lines", data):
        return hashes
    lines = data.split(b"\n")[:-1]
    return struct.pack(f"<{len(lines)}Q", *map(xxhash.xxh3_64_intdigest, lines))
