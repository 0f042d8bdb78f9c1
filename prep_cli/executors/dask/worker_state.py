"""What one run of prep keeps on a Dask worker: mirrored files, and processes of its own.

The work is not done in Dask's process, since loading a plugin changes the working folder and how
modules are imported, and since that process outlives the run.
"""

import os
import pickle
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from prep_cli.executors.dask.bundle import StageBundle, mirrored
from prep_cli.executors.pool import Pool
from prep_cli.executors.worker import Worker
from prep_cli.system.atomic import writing
from prep_cli.system.digests import STAT_CACHE_BYTES, file_digest
from preprocessors.errors import PrepError

_IDLE_SECONDS = 120
"""A client that was killed says no goodbye."""

_STAND_IN = b"\0This file was not sent."
"""An empty one might be skipped unread, or pass for a real file."""


class WorkerNotReadyError(Exception):
    """The worker at this address has no outpost yet, or not the preprocessor that was asked for."""


class WorkerState:
    """It keeps itself in `home`, under the name of the session, for as long as it is open."""

    def __init__(self, session: str, home: dict[str, Any], folder: str) -> None:
        self._session = session
        self._home = home
        self._folder = os.path.realpath(tempfile.mkdtemp(prefix="prep-", dir=folder))
        self._pool = Pool("prep")
        self._processes: dict[str, Worker] = {}
        self._calls: list[None] = []
        self._used = time.monotonic()
        self._closed = threading.Event()
        if home.setdefault(session, self) is self:
            threading.Thread(target=self._close_when_idle, daemon=True).start()
        else:
            os.rmdir(self._folder)

    def answer(self, request: bytes) -> bytes:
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

    def work(self, token: str | None, call: bytes) -> bytes:
        """Make a pickled call, in the process that has loaded a kit, or else in any."""
        if token is None:
            with self._pool.worker() as (worker, _):
                return worker.call(_relay, call)
        if not ((stage_process := self._processes.get(token)) and stage_process.is_alive):
            raise WorkerNotReadyError
        return stage_process.call(_relay, call)

    def lacking(self, bundle: StageBundle) -> list[str] | None:
        """Return the files that must be sent, or None if the kit is loaded."""
        if (stage_process := self._processes.get(bundle.token)) and stage_process.is_alive:
            return None
        self.drop(bundle.token)
        wanted = []
        for path, digest in bundle.files.items():
            own = mirrored(self._root(bundle.token), path)
            with writing(own):
                os.makedirs(os.path.dirname(own) if digest else own, exist_ok=True)
            if digest and not _link_if_shared(path, digest, own):
                wanted.append(path)
        for own in (mirrored(self._root(bundle.token), path) for path in bundle.stand_ins):
            with writing(own):
                os.makedirs(os.path.dirname(own), exist_ok=True)
                Path(own).write_bytes(_STAND_IN)
        return wanted

    def store(self, token: str, path: str, data: bytes) -> None:
        """Add to the end of a mirrored file."""
        own = mirrored(self._root(token), path)
        with writing(own), open(own, "ab") as file:
            file.write(data)
            os.chmod(own, 0o700)  # It may be a program that the plugin runs.

    def load(self, bundle: StageBundle) -> str | None:
        """Return the name of the GPU that the preprocessor has taken, if it has."""
        from prep_cli.executors.dask import stage_process

        worker = Worker(bundle.stage.name)
        try:
            gpu = worker.call(stage_process.start, bundle, self._root(bundle.token))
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
        self._home[self._session] = None  # A greeting that is still on its way opens no other.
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
    function, args, kwargs = pickle.loads(call)
    return pickle.dumps(function(*args, **kwargs), pickle.HIGHEST_PROTOCOL)


def _link_if_shared(path: str, digest: str, own: str) -> bool:
    """A large file on a shared file system need not cross the network again."""
    with suppress(OSError):
        if os.path.getsize(path) >= STAT_CACHE_BYTES and file_digest(path) == digest:
            os.symlink(path, own)
            return True
    return False
