"""A lock between processes that the system frees when its holder dies."""

import errno
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from prep_cli.system.digests import signature
from prep_cli.system.paths import NO_FOLLOW, remove_link

_HELD = errno.EAGAIN, errno.EACCES

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int, path: str) -> None:
        os.close(descriptor)
        with suppress(OSError):  # It fails if a waiter has it open, and the waiter then removes it.
            os.unlink(path)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(descriptor: int, path: str) -> None:
        with suppress(OSError):
            os.unlink(path)
        with suppress(OSError):  # Closing is not enough: a forked child may share the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Lock an open file until it is closed, unless someone else has."""
    try:
        _lock(descriptor)
    except OSError as error:
        # Any other error means a file system without locks. Work may then be doubled, but
        # renaming still keeps the result whole.
        return error.errno not in _HELD
    return True


class Lock:
    """A lock file, which exists only while it is held. Raises OSError if it cannot be made."""

    def __init__(self, path: str) -> None:
        self.was_abandoned = False
        """Whether its file was there already, as a holder that is killed leaves it."""
        self._path = path
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        while True:
            self.was_abandoned = os.path.exists(self._path)
            descriptor = self._open()
            if not try_lock(descriptor):
                os.close(descriptor)
                return False
            # The last holder may have removed the file between our opening and our locking.
            if signature(self._path) == signature(descriptor):
                self._descriptor = descriptor
                return True
            os.close(descriptor)

    def acquire(self, on_wait: Callable[[], None]) -> None:
        if not self.try_acquire():
            on_wait()
            while not self.try_acquire():
                time.sleep(0.05)

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            _unlock(descriptor, self._path)

    def _open(self) -> int:
        remove_link(self._path)
        try:
            return os.open(self._path, os.O_RDWR | os.O_CREAT | NO_FOLLOW, 0o666)
        except PermissionError:
            if not os.path.exists(self._path):
                raise
            return os.open(self._path, os.O_RDONLY)  # Another user made it.
