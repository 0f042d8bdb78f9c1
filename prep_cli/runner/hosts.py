"""Where an extractor runs: in this process, or in worker processes."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from prep_cli.pipeline.registry import Description
from prep_cli.pipeline.settings import Settings
from prep_cli.pipeline.stage import Stage
from prep_cli.pipeline.watch import Watch
from prep_cli.runner import hosted
from prep_cli.runner.engine import Engine, LineError, Piece, Ready
from prep_cli.system.digests import content_digest
from prep_cli.system.worker import Worker, WorkerDiedError
from preprocessors.block import Block


class Host(Protocol):
    parallel: bool
    """Whether `extract` may be called from several threads at once."""

    def start(self) -> Ready: ...
    def extract(self, block: Block) -> Piece: ...
    def close(self) -> None: ...


def host_for(stage: Stage, settings: Settings) -> Host:
    if stage.spec is None:
        return InProcess(stage, settings.device)
    if not (stage.extractor and stage.extractor.thread_safe):
        return Workers(stage, settings.device)
    if settings.loaded is None:
        return InProcess(stage, settings.device)
    model = stage.revision(), *map(content_digest, stage.declared_files())
    host: Host = settings.loaded.setdefault(
        (stage.spec.text, model), InProcess(stage, settings.device)
    )
    return host


def describe_plugin(stage: Stage) -> Description:
    worker = Worker(stage.name)
    try:
        return worker.call(hosted.describe_plugin, stage)
    finally:
        Worker.stop([worker])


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
        self._ready: Ready | None = None

    def start(self) -> Ready:
        self._ready = self._ready or self._engine.start(self._device)
        return self._ready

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
            try:
                piece = worker.call(hosted.extract, block.data)
            except WorkerDiedError as error:
                message = f"{error.message} on this line or soon after"
                raise LineError(message, error.advice) from None
        if ready:  # A later worker may have loaded other bytes than the first.
            piece.accesses.read[:0] = ready.accesses.read
            piece.accesses.written[:0] = ready.accesses.written
        return piece

    def close(self) -> None:
        with self._mutex:
            self._closed = True
            idle, self._idle = self._idle, []
        Worker.stop(self._all, gently=idle)

    @contextmanager
    def _worker(self) -> Iterator[tuple[Worker, Ready | None]]:
        with self._mutex:
            if self._closed:
                raise RuntimeError("the build has been stopped")
            is_new = not self._idle
            if is_new:
                self._all.append(Worker(self._stage.name))
            worker = self._all[-1] if is_new else self._idle.pop()
        yield worker, worker.call(hosted.start, self._stage, self._device) if is_new else None
        with self._mutex:
            self._idle.append(worker)
