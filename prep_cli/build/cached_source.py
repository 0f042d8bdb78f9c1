"""A source with its side files. The choice between reading and building is made here."""

import os
import time
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from prep_cli.build import notes
from prep_cli.build.errors import check_cache_options, needs_ids, not_fresh, wanted_config
from prep_cli.build.observer import Observer, Summary
from prep_cli.build.reading import read_with_progress
from prep_cli.cache.freshness import (
    CacheStatus,
    FreshnessChecker,
    latest_formats,
    open_existing,
)
from prep_cli.cache.history import Receipts
from prep_cli.cache.locations import locations, trials
from prep_cli.cache.maintenance import maintain
from prep_cli.cache.manifest import Inputs, Manifest
from prep_cli.cache.recorded import recorded_config, store_for
from prep_cli.cache.side_file import NumberedBlock, Render, Rendered, SideFile, UnusableError
from prep_cli.masking.placeholders import NONE
from prep_cli.sources.files import STDIN, is_stream, pipe_error
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.settings import PipelineConfig, ResolvedPipeline, Settings
from prep_cli.system.paths import absolute, same_file
from prep_cli.system.urls import is_url
from preprocessors.errors import NotCachedError, PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.cache.writer import SideFileWriter
    from prep_cli.executors.scheduler import Scheduler


