"""A lane: gets one preprocessor through the lines that it has yet to see, on all cores."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np

from prep_cli.executors.hosts import Host
from prep_cli.stages.adapters import LineError
from prep_cli.stages.file_tracing import FileAccesses
from prep_cli.stages.loaded import StageInfo, StageResult
from prep_cli.stages.stage import Stage
from prep_cli.system.digests import content_digest
from preprocessors.block import Block, Integers


class StageScheduler:
    """Takes up to `width` turns at once, for any builds. All lanes share the count of `turns`."""

    def __init__(
        self,
        stage: Stage,
        host: Host,
        width: int,
        turns: threading.Semaphore,
        note: Callable[[str], None],
    ) -> None:
        self.host = host
        self.token = os.urandom(8)
        """Tells it from an earlier lane of the same spec, whose files have since changed."""
        self.read: list[tuple[str, str | None]] = []
        """Each file that it has read, with its digest at the time. It only grows."""
        self.written: set[str] = set()
        self._seen: set[tuple[str, str | None]] = set()
        self._noting = threading.Lock()
        self._stage = stage
        self._ready: StageInfo | None = None
        self._tell = note
        self._turns = turns
        self._starting = threading.Lock()
        self._failure: BaseException | None = None
        self._width = width
        self._pool: ThreadPoolExecutor | None = None
        self._waiting: deque[tuple[Block, Future[StageResult]]] = deque()
        self._device_busy = threading.Lock()

    def is_current(self) -> bool:
        """Tell whether the files that it has read, other than its own, are as they were."""
        files = {(os.path.join(self._stage.cwd, path), digest) for path, digest in self.read[:]}
        return all(
            os.path.normpath(path) in self.written or content_digest(path) == digest
            for path, digest in files
        )

    def start(self) -> StageInfo:
        """Load the preprocessor, unless that has been done."""
        with self._starting:
            if self._failure:
                raise self._failure
            if self._ready is None:
                try:
                    self._ready = self._load()
                except BaseException as error:
                    self._failure = error
                    raise
            return self._ready

    def process(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, StageResult]]:
        """Yield runs of `lines` with their results, as they are done."""
        if self.start().joins_blocks:
            yield lines, self._call(block, lines)
        else:
            yield from self._in_turns(block, lines)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self.host.close()

    def _load(self) -> StageInfo:
        declared = self._stage.declared_files()
        self._note(FileAccesses([(path, content_digest(path)) for path in declared]))
        ready = self.host.start()
        self._note(ready.accesses)
        if ready.no_gpu:
            self._tell(f"{self._stage.name} runs on the CPU: {ready.no_gpu}")
        if ready.gpu or not self.host.parallel:
            self._width = 1
        self._pool = ThreadPoolExecutor(self._width)
        return ready

    def _note(self, accesses: FileAccesses) -> None:
        with self._noting:
            self.written.update(accesses.written)
            self.read += [each for each in dict.fromkeys(accesses.read) if each not in self._seen]
            self._seen.update(accesses.read)

    def _in_turns(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, StageResult]]:
        """Whatever a turn leaves over is split, so that one block can keep every core busy."""
        assert self._pool

        def turn(share: Integers) -> tuple[Integers, StageResult]:
            with self._turns:
                return share, self._call(block, share)

        running = {self._pool.submit(turn, lines)}
        while running:
            # With a time-out, because `wait` overlooks futures that a shutdown has cancelled.
            wait(running, timeout=0.5, return_when=FIRST_COMPLETED)
            for future in [future for future in running if future.done()]:
                running.remove(future)
                share, piece = future.result()
                rest = share[piece.line_count :]
                turns = -(-len(rest) // piece.line_count)
                if shares := min(turns, self._width - len(running)):
                    running |= {self._pool.submit(turn, s) for s in np.array_split(rest, shares)}
                yield share[: piece.line_count], piece

    def _call(self, block: Block, lines: Integers) -> StageResult:
        assert self._ready
        together = self._ready.joins_blocks
        with LineError.among(lines):
            piece = (self._call_together if together else self.host.process)(block.take(lines))
        self._note(piece.accesses)
        return piece

    def _call_together(self, block: Block) -> StageResult:
        """Whoever gets the GPU next takes along every block that is waiting for it."""
        result: Future[StageResult] = Future()
        block.starts  # noqa: B018 - found now, on this thread, rather than while the GPU waits.
        self._waiting.append((block, result))
        with self._device_busy:
            if not result.done():
                self._run_batch([self._waiting.popleft() for _ in range(len(self._waiting))])
            # If the batch failed, each block is tried alone, which finds whose fault it was.
            return self.host.process(block) if result.cancelled() else result.result()

    def _run_batch(self, batch: list[tuple[Block, Future[StageResult]]]) -> None:
        try:
            whole = self.host.process(Block.join([block for block, _ in batch]))
            self._note(whole.accesses)
            spans = whole.rows[np.argsort(whole.rows.line, kind="stable")]
            first, seconds = 0, whole.seconds / len(batch)
            for block, result in batch:
                own = spans[slice(*np.searchsorted(spans.line, [first, first + len(block)]))]
                result.set_result(
                    StageResult(len(block), own.on_lines(own.line - first), seconds, FileAccesses())
                )
                first += len(block)
        except LineError:
            pass
        finally:
            for _, result in batch:
                result.cancel()
