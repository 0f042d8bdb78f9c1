"""Around a build: choose where to save, take the lock, and find the old side files."""

import errno
import os
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, suppress

from prep_cli.build.errors import in_the_way
from prep_cli.build.observer import Observer, Summary
from prep_cli.cache.freshness import Verdict, openable
from prep_cli.cache.locations import Place, beside, in_user_cache, places
from prep_cli.cache.manifest import Inputs
from prep_cli.cache.side_file import NumberedBlock, SideFile, UnusableError
from prep_cli.cache.writer import Draft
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
        leader: SideFile | None,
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
        self._leader = leader

    def run(self, verdict: Verdict, look_again: Callable[[], Verdict]) -> Verdict:
        """Write the side file, unless someone else has done so by the time the lock is ours."""

        def wait(draft: Draft) -> bool:
            note = f"{self._source}: waiting for another prep that is writing its side file"
            draft.acquire(lambda: self._observer.note(note))
            return True

        with ExitStack() as stack:
            draft = self._draft(verdict, wait, stack)
            assert draft
            if not self._force and (verdict := look_again()).side:
                return verdict
            self._explain(verdict)
            for _ in self._build(draft, emit=False):
                pass
            side = SideFile(draft.place.path)
            return Verdict.fresh(draft.place, side, self._source, self._pipeline)

    def stream(self, verdict: Verdict | None) -> Generator[NumberedBlock]:
        """Yield the blocks, and save them if there is a `verdict` and nobody else is at it."""
        with ExitStack() as stack:
            draft = None
            if verdict:
                try:
                    draft = self._draft(verdict, Draft.try_acquire, stack)
                except _NowhereError as error:
                    self._observer.note(f"{error.message}; not saving")
                self._explain(verdict)
            yield from self._build(draft, emit=True, reuse=verdict is not None)

    def _build(
        self, draft: Draft | None, emit: bool, reuse: bool = True
    ) -> Generator[NumberedBlock]:
        began = time.perf_counter()
        earlier = places(self._source, self._settings.side_file)
        old = openable(earlier) if reuse and not self._force else None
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
                draft,
                executor,
                self._leader,
            )
            yield from build.blocks(old, emit=emit)
        if draft and build.saved and not (draft.place.is_fallback or self._settings.side_file):
            with suppress(OSError):  # Readers would come to this older one first.
                os.unlink(in_user_cache(self._source, draft.place.format).path)
        self.inputs = build.inputs
        self.summary = Summary(
            source=self._source,
            side_file=draft.place.path if draft and build.saved else None,
            lines=build.lines,
            processed=build.processed,
            seconds=time.perf_counter() - began,
            rebuilt=True,
            device=build.gpu or "cpu",
            workers=executor.workers,
        ).counting(build.totals, build.encoder, aligned=self._leader is not None)

    def _draft(
        self, verdict: Verdict, acquire: Callable[[Draft], bool], stack: ExitStack
    ) -> Draft | None:
        format = verdict.place.format
        if verdict.state == "foreign":  # An older script's pickle does not choose the format.
            format = self._settings.format or "msgpack"
        if self._settings.side_file:
            choices = [verdict.place]
        else:
            choices = [beside(self._source, format), in_user_cache(self._source, format)]
        for place in choices:
            draft = stack.enter_context(Draft(place))
            with writing(place.path):
                try:
                    if place.is_fallback:
                        os.makedirs(place.folder, mode=0o700, exist_ok=True)
                    self._check_replaceable(place)
                    locked = acquire(draft)
                except OSError as error:
                    if self._settings.side_file or error.errno not in _NOT_HERE:
                        raise
                    continue
            if place.is_fallback:
                self._observer.note(f"{choices[0].path} cannot be written; using {place.path}")
            if not locked:
                self._observer.detail(f"{self._source}: not saving, as another prep is doing so")
            return draft if locked else None
        raise _NowhereError(
            f"{choices[0].path} cannot be written, nor can {choices[-1].folder}",
            "Name a --side-file, or set XDG_CACHE_HOME to a folder of your own.",
        )

    def _check_replaceable(self, place: Place) -> None:
        """Raise now what would otherwise be raised by the rename, after all the work."""
        if os.path.islink(place.path) and not self._settings.side_file:
            raise _NowhereError(
                f"{place.path}: is a symbolic link, and prep does not write through one",
                "Remove it, or name its target with --side-file.",
            )
        try:
            os.stat(place.path)  # Not `exists`, which would pass over a name that is too long.
        except FileNotFoundError:
            return
        if is_guarded(place.path) or not os.access(place.path, os.R_OK):
            raise PermissionError(errno.EPERM, "it belongs to someone else")
        if not os.path.isfile(place.path):
            raise PrepError(f"{place.path}: is not a regular file", "Name another --side-file.")
        if not self._force:
            try:
                SideFile(place.path).close()
            except UnusableError as error:
                if not (verdict := Verdict.unusable(place, error)).is_ours:
                    raise in_the_way(self._source, verdict, self._settings) from None

    def _explain(self, verdict: Verdict) -> None:
        if verdict.state == "damaged":
            self._observer.note(f"{verdict.place.path}: {verdict.reasons[0]}; repairing it")
        elif not (verdict.is_ours or self._force):
            self._observer.note(f"{verdict.place.path}: {verdict.reasons[0]}; leaving it alone")
        elif verdict.header and verdict.header.recipe.aligned_to and not self._leader:
            first = verdict.header.recipe.aligned_to
            self._observer.note(f"{self._source}: no longer takes its numbers from {first}")
        else:
            for reason in ["--force was given"] if self._force else verdict.reasons:
                self._observer.detail(f"{self._source}: {reason}")
