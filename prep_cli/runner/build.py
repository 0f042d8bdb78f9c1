"""One pass from a source to its records, and to a side file if there is a draft of one."""

import os
import threading
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress

import numpy as np

from prep_cli.cache.draft import Draft
from prep_cli.cache.journal import Entry, Journal
from prep_cli.cache.manifest import Header, Inputs, Manifest
from prep_cli.cache.side_file import NumberedBlock, SideFile, UnusableError
from prep_cli.pipeline.settings import Pipeline, Settings
from prep_cli.pipeline.watch import Accesses
from prep_cli.runner.column import Column
from prep_cli.runner.donor import journal_entry
from prep_cli.runner.engine import LineError
from prep_cli.runner.finish import Finished, Wanted, finish
from prep_cli.runner.hosts import host_for
from prep_cli.runner.lane import Lane
from prep_cli.runner.observer import Observer
from prep_cli.runner.reuse import Reuse
from prep_cli.runner.tracker import InputChangedError, Tracker
from prep_cli.source.files import size_of
from prep_cli.source.reader import SourceBlock, SourceReader
from prep_cli.system.crew import CALLS_IN_FLIGHT, Crew
from prep_cli.system.paths import relative
from prep_cli.system.threads import ordered_map
from preprocessors.block import Block, Integers
from preprocessors.device import open_gpu
from preprocessors.errors import PrepError

_GPU_BLOCKS = 32
"""How many blocks are in flight when a GPU takes several at once."""


class Build:
    """The counts hold once `blocks` is exhausted."""

    # Set when `blocks` starts.
    _wanted: Wanted
    _reuse: Reuse

    def __init__(
        self,
        source: str,
        pipeline: Pipeline,
        settings: Settings,
        observer: Observer,
        draft: Draft | None,
        crew: Crew,
    ) -> None:
        self.lines = self.entities = self.processed = 0
        self.saved = False
        self.inputs: Inputs = {}
        self._source = source
        self._pipeline = pipeline
        self._settings = settings
        self._observer = observer
        self._draft = draft
        self._crew = crew
        self._jobs = settings.cores
        recipe = pipeline.recipe
        self._reader = SourceReader(source, recipe.encoding, recipe.errors, settings.max_line_bytes)
        self._journal: Journal | None = None
        self._lanes: list[Lane] = []

    @property
    def gpu(self) -> str | None:
        return next((lane.ready.gpu for lane in self._lanes if lane.ready and lane.ready.gpu), None)

    def blocks(self, old: Sequence[SideFile] | None, *, emit: bool) -> Generator[NumberedBlock]:
        """Run, reusing `old` and the journal unless it is None. Yields only if asked to `emit`."""
        format = self._draft.place.format if self._draft else None
        self._wanted = Wanted(
            len(self._pipeline.stages), self._pipeline.recipe.placeholder, format, emit
        )
        folder = self._draft.place.folder if self._draft else "."
        header = Header(self._pipeline.recipe, relative(os.getcwd(), folder))
        if self._draft:
            self._journal = self._draft.begin(self._source, header, resume=old is not None)
        entries = []
        try:
            with ExitStack() as stack:
                self._start(old or (), stack)
                done = ordered_map(self._process, self._reuse.follow(self._reader), self._threads())
                for source, processed, block in stack.enter_context(closing(done)):
                    self.lines += source.line_count
                    self.entities += block.entities
                    self.processed += processed
                    if self._draft and block.entry:
                        self._draft.add(block.frame)
                        entries.append(block.entry)
                    if block.masked and emit:
                        yield source.first_line, block.masked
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
            host = host_for(stage, self._settings)
            lane = Lane(host, tracker, self._jobs, cores, self._observer)
            self._lanes.append(stack.enter_context(closing(lane)))
            # One that has run before is loaded only if a line needs it. Any other must show
            # what is wrong with it before line one.
            if number not in self._reuse.inherited:
                lane.start()
        if self._settings.device == "gpu" and not self.gpu:
            open_gpu()
        self._observer.begin(self._reader.name, size_of(self._source))
        stack.callback(self._observer.end)

    def _threads(self) -> int:
        """A block's thread mostly waits for whoever does the work, so there are more than cores."""
        started = [lane.ready for lane in self._lanes if lane.ready]
        together = any(ready.gpu and ready.whole_blocks for ready in started)
        return max(self._jobs * CALLS_IN_FLIGHT, _GPU_BLOCKS if together else 0)

    def _process(self, source: SourceBlock) -> tuple[SourceBlock, int, Finished]:
        """Also returns how many of its lines any extractor was given."""
        if copied := self._copy(source):
            self._observer.advance(source.weight)
            return source, 0, copied
        columns = self._reuse.columns(source)
        missing = [column.missing() for column in columns[: len(self._lanes)]]
        quick, slow = self._divide(missing)
        try:
            self._extract(source, columns, slow)
            finished = self._crew.call(finish, source, columns, quick, self._wanted)
        except LineError as error:
            where = f"{self._reader.name}:{source.first_line + error.index}"
            raise PrepError(f"{where}: {error.message}", error.advice) from error.__cause__
        for number, dumped, seconds in finished.found:
            self._lanes[number].tracker.note(Accesses(), seconds)
            self._save(number, Entry(source.key, source.first_line, seconds, dumped))
        given = np.zeros(source.line_count, bool)
        for lines in missing:
            given[lines] = True
        return source, int(given.sum()), finished

    def _copy(self, source: SourceBlock) -> Finished | None:
        if self._draft and (stored := self._reuse.stored(source.key, self._draft.place.format)):
            side, index = stored
            entry = side.manifest.blocks[index]
            with suppress(UnusableError):
                masked = side.block(index)[0] if self._wanted.emit else None
                return Finished(entry.entities, masked, side.frame(index), entry, [])
        return None

    def _divide(self, missing: list[Integers]) -> tuple[dict[int, str], dict[int, Integers]]:
        """Return the specs of the built-ins that `finish` runs, and the other stages' lines."""
        quick, slow = {}, {}
        for number, (stage, lines) in enumerate(zip(self._pipeline.stages, missing, strict=True)):
            if len(lines):
                ready = self._lanes[number].start()
                if stage.spec and stage.extractor and ready.whole_blocks and not ready.gpu:
                    quick[number] = stage.spec.text
                else:
                    slow[number] = lines
        return quick, slow

    def _extract(
        self, source: SourceBlock, columns: list[Column], slow: dict[int, Integers]
    ) -> None:
        """Complete these columns, saving and showing each run of lines as it is done."""
        block, work = Block(source.data), sum(map(len, slow.values()))
        if not work:
            self._observer.advance(source.weight)
        for number, lines in slow.items():
            for run, piece in self._lanes[number].extract(block, lines):
                columns[number].add(run, piece.spans)
                if self._journal:
                    self._save(number, journal_entry(source, block, run, piece))
                self._observer.advance(source.weight * len(run) / work)

    def _save(self, number: int, entry: Entry) -> None:
        if self._journal:
            self._journal.add(number, self._reuse.stamps[number], entry)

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
