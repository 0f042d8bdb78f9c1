"""One interface for files on a disk and at URLs. `storage_of` gives the one that holds a path."""

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from stat import S_ISREG
from typing import BinaryIO

from prep_cli.system import urls

Signature = tuple[int, int, int, int]
"""What changes whenever a file does: its size, two times, and its inode or version."""


class LocalFile:
    """An open file, of which any thread can read any part. It outlasts a rename over it."""

    version = None

    def __init__(self, path: str) -> None:
        self.handle = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        self._close = weakref.finalize(self, os.close, self.handle)
        self._seeking = threading.Lock()
        self.opened_as = _stat_signature(self.handle)
        self.size = self.opened_as[0]

    def read(self, offset: int, size: int) -> bytes:
        if sys.platform != "win32":  # pread leaves alone the position, which forked readers share.
            return os.pread(self.handle, size, offset)
        with self._seeking:
            os.lseek(self.handle, offset, os.SEEK_SET)
            return os.read(self.handle, size)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield all its bytes. This is for one thread, and for one pass."""
        return iter(lambda: os.read(self.handle, size), b"")

    def close(self) -> None:
        with self._seeking:
            self.handle = -1
            self._close()


class Disk:
    """The local file system. Its methods are the interface, which `Remote` has too."""

    is_remote = False
    exists = staticmethod(os.path.exists)
    is_file = staticmethod(os.path.isfile)
    is_folder = staticmethod(os.path.isdir)
    open = LocalFile

    def real(self, path: str) -> str:
        """Return the one name that all of a file's names lead to."""
        return os.path.realpath(path)

    def size(self, path: str) -> int | None:
        """Return the size of a regular file."""
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        return found.st_size if S_ISREG(found.st_mode) else None

    def signature(self, file: str | int) -> Signature | None:
        try:
            return _stat_signature(file)
        except OSError:
            return None

    def version(self, path: str) -> tuple[str | None, int | None] | None:
        """Return the version and size that a store last gave for a file. A disk keeps none."""
        return None

    def may_read(self, path: str) -> bool:
        return os.access(path, os.R_OK)

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def below(self, folder: str, wanted: Callable[[str], bool]) -> list[str]:
        """Return the files below a folder, and the folders that cannot be listed, in order.

        Links are followed, but not in a circle. `wanted` is asked about each name on the way.
        """

        def walk(parent: str, ancestors: set[str]) -> Iterator[str]:
            if (resolved := os.path.realpath(parent)) in ancestors:
                return
            try:
                names = os.listdir(parent)
            except OSError:
                yield parent
                return
            for path in (os.path.join(parent, name) for name in filter(wanted, names)):
                yield from walk(path, ancestors | {resolved}) if os.path.isdir(path) else [path]

        return sorted(walk(folder, set())) if os.path.isdir(folder) else []

    def prefetch(self, folder: str) -> None:
        """Learn of all of a folder's files at once, where asking about each would be slow."""

    def refresh(self, path: str) -> None:
        """Make this machine see a file that another has just written."""
        with suppress(OSError):  # NFS remembers that a name is missing, until its folder is opened.
            os.close(os.open(os.path.dirname(path) or os.curdir, os.O_RDONLY))

    def make_folder(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)

    def put(self, file: BinaryIO, temporary: str, path: str) -> None:
        """Put an open temporary file in place, whole or not at all."""
        if os.name != "posix":  # Elsewhere it stays open, and so locked, until it is in place.
            file.close()
        os.replace(temporary, path)
        file.close()

    def remove(self, path: str) -> None:
        os.unlink(path)


class Remote:
    """The stores that fsspec reaches, with the methods of `Disk`."""

    is_remote = True
    open = urls.RemoteFile

    def exists(self, url: str) -> bool:
        return bool(urls.look_up(url))

    def is_file(self, url: str) -> bool:
        return (entry := urls.look_up(url)) is not None and entry.is_file

    def is_folder(self, url: str) -> bool:
        return self.exists(url) and not self.is_file(url)

    def real(self, url: str) -> str:
        return url.rstrip("/")

    def size(self, url: str) -> int | None:
        return (entry := urls.look_up(url)) and entry.size

    def signature(self, url: str) -> Signature | None:
        return (entry := urls.look_up(url, anew=True)) and entry.signature

    def version(self, url: str) -> tuple[str | None, int | None] | None:
        return (entry := urls.look_up(url)) and (entry.version, entry.size)

    def may_read(self, url: str) -> bool:
        return True  # Only a request can tell, and its failure is a clear error.

    def read(self, url: str) -> bytes:
        return b"".join(urls.RemoteFile(url, anew=False).chunks(1 << 20))

    def below(self, folder: str, wanted: Callable[[str], bool]) -> list[str]:
        names = {url: os.path.relpath(url, folder).split(os.sep) for url in urls.list_files(folder)}
        return [url for url in names if all(map(wanted, names[url]))]

    def prefetch(self, folder: str) -> None:
        urls.list_files(folder)

    def refresh(self, url: str) -> None:
        urls.look_up(url, anew=True)

    def make_folder(self, folder: str) -> None:
        """Do nothing: an upload makes its own folder, in a store that has any."""

    def put(self, file: BinaryIO, temporary: str, url: str) -> None:
        urls.upload(temporary, url)

    def remove(self, url: str) -> None:
        urls.remove(url)


DISK, _REMOTE = Disk(), Remote()


def storage_of(path: str) -> Disk | Remote:
    return _REMOTE if urls.is_url(path) else DISK


def _stat_signature(file: str | int) -> Signature:
    stat = os.stat(file)
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
