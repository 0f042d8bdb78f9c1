"""Digests of files and lines, and the stat cache that avoids reading a large one again."""

import os
import struct
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

import xxhash

from prep_cli.system.limits import is_out_of_descriptors
from prep_cli.system.paths import cache_folder, files_in, is_file, path_token
from prep_cli.system.storage import DISK, storage_of
from prep_cli.system.storage import Signature as Signature

STAT_CACHE_BYTES = 16 << 20
"""Smaller files are always read: it takes a few milliseconds."""

SETTLED_NS = 2_000_000_000
"""Within one tick of the file system's clock, a file can change and keep its times."""

Hints = dict[tuple[str, str], bytes]
"""Entries of the stat cache, by file and fact. They hold wherever the signature is the same."""


def signature(file: str | int) -> Signature | None:
    """Return what changes whenever a file does, or None if there is no such file."""
    return storage_of(file).signature(file) if isinstance(file, str) else DISK.signature(file)


def is_settled(seen: Signature) -> bool:
    """Tell whether any change from now on is sure to alter this signature."""
    if not (changed := max(seen[1:3])):  # It has a version instead of times.
        return True
    # On Windows, ctime is the time of creation: a restored mtime would hide an edit.
    return os.name == "posix" and time.time_ns() - changed > SETTLED_NS


def file_digest(path: str, *, use_stat_cache: bool = True) -> str | None:
    """Return the digest of a regular file's bytes, or None if it is missing or unreadable."""
    if not is_file(path):
        return None
    try:
        with closing(storage_of(path).open(path)) as file:
            cache, compute = StatCache(path, "digest"), lambda: _digest(file.chunks(1 << 18))
            return cache.recall(file.handle, compute, trust=use_stat_cache, seen=file.opened_as)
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

    def recall(
        self,
        file: int | str,
        compute: Callable[[], str],
        *,
        trust: bool = True,
        seen: Signature | None = None,
    ) -> str:
        """Return the fact about the open file or the URL, from the cache or else from `compute`.

        `seen` spares a request, if the caller has only just taken the file's signature.
        """
        before = seen or signature(file)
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
        return seen[0] >= STAT_CACHE_BYTES or storage_of(self._file).is_remote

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
