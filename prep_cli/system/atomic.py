"""Files that appear whole or not at all, the locks on them, and temporary files."""

import errno
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Self, TypeVar

from prep_cli.system import storage as urls
from prep_cli.system.paths import (
    NO_FOLLOW,
    create,
    hidden_beside,
    is_file,
    is_folder,
    local_stand_in,
    remove_link,
    signature,
)
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError, UsageError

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


_LARGE_WRITE = 1 << 16
_COPY_BYTES = 8 << 20


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Turn a failure to write `path` into a clear error."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PrepError(
            f"{path}: cannot write: {error.strerror or error}",
            "Check that the folder exists, is writable and has room, or choose another path.",
        ) from error


class AtomicFile:
    """A file that is written under a temporary name, and renamed or uploaded by `commit`.

    It lists the folder to remove what killed writers have left, unless the caller has `swept`.
    """

    def __init__(
        self, path: str, *, as_private_as: Iterable[str] = (), swept: bool = False
    ) -> None:
        if os.path.basename(path) in ("", os.curdir, os.pardir) or is_folder(path):
            raise UsageError(f"{path}: is a folder", "Name a file.")
        self._name = path
        self._storage = storage_of(path)
        beside = os.path.realpath(local_stand_in(path))
        self._path = path if self._storage.is_remote else beside
        self._temporary = hidden_beside(beside, f"{os.urandom(4).hex()}.tmp")
        prepare_upload(path)
        if not swept:
            _remove_abandoned(path)
        with writing(path):
            self._file = open(create(self._temporary, os.O_EXCL, as_private_as), "wb")  # noqa: SIM115
        try_lock(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def write(self, data: bytes) -> None:
        with writing(self._name):
            self._file.write(data)
        if len(data) >= _LARGE_WRITE and sys.platform == "linux":
            with suppress(OSError):  # This starts writing to disk, so `commit` need not wait long.
                start = self._file.tell() - len(data)
                os.posix_fadvise(self._file.fileno(), start, len(data), os.POSIX_FADV_DONTNEED)

    def flush(self) -> None:
        """Do the part of `commit` that may find the disk full."""
        with writing(self._name):
            self._file.flush()
            if not self._storage.is_remote:
                os.fsync(self._file.fileno())

    def commit(self) -> None:
        self.flush()
        with writing(self._name):
            self._storage.put(self._file, self._temporary, self._path)

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self._temporary)


@contextmanager
def without_index(index: str, data: str) -> Iterator[None]:
    """Remove an index while its data is replaced, so that not even a kill leaves a wrong pair.

    If that fails and the data is still the old file, the index is put back.
    """
    if not is_file(index):
        yield
        return
    storage, before = storage_of(index), signature(data)
    with AtomicFile(index, as_private_as=[index], swept=True) as copy:
        with writing(index), closing(storage.open(index)) as old:
            for offset in range(0, old.size, _COPY_BYTES):
                copy.write(old.read(offset, _COPY_BYTES))
        copy.flush()
        try:
            with writing(index):
                storage.remove(storage.real(index))
            yield
        except BaseException:
            with suppress(PrepError):
                if signature(data) == before:
                    copy.commit()
            raise


def prepare_upload(path: str) -> None:
    """If this is a URL, check it, and make the local folder for its working files."""
    if storage_of(path).is_remote:
        urls.require_writable(path)
        with writing(folder := os.path.dirname(local_stand_in(path))):
            os.makedirs(folder, mode=0o700, exist_ok=True)


def touch_after(path: str, inputs: Iterable[str]) -> None:
    """Date a file that is up to date no earlier than its inputs, so that Make agrees."""
    with suppress(OSError):
        newest = max((os.stat(p).st_mtime_ns for p in inputs if os.path.exists(p)), default=0)
        if os.stat(path).st_mtime_ns < newest:
            os.utime(path)
        if os.stat(path).st_mtime_ns < newest:  # An input is dated in the future.
            os.utime(path, ns=(newest, newest))


def temporaries_in(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith(".tmp")]
    except OSError:
        return []


def temporaries(path: str, listing: Callable[[str], list[str]] = temporaries_in) -> list[str]:
    """Return the temporary files that writers of `path` have not removed."""
    folder, prefix = os.path.split(hidden_beside(os.path.realpath(local_stand_in(path)), ""))
    size = len(prefix) + len("01234567.tmp")
    names = (name for name in listing(folder) if name.startswith(prefix) and len(name) == size)
    return [os.path.join(folder, name) for name in names]


def _remove_abandoned(path: str) -> None:
    """Remove what killed writers have left. A live one locks its file before it writes to it."""
    for temporary in temporaries(path):
        with suppress(OSError), open(temporary, "rb") as file:
            has_started = file.read(1) or time.time() - os.path.getmtime(temporary) > 60
            if has_started and try_lock(file.fileno()):
                os.unlink(temporary)


Item = TypeVar("Item")


@contextmanager
def spooled(items: Iterable[Item]) -> Iterator[Iterable[Item]]:
    """Read the items to their end, and provide them for one pass after another."""
    import tempfile

    with writing(tempfile.gettempdir()):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    with file:
        count = 0
        for item in items:
            with writing(tempfile.gettempdir()):
                pickle.dump(item, file)
                file.flush()
            count += 1
        yield _Spool(file, count)


@dataclass
class _Spool:
    """Pickled items in a file that has no name."""

    file: IO[bytes]
    size: int

    def __iter__(self) -> Iterator[Any]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.size))
