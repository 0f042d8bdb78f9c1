"""Files that appear whole or not at all, and no more readable than they should be."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from prep_cli.system.paths import hidden_beside
from preprocessors.errors import PrepError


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
    """Written under a temporary name; `commit` renames it, and anything else discards it."""

    def __init__(self, path: str, *, as_private_as: str | None = None) -> None:
        self._name = path
        self._path = os.path.realpath(path)
        self._temporary = hidden_beside(self._path, f"{os.urandom(4).hex()}.tmp")
        with writing(path):
            self._file = open(create(self._temporary, os.O_EXCL, as_private_as), "wb")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    def write(self, data: bytes) -> None:
        with writing(self._name):
            self._file.write(data)

    def commit(self) -> None:
        with writing(self._name):
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()
            os.replace(self._temporary, self._path)

    def discard(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            os.unlink(self._temporary)


def temporaries(path: str) -> list[str]:
    """Return the temporary files that writers of `path` have not removed."""
    folder, prefix = os.path.split(hidden_beside(os.path.realpath(path), ""))
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    size = len(prefix) + len("01234567.tmp")
    return [
        os.path.join(folder, name)
        for name in names
        if name.startswith(prefix) and name.endswith(".tmp") and len(name) == size
    ]


def create(path: str, flags: int, as_private_as: str | None) -> int:
    """Open a file for writing that at no moment is more readable than `as_private_as`."""
    flags |= os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
    if as_private_as is None or not os.path.exists(as_private_as):
        return os.open(path, flags, 0o666)
    model = os.stat(as_private_as)
    mode = model.st_mode & 0o066 | 0o600
    folder = os.stat(os.path.dirname(path) or ".")
    if os.name == "posix":
        group = folder.st_gid if folder.st_mode & stat.S_ISGID else os.getegid()
        mode = _for_group(mode, group == model.st_gid)
    descriptor = os.open(path, flags, mode)
    restrict(path, as_private_as)
    return descriptor


def restrict(path: str, as_private_as: str) -> None:
    """Take from `path` the permissions that `as_private_as` denies to others, if it is ours."""
    with suppress(OSError):
        own, model = os.stat(path), os.stat(as_private_as)
        mode = stat.S_IMODE(own.st_mode)
        allowed = _for_group(model.st_mode & 0o066, own.st_gid == model.st_gid) | 0o700
        if mode & ~allowed:
            os.chmod(path, mode & allowed)


def _for_group(mode: int, same_group: bool) -> int:
    """In another group, a reader may be either kind of outsider: grant what both have."""
    if same_group:
        return mode
    both = mode >> 3 & mode & 0o7
    return mode & 0o700 | both << 3 | both
