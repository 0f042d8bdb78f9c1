"""A source with its side files: the choice between reading and building is made here."""

import os
import time
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from prep_cli.build.errors import needs_ids, not_fresh, wanted_config
from prep_cli.build.observer import Observer, Summary
from prep_cli.cache.freshness import CacheStatus, FreshnessChecker, latest_formats, read_header
from prep_cli.cache.locations import locations
from prep_cli.cache.manifest import Inputs
from prep_cli.cache.side_file import Render, Rendered, SideFile, UnusableError
from prep_cli.masking.placeholders import NONE
from prep_cli.sources.source import STDIN, check_readable, is_stream, pipe_error
from prep_cli.stages.config_file import ConfigFile
from prep_cli.stages.settings import Pipeline, PipelineConfig, Settings
from prep_cli.system.paths import same_file
from prep_cli.system.permissions import restrict
from preprocessors.errors import PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.build.rebuild import Rebuild
    from prep_cli.executors.executor import Executor


class CachedSource:
    """With a `reference`, it is a later source of a parallel corpus, and takes its numbers."""

    def __init__(
        self,
        source: str,
        settings: Settings,
        observer: Observer,
        reference: "CachedSource | None" = None,
        executor: "Executor | None" = None,
    ) -> None:
        self.source = source
        self.settings = replace(settings, reference=reference.source if reference else None)
        self.reference = reference
        self.executor = executor
        """The one that it shares with other sources, if it does."""
        self.locations = locations(source, settings.side_file, settings.format)
        self.summary: Summary | None = None
        """Set by a run, and when a stream has regenerated its records to the end."""
        self.mismatched = 0
        """How many lines were not like the leader's in the side file that was last served."""
        self.inputs: Inputs = {}
        """What the last run, or stream that reached its end, depended on."""
        self.upgraded: list[str] = []
        """The built-ins whose older version made the records that were last served."""
        self.observer = observer
        if any(same_file(source, location.path) for location in self.locations):
            raise UsageError(f"{source}: the side file is the source itself", "Name another one.")
        if reference and same_file(source, reference.source):
            raise UsageError(f"{source} cannot be aligned to itself", "Name its translation.")

    @classmethod
    def configured(
        cls,
        source: str,
        config_file: ConfigFile,
        given: Mapping[str, Any],
        observer: Observer,
        first: str | None = None,
    ) -> "CachedSource":
        """It is aligned to `first`, or else as the configuration says."""
        reference = None
        if first := first or config_file.reference_of(source):
            shared = {name: value for name, value in given.items() if name != "side_file"}
            if os.path.isabs(source) and not is_stream(first):
                first = os.path.abspath(first)
            reference = cls(first, config_file.settings_for(first, shared), observer)
        return cls(source, config_file.settings_for(source, given), observer, reference)

    def changed(self, **settings: Any) -> "CachedSource":
        """Return the same source with other settings."""
        return CachedSource(
            self.source,
            replace(self.settings, **settings),
            self.observer,
            self.reference,
            self.executor,
        )

    def working(self) -> "AbstractContextManager[Executor]":
        """Lend the shared executor, or else one of its own."""
        from prep_cli.executors.executor import Executor

        if self.executor:
            return nullcontext(self.executor)
        return Executor(self.settings.cores, self.observer.note)

    def originals(self) -> list[str]:
        """Return the files whose permissions say who may read its original text."""
        if self.source == STDIN:
            return ["/dev/stdin"]
        return [self.source] if os.path.exists(self.source) else [p.path for p in self.locations]

    def is_unmasked(self) -> bool:
        """Tell whether the placeholder that was given, or else may be served, is `none`."""
        if self.settings.placeholder or self.settings.use_defaults or self.settings.preprocessors:
            return self.settings.placeholder == NONE
        headers = filter(None, map(read_header, latest_formats(self.locations)))
        return any(header.config.placeholder == NONE for header in headers)

    def require_file(self) -> None:
        if is_stream(self.source):
            raise UsageError(
                f"{self.source} can be read only once, so it has no side file",
                "Use `prep stream` without --cached, or save it to a file first.",
            )

    def status(self, *, verify: bool) -> CacheStatus:
        self.require_file()
        reference_file = self.reference.status(verify=False).side_file if self.reference else None
        return self._for_reading(reference_file, check_blocks=True, use_stat_cache=not verify)

    def run(
        self, *, force: bool, reference_file: SideFile | None = None
    ) -> tuple[Summary, CacheStatus]:
        """Bring the side file up to date with the pipeline given, or else the default.

        `reference_file` is the leader's side file, if the caller has a fresh one.
        """
        began = time.perf_counter()
        self.require_file()
        check_readable(self.source)
        pipeline = self.settings.pipeline()
        for stage in pipeline.stages:
            if stage.pipe:
                raise pipe_error(f"{stage.name}: {stage.pipe}")
        if self.reference and not reference_file:
            reference_file = self.reference.run(force=False)[1].side_file

        def look() -> CacheStatus:
            checker = FreshnessChecker(
                self.source, self.settings, pipeline, reference_file, check_blocks=not force
            )
            return checker.best_for_readers(self.locations)

        status, built = look(), None
        if force or not status.side_file:
            if status.side_file:
                status.side_file.close()
            rebuild = self._rebuild(pipeline, force, reference_file)
            status, built = rebuild.run(status, look), rebuild.summary
        assert status.side_file
        self._serving(status)
        self._keep_up(status)
        if os.path.exists(status.location.lock):
            from prep_cli.cache.clean import sweep

            sweep(status.location)
        manifest, path = status.side_file.manifest, status.location.path
        summary = built or Summary(self.source, path, manifest.lines, 0, 0, False, "cpu").counting(
            manifest.totals, manifest.encoder, aligned=manifest.alignment is not None
        )
        self.summary = replace(summary, seconds=time.perf_counter() - began)
        return self.summary, status

    def fresh(
        self,
        *,
        check_blocks: bool = False,
        cached: bool = False,
        force: bool = False,
        older_versions: bool = False,
    ) -> CacheStatus:
        """Return a fresh side file, building it if a stream with these options would."""
        self.require_file()
        reference_file = self._reference_file(cached, older_versions)
        status = self._for_reading(
            reference_file,
            check_blocks=check_blocks,
            source_may_be_gone=cached,
            older_versions=cached or older_versions,
        )
        if status.side_file and not force:
            return self._serving(status)
        if cached:
            raise not_fresh(self.source, status, self.settings)
        if status.side_file:
            status.side_file.close()
        check_readable(self.source)
        self._require_runnable(status)
        return self.run(force=force, reference_file=reference_file)[1]

    def recorded(self) -> SideFile:
        """Return the side file that restoring needs: fresh, with whatever numbers it has."""
        self.require_file()
        status = self._for_reading(
            None, source_may_be_gone=True, older_versions=True, alignment="any"
        )
        if not status.side_file:
            raise not_fresh(self.source, status, self.settings)
        self._serving(status)
        return status.side_file

    def stream(
        self,
        render: Render[Rendered],
        *,
        cached: bool = False,
        cache: bool = True,
        force: bool = False,
        slow: bool = False,
    ) -> Generator[Rendered]:
        """Yield the blocks from a fresh side file, or else as they are regenerated and saved.

        For a `slow` caller, progress is shown in either case.
        """
        check_cache_options(cached=cached, cache=cache, force=force)
        if cached:
            self.require_file()
        else:
            check_readable(self.source)
        reference_file = self._reference_file(cached)
        if not cache or is_stream(self.source):
            yield from self._regenerate(render, None, force, 1, reference_file)
            return

        status = self._for_reading(reference_file, source_may_be_gone=cached, older_versions=cached)
        next_line = 1
        if (side_file := status.side_file) and not force:
            self._serving(status)
            try:
                for index, block in enumerate(self._read(side_file, render, slow), 1):
                    yield block
                    next_line = side_file.first_lines[index]
                return
            except UnusableError as error:
                status = CacheStatus.unusable(status.location, error)
        if side_file:
            side_file.close()
        if cached:
            raise not_fresh(self.source, status, self.settings)
        self._require_runnable(status)
        yield from self._regenerate(render, status, force, next_line, reference_file)

    def _read(
        self, side_file: SideFile, render: Render[Rendered], slow: bool
    ) -> Generator[Rendered]:
        blocks, manifest = side_file.blocks(render, self.settings.cores), side_file.manifest
        with ExitStack() as stack:
            stack.enter_context(closing(blocks))
            if slow:
                self.observer.begin(self.source, manifest.source_size)
                stack.callback(self.observer.end)
            line_bytes = manifest.source_size / max(1, manifest.lines)
            for block, entry in zip(blocks, manifest.blocks, strict=True):
                yield block
                if slow:
                    self.observer.advance(line_bytes * entry.lines)

    def _regenerate(
        self,
        render: Render[Rendered],
        status: CacheStatus | None,
        force: bool,
        first_line: int,
        reference_file: SideFile | None,
    ) -> Generator[Rendered]:
        """The lines before `first_line` were served from a side file that then proved damaged."""
        rebuild = self._rebuild(self.settings.pipeline(), force, reference_file)
        started = first_line == 1
        with closing(rebuild.stream(status)) as blocks:
            for line, masked in blocks:
                started |= line == first_line  # The same bytes are cut into the same blocks.
                if started:
                    yield render(line, masked)
        if not started or (
            first_line > 1 and rebuild.inputs[self.source] != self.inputs[self.source]
        ):
            raise PrepError(f"{self.source}: changed while it was being served", "Run prep again.")
        self.summary, self.inputs, self.upgraded = rebuild.summary, rebuild.inputs, []

    def _reference_file(self, cached: bool, older_versions: bool = False) -> SideFile | None:
        if not self.reference:
            return None
        return self.reference.fresh(
            check_blocks=not cached, cached=cached, older_versions=older_versions
        ).side_file

    def _serving(self, status: CacheStatus) -> CacheStatus:
        if not os.path.exists(self.source):
            self.observer.note(f"{self.source} is gone: serving {status.location.path} as it is")
        for name in status.upgraded:
            self.observer.note_once(
                f"upgrade of {name}",
                f"{status.location.path}: an older version of {name} made it, and it is served "
                "as it is; `prep run` rebuilds such files",
            )
        assert status.side_file
        if self.settings.needs_ids and not status.side_file.manifest.encoder:
            raise needs_ids(self.source)
        self.mismatched = status.side_file.manifest.totals.mismatched if self.reference else 0
        self.inputs, self.upgraded = status.inputs, status.upgraded
        return status

    def _rebuild(
        self, pipeline: Pipeline, force: bool, reference_file: SideFile | None
    ) -> "Rebuild":
        self.observer.prepare()
        from prep_cli.build.rebuild import Rebuild

        return Rebuild(
            self.source,
            pipeline,
            self.settings,
            self.observer,
            self.working(),
            force,
            reference_file,
        )

    def _for_reading(self, reference_file: SideFile | None, **options: Any) -> CacheStatus:
        """Where nothing names a pipeline, judge each side file by its own.

        Only `run` drops an alignment: text that was masked with it may be waiting to be restored.
        """
        defaults = self.settings.use_defaults
        options.setdefault("alignment", "as asked" if defaults else "as recorded")
        is_named = defaults or self.settings.preprocessors is not None
        pipeline = self.settings.pipeline() if is_named else None
        status = FreshnessChecker(
            self.source, self.settings, pipeline, reference_file, **options
        ).best(self.locations)
        if status.state == "missing":
            check_readable(self.source)
        return status

    def _keep_up(self, status: CacheStatus) -> None:
        """Leave the side file no more readable than its source, and for Make, no older."""
        path = status.location.path
        if os.path.islink(path) and not self.settings.side_file:
            return
        restrict(path, self.source)
        inputs = filter(os.path.exists, status.inputs)
        with suppress(OSError):
            newest = max((os.stat(each).st_mtime_ns for each in inputs), default=0)
            if os.stat(path).st_mtime_ns < newest:
                os.utime(path)
            if os.stat(path).st_mtime_ns < newest:  # An input is dated in the future.
                os.utime(path, ns=(newest, newest))

    def _require_runnable(self, status: CacheStatus) -> None:
        """A recorded pipeline is served, never run: a side file must not choose what code runs."""
        is_default = wanted_config(status, self.settings) == self.settings.over(PipelineConfig())
        if not (is_default or self.settings.use_defaults):
            raise not_fresh(self.source, status, self.settings)


def check_cache_options(*, cached: bool, cache: bool, force: bool) -> None:
    if cached and (force or not cache):
        raise UsageError("--cached excludes --force and --no-cache", "Keep one of them.")
