"""The executor for `--scheduler`, which sends tasks and stages to a Dask cluster."""

from __future__ import annotations

import logging
import os
import pickle
import socket
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from distributed import Client, KilledWorker
from distributed.comm.addressing import get_address_host_port, parse_address

from prep_cli.executors.dask import bundle as path_tracing
from prep_cli.executors.dask import tasks, worker
from prep_cli.executors.dask.bundle import PathLookups, StageBundle, absolute, listing, option_words
from prep_cli.executors.dask.worker import WorkerNotReadyError
from prep_cli.executors.executor import Executor
from prep_cli.executors.pool import (
    CALLS_IN_FLIGHT,
    Arguments,
    ProcessPool,
    Result,
    WorkerDiedError,
    WorkerGroup,
)
from prep_cli.sources.source import open_descriptor
from prep_cli.stages import tracing
from prep_cli.stages.adapters import Items
from prep_cli.stages.loaded import LoadedStage, StageHandle, pack_object
from prep_cli.stages.settings import Settings
from prep_cli.stages.tracing import FileAccesses
from prep_cli.system.dependencies import (
    EXISTENCE,
    LISTING,
    content_digest,
    describe_dependency,
    split_lookup,
)
from prep_cli.system.paths import is_inside
from preprocessors.errors import PrepError, UsageError

_UPLOAD_BYTES = 8 << 20
_MAX_DEATHS = 3
"""A call that has killed this many processes is not tried again."""

_MAX_FAILED_SETUPS = 5
"""How often one call may meet a worker that vanishes while it is being set up."""


class DaskExecutor(Executor):
    """An executor that sends its work to a Dask cluster, and connects only when there is some.

    It uses `jobs` cores, or as many as there are then. Each stage is loaded on this machine first.
    The workers unload theirs when the connection is closed.
    """

    calls_per_core = CALLS_IN_FLIGHT
    is_cluster = True

    def __init__(self, settings: Settings, note: Callable[[str], None]) -> None:
        super().__init__(1, note, shared=True)
        self.cleanup.callback(self._disconnect)
        self._settings = settings
        self._stages: dict[str, RemoteStage] = {}
        self._setting_up: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._connecting = threading.Lock()
        self._connection: Connection | None = None
        self._failure: PrepError | None = None
        self._worker_threads: list[int] = []
        """Each worker's number of threads."""

    @property
    def cores(self) -> int:
        self._connect()
        return self._settings.jobs or max(2, sum(self._worker_threads))

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        result: Result = self._call(None, function, *arguments)
        return result

    def can_inline(self, handle: StageHandle) -> bool:
        stage = handle.stage
        needs_no_files = handle.fitting or (not stage.declared_files() and stage.revision() == "")
        return super().can_inline(handle) and needs_no_files

    def call_stage(
        self, handle: StageHandle, method: Callable[..., Result], *arguments: Any
    ) -> Result:
        if handle.token not in self._stages:
            if self.can_inline(handle):
                return super().call_stage(handle, method, *arguments)
            if max(self._worker_threads, default=0) > 1:
                advice = "start them with --nworkers N --nthreads 1 to use all"
                self.note(f"{handle.stage.name} uses one core of each worker: {advice}")
            self._stages[handle.token] = RemoteStage(handle, self, self._call)
        result: Result = self._stages[handle.token].call(method, *arguments)
        return result

    def expect(self, size: int, module: str) -> None:
        """Do nothing, as the workers are there already."""

    def _disconnect(self) -> None:
        self._failure = PrepError("the work has been stopped")
        if self._connection:
            self._connection.close()

    def _connect(self) -> Connection:
        """Connect and check the workers, only once, also if that fails."""
        with self._connecting:
            if not (self._worker_threads or self._failure):
                try:
                    self._connection = Connection(self._settings, self.note)
                    self._worker_threads = self._connection.start()
                    self.cluster_size = len(self._worker_threads)
                except PrepError as error:
                    self._failure = error
            if self._failure:
                raise self._failure
            assert self._connection
            return self._connection

    def _call(self, bundle: StageBundle | None, function: Any, *arguments: Any) -> Any:
        """Call a function on any worker, in the process that has loaded `bundle`, if given."""
        call = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        connection, deaths, failed_setups = self._connect(), 0, 0
        while failed_setups < _MAX_FAILED_SETUPS:
            lost = len(connection.lost)
            try:
                return pickle.loads(connection.submit("run", bundle and bundle.token, call))
            except WorkerDiedError:  # It may only be that its machine is being shut down.
                if (deaths := deaths + 1) == _MAX_DEATHS:
                    raise
            except WorkerNotReadyError as not_ready:
                # Dask may have moved the call from a worker that it killed to that one's successor.
                connection.threads()
                if (deaths := deaths + (len(connection.lost) > lost)) == _MAX_DEATHS:
                    raise workers_died() from None
                try:
                    self._set_up(not_ready.args[0], bundle)
                except WorkerNotReadyError:
                    failed_setups += 1
        advice = "See their logs. If they run out of memory, give them more."
        raise PrepError("the cluster's workers keep going away as prep starts on them", advice)

    def _set_up(self, worker: str, bundle: StageBundle | None) -> None:
        """Prepare a worker that a task has found unready, such as one that has just joined."""
        call = partial(self._connect().call_worker, worker)
        with self._setting_up[worker]:
            self._connect().init_workers(worker)
            if bundle is None or (missing := call("missing_files", bundle)) is None:
                return
            for path in missing:
                with open(open_descriptor(path), "rb") as file:
                    call("store", bundle.token, path, file.read(_UPLOAD_BYTES))
                    while data := file.read(_UPLOAD_BYTES):
                        call("store", bundle.token, path, data)
            self.gpu = call("load", bundle) or self.gpu


