"""Bring many sources up to date at once. One that fails does not stop the others."""

import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache

from prep_cli.build.aligned import spanning
from prep_cli.build.cached_source import CachedSource
from prep_cli.build.notes import suggest_kernel
from prep_cli.build.observer import Observer, Summary
from prep_cli.cache.clean import sweep
from prep_cli.cache.manifest import Inputs
from prep_cli.executors.local import LocalExecutor
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.executors.scheduler import Scheduler
from prep_cli.executors.worker import WorkerDiedError
from prep_cli.stages.settings import Settings
from prep_cli.system.threads import ordered_map
from preprocessors.errors import PrepError

_MAX_BUILDS = 16
"""Concurrent builds in this process. Each holds some open files, and all share the GIL."""

_SMALL_SOURCE_BYTES = 8 << 20
"""Up to this size, a source may be one task, which shows no progress until it is done."""

_SECONDS_TO_UNWIND = 3


def run_sources(
    sources: Sequence[CachedSource], scheduler: Scheduler, *, force: bool
) -> Generator[tuple[CachedSource, PrepError | None]]:
    """Yield the sources in order, each once it is done. Leaving early closes their scheduler.

    A pipe has no side file, and is left to the caller.
    """
    executor = scheduler.executor
    blocks_to_fill_cores = executor.cores * CALLS_IN_FLIGHT
    # With room for twice that, a second large source fills in as the first one ends.
    in_flight = WeightedSemaphore(2 * blocks_to_fill_cores)
    total_size = sum(cached.source.size or 0 for cached in sources)
    has_source_per_core = executor.cluster_size is None and len(sources) >= executor.cores

    def run(cached: CachedSource) -> None:
        size = cached.source.size or 0
        if has_source_per_core and size <= _SMALL_SOURCE_BYTES and _can_be_one_task(cached):
            with in_flight.taking(1):
                if _run_as_one_task(cached, scheduler, force).rebuilt:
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
            yield from done
        except BaseException:
            scheduler.close()
            in_flight.wait_until_free()  # Each build removes its temporary file and its lock.
            raise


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
    is_usual = not (cached.reference or settings.side_file)  # A trial has more to reuse.
    return is_usual and all(
        stage.can_inline(settings.device) for stage in settings.pipeline().stages
    )


def _run_as_one_task(cached: CachedSource, scheduler: Scheduler, force: bool) -> Summary:
    """Do as `cached.run` does, in whichever process is free.

    A small source's lock, files and first blocks are most of its work, and all hold the GIL.
    """
    try:
        summary, cached.inputs, log = scheduler.executor.call(
            _run, cached.path, replace(cached.settings, jobs=1), force
        )
    except WorkerDiedError as error:
        for location in cached.locations:
            sweep(location)
        raise PrepError(f"{cached.path}: {error.message}", error.advice) from None
    for message in log.details:
        cached.observer.detail(message)
    for message, topic in log.notes:
        cached.observer.note_once(message, topic)
    cached.summary = summary
    return summary


class _Log(Observer):
    """An observer that keeps a task's messages for the parent process to show."""

    def __init__(self) -> None:
        self.notes: list[tuple[str, str | None]] = []
        self.details: list[str] = []

    def note(self, message: str) -> None:
        self.note_once(message)

    def note_once(self, message: str, topic: str | None = None) -> None:
        self.notes.append((message, topic))

    def detail(self, message: str) -> None:
        self.details.append(message)


def _run(path: str, settings: Settings, force: bool) -> tuple[Summary, Inputs, _Log]:
    cached = CachedSource(path, settings, log := _Log(), scheduler=_one_core_scheduler())
    return cached.run(force=force)[0], cached.inputs, log


@cache
def _one_core_scheduler() -> Scheduler:
    """Return this process's own scheduler, which keeps built-ins loaded from source to source."""
    return Scheduler(LocalExecutor(1), Observer().note, shared=True)
