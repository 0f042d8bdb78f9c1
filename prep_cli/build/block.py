"""A block's path through a build: reuse what is cached, and have the rest computed."""

from contextlib import suppress
from dataclasses import replace
from functools import cache as cache_results

import numpy as np
from xxhash import xxh3_128_digest

from prep_cli.build.block_result import BlockResult
from prep_cli.build.columns import Column
from prep_cli.build.dependencies import DependencyTracker
from prep_cli.build.finish import (
    BlockTask,
    check_inline,
    finish_block,
    locating_errors,
    run_inline,
)
from prep_cli.build.observer import Observer
from prep_cli.build.plan import BuildPlan
from prep_cli.build.result_cache import ResultCache
from prep_cli.cache.side_file import NumberedBlock, SideFile, UnusableError
from prep_cli.executors.scheduler import Scheduler
from prep_cli.masking.title import TitleEntities, title_as_row
from prep_cli.sources.source import SourceBlock
from prep_cli.sources.table import Layout
from prep_cli.stages.handle import StageHandle
from preprocessors.block import Block
from preprocessors.breaks import cut


class BlockProcessor:
    """The part of a build that takes one block through every stage. Thread-safe."""

    def __init__(
        self,
        plan: BuildPlan,
        stages: list[DependencyTracker],
        cache: ResultCache,
        reference: SideFile | None,
        scheduler: Scheduler,
        observer: Observer,
    ) -> None:
        self._plan = plan
        self._stages = stages
        self._cache = cache
        self._reference = reference
        self._scheduler = scheduler
        self._observer = observer
        self._stopped = False
        self._title_entities = cache_results(self._mask_title)

    def stop(self) -> None:
        """End the blocks in flight, which must not go on using stages that other builds need."""
        self._stopped = True

    def process(self, source: SourceBlock) -> BlockResult:
        self._check_running()

        # 1. A block that is unchanged in every way is copied from the previous side file.
        if copied := self._copy(source):
            self._observer.advance(source.weight)
            return copied

        # 2. Any other starts with the results that earlier builds have for its lines. What will
        # reach the stages after masking is not known yet, so each of them may have work to do.
        task = BlockTask(source, self._cache.columns(source), self._reference_blocks(source), {})
        if source.table and source.table.layout.delimiter:
            task.title = self._title_entities(source.table.layout)
        return self._finish(task, self._plan)

    def _mask_title(self, layout: Layout) -> TitleEntities | None:
        """Return the entities above a header. A plain `preprocess` cannot tell where they are."""
        plan, row = self._plan, title_as_row(layout)
        if not row:
            return ()
        if any(kind.name == "plain" for _, kind in plan.later_stages):
            return None
        extractors = [number for number in plan.extractors if number not in plan.whole_fields]
        plan = replace(plan, extractors=extractors, later_stages=[], filters={})
        source = SourceBlock(row, xxh3_128_digest(row), 0, 1, 0)
        task = BlockTask(source, [Column(f, source) for f in self._cache.fingerprints], None, {})
        masked = self._finish(task, replace(plan, format=None, streaming=True)).masked
        assert masked
        _, starts, ends, indices, _ = masked.entities
        return list(zip(starts, ends, (masked.placeholders[n][1] for n in indices), strict=True))

    def _finish(self, task: BlockTask, plan: BuildPlan) -> BlockResult:
        source, columns = task.source, task.columns
        extractors = [number for number in plan.extractors if not columns[number].is_complete()]
        later = [number for number, _ in (*plan.later_stages, *plan.filters.values())]
        later += plan.allowlists
        task.inline = inline = {
            n: self._handle(n) for n in extractors + later if self._stages[n].runner.is_inline
        }
        share = source.weight / max(1, len(extractors + later) - len(inline))
        weight_left = source.weight

        def complete_column(task: BlockTask, number: int, block: Block) -> None:
            nonlocal weight_left
            if number in inline:
                run_inline(task, number, block)
            else:
                self._run_scheduled(task, number, block, share)
                weight_left -= share

        def check(task: BlockTask, number: int, block: Block) -> bytes:
            if number in inline:
                return check_inline(task, number, block)
            ((_, result),) = self._stages[number].runner.run(block, np.arange(len(block)))
            self._stages[number].update(0.0)
            return bytes(result.rows)

        # 3. The extractors that cannot run inline do so through the scheduler.
        for number in extractors:
            if number not in inline:
                with locating_errors(task, number):
                    complete_column(task, number, Block(cut(source.data)))

        # 4. The rest is one task on any free core. But if a later stage needs the scheduler too,
        # the block stays here, and only that stage's lines are sent to it.
        if all(number in inline for number in later):
            result = self._scheduler.executor.call(
                finish_block, task, plan, run_inline, check_inline
            )
        else:
            result = finish_block(task, plan, complete_column, check)

        for number, (seconds, dumped) in result.inline_results.items():
            self._stages[number].update(seconds)
            if dumped:
                self._cache.save_column(number, source, seconds, dumped)
        self._observer.advance(weight_left)
        return result

    def _check_running(self) -> None:
        if self._stopped or self._scheduler.closed:
            raise RuntimeError("the work has been stopped")

    def _copy(self, source: SourceBlock) -> BlockResult | None:
        format, store = self._plan.format, self._plan.store
        if not format or self._reference or (self._plan.streaming and store == "spans"):
            return None
        if stored := self._cache.stored(source.key, format, store):
            side_file, index = stored
            entry = side_file.manifest.blocks[index]
            with suppress(UnusableError):
                masked = side_file.block(index) if self._plan.streaming else None
                return BlockResult(entry.totals, masked, side_file.frame(index), entry)
        return None

    def _handle(self, number: int) -> StageHandle:
        self._stages[number].start()
        return self._stages[number].runner.handle

    def _reference_blocks(self, source: SourceBlock) -> list[NumberedBlock] | None:
        if (side_file := self._reference) is None:
            return None
        indices = side_file.covering(source.first_line, source.line_count)
        return [(side_file.first_lines[index], side_file.block(index)) for index in indices]

    def _run_scheduled(self, task: BlockTask, number: int, block: Block, weight: float) -> None:
        """Complete a column through the stage's runner, saving and showing each finished part."""
        stage, column = self._stages[number], task.columns[number]
        lines, original = column.missing(), Block(cut(task.source.data, column.breaks))
        column.processed[lines] = True
        stage.start()
        for part, result in stage.runner.run(block, lines):
            self._check_running()
            stage.update(result.seconds)
            column.add(part, result.rows)
            self._cache.save_lines(number, task.source, original, part, result)
            self._observer.advance(weight * len(part) / len(lines))
