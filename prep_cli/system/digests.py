"""Digests of files and lines, and the stat cache that avoids reading a large one again."""

import os
import struct
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import xxhash

from prep_cli.system import urls
from prep_cli.system.limits import is_out_of_descriptors
from prep_cli.system.paths import cache_folder, files_in, is_file, path_token

STAT_CACHE_BYTES = 16 << 20
"""Smaller files are always read: it takes a few milliseconds."""

SETTLED_NS = 2_000_000_000
"""Within one tick of the file system's clock, a file can change and keep its times."""

Signature = tuple[int, int, int, int]

Hints = dict[tuple[str, str], bytes]
"""Entries of the stat cache, by file and fact. They hold wherever the signature is the same."""


def signature(file: str | int) -> Signature | None:
    """Return what changes whenever a file does, or None if there is no such file."""
    if isinstance(file, str) and urls.is_url(file):
        return (entry := urls.look_up(file, anew=True)) and entry_signature(entry)
    try:
        stat = os.stat(file)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def entry_signature(entry: urls.Entry) -> Signature:
    """Return the signature of a file at a URL, with its version in place of the inode.

    One without a version seems to have just changed, so that nothing about it is remembered.
    """
    version = xxhash.xxh3_128_intdigest((entry.version or "").encode())
    return entry.size or 0, 0 if entry.version else time.time_ns(), 0, version


def is_settled(seen: Signature) -> bool:
    """Tell whether any change from now on is sure to alter this signature."""
    # On Windows, ctime is the time of creation: a restored mtime would hide an edit.
    return os.name == "posix" and time.time_ns() - max(seen[1:3]) > SETTLED_NS


def file_digest(path: str, *, use_stat_cache: bool = True) -> str | None:
    """Return the digest of a regular file's bytes, or None if it is missing or unreadable."""
    if not is_file(path):
        return None
    recall = partial(StatCache(path, "digest").recall, trust=use_stat_cache)
    if urls.is_url(path):
        return recall(path, lambda: _digest(urls.read_all(path, urls.require_file(path))))
    try:
        with open(path, "rb", buffering=0) as file:
            return recall(file.fileno(), lambda: _digest(iter(partial(file.read, 1 << 18), b"")))
    except OSError as error:
        if is_out_of_descriptors(error):  # That says nothing of the file.
            raise
        return None


def _digest(chunks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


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
    """A fact about a large or remote file, kept in the user's cache while its signature lasts."""

    def __init__(self, path: str, fact: str) -> None:
        self._file = path
        self._fact = fact

    def recall(self, file: int | str, compute: Callable[[], str], *, trust: bool = True) -> str:
        """Return the fact about the open file or the URL, from the cache or else from `compute`."""
        before = signature(file)
        if before is None or not self._is_worth_keeping(before):
            return compute()
        if trust and (value := self._read(before)):
            return value
        self.forget()
        settled = is_settled(before)
        value = compute()
        if settled and signature(file) == before:
            self.remember(before, value)
        return value

    def remember(self, seen: Signature | None, value: str | None) -> None:
        if seen and value and self._is_worth_keeping(seen):
            self.store(_line(seen, value))

    def load(self) -> bytes:
        with suppress(OSError), open(self._path(), "rb") as file:
            return file.read(1024)
        return b""

    def store(self, line: bytes) -> None:
        self.forget()
        with suppress(OSError):
            os.makedirs(os.path.dirname(self._path()), mode=0o700, exist_ok=True)
            with open(self._path(), "xb") as file:
                file.write(line)

    def forget(self) -> None:
        with suppress(OSError):
            os.unlink(self._path())

    def _read(self, now: Signature) -> str | None:
        line = self.load()
        value = line.partition(b" ")[0].decode(errors="replace")
        return value if line == _line(now, value) else None

    def _is_worth_keeping(self, seen: Signature) -> bool:
        return seen[0] >= STAT_CACHE_BYTES or urls.is_url(self._file)

    def _path(self) -> str:
        return os.path.join(cache_folder("hints"), f"{path_token(self._file)}.{self._fact}")


def load_hints(paths: Iterable[str]) -> Hints:
    keys = ((path, fact) for path in paths for fact in ("digest", "verified"))
    return {key: line for key in keys if (line := StatCache(*key).load())}


def store_hints(hints: Hints) -> None:
    for key, line in hints.items():
        if StatCache(*key).load() != line:
            StatCache(*key).store(line)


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