class CachedSource:
    """A source, its settings and its side files. `run` builds one; `open` and `stream` read it."""

    def __init__(
        self,
        path: str,
        settings: Settings,
        observer: Observer,
        reference: "CachedSource | None" = None,
        scheduler: "Scheduler | None" = None,
    ) -> None:
        self.path = path
        settings = settings.for_source(path)
        self.source = settings.source(path)
        self.settings = replace(settings, reference=reference.path if reference else None)
        self.observer = observer
        self.reference = reference
        """In a parallel corpus, the first source, whose numbers this one's placeholders take."""
        self.scheduler = scheduler
        """The scheduler that it shares with other sources, if any."""
        self.reusable = locations(path, settings)
        """Where a build looks for earlier results, in any format."""
        self.locations = (
            locations(path, settings, settings.format) if settings.format else self.reusable
        )
        self.summary: Summary | None = None
        """Set by a run, and when a stream has regenerated its records to the end."""
        self.inputs: Inputs = {}
        """What the last run, or stream that reached its end, depended on."""
        self.manifest: Manifest | None = None
        """Of the records that were last served, or built to their end."""
        self.is_outdated = False
        """Whether a built-in's older version made the records that were last served."""
        self.is_stale = False
        """Whether the records that were last served may differ from the side file's."""
        self.filtered: SideFile | None = None
        """After `SourceSet.apply_filters`, the side file to serve, with its `drops`."""
        self.filtered_sides: list[tuple[str, SideFile]] = []
        """Then also the path and side file of each side that took part, or else its own."""
        named = (
            found.path
            for found in self.locations
            if settings.side_file or os.path.exists(found.path)
        )
        if any(same_file(path, side_file) for side_file in named):
            raise UsageError(f"{path}: the side file is the source itself", "Name another one.")
        if reference and same_file(path, reference.path):
            raise UsageError(f"{path} cannot be aligned to itself", "Name its translation.")

    @classmethod
    def configured(
        cls,
        path: str,
        config_file: ConfigFile,
        given: Mapping[str, Any],
        observer: Observer,
        first: str | None = None,
    ) -> "CachedSource":
        """Return a source with its settings, aligned to `first` or as the configuration says."""
        given = {"sides": config_file.sides_of(path), **given}
        reference, settings = None, config_file.settings_for(path, given)
        if not settings.aligned_fields and (first := first or config_file.reference_of(path)):
            shared = {name: value for name, value in given.items() if name != "side_file"}
            if os.path.isabs(path) and not is_stream(first):
                first = absolute(first)
            reference = cls(first, config_file.settings_for(first, shared), observer)
        return cls(path, settings, observer, reference)

    def changed(self, **changes: Any) -> "CachedSource":
        """Return the same source with other settings."""
        settings = replace(self.settings, **changes)
        return CachedSource(self.path, settings, self.observer, self.reference, self.scheduler)

    def status(self, *, verify: bool) -> CacheStatus:
        """Tell whether a reader would find a fresh side file, and if not, why."""
        self.require_file()
        reference = self.reference.status(verify=False).side_file if self.reference else None
        return self._check_for_reading(reference, check_blocks=True, use_stat_cache=not verify)

    def run(self, *, force: bool, reference: SideFile | None = None) -> tuple[Summary, SideFile]:
        """Bring the side file up to date with the pipeline given, or else the default.

        `reference` is the reference's side file, if the caller has a fresh one.
        """
        began, pipeline = time.perf_counter(), self._pipeline_to_run()
        if self.reference and not reference:
            reference = self.reference.run(force=False)[1]

        def check() -> CacheStatus:
            status = self._check_for_run(pipeline, reference, check_blocks=not force)
            if force and status.side_file:
                status.side_file.close()
            return replace(status, side_file=None) if force else status

        status, self.summary = check(), None
        if not status.side_file:
            with self._open_writer(status, force=force, wait=True) as writer:
                assert writer
                # Another prep may have built it while this one waited for the lock.
                if force or not (status := check()).side_file:
                    notes.explain_rebuild(self.observer, self.path, self.settings, status, force)
                    list(self._build(pipeline, writer, reference, reuse=not force, streaming=False))
                    built = SideFile(writer.location.path)
                    if is_url(built.path):
                        built.mark_verified()
                    status = CacheStatus.fresh(writer.location, built, self.path, pipeline)
        return self._finish_run(status, began)

    def run_if_fresh(self) -> CacheStatus:
        """Do as `run` if there is nothing to build, and return what the check has found."""
        began, pipeline = time.perf_counter(), self._pipeline_to_run()
        theirs = self.reference.run_if_fresh() if self.reference else None
        if theirs and not theirs.side_file:
            return theirs
        reference = theirs.side_file if theirs else None
        status = self._check_for_run(pipeline, reference, check_blocks=True)
        self.summary = None
        if status.side_file:
            self._finish_run(status, began)
        return status

    def open(
        self,
        *,
        cached: bool = False,
        force: bool = False,
        check_blocks: bool = False,
        older_versions: bool = False,
    ) -> SideFile:
        """Return a fresh side file, building it if a stream with these options would."""
        self.require_file()
        reference = self._open_reference(cached, older_versions)
        status = self._check_for_reading(
            reference, cached, older_versions, check_blocks=check_blocks
        )
        if status.side_file and not force:
            return self._serve(status)
        self._require_rebuildable(status, cached)
        return self.run(force=force, reference=reference)[1]

    def open_for_restoring(self) -> SideFile:
        """Return the side file as it is, whatever has become of the source or the pipeline."""
        self.require_file()
        status = self._check_for_reading(None, cached=True, alignment="any")
        self.is_stale = not status.side_file
        if status.side_file:
            return self._serve(status, warn=False)
        if status.state == "missing":
            raise NotCachedError(f"{self.path} has no side file")
        side_file = SideFile(status.location.path)
        side_file.attach_source(self.path)
        return side_file

    @property
    def receipts(self) -> Receipts:
        return Receipts(self.reusable[-1].path)

    def stream(
        self,
        render: Render[Rendered],
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        older_versions: bool = False,
        show_progress: bool = False,
    ) -> Generator[Rendered]:
        """Yield the blocks from a fresh side file, or else as they are regenerated and saved.

        Regenerating always shows its progress, and reading does so with `show_progress`.
        """
        check_cache_options(cached=cached, cache=cache, force=force)
        observer = self.observer if show_progress else Observer()
        read = partial(read_with_progress, self.path, render, observer, self.settings.cores)
        if self.filtered:
            yield from read(self.filtered)
            return
        if cached:
            self.require_file()
        else:
            self.source.check_readable()
        reference = self._open_reference(cached, older_versions)
        if not cache or self.source.is_stream:
            yield from self._regenerate(render, reference, None, force)
            return

        status, next_line = self._check_for_reading(reference, cached, older_versions), 1
        if status.side_file and not force:
            side_file = self._serve(status)
            try:
                for index, block in enumerate(read(side_file), 1):
                    yield block
                    next_line = side_file.first_lines[index]
                return
            except UnusableError as error:
                side_file.close()
                status = CacheStatus.unusable(status.location, error)
        self._require_rebuildable(status, cached)
        yield from self._regenerate(render, reference, status, force, next_line)

    def use_scheduler(self) -> "AbstractContextManager[Scheduler]":
        """Provide the shared scheduler, or else a new one for this machine."""
        from prep_cli.executors.local import LocalExecutor
        from prep_cli.executors.scheduler import Scheduler

        if self.scheduler:
            return nullcontext(self.scheduler)
        return Scheduler(LocalExecutor(self.settings.cores), self.observer.note)

    @property
    def is_on_shared_storage(self) -> bool:
        """Whether a cluster's workers are to read and write its files."""
        executor = self.scheduler.executor if self.scheduler else None
        return bool(executor and executor.shares_storage) and not self.source.is_stream

    def require_file(self) -> None:
        if self.source.is_stream:
            raise UsageError(
                f"{self.path} can be read only once, so it has no side file",
                "Use `prep stream` without --cached, or save it to a file first.",
            )

    def originals(self) -> list[str]:
        """Return the files whose permissions say who may read its original text."""
        if self.path == STDIN:
            return ["/dev/stdin"]
        return [self.path] if self.source.exists else [found.path for found in self.locations]

    def config(self, *, cache: bool = True) -> PipelineConfig:
        """Return the settings of the records that a reader gets: as given, or else as recorded."""
        is_recorded = cache and not self.settings.names_pipeline
        return self.settings.over(self.recorded() if is_recorded else PipelineConfig())

    def recorded(self) -> PipelineConfig:
        return recorded_config(self.locations)

    def store(self) -> str:
        """Return what its next side file keeps: "text" or "spans"."""
        return store_for(self.settings, self.locations)

    def current_manifest(self) -> Manifest | None:
        """Return that of the records last served, or of a side file that another process built."""
        if self.summary and self.summary.side_file and not self.manifest:
            with closing(SideFile(self.summary.side_file)) as side_file:
                self.manifest = side_file.manifest
        return None if self.source.is_stream else self.manifest

    def dropped(self) -> Mapping[str, int] | None:
        """Return how many records each filter has dropped, once they have all been read."""
        if self.filtered and self.filtered.drops:
            return self.filtered.drops.counts
        if self.summary:
            return self.summary.dropped
        return self.manifest.count_dropped(self.manifest.totals) if self.manifest else None

    def is_unmasked(self) -> bool:
        """Tell whether its records' text is known to have no placeholders."""
        if self.settings.names_pipeline:
            return not self.settings.pipeline().may_mask
        return self.config().placeholder == NONE

    def _pipeline_to_run(self) -> ResolvedPipeline:
        self.require_file()
        self.source.check_readable()
        pipeline = self.settings.pipeline()
        if stage := pipeline.stage_with_pipe:
            raise pipe_error(f"{stage.name}: {stage.pipe}")
        return pipeline

    def _check_for_run(
        self, pipeline: ResolvedPipeline, reference: SideFile | None, *, check_blocks: bool
    ) -> CacheStatus:
        checker = FreshnessChecker(
            self.source, self.settings, pipeline, reference, check_blocks=check_blocks
        )
        return checker.best_for_run(self.locations)

    def _finish_run(self, status: CacheStatus, began: float) -> tuple[Summary, SideFile]:
        side_file = self._serve(status)
        maintain(status, self.path, is_named=bool(self.settings.side_file))
        manifest = side_file.manifest
        unchanged = Summary(self.path, status.location.path, manifest.lines, 0, 0, False, "cpu")
        summary = self.summary or unchanged.with_totals(manifest.totals, manifest)
        self.summary = replace(summary, seconds=time.perf_counter() - began)
        return self.summary, side_file

    def _check_for_reading(
        self,
        reference: SideFile | None,
        cached: bool = False,
        older_versions: bool = False,
        **options: Any,
    ) -> CacheStatus:
        """Find the best side file. Where nothing names a pipeline, each is judged by its own.

        Only `run` drops an alignment: text that was masked with it may be waiting to be restored.
        """
        settings = self.settings
        options.setdefault("alignment", "as asked" if settings.use_defaults else "as recorded")
        options |= {"source_may_be_gone": cached, "older_versions": cached or older_versions}
        pipeline = settings.pipeline() if settings.names_pipeline else None
        status = FreshnessChecker(self.source, settings, pipeline, reference, **options).best(
            self.locations
        )
        if status.state == "missing":
            self.source.check_readable()
        return status

    def _open_reference(self, cached: bool, older_versions: bool) -> SideFile | None:
        if not self.reference:
            return None
        return self.reference.open(
            cached=cached, check_blocks=not cached, older_versions=older_versions
        )

    def _serve(self, status: CacheStatus, warn: bool = True) -> SideFile:
        """Return the fresh side file, after saying what the user should know of it."""
        assert status.side_file
        manifest, path = status.side_file.manifest, status.location.path
        if not (self.source.exists or status.side_file.has_text):
            message = f"{self.path} is gone, and under --store spans {path} has no text"
            raise NotCachedError(message, "Put the source back.")
        notes.explain_serving(
            self.observer, self.source, status, manifest.warning if warn else None
        )
        if self.settings.needs_ids and not manifest.encoder:
            raise needs_ids(self.path)
        if warn and not manifest.header.config.table:
            notes.warn_if_table(self.observer, self.path)
        self.manifest = manifest
        self.inputs, self.is_outdated = status.inputs, bool(status.upgraded)
        return status.side_file

    def _require_rebuildable(self, status: CacheStatus, cached: bool) -> None:
        """Raise unless a reader may rebuild the side file, and else close that.

        A recorded pipeline is served, never run: a side file must not choose what code runs.
        """
        if status.side_file:
            status.side_file.close()
        if not cached:
            self.source.check_readable()
        is_default = wanted_config(status, self.settings) == self.settings.over(PipelineConfig())
        if cached or not (is_default or self.settings.use_defaults):
            raise not_fresh(self.path, status, self.settings)

    def _regenerate(
        self,
        render: Render[Rendered],
        reference: SideFile | None,
        status: CacheStatus | None,
        force: bool,
        first_line: int = 1,
    ) -> Generator[Rendered]:
        """Yield the blocks of a build, and save them if there is a `status` and the lock is free.

        The lines before `first_line` were served from a side file that then proved damaged.
        """
        from prep_cli.build.destination import NoDestinationError

        pipeline, served, writer = self.settings.pipeline(), self.inputs.get(self.path), None
        with ExitStack() as stack:
            if status and not pipeline.stage_with_pipe:
                try:
                    writer = stack.enter_context(self._open_writer(status, force=force, wait=False))
                except NoDestinationError as error:
                    self.observer.note(f"{error.message}; not saving")
                notes.explain_rebuild(self.observer, self.path, self.settings, status, force)
            blocks = self._build(
                pipeline, writer, reference, reuse=bool(status) and not force, streaming=True
            )
            has_started = first_line == 1
            for line, masked in stack.enter_context(closing(blocks)):
                has_started |= line == first_line  # The same bytes are cut into the same blocks.
                if has_started:
                    self.is_stale = True
                    yield render(line, masked)
        self.is_stale = not (self.summary and self.summary.side_file)
        if not has_started or (first_line > 1 and self.inputs[self.path] != served):
            raise PrepError(f"{self.path}: changed while it was being served", "Run prep again.")

    def _open_writer(
        self, status: CacheStatus, **how: bool
    ) -> "AbstractContextManager[SideFileWriter | None]":
        from prep_cli.build.destination import open_writer

        return open_writer(self.path, self.settings, status, self.observer, **how)

    def _build(
        self,
        pipeline: ResolvedPipeline,
        writer: "SideFileWriter | None",
        reference: SideFile | None,
        *,
        reuse: bool,
        streaming: bool,
    ) -> Generator[NumberedBlock]:
        from prep_cli.build.build import Build

        notes.suggest_kernel(self.observer, pipeline, self.source.size or 0)
        if not self.source.table:
            notes.warn_if_table(self.observer, self.path)
        self.observer.prepare()
        previous = open_existing([*self.reusable, *trials(self.reusable)]) if reuse else None
        with self.use_scheduler() as scheduler:
            build = Build(
                self.source,
                pipeline,
                replace(self.settings, store=self.store() if writer else None),
                self.observer,
                scheduler,
                writer,
                reference,
                previous,
                next(iter(open_existing(latest_formats(self.reusable))), None) if writer else None,
            )
            self.summary, self.manifest = yield from build.run(streaming=streaming)
        self.inputs, self.is_outdated = self.manifest.inputs(self.path, pipeline), False
        if self.manifest.header.store == "spans":
            notes.warn_of_stored_text(self.observer, self.path, self.reusable)
