"""One pass from a source to its records, and to a side file if there is a draft of one."""

import os
import threading
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace

import numpy as np

from prep_cli.cache import container
from prep_cli.cache.draft import Draft
from prep_cli.cache.journal import Journal
from prep_cli.cache.manifest import BlockEntry, Header, Inputs, Manifest
from prep_cli.cache.payload import pack_block
from prep_cli.cache.records import RecordBlock
from prep_cli.cache.side_file import NumberedBlock, SideFile, UnusableError
from prep_cli.pipeline.masked import MaskedBlock
from prep_cli.pipeline.masking import mask
from prep_cli.pipeline.placeholders import Template
from prep_cli.pipeline.settings import Pipeline, Settings
from prep_cli.runner.column import Column
from prep_cli.runner.engine import LineError
from prep_cli.runner.hosts import host_for
from prep_cli.runner.lane import Lane
from prep_cli.runner.observer import Observer
from prep_cli.runner.reuse import Reuse, sample_lines
from prep_cli.runner.tracker import InputChangedError, Tracker
from prep_cli.source.files import is_stream
from prep_cli.source.reader import SourceBlock, SourceReader
from prep_cli.system.paths import relative
from prep_cli.system.threads import ordered_map, usable_cores
from preprocessors.block import Block
from preprocessors.device import open_gpu
from preprocessors.errors import PrepError

_GPU_BLOCKS = 16
"""How many blocks are in flight when a GPU takes several at once."""


@dataclass(frozen=True)
class _Done:
    source: SourceBlock
    masked: MaskedBlock | None
    entities: int
    processed: int
    frame: bytes = b""
    entry: BlockEntry | None = None


