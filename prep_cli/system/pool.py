"""Workers that each keep something loaded: one for each concurrent caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from prep_cli.system.worker import Worker


class Pool:
    def __init__(self, name: str) -> None:
        self._name = name
        self._all: list[Worker] = []
        self._idle: list[Worker] = []
        self._closed = False
        self._mutex = threading.Lock()

    @contextmanager
    def worker(self) -> Iterator[tuple[Worker, bool]]:
        """Lend a worker, and tell whether it is new. One that has failed is not lent again."""
        with self._mutex:
            if self._closed:
                raise RuntimeError("the work has been stopped")
            is_new = not self._idle
            if is_new:
                self._all.append(Worker(self._name))
            worker = self._all[-1] if is_new else self._idle.pop()
        yield worker, is_new
        with self._mutex:
            self._idle.append(worker)

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            idle, self._idle = self._idle, []
        Worker.stop(self._all, gently=idle)
