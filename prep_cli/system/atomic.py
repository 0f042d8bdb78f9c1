"""Files that appear whole or not at all."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Self

from prep_cli.system import urls
from prep_cli.system.digests import signature
from prep_cli.system.lock import try_lock
from prep_cli.system.paths import hidden_beside, is_file, is_folder, local_stand_in
from prep_cli.system.permissions import create
from prep_cli.system.storage import storage_of
from preprocessors.errors import PrepError, UsageError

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
