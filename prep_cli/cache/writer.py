"""Write a side file, under its lock and with its journal."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import ClassVar, Self

from prep_cli.cache import container
from prep_cli.cache.journal import Journal
from prep_cli.cache.locations import Location
from prep_cli.cache.manifest import Header, Manifest
from prep_cli.system.atomic import AtomicFile, temporaries, writing
from prep_cli.system.lock import Lock


class SideFileWriter:
    """The writer of one side file, with its lock and journal.

    Call `acquire`, `begin`, `add_header`, `add` for each block, and `commit`. Once closed, it
    ignores them.
    """

    _suspendable: ClassVar[dict[tuple[int, str], "SideFileWriter"]] = {}
    """The writers of streams, which make progress only while their consumer asks for records."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.is_committed = False
        self.swept: list[str] = []
        """The temporary files of a killed build, which taking the lock has removed."""
        self._process = os.getpid()
        self._lock = Lock(location.lock)
        self._file: AtomicFile | None = None
        self._keep_journal = True
        self._cleanup = ExitStack()
        self._mutex = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def acquire(self, on_wait: Callable[[], None]) -> bool:
        """Wait for the lock, and return True. Raises OSError if the folder cannot be written."""
        # Waiting for a stream that this very process has left half-read would never end.
        if stream := self._suspendable.get((self._process, self.location.lock)):
            stream.close()
        self._cleanup.callback(self._lock.release)
        self._lock.acquire(on_wait)
        self._sweep()
        return True

    def try_acquire(self) -> bool:
        """Take the lock if it is free, for as long as nothing else in this process needs it."""
        self._cleanup.callback(self._lock.release)
        if not self._lock.try_acquire():
            return False
        self._sweep()
        key = self._process, self.location.lock
        self._suspendable[key] = self
        self._cleanup.callback(self._suspendable.pop, key, None)
        return True

    def begin(self, source: str, *, resume: bool) -> Journal:
        with self._mutex:
            journal = Journal(self.location.journal, source, resume=resume)
            self._cleanup.callback(lambda: journal.close(keep=self._keep_journal))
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
            self.is_committed = True
            self.drop_journal()
            return True

    def drop_journal(self) -> None:
        self._keep_journal = False

    def close(self) -> None:
        if os.getpid() == self._process:  # A forked child has nothing of its own to clear away.
            with self._mutex, writing(self.location.path):
                self._file = None
                self._cleanup.close()

    def _sweep(self) -> None:
        """Remove the temporary files of a build that was killed."""
        if not self._lock.was_abandoned:  # Listing the folder for each shard would be quadratic.
            return
        for leftover in temporaries(self.location.path):
            with suppress(OSError):
                os.unlink(leftover)
                self.swept.append(leftover)
