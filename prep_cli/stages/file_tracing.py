"""See which files a plugin reads, through Python's audit events."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import source_from_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from prep_cli.sources.source import pipe_error
from prep_cli.stages.libraries import is_library, is_package_data
from prep_cli.system.digests import Signature, content_digest, signature
from prep_cli.system.paths import is_inside, is_pipe

_CREATES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_NOT_DATA = ("/proc/", "/sys/", "/dev/")


@dataclass
class FileAccesses:
    """The files that a plugin has read and written."""

    read: list[tuple[str, str | None]] = field(default_factory=list)
    """Each path as the plugin spelled it, and its digest at that moment."""
    written: list[str] = field(default_factory=list)


class _ThisThread(threading.local):
    """The tracer of the current thread, and whether prep itself is reading a file for it."""

    tracer: "FileAccessTracer | None" = None
    busy = False


class FileAccessTracer:
    """A recorder of one plugin's file accesses. `package` counts even if it is installed."""

    everywhere: "FileAccessTracer | None" = None
    """Set in a worker, where every thread is the plugin's."""

    def __init__(self, package: str | None = None) -> None:
        self._package = package
        self._cwd = os.getcwd()
        self._seen: dict[str, Signature | None] = {}
        self._written: set[str] = set()
        self._accesses = FileAccesses()
        _install_hook()

    @contextmanager
    def this_thread(self) -> Iterator[None]:
        outer, _thread.tracer = _thread.tracer, self
        try:
            yield
        finally:
            _thread.tracer = outer

    def take(self) -> FileAccesses:
        """Return the accesses since the last call."""
        accesses, self._accesses = self._accesses, FileAccesses()
        return accesses

    def note_read(self, path: str) -> None:
        now = signature(path)
        if self._seen.get(path, ()) == now:
            return
        self._seen[path] = now
        outer, _thread.busy = _thread.busy, True
        try:
            digest = content_digest(path)
        finally:
            _thread.busy = outer
        spelling = path if os.getcwd() == self._cwd else os.path.abspath(path)
        self._accesses.read.append((spelling, digest))

    def note_open(self, file: str | bytes | os.PathLike[Any], flags: int) -> None:
        path = os.fsdecode(file)
        if "__pycache__" in path and path.endswith(".pyc") and not flags & _CREATES:
            with suppress(ValueError):
                path = source_from_cache(path)
        absolute = os.path.abspath(path)
        if is_pipe(absolute) and not flags & _CREATES:
            raise pipe_error(path)
        if not self._matters(absolute) or (os.path.exists(path) and not os.path.isfile(path)):
            return
        if flags & (_CREATES | os.O_APPEND) and absolute not in self._written:
            self._written.add(absolute)
            self._accesses.written.append(absolute)
        if not flags & _CREATES:
            self.note_read(path)

    def _matters(self, path: str) -> bool:
        if not is_data(path):
            return False
        package = self._package
        is_plugin = package is not None and (is_inside(path, package) or path == f"{package}.py")
        return is_plugin or not is_library(path) or is_package_data(path)


def is_data(path: str) -> bool:
    """Tell whether an absolute path is neither bytecode nor the system's view of itself."""
    is_system = path.startswith(_NOT_DATA) and not is_inside(path, "/dev/shm")
    return "__pycache__" not in path and not is_system


_thread = _ThisThread()


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        files, flags = arguments[:1], arguments[2]
    elif event == "os.rename":
        files, flags = arguments[1:2], os.O_WRONLY
    elif event == "sqlite3.connect":
        name = os.fsdecode(arguments[0])
        name = unquote(urlsplit(name).path) if name.startswith("file:") else name
        files, flags = (name, f"{name}-wal"), os.O_RDONLY
    else:
        return
    tracer = _thread.tracer or FileAccessTracer.everywhere
    if tracer and not _thread.busy and not isinstance(files[0], int):
        if event == "open" and arguments[1] is None:  # It is os.open, whose dir_fd is not told.
            name = os.fsdecode(files[0])
            files += tuple(os.path.join(folder, name) for folder in _open_folders())
        for file in dict.fromkeys(files):
            tracer.note_open(file, flags)


def _open_folders() -> list[str]:
    """Return the folders that this process has a descriptor of, where the system shows them."""
    with suppress(OSError):
        descriptors = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
        return [os.readlink(path) for path in descriptors if os.path.isdir(path)]
    return []
