"""One build of a source: reuse what is cached, compute the rest, and write the side file."""

from __future__ import annotations

import errno
import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from prep_cli.building.advice import Advice
from prep_cli.building.block import (
    BlockProcessor,
    DependencyTracker,
    InputChangedError,
    ResultCache,
)
from prep_cli.building.configured import ConfiguredSource
from prep_cli.building.messages import (
    Observer,
    Summary,
    line_counts_differ,
    needs_text,
    require_spans,
)
from prep_cli.building.notes import suggest_kernel, warn_of_stages, warn_of_stored_text
from prep_cli.building.opened import Opened
from prep_cli.building.plan import BlockResult, BuildPlan, kernel_extractors
from prep_cli.building.runtime import Runtime
from prep_cli.cache.container import VERSION
from prep_cli.cache.freshness import CacheStatus
from prep_cli.cache.history import HistoryTracker
from prep_cli.cache.locations import (
    Location,
    Recorded,
    beside,
    in_user_cache,
    latest_formats,
    next_generation,
    open_existing,
    trials,
)
from prep_cli.cache.manifest import (
    Alignment,
    Fingerprint,
    Header,
    History,
    Inputs,
    Manifest,
    Totals,
    encoder_among,
)
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.cache.writer import SideFileWriter
from prep_cli.executors.executor import require_gpu
from prep_cli.executors.pool import CALLS_IN_FLIGHT
from prep_cli.masking.masked_block import NumberedBlock, needs_spans
from prep_cli.sources.source import Reader, SourceBlock, check_format
from prep_cli.stages.settings import Policy, Settings
from prep_cli.stages.stage import KINDS, LineError, Stage
from prep_cli.system.atomic import prepare_upload, writing
from prep_cli.system.paths import absolute, exists, is_guarded, relative
from prep_cli.system.process import ordered_map
from prep_cli.system.storage import is_url
from preprocessors.contract import KernelExtractor, RowFilter
from preprocessors.errors import PrepError, UsageError

if TYPE_CHECKING:
    from prep_cli.executors.stage_runner import StageRunner


_GPU_BLOCKS = 32
"""How many blocks are in flight when a GPU takes several at once."""

_UNTHREADED_BYTES = 1 << 20
"""The kernel is done with a smaller source about as soon as threads would have started."""


