"""Results saved as they are found, so that a killed build loses almost nothing."""

import os
import struct
import threading
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

from prep_cli.cache.container import checksum, pack, unpack
from prep_cli.cache.fingerprint import Fingerprint
from prep_cli.system.atomic import writing
from prep_cli.system.paths import remove_link
from prep_cli.system.permissions import create

_OPENING = ["corpus-prep journal", 1]  # With the version of its format.
_PREFIX = struct.Struct("<IQ")  # An entry's size and checksum.
_SYNC_SECONDS = 10
_WORTH_KEEPING_SECONDS = 1
_NEARBY_LINES = 20_000


class Entry(NamedTuple):
    """One stage's results for a whole block, or for the lines of it that have these hashes."""

    key: bytes
    first_line: int
    seconds: float
    column: Any
    hashes: bytes = b""


class Journal:
    """An append-only file of a build's results, owned by the holder of the side file's lock.

    It is safe to use from several threads.
    """

    def __init__(self, path: str, source: str, *, resume: bool) -> None:
        self.fingerprints: list[Fingerprint] = []
        """Those of earlier, unfinished builds."""
        self._path = path
        self._by_key: dict[bytes, list[tuple[int, int]]] = {}
        self._by_line: list[tuple[int, int, int]] = []
        self._numbers: dict[int, tuple[int, Fingerprint]] = {}
        self._seconds = 0.0
        self._synced = time.monotonic()
        self._mutex = threading.Lock()
        self._source = source
        self._closed = False
        self._file: BinaryIO | None = None
        # Otherwise the first result creates it, and many builds save none.
        if os.path.lexists(path):
            self._open(resume)

    def entries(self, key: bytes, first_line: int, lines: int) -> Iterator[tuple[int, Entry]]:
        """Yield earlier results in or near a block, each with an index into `fingerprints`."""
        low = bisect_left(self._by_line, (first_line - lines - _NEARBY_LINES,))
        high = bisect_left(self._by_line, (first_line + lines + _NEARBY_LINES,))
        nearby = [(number, offset) for _, number, offset in self._by_line[low:high]]
        for number, offset in dict.fromkeys([*self._by_key.get(key, ()), *nearby]):
            with self._mutex:
                found = None if self._closed else self._read(offset)
            if found:
                yield number, Entry(*found[2])

    def add(self, stage: int, fingerprint: Fingerprint, entry: Entry) -> None:
        """Save spans, after whatever is new about what they depend on."""
        with self._mutex, writing(self._path):
            if self._closed or fingerprint.key is None:
                return
            file = self._file or self._open(resume=False)
            fingerprint = replace(fingerprint, files=dict(fingerprint.files), seconds=0.0)
            unused = len(self.fingerprints) + len(self._numbers)
            number, saved = self._numbers.get(stage, (unused, None))
            if saved != fingerprint:
                self._append(["stamp", number, fingerprint.dump()])
                self._numbers[stage] = number, fingerprint
            self._append(["spans", number, entry])
            self._seconds += entry.seconds
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(file.fileno())
                self._synced = time.monotonic()

    def close(self, *, keep: bool) -> None:
        """Close the file, and remove it unless it is wanted and would save a later build time."""
        with self._mutex:
            self._closed = True
            if not self._file:
                return
            with suppress(OSError):
                self._file.close()
            if not (keep and (self._by_key or self._seconds > _WORTH_KEEPING_SECONDS)):
                with suppress(OSError):
                    os.unlink(self._path)

    def _open(self, resume: bool) -> BinaryIO:
        with writing(self._path), ExitStack() as unless_begun:
            remove_link(self._path)
            descriptor = create(self._path, 0, [self._source])
            self._file = file = unless_begun.enter_context(open(descriptor, "r+b"))
            self._end = self._scan(file) if resume else 0
            file.truncate(self._end)
            if not self._end:
                self._append(_OPENING)
            unless_begun.pop_all()
        return file

    def _scan(self, file: BinaryIO) -> int:
        """Index the entries up to the first torn one, and return where that begins."""
        if self._read(0) != _OPENING:
            return 0
        while entry := self._read(offset := file.tell()):
            match entry:
                case ["stamp", number, fields]:
                    slot = slice(number, number + 1)  # Empty if the number is new.
                    earlier = sum(fingerprint.seconds for fingerprint in self.fingerprints[slot])
                    self.fingerprints[slot] = [Fingerprint.load(fields | {"seconds": earlier})]
                case ["spans", number, [key, first_line, seconds, _, hashes]]:
                    self.fingerprints[number].seconds += seconds
                    self._by_key.setdefault(key, []).append((number, offset))
                    if hashes:
                        self._by_line.append((first_line, number, offset))
        self._by_line.sort()
        return offset

    def _read(self, offset: int) -> Any:
        assert self._file
        room = self._file.seek(0, os.SEEK_END) - offset - _PREFIX.size
        if room < 0:
            return None
        self._file.seek(offset)
        size, expected = _PREFIX.unpack(self._file.read(_PREFIX.size))
        data = self._file.read(size) if size <= room else b""
        return unpack(data) if data and checksum(data) == expected else None

    def _append(self, entry: list[Any]) -> None:
        assert self._file
        data = pack(entry)
        self._file.seek(self._end)
        self._end += self._file.write(_PREFIX.pack(len(data), checksum(data)) + data)
        self._file.flush()
