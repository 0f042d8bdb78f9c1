"""An open file, local or at a URL, of which any thread can read any part."""

import os
import sys
import threading
import weakref

from prep_cli.system import urls


class LocalFile:
    """An open file, which stays whole even if another is renamed over it."""

    def __init__(self, path: str) -> None:
        self.handle = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        self._close = weakref.finalize(self, os.close, self.handle)
        self._seeking = threading.Lock()
        self.size = os.fstat(self.handle).st_size

    def read(self, offset: int, size: int) -> bytes:
        if sys.platform != "win32":  # pread leaves alone the position, which forked readers share.
            return os.pread(self.handle, size, offset)
        with self._seeking:
            os.lseek(self.handle, offset, os.SEEK_SET)
            return os.read(self.handle, size)

    def close(self) -> None:
        with self._seeking:
            self.handle = -1
            self._close()


class RemoteFile:
    """A file at a URL. If another replaces it, the bytes are that one's."""

    def __init__(self, url: str) -> None:
        self.handle = url
        self._entry = urls.require_file(url, anew=True)
        self.size = urls.require_size(url, self._entry)

    def read(self, offset: int, size: int) -> bytes:
        return urls.read(self.handle, self._entry, offset, size)

    def close(self) -> None:
        """Do nothing, as nothing is held open."""


def open_random_access(path: str) -> LocalFile | RemoteFile:
    return RemoteFile(path) if urls.is_url(path) else LocalFile(path)
