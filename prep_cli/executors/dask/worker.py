"""What one run of prep keeps on a Dask worker: mirrored files, and a process for each stage.

The work is not done in Dask's process, since loading a plugin changes the working folder and how
modules are imported, and since that process outlives the run.
"""

import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from prep_cli.executors.dask import bundle as path_tracing
from prep_cli.executors.dask.bundle import PathLookups, StageBundle, is_installed, mirrored
from prep_cli.executors.executor import require_gpu
from prep_cli.executors.pool import ProcessPool, Worker, WorkerGroup
from prep_cli.stages import tracing
from prep_cli.stages.adapters import Items, StageResult
from prep_cli.stages.loaded import LoadedStage, StageHandle
from prep_cli.stages.stage import Stage, stage_of
from prep_cli.stages.tracing import FileAccesses, FileAccessTracer
from prep_cli.system.atomic import writing
from prep_cli.system.paths import STAT_CACHE_BYTES, file_digest, is_inside
from preprocessors.errors import PrepError

DECLARE = "A file that it first needs after line one reaches the workers only if files() names it."

_client_folders: dict[str, str] = {}
"""The client's folder for each mirrored folder of this worker."""

_read: dict[tuple[str, str | None], None] = {}
_written: set[str] = set()
_stub_files: set[str] = set()
_handle: StageHandle


def start(bundle: StageBundle, root: str) -> str | None:
    """Load the stage from the mirror at `root`, and return the name of its GPU."""
    global _handle
    stage = bundle.handle.stage
    for path, digest in bundle.files.items():
        if digest and file_digest(mirrored(root, path)) != digest:
            advice = "Run prep again once nothing writes to it."
            raise PrepError(f"{path}: changed while it was being sent to the workers", advice)
    _client_folders[root] = os.path.splitdrive(stage.cwd)[0]
    _stub_files.update(mirrored(root, path) for path in bundle.stub_files)
    sys.path[:0] = [mirrored(root, folder) for folder in bundle.search_path]
    if stage.plugin:
        path_tracing.install()
    with _with_client_paths():
        _handle = replace(bundle.handle, stage=_relocated(bundle, root))
        info, accesses = _handle.call(LoadedStage.describe)
    if info.revision != bundle.revision:
        raise PrepError(
            f"{stage.name} is {info.revision} on a worker, and {bundle.revision} here",
            "Give every machine the same, or name a revision, as in model=NAME@COMMIT.",
        )
    _remember(accesses)
    return info.gpu


class Report(NamedTuple):
    """A result, with all that was ever read or looked for: an earlier report may be lost."""

    result: StageResult[Any]
    mirror: PathLookups
    elsewhere: PathLookups


def call(method: Callable[..., StageResult[Any]], items: Items) -> Report:
    with _with_client_paths():
        result = _handle.call(method, items)
    _remember(result.accesses)
    read = [
        (_client_path(path), digest)
        for path, digest in _read
        if os.path.abspath(path) not in _written
    ]
    seen, mirror, elsewhere = path_tracing.lookups(), PathLookups(), PathLookups()
    for path in seen.missed() - _written:
        (elsewhere if _client_path(path) == path else mirror).exists[_client_path(path)] = False
    for path, names in seen.listings.items():
        (elsewhere if _client_path(path) == path else mirror).listings[_client_path(path)] = names
    return Report(replace(result, accesses=FileAccesses(read)), mirror, elsewhere)


def _relocated(bundle: StageBundle, root: str) -> Stage:
    def move(word: str) -> str:
        return mirrored(root, bundle.moved[word]) if word in bundle.moved else word

    stage, cwd = bundle.handle.stage, mirrored(root, bundle.handle.stage.cwd)
    assert stage.spec
    options = {
        option: ",".join(map(move, [value] if value in bundle.moved else value.split(",")))
        for option, value in stage.spec.options.items()
    }
    spec = replace(stage.spec, options=options)
    os.chdir(cwd)
    if (plugin := stage.plugin) and not is_installed(stage):
        file = plugin.file and mirrored(root, plugin.file)
        plugin = replace(plugin, folder=mirrored(root, plugin.folder), file=file)
        return replace(stage, spec=spec, cwd=cwd, plugin=plugin)
    installed = stage_of(spec, cwd)
    if installed.release != stage.release:
        advice = "Install the same on every machine."
        raise PrepError(f"{stage.name} is from {installed.release}, not {stage.release}", advice)
    if installed.plugin and plugin:
        _client_folders[installed.plugin.folder] = plugin.folder
    return installed


def _remember(accesses: FileAccesses) -> None:
    _read.update(dict.fromkeys(accesses.read))
    _written.update(accesses.written)


def _client_path(path: str) -> str:
    for ours, theirs in _client_folders.items():
        if is_inside(path, ours):
            return theirs + path[len(ours) :]
    return path


@contextmanager
def _with_client_paths() -> Iterator[None]:
    try:
        yield
    except PrepError as error:
        for ours, theirs in _client_folders.items():
            error.message = error.message.replace(ours, theirs)
            error.advice = error.advice.replace(ours, theirs)
        error.message = f"{error.message} (on a worker)"
        if isinstance(error.__cause__, ImportError):
            error.advice += " The workers need the libraries that it imports."
        if isinstance(error.__cause__, ImportError | FileNotFoundError) or _has_read_a_stub():
            error.advice += f" {DECLARE}"
        raise


