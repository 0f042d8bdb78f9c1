"""Take one block through the pipeline: from old results, over the lanes, to any free core."""

from contextlib import suppress
from typing import Any

import numpy as np

from prep_cli.build.block import BlockResult, BlockTask, BuildPlan, Paused, Quick, finish
from prep_cli.build.columns import Column
from prep_cli.build.dependencies import DependencyTracker
from prep_cli.build.observer import Observer
from prep_cli.build.previous import journal_entry
from prep_cli.build.result_cache import ResultCache
from prep_cli.cache.journal import Entry
from prep_cli.cache.side_file import NumberedBlock, SideFile, UnusableError
from prep_cli.executors.executor import Executor
from prep_cli.sources.lines import SourceBlock
from prep_cli.sources.source import LocatedError
from prep_cli.stages.adapters import LineError
from preprocessors.block import Block


class BlockProcessor:
    """`process` is called from many threads, a block each."""

    def __init__(
        self,
        name: str,
        trackers: list[DependencyTracker],
        reuse: ResultCache,
        wanted: BuildPlan,
        executor: Executor,
        observer: Observer,
        reference: SideFile | None,
    ) -> None:
        self._name = name
        self._trackers = trackers
        self._reuse = reuse
        self._wanted = wanted
        self._executor = executor
        self._observer = observer
        self._reference = reference
        self._stopped = False

    def stop(self) -> None:
        """The build is over. Its blocks must not go on using lanes that other builds need."""
        self._stopped = True

    def process(self, source: SourceBlock) -> tuple[SourceBlock, int, BlockResult]:
        """Also returns how many of its lines any preprocessor was given."""
        self._check_wanted()
        if copied := self._copy(source):
            self._observer.advance(source.weight)
            return source, 0, copied
        given = np.zeros(source.line_count, bool)
        try:
            finished = self._work(source, given)
        except LineError as error:
            line = source.first_line + error.index
            raise LocatedError(self._name, line, error.message, error.advice) from error.__cause__
        for number, lines, seconds in finished.ran:
            given[lines] = True
            self._trackers[number].note(seconds)
            if dumped := finished.dumped.get(number):
                self._reuse.save(number, Entry(source.key, source.first_line, seconds, dumped))
        return source, int(given.sum()), finished

    def _check_wanted(self) -> None:
        if self._stopped or self._executor.closed:
            raise RuntimeError("the work has been stopped")

    def _copy(self, source: SourceBlock) -> BlockResult | None:
        format = self._wanted.format
        if format and not self._reference and (stored := self._reuse.stored(source.key, format)):
            side_file, index = stored
            entry = side_file.manifest.blocks[index]
            with suppress(UnusableError):
                masked = side_file.block(index)[0] if self._wanted.emit else None
                return BlockResult(entry.totals, masked, side_file.frame(index), entry)
        return None

    def _work(self, source: SourceBlock, given: Any) -> BlockResult:
        columns, wanted = self._reuse.columns(source), self._wanted
        # What reaches a later phase is not known yet, so each of those may have work to do.
        busy = [number for number in wanted.extractors if not columns[number].is_complete()]
        busy += [number for number, _ in wanted.later]
        quick = {number: found for number in busy if (found := self._quick(number))}
        slow = [number for number in busy if number not in quick]
        job = BlockTask(source, columns, quick, self._led(source))

        share, turns = source.weight / max(1, len(slow)), 0
        original = Block(source.data)
        for number in filter(wanted.extractors.__contains__, slow):
            self._fill(job, number, original, share, given)
            turns += 1
        while isinstance(result := self._executor.call(finish, job, wanted), Paused):
            job = result.job
            self._fill(job, result.number, result.block, share, given)
            turns += 1
        self._observer.advance(source.weight - share * turns)
        return result

    def _led(self, source: SourceBlock) -> list[NumberedBlock] | None:
        if (side_file := self._reference) is None:
            return None
        indices = side_file.covering(source.first_line, source.line_count)
        return [(side_file.first_lines[index], side_file.block(index)[0]) for index in indices]

    def _quick(self, number: int) -> Quick | None:
        """Return a stage as `finish` can run it, unless it needs its lane."""
        tracker = self._trackers[number]
        stage, lane = tracker.stage, tracker.lane
        if stage.spec and stage.instance and not stage.pipe:
            ready = tracker.start()
            if ready.whole_blocks and not ready.gpu:
                return Quick(stage.spec.text, stage.cwd, lane.token, lane.host.process)
        return None

    def _fill(self, job: BlockTask, number: int, block: Block, weight: float, given: Any) -> None:
        """Complete a column, saving and showing each run of lines as it is done."""
        column: Column[Any] = job.columns[number]
        tracker, lines, original = self._trackers[number], column.missing(), Block(job.source.data)
        given[lines] = True
        tracker.start()
        for run, piece in tracker.lane.process(block, lines):
            self._check_wanted()
            tracker.note(piece.seconds)
            column.add(run, piece.rows)
            if self._wanted.format:
                entry = journal_entry(job.source, original, run, piece, tracker.fingerprint.kind)
                self._reuse.save(number, entry)
            self._observer.advance(weight * len(run) / len(lines))
