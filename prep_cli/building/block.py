"""A block's path through a build: reuse what is cached, and have the rest computed.

It imports numpy only for a block that is neither copied nor finished by the kernel.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest

from prep_cli.building.messages import Observer
from prep_cli.building.plan import BlockResult, BuildPlan, finish_in_kernel
from prep_cli.cache.manifest import Fingerprint
from prep_cli.cache.side_file import SideFile, UnusableError
from prep_cli.cache.writer import Entry, Journal
from prep_cli.executors.executor import Executor
from prep_cli.masking.masked_block import NumberedBlock, TitleEntities, title_as_row
from prep_cli.sources.source import Layout, SourceBlock
from prep_cli.stages.settings import ResolvedPipeline
from prep_cli.stages.stage import Stage, dependency_paths, older_keys
from prep_cli.system.dependencies import EXISTENCE, content_digest, split_lookup
from prep_cli.system.paths import shortest
from preprocessors.breaks import cut
from preprocessors.contract import KernelExtractor
from preprocessors.errors import PrepError

if TYPE_CHECKING:
    from prep_cli.building.columns import Column, ColumnMap, PreviousSideFile
    from prep_cli.executors.stage_runner import StageRunner
    from prep_cli.stages.adapters import Items, Rows, StageResult
    from prep_cli.stages.loaded import StageInfo
    from preprocessors.block import Block, Integers


@dataclass
class BlockProcessor:
    """The part of a build that takes one block through every stage. Thread-safe."""

    plan: BuildPlan
    stages: list[DependencyTracker]
    kernel_extractors: list[KernelExtractor]
    """The whole pipeline, if the kernel is to try each block first."""
    cache: ResultCache
    reference: SideFile | None
    executor: Executor
    observer: Observer
    stopped: threading.Event = field(default_factory=threading.Event)
    """It ends the blocks in flight, which must not go on using stages that other builds need."""
    _titles: dict[Layout, TitleEntities | None] = field(default_factory=dict)

    def check_running(self) -> None:
        if self.stopped.is_set() or self.executor.closed:
            raise RuntimeError("the work has been stopped")

    def process(self, source: SourceBlock) -> BlockResult:
        self.check_running()

        # 1. A block that is unchanged in every way is copied from the previous side file. A new
        # one may need nothing but the kernel.
        if result := self._copy(source) or self._try_kernel(source):
            self.observer.advance(source.weight)
            return result

        # 2. Any other starts with the results that earlier builds have for its lines. What will
        # reach the stages after masking is not known yet, so each of them may have work to do.
        columns, title = self.cache.columns(source), self._title(source)
        return self._finish(self.plan, source, columns, self._reference_blocks(source), title)

    def _finish(
        self,
        plan: BuildPlan,
        source: SourceBlock,
        columns: list[Column],
        reference: list[NumberedBlock] | None = None,
        title: TitleEntities | None = None,
    ) -> BlockResult:
        from prep_cli.building.finish import BlockTask, DirectCaller, StageCaller, finish_block
        from preprocessors.block import Block

        extractors = [number for number in plan.extractors if not columns[number].is_complete()]
        later = [number for number, _ in (*plan.later_stages, *plan.filters.values())]
        needed = [*extractors, *later, *plan.allowlists]
        inline: dict[int, StageCaller] = {
            n: DirectCaller(self.stages[n].start().handle.call)
            for n in needed
            if self.stages[n].runner().is_inline
        }
        share = source.weight / max(1, len(needed) - len(inline))
        scheduled = {n: _ScheduledCaller(self, n, source, share) for n in needed if n not in inline}
        task = BlockTask(source, columns, {**inline, **scheduled}, reference, title)

        # 3. The extractors that cannot run inline do so through their runners.
        for number in extractors:
            lines = Block(cut(source.data))
            with task.locating_errors(number):
                self.stages[number].screen(lines)
            if number in scheduled:
                task.run(number, lines)

        # 4. The rest is one task on any free core. But if a later stage is scheduled too,
        # the block stays here, and only that stage's lines are sent to it.
        if scheduled.keys() <= set(extractors):
            portable = replace(task, stages=inline, seconds={})
            result = self.executor.call(finish_block, portable, plan)
        else:
            result = finish_block(task, plan)

        for number in inline.keys() & result.seconds:
            self.stages[number].update(seconds := result.seconds[number])
            # With a journal, a resumed build would not try the kernel first.
            if result.dumped and (journal := self.cache.journal) and not self.kernel_extractors:
                entry = Entry(source.key, source.first_line, seconds, result.dumped[number])
                journal.add(number, self.stages[number].fingerprint, entry)
        self.observer.advance(source.weight - share * len(scheduled.keys() & task.seconds))
        return result

    def _copy(self, source: SourceBlock) -> BlockResult | None:
        if self.reference or not (stored := self.cache.stored(source.key, self.plan)):
            return None
        side_file, index = stored
        entry = side_file.manifest.blocks[index]
        with suppress(UnusableError):
            frame = side_file.frame(index)
            masked = self.plan.read(source, frame) if self.plan.streaming else None
            return BlockResult(entry.totals, masked, frame, entry)
        return None

    def _try_kernel(self, source: SourceBlock) -> BlockResult | None:
        if not (extractors := self.kernel_extractors):
            return None
        task = source, self.plan, extractors, self._title(source)
        if result := self.executor.call_here(finish_in_kernel, *task):
            for number, seconds in result.seconds.items():
                self.stages[number].update(seconds)
        return result

    def _title(self, source: SourceBlock) -> TitleEntities | None:
        if not (source.table and (layout := source.table.layout).delimiter):
            return None
        if layout not in self._titles:
            self._titles[layout] = self._mask_title(layout)
        return self._titles[layout]

    def _mask_title(self, layout: Layout) -> TitleEntities | None:
        """Return the entities above a header, or None if the stages cannot tell where they are."""
        plan, row = self.plan, title_as_row(layout)
        if not row:
            return ()
        from prep_cli.building.columns import Column

        if any(kind.hides_spans for _, kind in plan.later_stages):
            return None
        extractors = [number for number in plan.extractors if number not in plan.whole_fields]
        plan = replace(plan, extractors=extractors, headings=(), later_stages=[], filters={})
        source = SourceBlock(row, xxh3_128_digest(row), 0, 1, 0)
        columns = [Column(fingerprint, source) for fingerprint in self.cache.fingerprints]
        masked = self._finish(replace(plan, format=None, streaming=True), source, columns).masked
        assert masked
        _, starts, ends, indices, _ = masked.entities
        return list(zip(starts, ends, (masked.placeholders[n][1] for n in indices), strict=True))

    def _reference_blocks(self, source: SourceBlock) -> list[NumberedBlock] | None:
        if (side_file := self.reference) is None:
            return None
        indices = side_file.covering(source.first_line, source.line_count)
        return [(side_file.first_lines[n] - source.first_line, side_file.block(n)) for n in indices]


@dataclass
class _ScheduledCaller:
    """A `StageCaller` that uses the stage's runner, and saves and shows each finished part."""

    processor: BlockProcessor
    number: int
    source: SourceBlock
    weight: float
    """This stage's share of the block's progress."""

    def call(self, method: Callable[..., Any], items: Items) -> StageResult[Any]:
        stage = self.processor.stages[self.number]
        result = stage.start().call(method, items)
        stage.update(0.0)
        return result

    def run(self, block: Block, lines: Integers) -> Iterator[tuple[Integers, StageResult[Rows]]]:
        processor, stage = self.processor, self.processor.stages[self.number]
        for part, result in stage.start().run(block, lines):
            processor.check_running()
            stage.update(result.seconds)
            if journal := processor.cache.journal:
                journal.add(self.number, stage.fingerprint, self._entry(part, result))
            processor.observer.advance(self.weight * len(part) / len(lines))
            yield part, result

    def _entry(self, lines: Integers, result: StageResult[Rows]) -> Entry:
        """Return the journal's entry for the results of some lines."""
        from prep_cli.stages.adapters import dump_rows, hash_lines
        from preprocessors.block import Block

        source, stage = self.source, self.processor.stages[self.number]
        dumped = (result.dumped or dump_rows(result.output)) | {"known": None}
        block = Block(cut(source.data, stage.fingerprint.breaks))
        # A block that took one time slice is quick to redo, and not worth hashing by line.
        hashes = b"" if len(lines) == len(block) else hash_lines(block.take(lines).data).tobytes()
        return Entry(source.key, source.first_line + int(lines[0]), result.seconds, dumped, hashes)