@dataclass
class Build:
    """One pass from a source to its records, and to its side file if there is a `writer`."""

    source: ConfiguredSource
    policy: Policy
    runtime: Runtime
    status: CacheStatus
    writer: SideFileWriter | None
    reference: SideFile | None
    """The side file of the source that this one is aligned to."""

    def __post_init__(self) -> None:
        self.settings, self.pipeline = self.source.settings, self.source.settings.pipeline
        self.observer = self.runtime.observer
        views = tuple(dict.fromkeys(self.pipeline.views.values()))
        self.file = replace(self.source.file, table=self.pipeline.config.table, views=views)
        suggest_kernel(self.observer, self.pipeline, self.file.size or 0)
        check_format(self.file.path, self.settings.source_format)
        self.executor = self.runtime.executor

    def run(self) -> Opened:
        deque(self.blocks(streaming=False), maxlen=0)
        return self.opened

    def blocks(self, *, streaming: bool = True) -> Generator[NumberedBlock]:
        """Build, and yield the blocks if `streaming`. After the last, the result is in `opened`."""
        began, writer, path = time.perf_counter(), self.writer, self.source.path
        own = [location for location in self.source.all_locations if exists(location.path)]
        others = *self.source.also_reusable, *trials(self.source.all_locations)
        previous = [] if self.policy.force else open_existing([*own, *others])
        replaced = open_existing(latest_formats(own))[:1] if writer else []
        history = HistoryTracker(replaced[0]) if replaced else None
        journal = writer.begin(path, resume=not self.policy.force) if writer else None
        known = {entry.key for side_file in previous for entry in side_file.manifest.blocks}
        reader = self.file.reader(known=known)
        cache = ResultCache(self.pipeline, previous, journal)
        fingerprints = cache.fingerprints[: len(self.pipeline.stages)]
        lines, processed, totals, entries = 0, 0, Totals(), []
        try:
            with ExitStack() as stack:
                stages = self._track_stages(fingerprints, stack)
                if not (extractors := self._kernel_extractors(cache)):
                    self._load_stages(stages, cache, 0 if previous else self.file.size or 0)
                plan = self._plan(fingerprints, streaming)
                processor = BlockProcessor(
                    plan, stages, extractors, cache, self.reference, self.executor, self.observer
                )
                stack.callback(processor.stopped.set)
                header = self._header(plan, own)
                if writer:
                    writer.add_header(header)
                for block, result in self._process(processor, cache.follow(reader), stack):
                    lines, processed = lines + block.line_count, processed + result.processed
                    totals = Totals.sum([totals, result.totals])
                    if writer and result.entry:
                        writer.add(result.frame)
                        entries.append(result.entry)
                    if history and result.entry:
                        history.add(block, result.entry, partial(plan.read, block, result.frame))
                    if result.masked:
                        yield block.first_line, result.masked
            self._check_inputs(stages, reader, lines)
        except InputChangedError:
            if writer:
                writer.keeps_journal = False
            raise
        finally:  # Also if the caller has left early.
            for line, warning in reader.warnings().values():
                self.observer.warn(f"{self.file.name}:{line}: {warning}", path)
            warn_of_stages(self.observer, path, fingerprints)

        manifest = Manifest(
            header,
            reader.size,
            reader.digest,
            cache.fingerprints,
            entries,
            alignment=Alignment.to(self.reference.manifest) if self.reference else None,
            warning=reader.warnings().get("nul"),
            missing=reader.missing,
            source_version=reader.version,
            history=history.finish() if history else History(),
        )
        for side_file in *previous, *replaced:
            side_file.close()
        # Fitting leaves the whole pipeline's side file alone, unless it has new work to keep.
        is_wanted = processed or not (streaming and self.settings.part_of)
        saved = writer.location.path if writer and is_wanted and writer.commit(manifest) else None
        seconds, device = time.perf_counter() - began, self._gpu(stages) or "cpu"
        workers = self.runtime.workers
        summary = Summary(path, saved, lines, processed, seconds, True, device, workers=workers)
        inputs = manifest.inputs(path, self.pipeline)
        if writer and saved:
            self._after_saving(writer.location, header, inputs)
        summary = summary.with_totals(totals, manifest)
        self.opened = Opened(summary, inputs, manifest.identity, manifest)

    def _after_saving(self, location: Location, header: Header, inputs: Inputs) -> None:
        """Clear away what the new side file replaces, and note it in the user's cache."""
        source, settings = self.source, self.settings
        if source.is_remote:  # This spares the next run its download.
            SideFile(location.path).mark_verified()
        source.maintain(location, inputs)
        if not settings.part_of:
            with suppress(OSError):
                os.unlink(location.trial)
        if header.store != "text":
            is_elsewhere = bool(settings.side_file or settings.cache_dir or location.is_fallback)
            warn_of_stored_text(self.observer, source.path, is_elsewhere)
        if not source.is_temporary:  # The shards of a folder share one note.
            subject = os.path.dirname(source.path) if settings.found_in else source.path
            Recorded(location, header).remember(subject)

    def _header(self, plan: BuildPlan, existing: list[Location]) -> Header:
        folder, generation = ".", 0
        if self.writer:
            folder, generation = self.writer.location.folder, next_generation(existing)
        config, cwd, part_of = self.pipeline.config, self.pipeline.cwd, self.settings.part_of
        sides = tuple(relative(absolute(path), cwd) for path in self.settings.sides if plan.filters)
        return Header(
            config, relative(cwd, folder), part_of, generation, sides, plan.store, VERSION
        )

    def _kernel_extractors(self, cache: ResultCache) -> list[KernelExtractor]:
        """Return the extractors if the kernel is to try each block before a stage is loaded."""
        is_pickle = self.writer and self.writer.location.format == "pickle"
        is_elsewhere = self.settings.device == "gpu" or self.executor.is_cluster
        if cache.inherited or is_pickle or is_elsewhere or self.reference:
            return []
        extractors = kernel_extractors(self.pipeline)
        for fingerprint in cache.fingerprints if extractors else ():
            fingerprint.kind = "extractor"
        return extractors

    def _track_stages(
        self, fingerprints: list[Fingerprint], stack: ExitStack
    ) -> list[DependencyTracker]:
        def runner_of(stage: Stage) -> StageRunner:
            from prep_cli.executors.stage_runner import open_runner

            device, cores = self.settings.device, self.runtime.cores_for(self.settings)
            return stack.enter_context(open_runner(self.executor, stage, device, cores))

        pairs = zip(self.pipeline.stages, fingerprints, strict=True)
        return [DependencyTracker(stage, fingerprint, runner_of) for stage, fingerprint in pairs]

    def _load_stages(self, stages: list[DependencyTracker], cache: ResultCache, size: int) -> None:
        # The workers start first, so that they import numpy while this process does.
        # A plugin has its own, and what it leaves to do seldom holds the GIL.
        has_inline = any(stage.can_inline(self.settings.device) for stage in self.pipeline.stages)
        self.executor.expect(size if has_inline else 0, f"{__package__}.finish")
        for number, stage in enumerate(stages):
            stage.runner()  # Even unused, it knows which files a plugin wrote for other sources.
            # A stage that has run before is loaded only if a line needs it. Any other must show
            # what is wrong with it before line one, and verdicts are never cached.
            if number not in cache.inherited or stage.fingerprint.kind in ("filter", "allowlist"):
                stage.start()
        if self.settings.device == "gpu" and not (self._gpu(stages) or self.executor.is_cluster):
            require_gpu()  # A cluster's workers are each asked when they are set up.

    def _gpu(self, stages: list[DependencyTracker]) -> str | None:
        gpus = (stage.info.gpu for stage in stages if stage.info and stage.info.gpu)
        return next(gpus, self.executor.gpu)

    def _plan(self, stages: list[Fingerprint], streaming: bool) -> BuildPlan:
        format = self.writer.location.format if self.writer else None
        store = self.source.store() if format else "text"
        plan = BuildPlan.of(stages, self.pipeline, format, store, streaming)
        if store == "spans":
            if names := [stages[number].name for number, _ in plan.later_stages]:
                raise needs_text(f"the results of {names[0]} are text, or give it away")
            if format == "pickle":
                raise needs_text("a pickle holds the records: give --format msgpack")
        if store == "masked" and any(s.kind == "plain" for s in stages):
            raise needs_text("a plain preprocess does not say which those are", store)
        self._check_request(stages)
        return plan

    def _check_request(self, stages: list[Fingerprint]) -> None:
        """Raise if the stages do not give what is asked for."""
        if self.policy.needs_ids and not encoder_among(stages):
            raise Advice(self.source, self.status, self.policy).needs_ids()
        table = self.file.table
        sides = table.fields if table and table.aligned else self.settings.sides
        name, has_fields = self.file.name, table and table.format != "documents"
        for number, stage in enumerate(stages):
            if number in self.pipeline.views:
                if not has_fields:
                    message = f"{stage.name} names fields, and {name} is not read as a table"
                    raise UsageError(message, "Name its format with --from.")
            elif table and has_fields and not table.fields and stage.kind in ("filter", "encoder"):
                message = f"{stage.name} needs to know which of {name}'s fields is its text"
                advice = "Name it with --field, which leaves all other fields unmasked."
                if isinstance(self.pipeline.stages[number].instance, RowFilter):
                    advice = f"Name it with fields=PATH, as an option of {stage.name}."
                raise UsageError(message, advice)
            if stage.filter and stage.filter.sees == "pair" and len(sides) != 2:
                advice = "Name two sources, or two fields of a table, and --aligned."
                raise UsageError(f"{stage.name} needs a parallel corpus of two sides", advice)
        if self.reference:
            require_spans(self.reference.manifest, "--aligned")
            theirs = self.reference.manifest.header.config.placeholder
            if theirs != (ours := self.pipeline.config.placeholder):
                message = f"aligned sources have the placeholders {theirs} and {ours}"
                raise UsageError(message, "Give them the same --placeholder.")
            for stage in stages:
                if stage.kind and KINDS[stage.kind].hides_spans:
                    raise needs_spans("--aligned", stage.name)

    def _process(
        self, processor: BlockProcessor, blocks: Iterable[SourceBlock], stack: ExitStack
    ) -> Generator[tuple[SourceBlock, BlockResult]]:
        """Start to process several blocks at once, and return them in order."""
        size, stages = self.file.size, processor.stages
        self.observer.begin(self.file.name, size)
        stack.callback(self.observer.end)

        def attempt(block: SourceBlock) -> tuple[SourceBlock, BlockResult]:
            try:
                return block, processor.process(block)
            except LineError as error:
                line = block.first_line + error.index
                raise self.file.error_at(line, error.message, error.advice) from error.__cause__

        is_small = size is not None and size < _UNTHREADED_BYTES
        if is_small and (processor.kernel_extractors or not stages):
            return stack.enter_context(closing(attempt(block) for block in blocks))
        # A block's thread may wait for a process that does the work, so there are more threads
        # than cores.
        joins_blocks = any(stage.info and stage.info.joins_blocks for stage in stages)
        calls = self.runtime.cores_for(self.settings) * CALLS_IN_FLIGHT
        threads = max(calls, _GPU_BLOCKS if joins_blocks else 0)
        return stack.enter_context(closing(ordered_map(attempt, blocks, threads)))

    def _check_inputs(self, stages: list[DependencyTracker], reader: Reader, lines: int) -> None:
        for stage in stages:
            stage.finish()
        reader.check_unchanged()
        if self.reference and (expected := self.reference.manifest.lines) != lines:
            first = self.settings.reference or ""
            raise line_counts_differ({first: expected, self.file.name: lines})


_NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG)


class NoDestinationError(PrepError):
    """There is no place to save a side file."""


@contextmanager
def open_writer(
    configured: ConfiguredSource,
    status: CacheStatus,
    observer: Observer,
    policy: Policy,
    *,
    wait: bool,
) -> Iterator[SideFileWriter | None]:
    """Provide a writer that holds the lock, or None if another prep has it and we do not `wait`."""
    source, settings, format = configured.path, configured.settings, status.location.format
    if status.state == "foreign":  # Another program's pickle does not choose the format.
        format = settings.format or "msgpack"
    is_named = settings.side_file or settings.cache_dir
    near = beside(source, format, hidden=bool(settings.found_in or status.location.is_hidden))
    choices = [status.location] if is_named else [near, *in_user_cache(source, [format])]
    waiting = f"{source}: waiting for another prep that is writing its side file"
    with ExitStack() as stack:
        for location in choices:
            writer = stack.enter_context(closing(SideFileWriter(location)))
            with writing(location.path):
                try:
                    _check_replaceable(configured, location, policy)
                    is_locked = writer.acquire(partial(observer.note, waiting) if wait else None)
                    break
                except OSError as error:
                    if is_named or error.errno not in _NOT_WRITABLE:
                        raise
        else:
            raise NoDestinationError(
                f"{choices[0].path} cannot be written, nor can {choices[-1].folder}",
                "Name a --cache-dir or --side-file, or set XDG_CACHE_HOME to a folder of your own.",
            )
        if location.is_fallback:
            observer.note(f"{choices[0].path} cannot be written; using {location.path}")
        if not is_locked:
            observer.detail(f"{source}: not saving, as another prep is doing so")
        yield writer if is_locked else None


