"""Bring many sources up to date at once. One that fails does not stop the others."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from prep_cli.build.aligned import spanning
from prep_cli.build.cached_source import CachedSource
from prep_cli.build.notes import suggest_kernel
from prep_cli.build.observer import Summary
from prep_cli.build.shared_storage import run_on_worker
from prep_cli.build.source_task import call_on_sources
from prep_cli.cache.clean import sweep
from prep_cli.cache.manifest import Inputs
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.executors.scheduler import Scheduler
from prep_cli.executors.worker import WorkerDiedError
from prep_cli.system.threads import ordered_map
from prep_cli.system.urls import StorageError, is_url
from preprocessors.errors import PrepError

_MAX_BUILDS = 16
"""Concurrent builds in this process. Each holds some open files, and all share the GIL."""

_SMALL_SOURCE_BYTES = 8 << 20
"""Up to this size, a source may be one task, which shows no progress until it is done."""

_SECONDS_TO_UNWIND = 3
_MAX_STORAGE_ERRORS_IN_A_ROW = 5


def run_sources(
    sources: Sequence[CachedSource], scheduler: Scheduler, *, force: bool
) -> Generator[tuple[CachedSource, PrepError | None]]:
    """Yield the sources in order, each once it is done. Leaving early closes their scheduler.

    A pipe has no side file, and is left to the caller.
    """
    is_fresh = [False] * len(sources)
    if scheduler.executor.is_cluster and not force:  # If all are, there is no need to connect.
        is_fresh = list(ordered_map(_run_if_fresh, sources, _MAX_BUILDS))
    stale = [cached for cached, fresh in zip(sources, is_fresh, strict=True) if not fresh]
    with closing(_run_all(stale, scheduler, force)) as done:
        for cached, fresh in zip(sources, is_fresh, strict=True):
            yield (cached, None) if fresh else next(done)
        if stale:
            next(done, None)


def _run_if_fresh(cached: CachedSource) -> bool:
    with suppress(PrepError):  # Running it will report that.
        return bool(cached.run_if_fresh().side_file)
    return False


def _run_all(
    sources: Sequence[CachedSource], scheduler: Scheduler, force: bool
) -> Generator[tuple[CachedSource, PrepError | None]]:
    executor = scheduler.executor
    blocks_to_fill_cores = executor.cores * CALLS_IN_FLIGHT
    # With room for twice that, a second large source fills in as the first one ends.
    in_flight = WeightedSemaphore(2 * blocks_to_fill_cores)
    total_size = sum(cached.source.size or 0 for cached in sources)
    has_source_per_core = not executor.is_cluster and len(sources) >= executor.cores

    def run(cached: CachedSource) -> None:
        size = cached.source.size or 0
        is_small = has_source_per_core and size <= _SMALL_SOURCE_BYTES
        if cached.is_on_shared_storage or (is_small and _can_be_one_task(cached)):
            run_whole = run_on_worker if cached.is_on_shared_storage else _run_as_one_task
            with in_flight.taking(1):
                if run_whole(cached, force=force).rebuilt:
                    cached.observer.begin(cached.path, size)
                    suggest_kernel(cached.observer, cached.settings.pipeline(), total_size)
            cached.observer.advance(size)
            return
        blocks = max(min(blocks_to_fill_cores, 1 + (size >> 20)), in_flight.size // _MAX_BUILDS)
        # Two that are aligned to one source would both want its lock.
        with in_flight.taking(in_flight.size if cached.reference else blocks):
            if not (scheduler.closed or cached.run(force=force)[0].rebuilt):
                cached.observer.advance(size)

    def attempt(cached: CachedSource) -> tuple[CachedSource, PrepError | None]:
        try:
            if not cached.source.is_stream:
                run(cached)
        except PrepError as error:
            return cached, error
        return cached, None

    sources[0].observer.prepare()
    with spanning(sources), closing(ordered_map(attempt, sources, in_flight.size)) as done:
        try:
            yield from _until_outage(done)
        except BaseException:
            scheduler.close()
            in_flight.wait_until_free()  # Each build removes its temporary file and its lock.
            raise


def _until_outage(
    done: Iterator[tuple[CachedSource, PrepError | None]],
) -> Iterator[tuple[CachedSource, PrepError | None]]:
    """Pass the sources on, but raise once a store seems to be down, as all the rest would fail."""
    in_a_row = 0
    for cached, error in done:
        in_a_row = in_a_row + 1 if isinstance(error, StorageError) else 0
        if error and in_a_row == _MAX_STORAGE_ERRORS_IN_A_ROW:
            message = f"{error.message}; stopping, as {in_a_row} sources in a row have failed so"
            raise StorageError(message, error.advice)
        yield cached, error


class WeightedSemaphore:
    """A bound on the blocks that all builds together have in flight, and so on their memory."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._free = size
        self._changed = threading.Condition()

    @contextmanager
    def taking(self, blocks: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= blocks)
            self._free -= blocks
        try:
            yield
        finally:
            with self._changed:
                self._free += blocks
                self._changed.notify_all()

    def wait_until_free(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._free == self.size, _SECONDS_TO_UNWIND)


def _can_be_one_task(cached: CachedSource) -> bool:
    settings = cached.settings
    # A trial has more to reuse, and threads wait for a network as well as processes do.
    is_remote = is_url(cached.path) or is_url(settings.cache_dir or "")
    return not (cached.reference or settings.side_file or is_remote) and all(
        stage.can_inline(settings.device) for stage in settings.pipeline().stages
    )


def _run_as_one_task(cached: CachedSource, *, force: bool) -> Summary:
    """Do as `cached.run` does, in whichever process is free.

    A small source's lock, files and first blocks are most of its work, and all hold the GIL.
    """
    try:
        summary, cached.inputs = call_on_sources(partial(_run, force), [cached])
    except WorkerDiedError as error:
        for location in cached.locations:
            sweep(location)
        raise PrepError(f"{cached.path}: {error.message}", error.advice) from None
    cached.summary = summary
    return summary


def _run(force: bool, sources: list[CachedSource]) -> tuple[Summary, Inputs]:
    return sources[0].run(force=force)[0], sources[0].inputs