class InputChangedError(PrepError):
    """A stage's file has changed during a build, so none of the new results can be kept."""


class DependencyTracker:
    """One stage in one build: keeps its fingerprint up to date with the files that it reads.

    What the runner has read for another source counts too, as it may still be in memory.
    """

    def __init__(
        self, stage: Stage, fingerprint: Fingerprint, open_runner: Callable[[Stage], StageRunner]
    ) -> None:
        self.stage = stage
        self.fingerprint = fingerprint
        self.info: StageInfo | None = None
        self._open_runner = open_runner
        self._runner: StageRunner | None = None
        self._reads_seen = 0
        self._mutex = threading.Lock()

    def runner(self) -> StageRunner:
        """Return the stage's runner. A build that the kernel does alone never opens one."""
        with self._mutex:
            self._runner = self._runner or self._open_runner(self.stage)
            return self._runner

    def start(self) -> StageRunner:
        """Load the stage, unless that has been done, and return its runner."""
        runner = self.runner()
        if self.info is None:
            info = runner.start()
            self.fingerprint.kind, self.fingerprint.ids = info.kind, info.ids
            if info.filter:
                self.fingerprint.filter, self.fingerprint.warning = info.filter, info.warning
                self.fingerprint.score_key = self.stage.key_without(info.filter.thresholds)
            self.update(0.0)
            self._note_revision(info.revision)
            self.info = info
        return runner

    def screen(self, lines: Block) -> None:
        """Raise if the stage cannot read these lines, or keep its warning."""
        from prep_cli.stages.loaded import LoadedStage

        runner = self.start()
        if runner.start().screens and (not lines.data.isascii() or b"\\u" in lines.data):
            warning = runner.call(LoadedStage.screen, lines).output
            self.fingerprint.warning = warning or self.fingerprint.warning

    def update(self, seconds: float) -> None:
        """Record the time and the files of new results, before those are saved."""
        with self._mutex:
            self.fingerprint.seconds += seconds
            for path, digest in self._runner.read[self._reads_seen :] if self._runner else ():
                for dependency in dependency_paths(self.stage, path):
                    if self.fingerprint.files.setdefault(dependency, digest) != digest:
                        self._changed(dependency.locate(self.stage))
                self._reads_seen += 1

    def finish(self) -> None:
        """Raise if a file has changed under the preprocessor."""
        for dependency, digest in list(self.fingerprint.files.items()):
            path = dependency.locate(self.stage)
            now, is_written = content_digest(path), split_lookup(path)[1] in self.runner().written
            if is_written and now is None:  # The plugin's own scratch file.
                del self.fingerprint.files[dependency]
            elif is_written or self._was_awaited(path):
                # Its own cache, like a file that it has waited for, counts as it was left.
                self.fingerprint.files[dependency] = now
            elif now != digest and os.path.exists(path):
                self._changed(path)

    def _was_awaited(self, path: str) -> bool:
        """Tell whether a lookup has had several answers, of a path that was never read."""
        kind, subject = split_lookup(path)
        read = self.runner().read if kind == EXISTENCE else ()
        paths = [os.path.normpath(os.path.join(self.stage.cwd, name)) for name, _ in read]
        return paths.count(path) > 1 and subject not in paths

    def _note_revision(self, loaded: str | None) -> None:
        """Record the revision. Loading may have fetched another model than the reused one."""
        if self.stage.plugin is None and self.fingerprint.revision not in (None, loaded):
            raise PrepError(
                f"{self.stage.name} was {self.fingerprint.revision} and has just become {loaded}",
                "Run prep again, and every line is done with the new one.",
            )
        self.fingerprint.revision = self.fingerprint.revision if self.stage.plugin else loaded

    def _changed(self, path: str) -> None:
        # A lookup keeps its first answer, so a later one only makes the side file stale.
        if not (split_lookup(path)[0] or (self._runner and path in self._runner.written)):
            raise InputChangedError(
                f"{shortest(path)}: changed while {self.stage.name} was using it",
                "Run prep again once nothing writes to it.",
            )


