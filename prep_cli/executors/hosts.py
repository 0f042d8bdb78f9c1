"""Where a preprocessor runs: in this process, or in worker processes."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from prep_cli.executors import hosted
from prep_cli.executors.pool import Pool
from prep_cli.executors.worker import Worker, WorkerDiedError
from prep_cli.stages.adapters import LineError
from prep_cli.stages.file_tracing import FileAccesses, FileAccessTracer
from prep_cli.stages.loaded import LoadedStage, StageInfo, StageResult
from prep_cli.stages.registry import Description
from prep_cli.stages.serialize import pack_object
from prep_cli.stages.stage import Stage
from preprocessors.block import Block
from preprocessors.contract import takes_blocks

_SECONDS_ALONE = 0.5
"""An object that is done within this long is not worth sending to workers."""


class Host(Protocol):
    parallel: bool
    """Whether `process` may be called from several threads at once."""

    def start(self) -> StageInfo: ...
    def process(self, block: Block) -> StageResult: ...
    def close(self) -> None: ...


def host_for(stage: Stage, device: str, jobs: int, note: Callable[[str], None]) -> Host:
    if stage.spec is None:
        stays = stage.key is None or jobs == 1
        return InProcess(stage, device) if stays else Spreading(stage, device, note)
    built_in = stage.instance
    if built_in and (built_in.thread_safe or takes_blocks(built_in)):
        return InProcess(stage, device)
    return Workers(stage, device)


def describe_plugin(stage: Stage) -> Description:
    worker = Worker(stage.name)
    try:
        return worker.call(hosted.describe_plugin, stage)
    finally:
        Worker.stop([worker])


@contextmanager
def blaming_the_line() -> Iterator[None]:
    try:
        yield
    except WorkerDiedError as error:
        raise LineError(f"{error.message} on this line or soon after", error.advice) from None


class InProcess:
    def __init__(self, stage: Stage, device: str) -> None:
        assert stage.instance is not None
        instance, tracer = stage.instance, None
        if stage.spec is None:
            # Loading changes an object, and with that its identity: so run a copy.
            instance, tracer = (
                copy.deepcopy(instance) if stage.key else instance,
                FileAccessTracer(),
            )
        self.parallel = instance.thread_safe
        self._engine = LoadedStage(instance, stage.name, tracer)
        self._device = device

    def start(self) -> StageInfo:
        return self._engine.start(self._device)

    def process(self, block: Block) -> StageResult:
        return self._engine.process(block)

    def close(self) -> None:
        pass


class Workers:
    """A process for each concurrent caller, started when it is first needed."""

    parallel = True
    _start = staticmethod(hosted.start)

    def __init__(
        self, stage: Stage, device: str, packed: bytes | None = None, *, counting: bool = False
    ) -> None:
        self._counting = counting
        self._stage = stage
        self._packed = packed
        self._device = device
        self._pool = Pool(stage.name)

    def start(self) -> StageInfo:
        with self._worker() as (_, ready):
            assert ready
            self._device = self._device if ready.gpu else "cpu"
            return ready

    def process(self, block: Block) -> StageResult:
        with self._worker() as (worker, ready), blaming_the_line():
            piece = worker.call(hosted.process, block)
        # A later worker may have loaded other bytes than the first.
        return _after(ready.accesses, piece) if ready else piece

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _worker(self) -> Iterator[tuple[Worker, StageInfo | None]]:
        with self._pool.worker() as (worker, is_new):
            start = self._stage, self._device, self._packed, self._counting
            yield worker, worker.call(self._start, *start) if is_new else None


class Spreading:
    """An object from Python starts in this process, and moves to workers if it proves slow."""

    parallel = True

    def __init__(self, stage: Stage, device: str, note: Callable[[str], None]) -> None:
        self._stage = stage
        self._note = note
        self._here = InProcess(stage, device)
        self._workers: Workers | None = None
        self._loaded = FileAccesses()
        self._seconds_left = _SECONDS_ALONE
        self._mutex = threading.Lock()

    def start(self) -> StageInfo:
        ready = self._here.start()
        if ready.gpu:
            self._seconds_left = float("inf")
        return ready

    def process(self, block: Block) -> StageResult:
        with self._mutex:
            if self._seconds_left <= 0:
                self._seconds_left = float("inf")
                self._spread()
            if self._workers is None:
                piece = self._here.process(block)
                self._seconds_left -= piece.seconds
                return piece
        return _after(self._loaded, self._workers.process(block))

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _spread(self) -> None:
        stage = self._stage
        try:
            packed = pack_object(stage.instance, stage.code)
            self._workers = Workers(replace(stage, instance=None), "cpu", packed)
            self._loaded = self._workers.start().accesses
        except Exception as error:  # Objects refuse to travel in any number of ways.
            self.close()
            self._workers = None
            self._note(f"{stage.name} stays on one core, as it cannot be sent to workers: {error}")


def _after(earlier: FileAccesses, piece: StageResult) -> StageResult:
    piece.accesses.read[:0] = earlier.read
    piece.accesses.written[:0] = earlier.written
    return piece