class Build:
    """The counts hold once `blocks` is exhausted."""

    def __init__(
        self,
        source: str,
        pipeline: Pipeline,
        settings: Settings,
        observer: Observer,
        draft: Draft | None,
    ) -> None:
        self.lines = self.entities = self.processed = 0
        self.saved = False
        self.inputs: Inputs = {}
        self._source = source
        self._pipeline = pipeline
        self._settings = settings
        self._observer = observer
        self._draft = draft
        self._jobs = settings.jobs or usable_cores()
        recipe = pipeline.recipe
        self._template = Template(recipe.placeholder)
        self._reader = SourceReader(source, recipe.encoding, recipe.errors, settings.max_line_bytes)
        self._journal: Journal | None = None
        self._lanes: list[Lane] = []

    @property
    def gpu(self) -> str | None:
        return next((lane.ready.gpu for lane in self._lanes if lane.ready and lane.ready.gpu), None)

    def blocks(self, old: Sequence[SideFile] | None, *, emit: bool) -> Generator[NumberedBlock]:
        """Run, reusing `old` and the journal unless it is None. Yields only if asked to `emit`."""
        self._emit = emit
        folder = self._draft.place.folder if self._draft else "."
        header = Header(self._pipeline.recipe, relative(os.getcwd(), folder))
        if self._draft:
            self._journal = self._draft.begin(self._source, header, resume=old is not None)
        entries = []
        try:
            with ExitStack() as stack:
                self._start(old or (), stack)
                done = ordered_map(self._process, self._reuse.follow(self._reader), self._threads())
                for block in stack.enter_context(closing(done)):
                    self.lines += block.source.line_count
                    self.entities += block.entities
                    self.processed += block.processed
                    if self._draft and block.entry:
                        self._draft.add(block.frame)
                        entries.append(block.entry)
                    if block.masked and emit:
                        yield block.source.first_line, block.masked
            self._check_inputs()
        except InputChangedError:
            if self._draft:
                self._draft.drop_journal()
            raise
        reader = self._reader
        manifest = Manifest(header, reader.size, reader.digest, self._reuse.stamps, entries)
        self.inputs = manifest.inputs(self._source, self._pipeline)
        for side in old or ():  # Windows cannot rename over an open file.
            side.close()
        self.saved = self._draft is not None and self._draft.commit(manifest)

    def _start(self, old: Sequence[SideFile], stack: ExitStack) -> None:
        stages, cores = self._pipeline.stages, threading.Semaphore(self._jobs)
        self._reuse = Reuse(self._pipeline, old, self._journal)
        for number, stage in enumerate(stages):
            tracker = Tracker(stage, self._reuse.stamps[number])
            lane = Lane(host_for(stage, self._settings.device), tracker, self._jobs, cores)
            self._lanes.append(stack.enter_context(closing(lane)))
            # One that has run before is loaded only if a line needs it. Any other must show
            # what is wrong with it before line one.
            if number not in self._reuse.inherited:
                lane.start()
        if self._settings.device == "gpu" and not self.gpu:
            open_gpu()
        size = None if is_stream(self._source) else os.path.getsize(self._source)
        self._observer.begin(self._reader.name, size)
        stack.callback(self._observer.end)

    def _threads(self) -> int:
        started = [lane.ready for lane in self._lanes]
        if any(ready and ready.gpu and ready.whole_blocks for ready in started):
            return _GPU_BLOCKS
        # A block's thread mostly waits while other threads or processes do its lines.
        waiting = not all(ready and ready.whole_blocks for ready in started)
        return self._jobs + waiting

    def _process(self, source: SourceBlock) -> _Done:
        if copied := self._copy(source):
            self._observer.advance(source.weight)
            return copied
        block, columns = Block(source.data), self._reuse.columns(source)
        processed = self._extract(source, block, columns)
        found = [column.spans() for column in columns[: len(self._lanes)]]
        masked = mask(block, found, self._template)
        done = _Done(source, masked, masked.entity_count, processed)
        if not self._draft:
            return done
        format, lines = self._draft.place.format, source.line_count
        records = RecordBlock(0, masked).triples(0, lines) if format == "pickle" else ()
        payload = pack_block(masked, [column.dump() for column in columns])
        frame = container.frame(format, payload, records)
        checksum, samples = container.checksum(frame), sample_lines(source.data)
        entry = BlockEntry(len(frame), checksum, lines, done.entities, source.key, samples)
        return replace(done, frame=frame, entry=entry)

    def _copy(self, source: SourceBlock) -> _Done | None:
        if self._draft and (stored := self._reuse.stored(source.key, self._draft.place.format)):
            side, index = stored
            entry = side.manifest.blocks[index]
            with suppress(UnusableError):
                masked = side.block(index)[0] if self._emit else None
                return _Done(source, masked, entry.entities, 0, side.frame(index), entry)
        return None

    def _extract(self, source: SourceBlock, block: Block, columns: list[Column]) -> int:
        """Complete the pipeline's columns, and count the lines that any extractor was given."""
        missing = [column.missing() for column in columns[: len(self._lanes)]]
        work = sum(map(len, missing))
        if not work:
            self._observer.advance(source.weight)
        given = np.zeros(source.line_count, bool)
        for number, (lane, lines) in enumerate(zip(self._lanes, missing, strict=True)):
            given[lines] = True
            try:
                for run, piece in lane.extract(block, lines) if len(lines) else ():
                    columns[number].add(run, piece.spans)
                    if self._journal:
                        part = Column(source.line_count)
                        part.add(run, piece.spans)
                        stamp = lane.tracker.stamp
                        self._journal.add(number, stamp, source.key, part.dump(), piece.seconds)
                    self._observer.advance(source.weight * len(run) / work)
            except LineError as error:
                where = f"{self._reader.name}:{source.first_line + error.index}"
                raise PrepError(f"{where}: {error.message}", error.advice) from error.__cause__
        return int(given.sum())

    def _check_inputs(self) -> None:
        for lane in self._lanes:
            lane.tracker.finish()
        reader = self._reader
        reader.check_unchanged()
        if reader.replaced_lines:
            self._observer.note(
                f"{reader.name}:{reader.first_replaced_line}: replaced bad bytes with U+FFFD, "
                f"in {reader.replaced_lines:,} of {self.lines:,} lines"
            )
