"""Write a side file, under its lock and with its journal, and remove what is no longer needed."""

import os
import struct
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cache
from typing import Any, BinaryIO, ClassVar, NamedTuple

from prep_cli.cache import container
from prep_cli.cache.container import checksum, pack, unpack
from prep_cli.cache.locations import Location
from prep_cli.cache.manifest import Fingerprint, Header, Manifest
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.system.atomic import (
    AtomicFile,
    Lock,
    prepare_upload,
    temporaries,
    temporaries_in,
    writing,
)
from prep_cli.system.paths import StatCache, create, exists, remove_link
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError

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


class SideFileWriter:
    """The writer of one side file, with its lock and journal.

    Call `acquire`, `begin`, `add_header`, `add` for each block, and `commit`. Once closed, it
    ignores them.
    """

    _suspendable: ClassVar[dict[tuple[int, str], "SideFileWriter"]] = {}
    """The writers of streams, which make progress only while their consumer asks for records."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.keeps_journal = True
        self.swept: list[str] = []
        """The temporary files of a killed build, which taking the lock has removed."""
        self._process = os.getpid()
        self._lock = Lock(location.lock)
        self._file: AtomicFile | None = None
        self._cleanup = ExitStack()
        self._mutex = threading.RLock()

    def acquire(self, on_wait: Callable[[], None] | None = None) -> bool:
        """Take the lock, and tell whether that worked. Raises OSError if it cannot be written.

        With `on_wait`, wait for the lock. Without, take it only if it is free, and keep it only
        until another writer in this process waits for it.
        """
        key = self._process, self.location.lock
        self._cleanup.callback(self._lock.release)
        if on_wait:
            # Waiting for a stream that this very process has left half-read would never end.
            if stream := self._suspendable.get(key):
                stream.close()
            self._lock.acquire(on_wait)
        elif not self._lock.try_acquire():
            return False
        # Only a killed build leaves any, and listing the folder for each shard would be quadratic.
        for leftover in temporaries(self.location.path) if self._lock.was_abandoned else ():
            with suppress(OSError):
                os.unlink(leftover)
                self.swept.append(leftover)
        if not on_wait:
            self._suspendable[key] = self
            self._cleanup.callback(self._suspendable.pop, key, None)
        return True

    def begin(self, source: str, *, resume: bool) -> Journal:
        with self._mutex:
            journal = Journal(self.location.journal, source, resume=resume)
            self._cleanup.callback(lambda: journal.close(keep=self.keeps_journal))
            file = AtomicFile(self.location.path, as_private_as=[source], swept=True)
            self._file = self._cleanup.enter_context(file)
            return journal

    def add_header(self, header: Header) -> None:
        self.add(container.head(self.location.format, header.dump()))

    def add(self, frame: bytes) -> None:
        with self._mutex:
            if self._file:
                self._file.write(frame)

    def commit(self, manifest: Manifest) -> bool:
        """Put the side file in place, and tell whether it was still open."""
        with self._mutex:
            if not self._file:
                return False
            index, format = container.seal(manifest.dump()), self.location.format
            self._file.write(container.stop(format) + index + container.trailer(format, len(index)))
            self._file.commit()
            self.keeps_journal = False
            return True

    def close(self) -> None:
        if os.getpid() == self._process:  # A forked child has nothing of its own to clear away.
            with self._mutex, writing(self.location.path):
                self._file = None
                self._cleanup.close()


class Cleaner:
    """The remover of side files and working files. It lists each folder only once."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._listing = cache(temporaries_in)

    def clean(self, source: str, candidates: list[Location]) -> Iterator[str]:
        """Yield each path as it is removed."""
        StatCache(source, "digest").forget()
        for location in candidates:
            for own in location, Location(location.trial, "msgpack"):
                files = [own.path, own.journal, *temporaries(own.path, self._listing)]
                if any(map(exists, [*files, own.lock])):
                    yield from self._remove(own, files)
            if location.is_hidden:
                with suppress(OSError):  # It goes with its last file.
                    os.rmdir(os.path.dirname(location.path))

    def _remove(self, location: Location, files: list[str]) -> Iterator[str]:
        prepare_upload(location.path)
        with writing(location.path), closing(SideFileWriter(location)) as writer:
            waiting = f"{location.path}: waiting for another prep that is writing it"
            writer.acquire(lambda: self._note(waiting))
            StatCache(location.path, "verified").forget()
            yield from writer.swept
            for path in filter(exists, files):
                if path == location.path and _state(path) == "foreign":
                    self._note(f"{path}: left alone, as prep did not write it")
                else:
                    storage_of(path).remove(path)
                    yield path


def remove_others(location: Location, candidates: list[Location]) -> None:
    """Remove a source's other side files, so that no old copy of its text stays behind."""
    # Where the user's own is needed, the one beside the source is someone else's.
    for path in (other.path for other in candidates if other.is_fallback >= location.is_fallback):
        with suppress(OSError, PrepError):
            is_other = path != location.path and exists(path) and not os.path.islink(path)
            if is_other and _state(path) in ("whole", "damaged"):
                storage_of(path).remove(path)


def sweep(location: Location) -> None:
    """Remove a killed build's lock and temporary file. Its journal may still be of use."""
    if os.path.exists(location.lock):
        with suppress(OSError), closing(SideFileWriter(location)) as writer:
            writer.acquire()


def _state(path: str) -> str:
    try:
        SideFile(path).close()
    except UnusableError as error:
        return error.state
    return "whole"
