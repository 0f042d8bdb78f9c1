"""Many sources, brought up to date side by side. One that fails does not stop the others."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager

from prep_cli.build.aligned import spanning
from prep_cli.build.cached_source import CachedSource
from prep_cli.build.whole_source import can_go_whole, run_whole
from prep_cli.executors.executor import Executor
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.sources.source import is_stream, size_of
from prep_cli.system.threads import ordered_map
from preprocessors.errors import PrepError

_BUILDS_HERE = 16
"""At once. Each holds some open files, and all share this process's GIL."""

_SECONDS_TO_UNWIND = 3


def run_sources(
    sources: Sequence[CachedSource], executor: Executor, *, force: bool
) -> Generator[tuple[CachedSource, PrepError | None]]:
    """Yield the sources in order, each once it is done. Leaving early closes their executor.

    A pipe has no side file, and is left to the caller.
    """
    cores = executor.cores(None)
    full = cores * CALLS_IN_FLIGHT
    room = WeightedSemaphore(
        2 * full
    )  # A second large source fills the gaps as the first one ends.
    spreads = executor.workers is None and len(sources) >= cores

    def run(each: CachedSource) -> None:
        size = size_of(each.source) or 0
        if spreads and can_go_whole(each, size):
            with room.taken(1):
                if run_whole(each, executor, force=force).rebuilt:
                    each.observer.begin(each.source, size)
            each.observer.advance(size)
            return
        blocks = max(min(full, 1 + (size >> 20)), room.size // _BUILDS_HERE)
        # Two that are aligned to one source would both want its lock.
        with room.taken(room.size if each.reference else blocks):
            if not (executor.closed or each.run(force=force)[0].rebuilt):
                each.observer.advance(size)

    def attempt(each: CachedSource) -> tuple[CachedSource, PrepError | None]:
        try:
            if not is_stream(each.source):
                run(each)
        except PrepError as error:
            return each, error
        return each, None

    sources[0].observer.prepare()
    with spanning(sources), closing(ordered_map(attempt, sources, room.size)) as done:
        try:
            yield from done
        except BaseException:
            executor.close()
            room.wait_until_empty()  # Each build removes its temporary file and its lock.
            raise


class WeightedSemaphore:
    """Bounds the blocks that all builds together have in flight, and with that the memory."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = size
        self._changed = threading.Condition()

    @contextmanager
    def taken(self, blocks: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= blocks)
            self._free -= blocks
        try:
            yield
        finally:
            with self._changed:
                self._free += blocks
                self._changed.notify_all()

    def wait_until_empty(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._free == self.size, _SECONDS_TO_UNWIND)