def _has_read_a_stub() -> bool:
    if FileAccessTracer.everywhere:
        _remember(FileAccessTracer.everywhere.take())
    return any(os.path.abspath(path) in _stub_files for path, _ in _read)


_IDLE_SECONDS = 120
"""A killed client cannot clean up, so idle workers time out."""

_STUB = b"\0This file was not sent."
"""An empty one might be skipped unread, or pass for a real file."""


class WorkerNotReadyError(Exception):
    """The worker at this address has no `WorkerState` yet, or has not loaded the stage."""


class WorkerState:
    """One run's state on a Dask worker. While open, it is in `home` under the session's name."""

    def __init__(
        self, session: str, home: dict[str, Any], folder: str, variables: dict[str, str | None]
    ) -> None:
        """`variables` has the digests of the client's environment."""
        self._session = session
        differing = tracing.differing(variables, session)
        self._prepare = partial(tracing.forbid, differing)
        self._any = WorkerGroup("any", "prep", self._prepare)
        self._home = home
        self._folder = os.path.realpath(tempfile.mkdtemp(prefix="prep-", dir=folder))
        self._pool = ProcessPool(1)
        self._processes: dict[str, Worker] = {}
        self._calls: list[None] = []
        self._used = time.monotonic()
        self._closed = threading.Event()
        if home.setdefault(session, self) is self:
            threading.Thread(target=self._close_when_idle, daemon=True).start()
        else:
            os.rmdir(self._folder)

    def handle(self, request: bytes) -> bytes:
        """Call one of the methods below."""
        method, arguments = pickle.loads(request)
        self._calls.append(None)
        try:
            reply = getattr(self, method)(*arguments)
        except Exception as error:
            if not (isinstance(error, PrepError | WorkerNotReadyError) or self._closed.is_set()):
                raise
            reply = WorkerNotReadyError() if self._closed.is_set() else error
        finally:
            self._used = time.monotonic()
            self._calls.pop()
            if self._closed.is_set():  # This call may have been writing as it closed.
                shutil.rmtree(self._folder, ignore_errors=True)
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    def run(self, token: str | None, call: bytes) -> bytes:
        """Make a pickled call, in the process that has loaded a bundle, or else in any."""
        if token is None:
            return self._pool.call_in(self._any, partial(_relay, call))
        if not ((worker := self._processes.get(token)) and worker.is_alive):
            raise WorkerNotReadyError
        return worker.call(_relay, call)

    def require_gpu(self) -> None:
        self._pool.call_in(self._any, require_gpu)

    def missing_files(self, bundle: StageBundle) -> list[str] | None:
        """Return the files that must be sent, or None if the bundle is loaded."""
        if (worker := self._processes.get(bundle.token)) and worker.is_alive:
            return None
        self.drop(bundle.token)
        wanted = []
        for path, digest in bundle.files.items():
            copy = mirrored(self._root(bundle.token), path)
            with writing(copy):
                os.makedirs(os.path.dirname(copy) if digest else copy, exist_ok=True)
            if digest and not _link_if_shared(path, digest, copy):
                wanted.append(path)
        for copy in (mirrored(self._root(bundle.token), path) for path in bundle.stub_files):
            with writing(copy):
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                Path(copy).write_bytes(_STUB)
        return wanted

    def store(self, token: str, path: str, data: bytes) -> None:
        """Add to the end of a mirrored file."""
        copy = mirrored(self._root(token), path)
        with writing(copy), open(copy, "ab") as file:
            file.write(data)
            os.chmod(copy, 0o700)  # It may be a program that the plugin runs.

    def load(self, bundle: StageBundle) -> str | None:
        """Load a bundle in a new process. Return the name of the GPU that it uses, if any."""
        worker = Worker(bundle.handle.stage.name)
        try:
            worker.call(self._prepare)
            gpu = worker.call(start, bundle, self._root(bundle.token))
            if self._closed.is_set():
                raise WorkerNotReadyError
        except BaseException:
            Worker.stop([worker])
            raise
        self._processes[bundle.token] = worker
        return gpu

    def drop(self, token: str) -> None:
        if worker := self._processes.pop(token, None):
            Worker.stop([worker], gently=[worker])
        shutil.rmtree(self._root(token), ignore_errors=True)

    def close(self) -> None:
        self._closed.set()
        self._home[self._session] = None  # An `init_worker` that is on its way makes no other.
        self._pool.close()
        for token in list(self._processes):
            self.drop(token)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _root(self, token: str) -> str:
        return os.path.join(self._folder, token)

    def _close_when_idle(self) -> None:
        while not self._closed.wait(_IDLE_SECONDS / 10):
            if not self._calls and time.monotonic() - self._used > _IDLE_SECONDS:
                self.close()
                del self._home[self._session]  # The client may only have been busy.


def _relay(call: bytes) -> bytes:
    function, arguments = pickle.loads(call)
    return pickle.dumps(function(*arguments), pickle.HIGHEST_PROTOCOL)


def _link_if_shared(path: str, digest: str, copy: str) -> bool:
    """Link to a large file that this machine has too, so that it need not be sent."""
    with suppress(OSError):
        if os.path.getsize(path) >= STAT_CACHE_BYTES and file_digest(path) == digest:
            os.symlink(path, copy)
            return True
    return False