_CONNECT_SECONDS = 5
_POLL_SECONDS = 2
"""How often a waiting call looks whether there is still a worker."""


class Connection:
    """One run's connection to a Dask scheduler."""

    def __init__(self, settings: Settings, note: Callable[[str], None]) -> None:
        self.lost: set[str] = set()
        """The workers that were initialised, and that `threads` has found gone."""
        self._initialised: set[str] = set()
        self._closed = False
        self._address = settings.scheduler or ""
        self._needs_gpu = settings.device == "gpu"
        self._note = note
        self._session = f"prep-{os.urandom(8).hex()}"
        self._numbers = count()
        self._release = tasks.release()
        self._has_workers = True
        self._next_look = 0.0
        functions = tasks.init_worker, tasks.call_worker, tasks.run_task
        self._init_worker, self._call_worker, self._run_task = pickle.loads(
            pack_object(functions, [tasks.__file__])
        )
        self._client = _connect(self._address)

    def start(self) -> list[int]:
        """Wait for a worker, initialise them all, and return each one's number of threads."""
        while not (threads := self.threads()):
            with suppress(WorkerNotReadyError):  # A task wakes a cluster that grows on demand.
                self.submit("run")
        self.init_workers()
        return threads

    def close(self) -> None:
        """Close each worker's state. One that is not reached closes by itself."""
        self._closed = True  # Or the calls in flight would set their workers up again.
        with suppress(Exception):
            if self._client.status == "running":
                how = {"on_error": "return", "callback_timeout": _CONNECT_SECONDS}
                self._client.run(self._call_worker, self._session, _request("close"), **how)
        with suppress(Exception):
            self._client.close(timeout=1)

    def threads(self) -> list[int]:
        """Return each worker's number of threads."""
        initialised = set(self._initialised)
        with self._connected():
            threads = self._client.nthreads()
        self.lost |= initialised - threads.keys()
        return list(threads.values())

    def init_workers(self, worker: str | None = None) -> None:
        """Make a `WorkerState` on this worker, or on all. Raise if one does not fit."""
        client = self._release, tracing.digests(self._session)
        answers = self._run(self._init_worker, client, worker)
        self._initialised.update(answers)
        for address, theirs in answers.items():
            if isinstance(theirs, Exception) and not isinstance(theirs, OSError):
                theirs = f"a prep that does not start ({theirs!r})"
            if isinstance(theirs, str) and theirs != self._release:
                raise PrepError(
                    f"the worker at {address} has {theirs}, and this is {self._release}",
                    "Install this prep on every worker, and restart them.",
                )
        for address in answers if self._needs_gpu else ():
            try:
                self.call_worker(address, "require_gpu")
            except WorkerNotReadyError:  # It has just left.
                continue
            except PrepError as error:
                raise PrepError(f"the worker at {address}: {error.message}", error.advice) from None

    def call_worker(self, worker: str, method: str, *arguments: Any) -> Any:
        """Call a method of one worker's state."""
        reply = self._run(self._call_worker, _request(method, *arguments), worker).get(worker)
        if isinstance(reply, Exception) and not isinstance(reply, OSError):
            raise reply
        return _load_reply(worker, reply if isinstance(reply, bytes) else None)

    def submit(self, method: str, *arguments: Any) -> Any:
        """Call a method of any worker's state. Dask moves the call if that worker dies."""
        key = f"{self._session}-{next(self._numbers)}"
        with self._connected():
            future = self._client.submit(
                self._run_task, self._session, _request(method, *arguments), key=key
            )
            try:
                while True:
                    with suppress(TimeoutError):
                        future.exception(_POLL_SECONDS)
                        break
                    self._look_for_workers()
                # With a time-out, `result` would limit the download too.
                return _load_reply(*future.result())
            except KilledWorker:
                raise workers_died() from None
            finally:
                future.release()

    def _look_for_workers(self) -> None:
        if time.monotonic() < self._next_look:  # Hundreds of calls may be waiting.
            return
        self._next_look = time.monotonic() + _POLL_SECONDS
        had, self._has_workers = self._has_workers, bool(self.threads())
        if had and not self._has_workers:
            self._note(f"{self._address}: waiting for a worker to join")

    def _run(self, function: Any, argument: object, worker: str | None) -> dict[str, Any]:
        with self._connected():
            how = {"on_error": "return", "workers": worker and [worker]}
            return dict(self._client.run(function, self._session, argument, **how))

    @contextmanager
    def _connected(self) -> Iterator[None]:
        advice = "Start it again, and then prep. Finished work is kept."
        cut_off = PrepError(f"{self._address}: lost the connection to the scheduler", advice)
        if self._closed or self._client.status != "running":
            raise cut_off
        try:
            yield
        except (PrepError, WorkerNotReadyError):
            raise
        except Exception as error:  # Dask has many ways to say that it is no longer connected.
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise cut_off from error
            raise


