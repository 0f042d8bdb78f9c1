"""Share prep's own work between this process and as many workers as are worth starting.

Threads alone do not do: a quarter of the work on a block holds the GIL.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue

from prep_cli.executors.worker import Arguments, Result, Worker
from preprocessors.errors import PrepError

CALLS_IN_FLIGHT = 2
"""For each core. A worker that has its next call at hand never waits for this process."""

_CALLS_PER_WORKER = 8
"""Starting a worker costs about as much as this many blocks."""

_SMALL_CREW = 4
"""In a larger one, this process has enough to do handing out the work."""


class ProcessPool:
    """Call it from `CALLS_IN_FLIGHT` threads a core, with about a megabyte of text a call.

    Workers start at once for the bytes that are expected, and later as calls queue up.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._needed = __name__
        self._expected = 0
        self._calls = 0
        self._ready: set[Worker] = set()
        self._workers: list[Worker] = []
        self._idle: SimpleQueue[Worker | None] = SimpleQueue()
        self._idle.put(None)  # This process, which works from the start.
        self._resting = False
        self._closed = False
        self._mutex = threading.Lock()

    def expect(self, size: int, needed: str) -> None:
        """A new worker imports the module `needed` before it is given work."""
        self._needed = needed
        self._expected += size
        self._hire(self._expected >> 20)

    def close(self) -> None:
        with self._mutex:
            self._closed = True
        Worker.stop(self._workers[:])
        self._idle.put(None)

    def call(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        self._calls += 1
        if self._idle.empty():
            self._hire(self._calls)
        while (member := self._idle.get()) and not (member.is_alive or self._closed):
            self._dismiss(member)
        try:
            if self._closed:
                raise RuntimeError("the work has been stopped")
            return member.call(function, *args, **kwargs) if member else function(*args, **kwargs)
        finally:
            with self._mutex:
                # Once there are enough workers, this process stops taking work itself.
                if member or self._closed or len(self._ready) < _SMALL_CREW:
                    self._idle.put(member)
                else:
                    self._resting = True

    def _dismiss(self, dead: Worker) -> None:
        """One source may have killed it, and the others go on."""
        with self._mutex:
            if dead in self._ready:
                self._ready.remove(dead)
                self._workers.remove(dead)
                Worker.stop([dead])
            if self._resting:
                self._resting = False
                self._idle.put(None)

    def _hire(self, calls: int) -> None:
        with self._mutex:
            most = self._size - (self._size <= _SMALL_CREW)
            while not self._closed and len(self._workers) < min(most, calls // _CALLS_PER_WORKER):
                self._workers.append(Worker("prep"))
                threading.Thread(target=self._admit, args=self._workers[-1:], daemon=True).start()

    def _admit(self, worker: Worker) -> None:
        with suppress(PrepError, ValueError):  # It was stopped first, or the others can manage.
            worker.call(_import, self._needed)
            self._ready.add(worker)
            for _ in range(CALLS_IN_FLIGHT):
                self._idle.put(worker)


def _import(module: str) -> None:
    import_module(module)
