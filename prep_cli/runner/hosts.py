"""Where an extractor runs: in this process, or in worker processes."""

import copy
import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from prep_cli.pipeline.registry import Description
from prep_cli.pipeline.stage import Stage
from prep_cli.pipeline.watch import Watch
from prep_cli.runner.engine import Engine, LineError, Piece, Ready
from preprocessors.block import Block
from preprocessors.errors import PrepError

# Not multiprocessing: its fork is unsafe beside threads and CUDA, and its spawn runs the user's
# script again. Ctrl-C is for the parent to handle.
_BOOT = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN);"
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop());"
    "from prep_cli.runner.worker import serve; serve()"
)
_ONE_THREAD_EACH = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


class Host(Protocol):
    parallel: bool
    """Whether `extract` may be called from several threads at once."""

    def start(self) -> Ready: ...
    def extract(self, block: Block) -> Piece: ...
    def close(self) -> None: ...


def host_for(stage: Stage, device: str) -> Host:
    is_object = stage.spec is None
    if stage.extractor and (is_object or stage.extractor.thread_safe):
        return InProcess(stage, device)
    return Workers(stage, device)


def describe_plugin(stage: Stage) -> Description:
    worker = Worker(stage.name)
    try:
        description: Description = worker.call("describe", stage)
        return description
    finally:
        worker.stop(gently=True)
        worker.wait()


class InProcess:
    def __init__(self, stage: Stage, device: str) -> None:
        assert stage.extractor
        extractor, watch = stage.extractor, None
        if stage.spec is None:
            # Loading changes an object, and with that its identity: so run a copy.
            extractor, watch = copy.deepcopy(extractor) if stage.key else extractor, Watch()
        self.parallel = extractor.thread_safe
        self._engine = Engine(extractor, stage.name, watch)
        self._device = device

    def start(self) -> Ready:
        return self._engine.start(self._device)

    def extract(self, block: Block) -> Piece:
        return self._engine.extract(block)

    def close(self) -> None:
        pass


class Workers:
    """A process for each concurrent caller, started when it is first needed."""

    parallel = True

    def __init__(self, stage: Stage, device: str) -> None:
        self._stage = stage
        self._device = device
        self._all: list[Worker] = []
        self._idle: list[Worker] = []
        self._closed = False
        self._mutex = threading.Lock()

    def start(self) -> Ready:
        with self._worker() as (_, ready):
            assert ready
            self._device = self._device if ready.gpu else "cpu"
            return ready

    def extract(self, block: Block) -> Piece:
        with self._worker() as (worker, ready):
            piece: Piece = worker.call("extract", block.data)
        if ready:  # A later worker may have loaded other bytes than the first.
            piece.accesses.read[:0] = ready.accesses.read
            piece.accesses.written[:0] = ready.accesses.written
        return piece

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            idle, self._idle = self._idle, []
        for worker in self._all:
            worker.stop(gently=worker in idle)
        for worker in self._all:
            worker.wait()

    @contextmanager
    def _worker(self) -> Iterator[tuple["Worker", Ready | None]]:
        with self._mutex:
            if self._closed:
                raise RuntimeError("the build has been stopped")
            is_new = not self._idle
            if is_new:
                self._all.append(Worker(self._stage.name))
            worker = self._all[-1] if is_new else self._idle.pop()
        yield worker, worker.call("start", self._stage, self._device) if is_new else None
        with self._mutex:
            self._idle.append(worker)


class Worker:
    """A process that runs `worker.serve`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, json.dumps([*map(str, sys.path)])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_ONE_THREAD_EACH | os.environ,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def call(self, method: str, *arguments: object) -> Any:
        try:
            pickle.dump((method, arguments), self._requests)
            self._requests.flush()
            reply = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._death(method) from None
        if isinstance(reply, PrepError):
            raise reply
        return reply

    def stop(self, *, gently: bool) -> None:
        if not gently:
            self._process.kill()
        with suppress(OSError):
            self._requests.close()

    def wait(self) -> int:
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
        self._replies.close()
        return self._process.wait()

    def _death(self, method: str) -> PrepError:
        status = self.wait()
        how = f"signal {-status}" if status < 0 else f"exit status {status}"
        message = f"the worker for {self._name} died ({how})"
        advice = "If it ran out of memory, try a smaller -j. Finished work is kept."
        if method == "extract":
            return LineError(f"{message} on this line or soon after", advice)
        return PrepError(f"{message} while loading", advice)
