"""A Dask client that calls each worker's `WorkerState`, and whose failures are clear errors."""

import logging
import os
import pickle
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from distributed import Client, KilledWorker
from distributed.comm.addressing import get_address_host_port, parse_address

from prep_cli.executors.dask import tasks
from prep_cli.executors.dask.worker_state import WorkerNotReadyError
from prep_cli.executors.worker import WorkerDiedError
from prep_cli.stages import environment
from prep_cli.stages.handle import pack_object
from prep_cli.stages.settings import Settings
from preprocessors.errors import PrepError, UsageError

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
        client = self._release, environment.digests(self._session)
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
