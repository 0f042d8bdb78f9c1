"""One stage on an executor: where it runs, and how its lines are shared out in time slices."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from prep_cli.executors.executor import Executor
from prep_cli.executors.pool import WORKER_SECONDS, WorkerDiedError
from prep_cli.stages.adapters import Items, Output, Rows, StageResult, in_line_order
from prep_cli.stages.loaded import LoadedStage, StageHandle, StageInfo, pack_object
from prep_cli.stages.stage import LineError, Stage
from prep_cli.stages.tracing import FileAccesses
from prep_cli.system.dependencies import content_digest, split_lookup
from preprocessors.block import Block, Integers

StageMethod = Callable[[Any, Any], StageResult[Output]]
"""`LoadedStage.process` or `judge`, or `Fitter.count`."""


class StageRunner:
    """A stage that is ready to run on up to `cores` cores, with a log of the files that it uses.

    A plugin runs in workers of its own, and a thread-safe built-in in this process. An object from
    Python starts in this process, and moves to workers if it proves slow.
    """

    def __init__(self, handle: StageHandle, cores: int, executor: Executor) -> None:
        self.stage = stage = handle.stage
        self.is_inline = executor.can_inline(handle)
        """Whether the task that processes a block runs this stage too, through its `handle`."""
        in_workers = stage.spec is not None and not (self.is_inline or stage.is_thread_safe)
        self.handle = replace(handle, in_workers=in_workers)
        self.read: list[tuple[str, str | None]] = []
        """Each file that it has read, with its digest at the time. It only grows."""
        self.written: set[str] = set()
        self._seen: set[tuple[str, str | None]] = set()
        self._executor = executor
        self._threads = executor.threads
        self._info: StageInfo | None = None
        self._failure: BaseException | None = None
        self._width = cores * executor.calls_per_core
        """How many time slices may run at once."""
        self._held_back = self._width - 1 if in_workers and not executor.is_cluster else 0
        """How many slots stay closed until the stage has had enough work for more processes."""
        self._slots = threading.Semaphore(self._width - self._held_back)
        self._seconds = 0.0
        self._may_move = stage.spec is None and stage.key is not None and cores > 1
        self._waiting_for_gpu: deque[tuple[Block, Future[StageResult[Rows]]]] = deque()
        self._logging, self._exclusive = threading.Lock(), threading.Lock()

    def is_current(self) -> bool:
        """Tell whether the files that it has read, other than its own, are as they were."""
        files = {(os.path.join(self.stage.cwd, path), digest) for path, digest in self.read[:]}
        return all(
            os.path.normpath(split_lookup(path)[1]) in self.written
            or content_digest(path) == digest
            for path, digest in files
        )

    def start(self) -> StageInfo:
        """Load the stage, unless that has been done or has failed."""
        if self._info is None:
            with self._exclusive:
                if self._failure:
                    raise self._failure
                try:
                    self._info = self._info or self._load()
                except BaseException as error:
                    self._failure = error
                    raise
        return self._info

    def call(self, method: StageMethod[Output], items: Items) -> StageResult[Output]:
        """Make one call of the started stage, on any free core."""
        if self.is_inline:
            return self._executor.call(self.handle.call, method, items)
        return self._threads.submit(self._run, method, items).result()

    def run(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, StageResult[Rows]]]:
        """Run the stage on these lines of a block. Yield parts of them as they are done."""
        if self.start().joins_blocks:
            with LineError.among(lines):
                yield lines, self._run_joined(block.take(lines))
            return

        def run_slice(share: Integers) -> tuple[Integers, StageResult[Rows]]:
            with LineError.among(share):
                return share, self._run(LoadedStage.process, block.take(share))

        running = {self._threads.submit(run_slice, lines)}
        try:
            while running:
                # With a time-out, because `wait` overlooks futures that a shutdown has cancelled.
                wait(running, timeout=0.5, return_when=FIRST_COMPLETED)
                for future in [future for future in running if future.done()]:
                    running.remove(future)
                    share, result = future.result()
                    # What a slice leaves over is split, so that one block can keep all cores busy.
                    rest = share[result.line_count :]
                    slices_needed = math.ceil(len(rest) / result.line_count)
                    if count := min(slices_needed, self._width - len(running)):
                        shares = np.array_split(rest, count)
                        running |= {self._threads.submit(run_slice, part) for part in shares}
                    yield share[: result.line_count], result
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        self._failure = self._failure or RuntimeError("the work has been stopped")
        self._executor.unload_stage(self.handle)

    def _load(self) -> StageInfo:
        declared = self.stage.declared_files()
        self._log(FileAccesses([(path, content_digest(path)) for path in declared]))
        info, accesses = self._executor.call_stage(self.handle, LoadedStage.describe)
        self._log(accesses)
        if info.no_gpu:
            self._executor.note(f"{self.stage.name} runs on the CPU: {info.no_gpu}")
        if info.gpu:
            self._width, self._slots, self._may_move = 1, threading.Semaphore(1), False
            self._held_back = 0
        else:  # Later workers need not look for a GPU again.
            self.handle = replace(self.handle, device="cpu")
        return info

    def _run(self, method: StageMethod[Output], items: Items) -> StageResult[Output]:
        """Wait for the stage's turn, and call it."""
        with self._slots:
            if self.stage.spec is None and (self._may_move or not self.stage.is_thread_safe):
                with self._exclusive:
                    if self._may_move and self._seconds > WORKER_SECONDS:
                        self._move_to_workers()
                    if not self.handle.in_workers:
                        return self._call(method, items)
            return self._call(method, items)

    def _call(self, method: StageMethod[Output], items: Items) -> StageResult[Output]:
        if self._failure:
            raise self._failure
        try:
            result = self._executor.call_stage(self.handle, method, items)
        except WorkerDiedError as error:
            raise LineError(f"{error.message} on this line or soon after", error.advice) from None
        self._log(result.accesses)
        with self._logging:
            self._seconds += result.seconds
            if self._held_back and self._seconds > WORKER_SECONDS:
                self._slots.release(self._held_back)
                self._held_back = 0
        return result

    def _log(self, accesses: FileAccesses) -> None:
        with self._logging:
            self.written.update(accesses.written)
            self.read += [read for read in dict.fromkeys(accesses.read) if read not in self._seen]
            self._seen.update(accesses.read)

    def _move_to_workers(self) -> None:
        stage = self.stage
        try:
            pickled = pack_object(stage.instance, stage.code)
            handle = replace(self.handle, in_workers=True, pickled=pickled)
            self._log(self._executor.call_stage(handle, LoadedStage.describe)[1])
            self.handle = handle
        except Exception as error:  # Pickling an object, or loading it, can raise anything.
            why = f"it cannot be sent to workers: {error}"
            self._executor.note(f"{stage.name} stays on one core, as {why}")
        self._may_move = False

    def _run_joined(self, block: Block) -> StageResult[Rows]:
        """Run a block on the GPU, joined with all others that are waiting for it by then."""
        result: Future[StageResult[Rows]] = Future()
        block.starts  # noqa: B018 - found now, on this thread, rather than while the GPU waits.
        self._waiting_for_gpu.append((block, result))
        with self._slots:
            if not result.done():
                self._run_waiting()
            # If the joined blocks failed, each is tried alone, which finds the one at fault.
            return self._call(LoadedStage.process, block) if result.cancelled() else result.result()

    def _run_waiting(self) -> None:
        waiting = [self._waiting_for_gpu.popleft() for _ in range(len(self._waiting_for_gpu))]
        try:
            joined = self._call(LoadedStage.process, Block.join([block for block, _ in waiting]))
            spans = in_line_order(joined.output)
            first, seconds = 0, joined.seconds / len(waiting)
            for block, result in waiting:
                part = spans[slice(*np.searchsorted(spans.line, [first, first + len(block)]))]
                rows = part.on_lines(part.line - first)
                result.set_result(StageResult(len(block), rows, seconds))
                first += len(block)
        except LineError:
            pass
        finally:
            for _, result in waiting:
                result.cancel()


@contextmanager
def open_runner(
    executor: Executor, stage: Stage, device: str, cores: int, *, fitting: bool = False
) -> Iterator[StageRunner]:
    """Provide a stage's runner: the last build's, unless one of its files has changed since."""
    is_shared = executor.is_shared and stage.spec and not fitting
    key = (stage.spec.text, stage.cwd, device, cores) if is_shared and stage.spec else object()
    with executor.runners_mutex:
        executor.check_open()
        if not ((runner := executor.runners.get(key)) and runner.is_current()):
            runner = StageRunner(StageHandle(stage, device, fitting), cores, executor)
            executor.runners[key] = runner
            executor.cleanup.callback(runner.close)
    try:
        yield runner
    finally:
        if not is_shared:  # What a plugin writes as it ends is part of its fingerprint.
            runner.close()