def workers_died() -> WorkerDiedError:
    advice = "See their logs. If they ran out of memory, give them more."
    return WorkerDiedError("several of the cluster's workers died", advice)


def _request(method: str, *arguments: Any) -> bytes:
    return pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)


def _load_reply(worker: str, reply: bytes | None) -> Any:
    answer = WorkerNotReadyError() if reply is None else pickle.loads(reply)
    if isinstance(answer, WorkerNotReadyError):
        raise WorkerNotReadyError(worker)
    if isinstance(answer, PrepError):
        raise answer
    return answer


def _connect(address: str) -> Client:
    advice = "Give the address that `dask scheduler` prints, as in tcp://host:8786."
    try:
        host, port = get_address_host_port(address)
        if not (host and 0 < port < 1 << 16):
            raise ValueError
    except (ValueError, ImportError):
        raise UsageError(f"--scheduler {address} is not valid", advice) from None
    for name in "distributed", "distributed.client":  # They would repeat prep's errors.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        # Dask would retry a closed port until its time-out.
        if parse_address(address)[0] in ("tcp", "tls"):
            socket.create_connection((host, port), _CONNECT_SECONDS).close()
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="prep")
    except (OSError, TypeError) as error:  # The latter if TLS is not configured.
        reason = getattr(error, "strerror", None) or error
        raise PrepError(f"{address}: no Dask scheduler answers ({reason})", advice) from error


