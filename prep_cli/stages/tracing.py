"""See which files a plugin reads, through Python's audit events, and what its code looks up."""

import builtins
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, wraps
from importlib.util import source_from_cache
from itertools import filterfalse
from typing import Any
from urllib.parse import unquote, urlsplit

from prep_cli.sources.source import pipe_error
from prep_cli.stages.registry import is_library, is_package_data
from prep_cli.system.dependencies import (
    ENVIRONMENT,
    EXISTENCE,
    LIBRARY,
    LISTING,
    VARIABLE,
    answer,
    content_digest,
    installed_as,
    lookup,
)
from prep_cli.system.paths import Signature, is_inside, is_pipe, signature
from preprocessors.errors import PrepError

_CREATES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_NOT_DATA = ("/proc/", "/sys/", "/dev/")


@dataclass
class FileAccesses:
    """The files that a plugin has read and written."""

    read: list[tuple[str, str | None]] = field(default_factory=list)
    """Each path as the plugin spelled it, or a lookup's, and its digest at that moment."""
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
        self.folder = os.path.dirname(package) if package else self._cwd
        self._seen: dict[str, Signature | None] = {}
        self._answers: dict[str, str | None] = {}
        self._written: set[str] = set()
        self._accesses = FileAccesses()
        with _untraced():
            self._environment = dict(os.environ)
            """What the plugin later sets itself follows from its code and its files."""
        self._modules = set(sys.modules)
        self._walks: set[object] = set()
        """The instructions that take the whole environment, and so no variable in particular."""
        _install_hook()

    @contextmanager
    def this_thread(self) -> Iterator[None]:
        outer, _thread.tracer = _thread.tracer, self
        if len(sys.modules) != len(self._modules):
            self._modules = set(sys.modules)
        try:
            yield
        finally:
            _thread.tracer = outer
            if len(sys.modules) != len(self._modules):
                for module in sys.modules.keys() - self._modules:
                    self.note_import(module)

    def take(self) -> FileAccesses:
        """Return the accesses since the last call."""
        accesses, self._accesses = self._accesses, FileAccesses()
        return accesses

    def note_read(self, path: str) -> None:
        with _untraced():
            if self._seen.get(path, ()) == (now := signature(path)):
                return
            self._seen[path] = now
            self._accesses.read.append((self._spelling(path), content_digest(path)))

    def note_lookup(self, kind: str, subject: str = "") -> None:
        if (path := lookup(kind, subject)) in self._answers and kind != EXISTENCE:
            return
        with _untraced():
            digest = answer(kind, subject, self._environment)
        if self._answers.get(path, "") != digest:
            self._answers[path] = digest
            self._accesses.read.append((self._spelling(path), digest))

    def note_environment(self, instruction: object) -> None:
        self._walks.add(instruction)
        if _FORBIDDEN not in self._environment:
            self.note_lookup(ENVIRONMENT)

    def note_variable(self, name: str, instruction: object) -> None:
        forbidden = self._environment.get(_FORBIDDEN)
        may_differ = forbidden is not None and _OF_THE_MACHINE.fullmatch(name)
        if may_differ or instruction in self._walks:
            return
        if forbidden and name in forbidden.split("="):
            raise PrepError(
                f"it reads the environment variable {name}, which differs on a worker",
                "Give it the same value on every machine, or make it an option.",
            )
        self.note_lookup(VARIABLE, name)

    def note_path_lookup(self, kind: str, path: Any) -> None:
        if self._matters(os.path.abspath(path := os.fsdecode(path or os.curdir))):
            self.note_lookup(kind, path)

    def note_import(self, module: str) -> None:
        with _untraced():
            paths = library_paths(module.partition(".")[0])
        for path in paths:
            self.note_read(path)

    def is_own_code(self, file: str) -> bool:
        is_plugin = self._package and is_inside(file.removesuffix(".py"), self._package)
        return bool(is_plugin) or not (file.startswith("<frozen") or is_library(file))

    def _spelling(self, path: str) -> str:
        return path if os.getcwd() == self._cwd else os.path.abspath(path)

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


@cache
def library_paths(module: str) -> list[str]:
    """Return what stands for the version of a top-level module, if it is an installed library's."""
    entries = installed_as(module)
    if not entries or module in ("prep_cli", "preprocessors", *sys.stdlib_module_names):
        return []
    if any(entry.endswith("-info") for entry in entries):
        return [lookup(LIBRARY, module)]
    packages = _packages_by_module().get(module, ())  # As PyYAML has yaml.
    file = getattr(sys.modules.get(module), "__file__", None)
    return [lookup(LIBRARY, package) for package in packages] or ([file] if file else [])


@cache
def _packages_by_module() -> Mapping[str, list[str]]:
    from importlib.metadata import packages_distributions

    return packages_distributions()


_thread = _ThisThread()


