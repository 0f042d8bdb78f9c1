"""One pass from a source to its records, and to a side file if there is a draft of one."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from prep_cli.build.block import Wanted
from prep_cli.build.block_processor import Conveyor
from prep_cli.build.dependencies import InputChangedError, Tracker
from prep_cli.build.errors import needs_ids, require_spans, unequal
from prep_cli.build.observer import Observer
from prep_cli.build.result_cache import Reuse
from prep_cli.cache.fingerprint import Stamp, encoder_among
from prep_cli.cache.freshness import next_generation
from prep_cli.cache.journal import Journal
from prep_cli.cache.locations import places
from prep_cli.cache.manifest import Alignment, Header, Inputs, Manifest, Totals
from prep_cli.cache.side_file import NumberedBlock, SideFile
from prep_cli.cache.writer import Draft
from prep_cli.executors.executor import Executor
from prep_cli.executors.process_pool import CALLS_IN_FLIGHT
from prep_cli.masking.masked_block import needs_spans
from prep_cli.sources.source import size_of
from prep_cli.stages.loaded import Ready
from prep_cli.stages.settings import Pipeline, Settings
from prep_cli.system.paths import relative
from prep_cli.system.threads import ordered_map
from preprocessors.contract import PHASES
from preprocessors.errors import UsageError

_GPU_BLOCKS = 32
"""How many blocks are in flight when a GPU takes several at once."""


class Build:
    """The counts hold once `blocks` is exhausted."""

    def __init__(
        self,
        source: str,
        pipeline: Pipeline,
        settings: Settings,
        observer: Observer,
        draft: Draft | None,
        executor: Executor,
        leader: SideFile | None,
    ) -> None:
        self.lines = self.processed = 0
        self.totals = Totals()
        self.saved = False
        self.inputs: Inputs = {}
        self._source = source
        self._pipeline = pipeline
        self._settings = settings
        self._observer = observer
        self._draft = draft
        self._executor = executor
        self._leader = leader
        self._jobs = executor.cores(settings.jobs)
        self._reader = settings.reader(source)
        self._journal: Journal | None = None
        self._trackers: list[Tracker] = []

    @property
    def gpu(self) -> str | None:
        return next((ready.gpu for ready in self._started() if ready.gpu), self._executor.gpu)

    @property
    def encoder(self) -> Stamp | None:
        return encoder_among(tracker.stamp for tracker in self._trackers)

    def blocks(self, old: Sequence[SideFile] | None, *, emit: bool) -> Generator[NumberedBlock]:
        """Run, reusing `old` and the journal unless it is None. Yields only if asked to `emit`."""
        folder = self._draft.place.folder if self._draft else "."
        header = Header(
            self._pipeline.recipe, relative(self._pipeline.cwd, folder), self._settings.part_of
        )
        if self._draft:
            generation = next_generation(places(self._source, self._settings.side_file))
            header = replace(header, generation=generation)
            self._journal = self._draft.begin(self._source, header, resume=old is not None)
        self._reader.known = {entry.key for side in old or () for entry in side.manifest.blocks}
        entries = []
        try:
            with ExitStack() as stack:
                reuse = Reuse(self._pipeline, old or (), self._journal)
                conveyor = self._start(reuse, emit, stack)
                done = ordered_map(conveyor.process, reuse.follow(self._reader), self._threads())
                for source, processed, block in stack.enter_context(closing(done)):
                    self.lines += source.line_count
                    self.processed += processed
                    self.totals = Totals.sum([self.totals, block.totals])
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
        finally:  # Also for a reader that has left early.
            for warning in self._reader.warnings():
                self._observer.note_once(warning, warning)
        reader = self._reader
        alignment = Alignment.to(self._leader.manifest) if self._leader else None
        manifest = Manifest(header, reader.size, reader.digest, reuse.stamps, entries, alignment)
        self.inputs = manifest.inputs(self._source, self._pipeline)
        for side in old or ():
            side.close()
        # Fitting leaves the whole pipeline's side file alone, unless it has new work to keep.
        if self._draft and (self.processed or not (emit and self._settings.part_of)):
            self.saved = self._draft.commit(manifest)

    def _start(self, reuse: Reuse, emit: bool, stack: ExitStack) -> Conveyor:
        for number, stage in enumerate(self._pipeline.stages):
            lane = self._executor.lane(stage, self._settings.device, self._jobs)
            tracker = Tracker(stage, reuse.stamps[number], stack.enter_context(lane))
            self._trackers.append(tracker)
            # One that has run before is loaded only if a line needs it. Any other must show
            # what is wrong with it before line one.
            if number not in reuse.inherited:
                tracker.start()
        if self._settings.device == "gpu" and not self.gpu:
            self._executor.require_gpu()
        wanted = self._plan(emit)
        self._observer.begin(self._reader.name, size_of(self._source))
        stack.callback(self._observer.end)
        conveyor = Conveyor(
            self._reader.name,
            self._trackers,
            reuse,
            wanted,
            self._executor,
            self._observer,
            self._leader,
        )
        stack.callback(conveyor.stop)
        return conveyor

    def _started(self) -> list[Ready]:
        return [tracker.ready for tracker in self._trackers if tracker.ready]

    def _plan(self, emit: bool) -> Wanted:
        """Put the stages into their phases, now that each one's kind is known."""
        stamps = [tracker.stamp for tracker in self._trackers]
        extractors, plain, rewriters, encoders = (
            [number for number, stamp in enumerate(stamps) if stamp.kind == kind] for kind in PHASES
        )
        if plain and (others := [*plain[1:], *extractors, *rewriters]):
            raise UsageError(
                f"{stamps[plain[0]].name} does its own finding, masking and rewriting, "
                f"so it cannot run with {stamps[others[0]].name}",
                "Run it alone, or make it a prep_cli.Extractor or Rewriter.",
            )
        if encoders[1:]:
            first, second = (stamps[number].name for number in encoders[:2])
            raise UsageError(f"{first} and {second} both give ids", "Keep one of them.")
        if self._settings.needs_ids and not encoders:
            raise needs_ids(self._source)
        if self._leader:
            require_spans(self._leader.manifest, "--aligned")
            theirs = self._leader.manifest.header.recipe.placeholder
            if theirs != (ours := self._pipeline.recipe.placeholder):
                advice = "Give them the same --placeholder."
                raise UsageError(
                    f"aligned sources have the placeholders {theirs} and {ours}", advice
                )
            if plain:
                raise needs_spans("--aligned", stamps[plain[0]].name)
        later = [(number, stamps[number].kind or "") for number in (*plain, *rewriters, *encoders)]
        format = self._draft.place.format if self._draft else None
        unknown_id = self.encoder.ids["unknown_id"] if self.encoder else None
        placeholder = self._pipeline.recipe.placeholder
        return Wanted(extractors, later, placeholder, format, emit, unknown_id)

    def _threads(self) -> int:
        """A block's thread mostly waits for whoever does the work, so there are more than cores."""
        together = any(ready.joins_blocks for ready in self._started())
        return max(self._jobs * CALLS_IN_FLIGHT, _GPU_BLOCKS if together else 0)

    def _check_inputs(self) -> None:
        for tracker in self._trackers:
            tracker.finish()
        reader = self._reader
        reader.check_unchanged()
        if self._leader and self._leader.manifest.lines != self.lines:
            first = self._settings.leader or ""
            raise unequal({first: self._leader.manifest.lines, reader.name: self.lines})
