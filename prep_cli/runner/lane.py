"""A lane: gets one preprocessor through the lines that it has yet to see, on all cores."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np

from prep_cli.pipeline.watch import Accesses
from prep_cli.runner.engine import Piece, Ready
from prep_cli.runner.hosts import Host
from prep_cli.runner.observer import Observer
from prep_cli.runner.roles import LineError
from prep_cli.runner.tracker import Tracker
from preprocessors.block import Block, Integers


class Lane:
    """`cores` is shared between lanes, so that no more than `jobs` of them run at once."""

    def __init__(
        self,
        host: Host,
        tracker: Tracker,
        jobs: int,
        cores: threading.Semaphore,
        observer: Observer,
    ) -> None:
        self.tracker = tracker
        self.ready: Ready | None = None
        self.host = host
        self._observer = observer
        self._jobs = jobs
        self._cores = cores
        self._starting = threading.Lock()
        self._failure: BaseException | None = None
        self._width = 1
        self._pool: ThreadPoolExecutor | None = None
        self._waiting: deque[tuple[Block, Future[Piece]]] = deque()
        self._device_busy = threading.Lock()

    def start(self) -> Ready:
        """Load the preprocessor, unless that has been done."""
        with self._starting:
            if self._failure:
                raise self._failure
            if self.ready is None:
                try:
                    self.ready = self._load()
                except BaseException as error:
                    self._failure = error
                    raise
            return self.ready

    def process(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, Piece]]:
        """Yield runs of `lines` with their results, as they are done."""
        if self.start().joins_blocks:
            yield lines, self._call(block, lines)
        else:
            yield from self._in_turns(block, lines)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
        self.host.close()

    def _load(self) -> Ready:
        self.tracker.note_declared()
        ready = self.host.start()
        self.tracker.stamp.kind, self.tracker.stamp.ids = ready.kind, ready.ids
        self.tracker.note(ready.accesses)
        self.tracker.note_revision(ready.revision)
        if ready.no_gpu:
            self._observer.note(f"{self.tracker.stamp.name} runs on the CPU: {ready.no_gpu}")
        self._width = self._jobs if self.host.parallel and not ready.gpu else 1
        self._pool = ThreadPoolExecutor(self._width)
        return ready

    def _in_turns(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, Piece]]:
        """Whatever a turn leaves over is split, so that one block can keep every core busy."""
        assert self._pool

        def turn(share: Integers) -> tuple[Integers, Piece]:
            with self._cores:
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

    def _call(self, block: Block, lines: Integers) -> Piece:
        assert self.ready
        together = self.ready.joins_blocks
        with LineError.among(lines):
            piece = (self._call_together if together else self.host.process)(block.take(lines))
        self.tracker.note(piece.accesses, piece.seconds)
        return piece

    def _call_together(self, block: Block) -> Piece:
        """Whoever gets the GPU next takes along every block that is waiting for it."""
        result: Future[Piece] = Future()
        block.starts  # noqa: B018 - found now, on this thread, rather than while the GPU waits.
        self._waiting.append((block, result))
        with self._device_busy:
            if not result.done():
                self._run_batch([self._waiting.popleft() for _ in range(len(self._waiting))])
            # If the batch failed, each block is tried alone, which finds whose fault it was.
            return self.host.process(block) if result.cancelled() else result.result()

    def _run_batch(self, batch: list[tuple[Block, Future[Piece]]]) -> None:
        try:
            whole = self.host.process(Block.join([block for block, _ in batch]))
            self.tracker.note(whole.accesses)
            spans = whole.rows[np.argsort(whole.rows.line, kind="stable")]
            first, seconds = 0, whole.seconds / len(batch)
            for block, result in batch:
                own = spans[slice(*np.searchsorted(spans.line, [first, first + len(block)]))]
                result.set_result(
                    Piece(len(block), own.on_lines(own.line - first), seconds, Accesses())
                )
                first += len(block)
        except LineError:
            pass
        finally:
            for _, result in batch:
                result.cancel()