def _check_replaceable(source: ConfiguredSource, location: Location, policy: Policy) -> None:
    """Raise now what would otherwise be raised by the rename, after all the work."""
    path = location.path
    if is_url(path):
        prepare_upload(path)
    else:
        _check_local(location, source.settings)
    if exists(path) and not policy.force:
        try:
            SideFile(path).close()
        except UnusableError as error:
            if not (status := CacheStatus.unusable(location, error)).is_ours:
                raise Advice(source, status, policy).not_replaceable() from None


def _check_local(location: Location, settings: Settings) -> None:
    path = location.path
    if location.is_fallback:
        os.makedirs(location.folder, mode=0o700, exist_ok=True)
    elif settings.cache_dir or location.is_hidden:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.access(os.path.dirname(path), os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if os.path.islink(path) and not settings.side_file:
        advice = "Remove it, or name its target with --side-file."
        raise NoDestinationError(
            f"{path}: is a symbolic link, and prep does not write through one", advice
        )
    try:
        os.stat(path)  # Not `exists`, which would pass over a name that is too long.
    except FileNotFoundError:
        return
    if is_guarded(path) or not os.access(path, os.R_OK):
        raise PermissionError(errno.EPERM, "it belongs to someone else")
    if not os.path.isfile(path):
        raise PrepError(f"{path}: is not a regular file", "Name another --side-file.")
