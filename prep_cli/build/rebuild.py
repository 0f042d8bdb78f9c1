"""Around a build: choose where to save, take the lock, and find the old side files."""

import errno
import os
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, suppress

from prep_cli.build.errors import in_the_way
from prep_cli.build.observer import Observer, Summary
from prep_cli.cache.freshness import CacheStatus, open_existing
from prep_cli.cache.locations import Location, beside, in_user_cache, locations
from prep_cli.cache.manifest import Inputs
from prep_cli.cache.side_file import NumberedBlock, SideFile, UnusableError
from prep_cli.cache.writer import SideFileWriter
from prep_cli.executors.executor import Executor
from prep_cli.sources.source import size_of
from prep_cli.stages.settings import Pipeline, Settings
from prep_cli.system.atomic import writing
from prep_cli.system.permissions import is_guarded
from preprocessors.errors import PrepError

_NOT_HERE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG)


class _NowhereError(PrepError):
    """There is no place to save a side file."""


class Rebuild:
    def __init__(
        self,
        source: str,
        pipeline: Pipeline,
        settings: Settings,
        observer: Observer,
        executor: AbstractContextManager[Executor],
        force: bool,
        reference: SideFile | None,
    ) -> None:
        self.summary: Summary | None = None
        """Set once a build has run to its end."""
        self.inputs: Inputs = {}
        self._source = source
        self._pipeline = pipeline
        self._settings = settings
        self._observer = observer
        self._executor = executor
        self._force = force
        self._reference = reference

    def run(self, status: CacheStatus, look_again: Callable[[], CacheStatus]) -> CacheStatus:
        """Write the side file, unless someone else has done so by the time the lock is ours."""

        def wait(writer: SideFileWriter) -> bool:
            note = f"{self._source}: waiting for another prep that is writing its side file"
            writer.acquire(lambda: self._observer.note(note))
            return True

        with ExitStack() as stack:
            writer = self._writer(status, wait, stack)
            assert writer
            if not self._force and (status := look_again()).side_file:
                return status
            self._explain(status)
            for _ in self._build(writer, emit=False):
                pass
            side_file = SideFile(writer.location.path)
            return CacheStatus.fresh(writer.location, side_file, self._source, self._pipeline)

    def stream(self, status: CacheStatus | None) -> Generator[NumberedBlock]:
        """Yield the blocks, and save them if there is a `status` and nobody else is at it."""
        with ExitStack() as stack:
            writer = None
            if status:
                try:
                    writer = self._writer(status, SideFileWriter.try_acquire, stack)
                except _NowhereError as error:
                    self._observer.note(f"{error.message}; not saving")
                self._explain(status)
            yield from self._build(writer, emit=True, reuse=status is not None)

    def _build(
        self, writer: SideFileWriter | None, emit: bool, reuse: bool = True
    ) -> Generator[NumberedBlock]:
        began = time.perf_counter()
        earlier = locations(self._source, self._settings.side_file)
        old = open_existing(earlier) if reuse and not self._force else None
        expected = 0 if old else size_of(self._source) or 0
        with self._executor as executor:
            executor.expect(expected, "prep_cli.build.block")
            # Only now, so that the workers import numpy at the same time.
            from prep_cli.build.build import Build

            build = Build(
                self._source,
                self._pipeline,
                self._settings,
                self._observer,
                writer,
                executor,
                self._reference,
            )
            yield from build.blocks(old, emit=emit)
        if writer and build.saved and not (writer.location.is_fallback or self._settings.side_file):
            with suppress(OSError):  # Readers would come to this older one first.
                os.unlink(in_user_cache(self._source, writer.location.format).path)
        self.inputs = build.inputs
        self.summary = Summary(
            source=self._source,
            side_file=writer.location.path if writer and build.saved else None,
            lines=build.lines,
            processed=build.processed,
            seconds=time.perf_counter() - began,
            rebuilt=True,
            device=build.gpu or "cpu",
            workers=executor.workers,
        ).counting(build.totals, build.encoder, aligned=self._reference is not None)

    def _writer(
        self, status: CacheStatus, acquire: Callable[[SideFileWriter], bool], stack: ExitStack
    ) -> SideFileWriter | None:
        format = status.location.format
        if status.state == "foreign":  # An older script's pickle does not choose the format.
            format = self._settings.format or "msgpack"
        if self._settings.side_file:
            choices = [status.location]
        else:
            choices = [beside(self._source, format), in_user_cache(self._source, format)]
        for location in choices:
            writer = stack.enter_context(SideFileWriter(location))
            with writing(location.path):
                try:
                    if location.is_fallback:
                        os.makedirs(location.folder, mode=0o700, exist_ok=True)
                    self._check_replaceable(location)
                    locked = acquire(writer)
                except OSError as error:
                    if self._settings.side_file or error.errno not in _NOT_HERE:
                        raise
                    continue
            if location.is_fallback:
                self._observer.note(f"{choices[0].path} cannot be written; using {location.path}")
            if not locked:
                self._observer.detail(f"{self._source}: not saving, as another prep is doing so")
            return writer if locked else None
        raise _NowhereError(
            f"{choices[0].path} cannot be written, nor can {choices[-1].folder}",
            "Name a --side-file, or set XDG_CACHE_HOME to a folder of your own.",
        )

    def _check_replaceable(self, location: Location) -> None:
        """Raise now what would otherwise be raised by the rename, after all the work."""
        if os.path.islink(location.path) and not self._settings.side_file:
            raise _NowhereError(
                f"{location.path}: is a symbolic link, and prep does not write through one",
                "Remove it, or name its target with --side-file.",
            )
        try:
            os.stat(location.path)  # Not `exists`, which would pass over a name that is too long.
        except FileNotFoundError:
            return
        if is_guarded(location.path) or not os.access(location.path, os.R_OK):
            raise PermissionError(errno.EPERM, "it belongs to someone else")
        if not os.path.isfile(location.path):
            raise PrepError(f"{location.path}: is not a regular file", "Name another --side-file.")
        if not self._force:
            try:
                SideFile(location.path).close()
            except UnusableError as error:
                if not (status := CacheStatus.unusable(location, error)).is_ours:
                    raise in_the_way(self._source, status, self._settings) from None

    def _explain(self, status: CacheStatus) -> None:
        if status.state == "damaged":
            self._observer.note(f"{status.location.path}: {status.reasons[0]}; repairing it")
        elif not (status.is_ours or self._force):
            self._observer.note(f"{status.location.path}: {status.reasons[0]}; leaving it alone")
        elif status.header and status.header.config.aligned_to and not self._reference:
            first = status.header.config.aligned_to
            self._observer.note(f"{self._source}: no longer takes its numbers from {first}")
        else:
            for reason in ["--force was given"] if self._force else status.reasons:
                self._observer.detail(f"{self._source}: {reason}")