CARRIED = 3
"""How many extractors' spans are kept after they have left the pipeline."""


class ResultCache:
    """The results of earlier builds, matched to a new build's stages and lines."""

    def __init__(
        self, pipeline: ResolvedPipeline, side_files: Sequence[SideFile], journal: Journal | None
    ) -> None:
        self._pipeline = pipeline
        self.journal = journal
        self.fingerprints = [Fingerprint(s.name, s.key, s.revision()) for s in pipeline.stages]
        """Those of the new side file: one for each stage, then those of `CARRIED` extractors."""
        earlier = [side_file.manifest.fingerprints for side_file in side_files]
        maps = self._map_columns([*earlier, journal.fingerprints if journal else []])
        self._journal_map = maps[-1]
        self._previous_files: list[PreviousSideFile] = []
        for side_file, column_map in zip(side_files, maps[:-1], strict=True):
            if column_map and side_file.manifest.blocks:
                from prep_cli.building import columns as previous

                self._previous_files.append(previous.PreviousSideFile(side_file, column_map))
        self.inherited = {new for column_map in maps for _, new in column_map}
        """The columns for which there are old results."""

    def follow(self, blocks: Iterable[SourceBlock]) -> Iterator[SourceBlock]:
        """Pass the blocks on, having noted for each how far the old files had got."""
        for block in blocks:
            for previous in self._previous_files:
                previous.follow(block)
            yield block

    def stored(self, key: bytes, plan: BuildPlan) -> tuple[SideFile, int] | None:
        """Find an old block that is, byte for byte, the one that would be written."""
        unchanged = [(number, number) for number in range(len(self.fingerprints))]
        keys = [fingerprint.key for fingerprint in self.fingerprints]
        for previous in self._previous_files:
            manifest = previous.side_file.manifest
            if (
                key in previous.by_key
                and previous.side_file.format == plan.format
                and manifest.header.store == plan.store
                and manifest.header.is_veiled == (plan.store != "text")
                and not (manifest.alignment or manifest.has_older_reader)
                and previous.column_map == unchanged
                and [old.key for old in manifest.fingerprints] == keys
                and len(manifest.active) == len(self._pipeline.stages)
                and manifest.header.config.placeholder == self._pipeline.config.placeholder
                and manifest.header.config.key_id == self._pipeline.config.key_id
            ):
                return previous.side_file, previous.by_key[key]
        return None

    def columns(self, block: SourceBlock) -> list[Column]:
        """Return a column for each fingerprint, filled as far as old results reach."""
        from prep_cli.building.columns import Column, fill_from_journal

        columns = [Column(stage, block) for stage in self.fingerprints]
        if self.journal and self._journal_map:
            fill_from_journal(self.journal, self._journal_map, block, columns)
        for previous in self._previous_files:
            previous.fill(block, columns)
        return columns

    def _map_columns(self, earlier: list[list[Fingerprint]]) -> list[ColumnMap]:
        """Return, for each earlier build, which of its columns may fill which of ours."""
        digest_of, stages = cache(content_digest), self._pipeline.stages
        obsolete = {None, *(key for stage in stages for key in older_keys(stage.key))}
        departed: list[Fingerprint] = []
        matches: list[tuple[int, int, Fingerprint]] = []
        for build, fingerprints in enumerate(earlier):
            for number, old in enumerate(fingerprints):
                targets = [
                    new
                    for stage, new in zip(stages, self.fingerprints, strict=True)
                    if old.is_reusable_by(stage, digest_of) and new.revision in (None, old.revision)
                ]
                targets = targets or [new for new in departed if new.agrees_with(old)][:1]
                if not targets and old.key not in obsolete and old.kind == "extractor":
                    targets = [Fingerprint(old.name, old.key, old.revision)]
                    departed += targets
                for target in targets:
                    target.absorb(old)
                    matches.append((build, number, target))
        self.fingerprints += sorted(departed, key=lambda carried: -carried.seconds)[:CARRIED]
        position = {id(fingerprint): number for number, fingerprint in enumerate(self.fingerprints)}
        maps: list[ColumnMap] = [[] for _ in earlier]
        for build, number, target in matches:
            if id(target) in position:
                maps[build].append((number, position[id(target)]))
        return maps
