"""A block's path through a build: reuse what is cached, and have the rest computed.

It imports numpy only for a block that is neither copied nor finished by the kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_digest

from prep_cli.build.block_result import BlockResult
from prep_cli.build.dependencies import DependencyTracker
from prep_cli.build.kernel_block import finish_in_kernel
from prep_cli.build.observer import Observer
from prep_cli.build.plan import BuildPlan
from prep_cli.build.result_cache import ResultCache
from prep_cli.cache.side_file import NumberedBlock, SideFile, UnusableError
from prep_cli.executors.scheduler import Scheduler
from prep_cli.masking.title import TitleEntities, title_as_row
from prep_cli.sources.source import SourceBlock
from prep_cli.sources.table import Layout
from preprocessors.breaks import cut
from preprocessors.contract import KernelExtractor

if TYPE_CHECKING:
    from prep_cli.build.columns import Column
    from prep_cli.stages.results import Items, Rows, StageResult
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
    scheduler: Scheduler
    observer: Observer
    _stopped: bool = False
    _titles: dict[Layout, TitleEntities | None] = field(default_factory=dict)

    def stop(self) -> None:
        """End the blocks in flight, which must not go on using stages that other builds need."""
        self._stopped = True

    def check_running(self) -> None:
        if self._stopped or self.scheduler.closed:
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
        columns, title = self.cache.columns(source), None
        if source.table and (layout := source.table.layout).delimiter:
            if layout not in self._titles:
                self._titles[layout] = self._mask_title(layout)
            title = self._titles[layout]
        return self._finish(self.plan, source, columns, self._reference_blocks(source), title)

    def _finish(
        self,
        plan: BuildPlan,
        source: SourceBlock,
        columns: list[Column],
        reference: list[NumberedBlock] | None = None,
        title: TitleEntities | None = None,
    ) -> BlockResult:
        from prep_cli.build.finish import BlockTask, DirectCaller, StageCaller, finish_block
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

        # 3. The extractors that cannot run inline do so through the scheduler.
        for number in extractors:
            if number in scheduled:
                task.run(number, Block(cut(source.data)))

        # 4. The rest is one task on any free core. But if a later stage needs the scheduler too,
        # the block stays here, and only that stage's lines are sent to it.
        if scheduled.keys() <= set(extractors):
            portable = replace(task, stages=inline, seconds={})
            result = self.scheduler.executor.call(finish_block, portable, plan)
        else:
            result = finish_block(task, plan)

        for number in inline.keys() & result.seconds:
            self.stages[number].update(seconds := result.seconds[number])
            # With a journal, a resumed build would not try the kernel first.
            if result.dumped and not self.kernel_extractors:
                self.cache.save_column(number, source, seconds, result.dumped[number])
        self.observer.advance(source.weight - share * len(scheduled.keys() & task.seconds))
        return result

    def _copy(self, source: SourceBlock) -> BlockResult | None:
        format, store = self.plan.format, self.plan.store
        if not format or self.reference or (self.plan.streaming and store == "spans"):
            return None
        if stored := self.cache.stored(source.key, format, store):
            side_file, index = stored
            entry = side_file.manifest.blocks[index]
            with suppress(UnusableError):
                masked = side_file.block(index) if self.plan.streaming else None
                return BlockResult(entry.totals, masked, side_file.frame(index), entry)
        return None

    def _try_kernel(self, source: SourceBlock) -> BlockResult | None:
        if not (extractors := self.kernel_extractors):
            return None
        if result := self.scheduler.call_here(finish_in_kernel, source, self.plan, extractors):
            for number, seconds in result.seconds.items():
                self.stages[number].update(seconds)
        return result

    def _mask_title(self, layout: Layout) -> TitleEntities | None:
        """Return the entities above a header, or None if the stages cannot tell where they are."""
        from prep_cli.build.columns import Column

        plan, row = self.plan, title_as_row(layout)
        if not row:
            return ()
        if any(kind.hides_spans for _, kind in plan.later_stages):
            return None
        extractors = [number for number in plan.extractors if number not in plan.whole_fields]
        plan = replace(plan, extractors=extractors, later_stages=[], filters={})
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
        return [(side_file.first_lines[index], side_file.block(index)) for index in indices]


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
            processor.cache.save_lines(self.number, self.source, part, result)
            processor.observer.advance(self.weight * len(part) / len(lines))
            yield part, result