class RemoteStage:
    """A stage that runs on a cluster's workers, with a check that they read the client's files.

    To find those files, it is first probed: loaded on this machine, and given one line.
    """

    def __init__(self, handle: StageHandle, pool: ProcessPool, submit: Callable[..., Any]) -> None:
        self._handle = handle
        self._stage = stage = handle.stage
        self._pool = pool
        self._submit = submit
        initializer = path_tracing.install if stage.plugin else None
        self._probe = WorkerGroup(handle.token, stage.name, initializer)
        self._probed = FileAccesses()
        self._lookups = PathLookups()
        self._revision: str | None = None
        self._bundle: StageBundle | None = None
        self._checked: dict[tuple[str, str | None], bool] = {}
        """What workers have read, and whether this machine has it under that name."""
        self._mutex = threading.Lock()

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of the loaded stage: `describe` in the probe, and any other on a worker."""
        if method is LoadedStage.describe:
            info, self._probed = self._call_probe(method)
            self._revision = info.revision
            return info, self._probed
        with self._mutex:
            bundle = self._bundle = self._bundle or self._make_bundle(method, *arguments)
        report: worker.Report = self._submit(bundle, worker.call, method, *arguments)
        theirs = map(self._as_here, report.result.accesses.read)
        read = [*self._probed.read, *filter(self._is_ours, theirs)]
        self._check_lookups(report)
        return replace(report.result, accesses=FileAccesses(read, self._probed.written))

    def _call_probe(self, method: Callable[..., Any], *arguments: Any) -> Any:
        on_cpu = replace(self._handle, device="cpu")
        return self._pool.call_in(self._probe, partial(on_cpu.call, method, *arguments))

    def _make_bundle(self, method: Callable[..., Any], items: Items) -> StageBundle:
        first = self._call_probe(method, items.take(np.arange(1))).accesses
        self._lookups = self._pool.call_in(self._probe, path_tracing.lookups)
        self._pool.close_group(self._probe.key)
        self._probed.read += first.read
        self._probed.written += first.written
        read = [*self._stage.declared_files(), *(path for path, _ in self._probed.read)]
        return StageBundle.pack(self._handle, self._revision, read, self._lookups)

    def _as_here(self, read: tuple[str, str | None]) -> tuple[str, str | None]:
        """Answer a lookup of paths from this machine. `_check_lookups` compares those."""
        if split_lookup(read[0])[0] in (LISTING, EXISTENCE):
            return read[0], content_digest(absolute(self._stage, read[0]))
        return read

    def _is_ours(self, read: tuple[str, str | None]) -> bool:
        """Raise if a worker has read what this machine would not have."""
        if read not in self._checked:
            path, digest = absolute(self._stage, read[0]), read[1]
            is_ours = content_digest(path) == digest
            # It may have the same content elsewhere, as in another home folder's cache.
            if not (is_ours or (digest and digest in (known for _, known in self._probed.read))):
                raise self._not_there(path, "differs" if digest else "is missing")
            self._checked[read] = is_ours
        return self._checked[read]

    def _check_lookups(self, report: worker.Report) -> None:
        """Raise if a worker has looked in vain for what it would have found on this machine.

        Outside the mirror machines differ anyway, so only what it is known to use counts there.
        """
        read = (absolute(self._stage, path) for path, _ in self._probed.read)
        used = [*read, *option_words(self._stage).values()]
        elsewhere = self._overlooked(report.elsewhere)
        lacking = self._overlooked(report.mirror)
        lacking += [path for path in elsewhere if any(is_inside(file, path) for file in used)]
        if lacking:
            raise self._not_there(min(lacking), "is missing")

    def _overlooked(self, theirs: PathLookups) -> list[str]:
        """Return the paths that a worker missed and the probe found, or would find now."""
        ours = self._lookups
        paths = [path for path in theirs.missed() - ours.missed() if os.path.exists(path)]
        for folder, names in theirs.listings.items():
            here = ours.listings[folder] if folder in ours.listings else listing(folder)
            paths += [os.path.join(folder, name) for name in here - names]
        return [path for path in paths if path not in self._probed.written]

    def _not_there(self, path: str, how: str) -> PrepError:
        advice = f"{worker.DECLARE} An absolute path in its code must hold on every machine."
        return PrepError(
            f"{describe_dependency(path)}, which {self._stage.name} reads, {how} on a worker",
            "Give every machine the same." if split_lookup(path)[0] else advice,
        )