@contextmanager
def _untraced() -> Iterator[None]:
    outer, _thread.busy = _thread.busy, True
    try:
        yield
    finally:
        _thread.busy = outer


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)
    os.environ.__class__ = _TracedEnvironment


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        files, flags = arguments[:1], arguments[2]
    elif event == "os.rename":
        files, flags = arguments[1:2], os.O_WRONLY
    elif event == "os.mkdir":
        files, flags = arguments[:1], os.O_WRONLY
    elif event in ("os.listdir", "os.scandir"):
        if not isinstance(arguments[0], int) and (tracer := _asking_tracer()):
            tracer.note_path_lookup(LISTING, arguments[0])
        return
    elif event == "sqlite3.connect":
        name = os.fsdecode(arguments[0])
        name = unquote(urlsplit(name).path) if name.startswith("file:") else name
        files, flags = (name, f"{name}-wal"), os.O_RDONLY
    else:
        return
    tracer = _thread.tracer or FileAccessTracer.everywhere
    if tracer and not _thread.busy and not isinstance(files[0], int):
        with _untraced():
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


_GO_BETWEENS = re.compile(
    r"<frozen (os|genericpath|posixpath|ntpath|_collections_abc)>|"
    + re.escape(os.path.dirname(os.__file__))
    + r".(os|genericpath|posixpath|ntpath|_collections_abc|glob|pathlib.*)\.py|"
    + re.escape(__file__)
)
"""The files whose code looks something up only for its caller."""


def _asking_tracer() -> FileAccessTracer | None:
    """Return the tracer, if it is the plugin's own code that asks, and no library's."""
    if _thread.busy or not (tracer := _thread.tracer or FileAccessTracer.everywhere):
        return None
    return tracer if tracer.is_own_code(_caller()[0]) else None


def _caller() -> tuple[str, object]:
    """Return the file and the instruction that is asking."""
    frame = sys._getframe(1)
    while frame.f_back and _GO_BETWEENS.fullmatch(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_code.co_filename, (frame.f_code, frame.f_lasti)


_FORBIDDEN = "PREP_DIFFERING_VARIABLES"
"""On a cluster's worker, it tells a plugin's process which variables differ from the client's."""

_OF_THE_MACHINE = re.compile("HOME|HOSTNAME|LOGNAME|PATH|PWD|TMPDIR|USER|XDG_.*")
"""The variables that may differ between a cluster's machines, and are not traced there."""


def digests(salt: str) -> dict[str, str | None]:
    """Return a digest of each variable, since a value may be a secret."""
    salted = {name: salt + value for name, value in os.environ.items()}
    names = filterfalse(_OF_THE_MACHINE.fullmatch, salted)
    return {name: answer(VARIABLE, name, salted) for name in names}


def differing(theirs: Mapping[str, str | None], salt: str) -> list[str]:
    return sorted({name for name, digest in digests(salt).items() ^ theirs.items() if digest})


def forbid(names: list[str]) -> None:
    """Note the variables that no plugin may read, in this process or its children."""
    os.environ[_FORBIDDEN] = "=".join(names)  # No name has that character.


class _TracedEnvironment(os._Environ[str]):
    """The type of `os.environ`, once a plugin is traced."""

    def __iter__(self) -> Iterator[str]:
        if tracer := _asking_tracer():
            tracer.note_environment(_caller()[1])
        return super().__iter__()

    def __getitem__(self, name: str) -> str:
        if tracer := _asking_tracer():
            tracer.note_variable(name, _caller()[1])
        return super().__getitem__(name)


def watch_stat(name: str, observe: Callable[[Any, bool], None]) -> None:
    """Have `os.stat` or its like, which raise no audit event, report each path and if it exists."""
    function = getattr(os, name)

    @wraps(function)
    def call(path: Any, **options: Any) -> Any:
        if isinstance(path, int) or options.get("dir_fd") is not None:
            return function(path, **options)
        try:
            result = function(path, **options)
        except FileNotFoundError:
            observe(path, False)
            raise
        observe(path, True)
        return result

    setattr(os, name, call)
    for supported in os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks:
        if function in supported:
            supported.add(call)


def trace_worker() -> None:
    """Also see what a plugin imports, and which paths it tests. This changes the whole process."""
    import_module, known = builtins.__import__, set(sys.stdlib_module_names)

    def on_stat(path: Any, _: bool) -> None:
        if tracer := _asking_tracer():
            tracer.note_path_lookup(EXISTENCE, path)

    def traced_import(name: str, *arguments: Any, **options: Any) -> Any:
        if name in known:  # A function may import it for every line.
            return import_module(name, *arguments, **options)
        tracer, top = _asking_tracer(), name.partition(".")[0]
        try:
            module = import_module(name, *arguments, **options)
        except ModuleNotFoundError as error:  # The plugin may go on without, until it is there.
            if tracer and error.name == top:
                tracer.note_lookup(LIBRARY, top)
                for ending in "", ".py":
                    tracer.note_path_lookup(EXISTENCE, os.path.join(tracer.folder, top + ending))
            raise
        if tracer and top:
            tracer.note_import(top)
            known.add(name)
        return module

    watch_stat("stat", on_stat)
    builtins.__import__ = traced_import
