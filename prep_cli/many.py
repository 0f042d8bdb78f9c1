"""Many sources, brought up to date side by side. One that fails does not stop the others."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager

from prep_cli.cache.freshness import Verdict
from prep_cli.cached_source import CachedSource
from prep_cli.parallel import spanning
from prep_cli.runner.executor import Executor
from prep_cli.source.files import is_stream, size_of
from prep_cli.system.crew import CALLS_IN_FLIGHT
from prep_cli.system.threads import ordered_map
from preprocessors.errors import PrepError

_AT_ONCE = 16
"""Each holds some open files, and all share this process's GIL."""

_SECONDS_TO_UNWIND = 3

Outcome = Verdict | PrepError | None
"""None is for a pipe, which has no side file and is left to the caller."""


def run_each(
    sources: Sequence[CachedSource], executor: Executor, *, force: bool
) -> Generator[tuple[CachedSource, Outcome]]:
    """Yield the sources in order, each once it is done. Leaving early closes their executor."""
    full = executor.cores(None) * CALLS_IN_FLIGHT
    room = _Room(2 * full)  # A second large source fills the gaps as the first one ends.

    def run(each: CachedSource) -> tuple[CachedSource, Outcome]:
        size = size_of(each.source) or 0
        if is_stream(each.source):
            return each, None
        # Two that are aligned to one source would both want its lock.
        with room.taken(room.size if each.leader else min(full, 1 + (size >> 20))):
            if executor.closed:
                return each, None
            try:
                summary, verdict = each.run(force=force)
            except PrepError as error:
                each.observer.advance(size)
                return each, error
        each.observer.advance(0 if summary.rebuilt else size)
        return each, verdict

    done = ordered_map(run, sources, min(room.size, _AT_ONCE))
    with spanning(sources), closing(done):
        try:
            yield from done
        except BaseException:
            executor.close()
            room.wait_until_empty()  # Each build removes its temporary file and its lock.
            raise


class _Room:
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
