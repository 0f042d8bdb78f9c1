"""The pool of worker processes on this machine.

Not multiprocessing: its fork is unsafe beside threads and CUDA, and its spawn runs the user's
script again.

Threads alone do not do: a quarter of the work holds the GIL.
"""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import NamedTuple, TypeVar, TypeVarTuple

from prep_cli.system.signals import ctrl_c_blocked
from preprocessors.errors import PrepError

if sys.platform == "linux":
    import fcntl

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop());"
    "from prep_cli.executors.worker_main import serve; serve()"
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerDiedError(PrepError):
    """A worker process has ended in the middle of a call."""


class Worker:
    """A child process that runs the functions that it is sent, one after the other."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._sending = threading.Lock()
        self._answered: threading.Event | None = None
        inherited: tuple[int, ...] = ()
        if sys.platform == "linux":
            lifeline = os.pipe()
            inherited = lifeline[:1]
            weakref.finalize(self, os.close, lifeline[1])
        with ctrl_c_blocked():  # Python would print a traceback as it starts.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, json.dumps([*map(os.path.abspath, sys.path)])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=_ONE_THREAD | os.environ,
                pass_fds=inherited,
            )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        if sys.platform == "linux":
            for pipe in self._requests, self._replies:
                with suppress(OSError):  # With room for a block, the two sides seldom wait.
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)
            # When this process ends, SIGIO ends the worker, even one that is stuck in C.
            fcntl.fcntl(inherited[0], fcntl.F_SETOWN, self._process.pid)
            fcntl.fcntl(inherited[0], fcntl.F_SETFL, os.O_ASYNC)
            os.close(inherited[0])

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run a function that can be imported by name. A `PrepError` comes back as one.

        A second thread may send its call while the first is being worked on.
        """
        answered = threading.Event()
        try:
            with self._sending:
                earlier, self._answered = self._answered, answered
                pickle.dump((function, arguments), self._requests)
                self._requests.flush()
            if earlier:
                earlier.wait()
            reply: Result = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._wait()
            how = f"signal {-status}" if status < 0 else f"exit status {status}"
            advice = "If it ran out of memory, try a smaller -j. Finished work is kept."
            raise WorkerDiedError(f"the worker for {self._name} died ({how})", advice) from None
        finally:
            answered.set()
        if isinstance(reply, PrepError):
            raise reply
        return reply

    def _wait(self) -> int:
        try:
            return self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()

    @staticmethod
    def stop(workers: Collection[Worker], gently: Collection[Worker] = ()) -> None:
        """End the processes. Those stopped `gently` get to flush what a plugin has written."""
        for worker in workers:
            if worker not in gently:
                worker._process.kill()
            with suppress(OSError):
                worker._requests.close()
        for worker in workers:
            worker._wait()
            worker._replies.close()


CALLS_IN_FLIGHT = 2
"""Concurrent calls for each core. With its next call at hand, a worker never waits for us."""

WORKER_SECONDS = 0.4
"""One worker is started for each such span of work. Starting one takes half as long."""

_BYTES_PER_WORKER = 32 << 20
"""Any pipeline takes at least `WORKER_SECONDS` for this much text."""

_EXTRA_CALLS = 8
"""A source has up to this many more calls than megabytes, as its first blocks are small."""

_FEW_WORKERS = 4
"""With more, this process takes no tasks itself: it has enough to do handing them out."""


class WorkerGroup(NamedTuple):
    """Workers that are set aside for one purpose, such as one plugin."""

    key: str
    name: str
    """For error messages."""
    initializer: Callable[[], object] | None = None
    """Runs in each new worker."""


