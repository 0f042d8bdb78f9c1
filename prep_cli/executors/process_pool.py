"""The pool of worker processes. Threads alone do not do: a quarter of the work holds the GIL."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from typing import NamedTuple

from prep_cli.executors.worker import Arguments, Result, Worker
from preprocessors.errors import PrepError

CALLS_IN_FLIGHT = 2
"""Concurrent calls for each core. With its next call at hand, a worker never waits for us."""

_CALLS_PER_WORKER = 8
"""Starting a worker costs about as much as this many blocks."""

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
    megabyte of text a call. They start at once for the bytes that are expected, and later as calls
    queue up. A group has a worker for each concurrent caller.
    """

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._module = __name__
        self._expected = self._calls = 0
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
        self._closed = False
        self._mutex = threading.Lock()

    def expect(self, size: int, module: str) -> None:
        """Start shared workers for this many more bytes. Each imports `module` first."""
        self._module = module
        self._expected += size
        self._spawn_shared(self._expected >> 20)

    def call(self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Run a function in a shared worker or in this process, whichever is free first."""
        self._calls += 1
        if self._slots.empty():
            self._spawn_shared(self._calls)
        while (worker := self._slots.get()) and not (worker.is_alive or self._closed):
            self._remove(None, worker)  # One source may have killed it, and the others go on.
        try:
            if self._closed:
                raise RuntimeError("the work has been stopped")
            return worker.call(function, *arguments) if worker else function(*arguments)
        finally:
            with self._mutex:
                if worker or self._closed or len(self._ready) < _FEW_WORKERS:
                    self._slots.put(worker)
                else:
                    self._takes_tasks = False

    def call_in(self, group: WorkerGroup, function: Callable[[], Result]) -> Result:
        """Run a function in an idle worker of a group, or else in a new one."""
        with self._mutex:
            if self._closed or group.key in self._closed_groups:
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
        with self._mutex:
            self._closed = True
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

    def _spawn_shared(self, calls: int) -> None:
        most = self._cores - 1 if self._cores <= _FEW_WORKERS else self._cores
        with self._mutex:
            shared = self._workers[None]
            while not self._closed and len(shared) < min(most, calls // _CALLS_PER_WORKER):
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
