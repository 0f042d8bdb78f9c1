"""Workers that each keep something loaded: one for each concurrent caller."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from prep_cli.executors.worker import Worker
from preprocessors.errors import PrepError


class Pool:
    def __init__(self, name: str) -> None:
        self._name = name
        self._all: set[Worker] = set()
        self._idle: list[Worker] = []
        self._closed = False
        self._mutex = threading.Lock()

    @contextmanager
    def worker(self) -> Iterator[tuple[Worker, bool]]:
        """Lend a worker, and tell whether it is new. One that dies, or fails while new, goes."""
        with self._mutex:
            if self._closed:
                raise RuntimeError("the work has been stopped")
            is_new = not self._idle
            worker = Worker(self._name) if is_new else self._idle.pop()
            self._all.add(worker)
        try:
            yield worker, is_new
        except PrepError:
            self._take_back(worker, keep=worker.is_alive and not is_new)
            raise
        self._take_back(worker, keep=True)

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            workers, idle, self._all, self._idle = self._all, self._idle, set(), []
        Worker.stop(workers, gently=idle)

    def _take_back(self, worker: Worker, keep: bool) -> None:
        with self._mutex:
            if keep:
                self._idle.append(worker)
                return
            self._all.discard(worker)
        Worker.stop([worker])