class ProcessPool:
    """Worker processes: shared ones for any task, and groups that keep a plugin to themselves.

    To keep the shared ones busy, call it from `CALLS_IN_FLIGHT` threads a core, with about a
    megabyte of text a call. They start at once for the bytes that are expected, and later as the
    work takes time. A group has a worker for each concurrent caller.
    """

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._module = __name__
        self._expected, self._calls, self._seconds = 0, 0, 0.0
        self._workers: dict[str | None, set[Worker]] = defaultdict(set)
        """By the key of their group. The shared ones are under None."""
        self._ready: set[Worker] = set()
        """The shared workers that have finished starting."""
        self._slots: SimpleQueue[Worker | None] = SimpleQueue()
        """Where the next tasks can run. None is this process."""
        self._slots.put(None)
        self._takes_tasks = True
        self._idle: dict[str, list[Worker]] = defaultdict(list)
        self._closed_groups: set[str] = set()
        self.closed = False
        self._mutex = threading.Lock()

    def check_open(self) -> None:
        if self.closed:
            raise RuntimeError("the work has been stopped")

    def expect(self, size: int, module: str) -> None:
        """Start shared workers for this many more bytes. Each imports `module` first."""
        self._module = module
        self._expected += size
        self._spawn_shared(self._expected // _BYTES_PER_WORKER)

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run a function in a shared worker or in this process, whichever is free first."""
        if self._slots.empty():
            self._spawn_shared(self._workers_worth_starting())
        while (worker := self._slots.get()) and not (worker.is_alive or self.closed):
            self._remove(None, worker)  # One source may have killed it, and the others go on.
        began = time.perf_counter()
        try:
            self.check_open()
            return worker.call(function, *arguments) if worker else function(*arguments)
        finally:
            with self._mutex:
                self._calls += 1
                self._seconds += time.perf_counter() - began
                if worker or self.closed or len(self._ready) < _FEW_WORKERS:
                    self._slots.put(worker)
                else:
                    self._takes_tasks = False

    def call_in(self, group: WorkerGroup, function: Callable[[], Result]) -> Result:
        """Run a function in an idle worker of a group, or else in a new one."""
        with self._mutex:
            if self.closed or group.key in self._closed_groups:
                raise RuntimeError("the work has been stopped")
            is_ready = bool(idle := self._idle[group.key])
            worker = idle.pop() if is_ready else Worker(group.name)
            self._workers[group.key].add(worker)
        try:
            if group.initializer and not is_ready:
                worker.call(group.initializer)
            is_ready = True
            result = worker.call(function)
        except PrepError:
            if is_ready and worker.is_alive:
                idle.append(worker)
            else:
                self._remove(group.key, worker)
            raise
        idle.append(worker)
        return result

    def close_group(self, key: str) -> None:
        """End a group's workers. The idle ones get to flush what a plugin has written."""
        with self._mutex:
            self._closed_groups.add(key)
            workers, idle = self._workers.pop(key, set()), self._idle.pop(key, [])
        Worker.stop(workers, gently=idle)

    def close(self) -> None:
        """End all processes. Calls that are under way fail soon after."""
        with self._mutex:
            self.closed = True
            workers = [worker for group in self._workers.values() for worker in group]
            idle = [worker for group in self._idle.values() for worker in group]
            self._workers.clear()
        Worker.stop(workers, gently=idle)
        self._slots.put(None)  # A waiting caller takes it, sees that the pool is closed, and so on.

    def _remove(self, key: str | None, worker: Worker) -> None:
        with self._mutex:
            is_first = worker in self._workers[key]
            self._workers[key].discard(worker)
            self._ready.discard(worker)
            if not self._takes_tasks and key is None:
                self._takes_tasks = True
                self._slots.put(None)
        if is_first:
            Worker.stop([worker])

    def _workers_worth_starting(self) -> int:
        """Estimate from the time of the calls to come, or if those are unknown, of past calls."""
        calls_left = (self._expected >> 20) - self._calls
        is_unknown = calls_left < -_EXTRA_CALLS
        seconds = self._seconds * (1 if is_unknown else calls_left / max(1, self._calls))
        # With less to do, it would be over before a worker had loaded its stages.
        return int(seconds / WORKER_SECONDS) if seconds > 3 * WORKER_SECONDS else 0

    def _spawn_shared(self, count: int) -> None:
        most = self._cores - 1 if self._cores <= _FEW_WORKERS else self._cores
        with self._mutex:
            shared = self._workers[None]
            while not self.closed and len(shared) < min(most, count):
                shared.add(worker := Worker("prep"))
                threading.Thread(target=self._warm_up, args=[worker], daemon=True).start()

    def _warm_up(self, worker: Worker) -> None:
        with suppress(PrepError, ValueError):  # It was stopped first, or the others can manage.
            worker.call(_import, self._module)
            self._ready.add(worker)
            for _ in range(CALLS_IN_FLIGHT):
                self._slots.put(worker)


def _import(module: str) -> None:
    import_module(module)
