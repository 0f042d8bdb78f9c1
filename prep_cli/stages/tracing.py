"""See which files and environment variables a plugin reads, through Python's audit events."""

import collections.abc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from importlib.util import source_from_cache
from types import FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from prep_cli.sources.source import pipe_error
from prep_cli.stages.registry import is_library, is_package_data
from prep_cli.system.paths import Signature, content_digest, is_inside, is_pipe, signature
from preprocessors.errors import PrepError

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


_FORBIDDEN = "PREP_DIFFERING_VARIABLES"
"""It passes their names on to the plugin's process."""

_OF_THE_MACHINE = (
    *("HOME", "HOSTNAME", "LOGNAME", "PATH", "PWD", "PYTHONPATH", "TMPDIR", "USER"),
    *("CUDA_", "MKL_", "OMP_", "OPENBLAS_", "XDG_"),
)
"""The variables that may differ, and the beginnings of such names."""

_MAPPING_CODE = {os.getenv.__code__.co_filename, collections.abc.Mapping.get.__code__.co_filename}


def digests(salt: str) -> dict[str, bytes]:
    """Return a digest of each variable, since a value may be a secret."""
    return {
        name: sha256(os.fsencode(salt + value)).digest()
        for name, value in os.environ.items()
        if not any(name == own or own == name[: name.find("_") + 1] for own in _OF_THE_MACHINE)
    }


def differing(theirs: dict[str, bytes], salt: str) -> list[str]:
    return sorted({name for name, _ in digests(salt).items() ^ theirs.items()})


def forbid(names: list[str]) -> None:
    """Note the variables that no plugin may read, in this process or its children."""
    os.environ[_FORBIDDEN] = "=".join(names)  # No name has that character.


def watch(package: str) -> None:
    """Make reading a forbidden variable an error for this package, and for local modules."""
    if not (forbidden := set(filter(None, os.environ.get(_FORBIDDEN, "").split("=")))):
        return
    copying: set[tuple[object, int]] = set()
    """The instructions that take the whole environment, as for a subprocess."""

    class Watched(os._Environ[str]):
        """The type of `os.environ`, with the check."""

        def __iter__(self) -> collections.abc.Iterator[str]:
            caller = _caller()
            copying.add((caller.f_code, caller.f_lasti))
            return super().__iter__()

        def __getitem__(self, name: str) -> str:
            if name in forbidden and ((caller := _caller()).f_code, caller.f_lasti) not in copying:
                file = caller.f_code.co_filename
                if is_inside(file.removesuffix(".py"), package) or _is_local(file):
                    raise PrepError(
                        f"it reads the environment variable {name}, which differs on a worker",
                        "Give it the same value on every machine, or make it an option.",
                    )
            return super().__getitem__(name)

    os.environ.__class__ = Watched


def _is_local(file: str) -> bool:
    return not (file.startswith("<") or is_library(file))


def _caller() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_code.co_filename in _MAPPING_CODE and frame.f_back:
        frame = frame.f_back
    return frame
